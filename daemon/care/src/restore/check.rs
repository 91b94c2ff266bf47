//! Step 1: everything that can refuse a restore, and what it is going to change. Nothing here
//! touches the profile.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base::{Error, Reason, Result};
use coordination::holder::Liveness;
use coordination::status::Gateway;
use format::integrity::Depth;
use rusqlite::Connection;
use store::profiles::Profile;

use super::inherit::Epoch;
use super::{Context, Recovery, Request, Restored, Scope, salvage};
use crate::backup::dbfile::{self, Counts};
use crate::backup::source::{Checked, Source, Unpacked};
use crate::backup::{BackupTask, Part, contents, manifest, stream};

/// Unpacks what is wanted of the source, and returns it ready to be put in place.
pub fn source(context: Context, request: &Request) -> Result<(Unpacked, Restored)> {
    let Context { recovery, profile, lock, task } = context;
    refuse_live_files(recovery, &request.source)?;
    let unpacked = request.source.unpack(lock, &profile.name, task, |_| ())?;
    for part in Part::ALL {
        if !request.scope.reads(part) || !Part::of(&profile.name).any(|own| own == part) {
            stream::remove(&unpacked.path(part))?;
        }
    }
    // A backup's search indexes matter only if they are going to be put in place.
    let swaps_files = !request.dry_run && !matches!(request.scope, Scope::Session(_));
    let checked = unpacked.check(if swaps_files { Depth::Full } else { Depth::Tables }, task)?;
    let parts = contents::parts_in(unpacked.folder.path());
    if parts.is_empty() {
        let message = format!("{} holds nothing of what was asked for", unpacked.name);
        return Err(Error::new(Reason::NotFound, message)
            .remedy("`hermesctl backup verify` shows what it holds."));
    }
    let mut report = Restored { source: unpacked.name.clone(), ..Restored::default() };
    if !matches!(request.scope, Scope::Session(_)) {
        report.cron_jobs = parts.contains(&Part::Jobs).then_some(checked.cron_jobs);
        (report.parts, report.restored, report.notes) = (parts, checked.counts, checked.notes);
    }

    let live = Part::State.store(profile)?.map_or(Epoch::Unreadable, |it| Epoch::of(&it, task));
    let path = unpacked.path(Part::State);
    let backup = path.exists().then(|| dbfile::open(&path, task)).transpose()?;
    match refuse_under_gateway(context, live, backup.as_ref()) {
        Err(error) if request.dry_run => {
            report.notes.push(format!("It would be refused now: {error}."))
        }
        other => other?,
    }
    drop(backup);
    for &part in checked.to_mend.iter().filter(|_| swaps_files) {
        salvage::rebuild_indexes(&unpacked.path(part), part, task)?;
    }
    Ok((unpacked, report))
}

/// `backup verify`. Returns the backup's name, and what it holds or why it cannot be restored.
pub fn verify(
    recovery: &Recovery,
    profile: &str,
    source: &Source,
    task: &BackupTask,
) -> Result<(String, Result<Checked, String>)> {
    refuse_live_files(recovery, source)?;
    let lock = recovery.backups.area.lock(task)?;
    let mut name = String::new();
    let checked = source
        .unpack(&lock, profile, task, |chosen| chosen.clone_into(&mut name))
        .and_then(|unpacked| unpacked.check(Depth::Full, task));
    match checked {
        Err(error) if error.name() != manifest::DAMAGED => Err(error),
        checked => Ok((name, checked.map_err(|error| error.message))),
    }
}

/// Adds to the report what the unpacked files are going to replace.
pub fn compare(
    Context { profile, task, .. }: Context,
    unpacked: &Unpacked,
    report: &mut Restored,
) -> Result<()> {
    report.replaced.counts = Some(Counts::default());
    if let Some(store) = Part::State.store(profile)?.filter(|_| report.parts.contains(&Part::State))
    {
        let backup = dbfile::open(&unpacked.path(Part::State), task)?;
        let live = store.read(task.cancel(), |live| Ok(compare_stores(&backup, live).ok()));
        let (counts, notes) = live.ok().flatten().unzip();
        report.replaced.counts = counts;
        report.notes.extend(notes.unwrap_or_default());
    }
    Ok(())
}

/// What the live store holds, and what a running Hermes will notice when the backup replaces it.
fn compare_stores(backup: &Connection, live: &Connection) -> Result<(Counts, Vec<String>)> {
    let mut notes = Vec::new();
    let mut in_backup = backup.prepare("SELECT 1 FROM sessions WHERE id = ?1")?;
    let mut open = live
        .prepare("SELECT CAST(id AS TEXT) FROM sessions WHERE ended_at IS NULL AND id NOT NULL")?;
    let mut gone = 0;
    for id in open.query_map([], |row| row.get::<_, String>(0))? {
        gone += u64::from(!in_backup.exists([id?])?);
    }
    if gone > 0 {
        notes.push(format!(
            "Open sessions that are not in the backup: {gone}. Start those chats afresh, with /new."
        ));
    }
    let width = |conn: &Connection| {
        let sql = "SELECT (SELECT count(*) FROM pragma_table_info('sessions')) + (SELECT count(*) FROM pragma_table_info('messages'))";
        conn.query_row(sql, [], |row| row.get::<_, i64>(0))
    };
    if width(backup)? < width(live)? {
        notes.push("The backup is from an older Hermes. Restart Hermes afterwards, so that it migrates the store.".to_owned());
    }
    Ok((Counts::of(live)?, notes))
}

/// Reading a live file's bytes would be inconsistent, and closing it would drop SQLite's locks.
fn refuse_live_files(recovery: &Recovery, source: &Source) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let inside =
        source.path().into_iter().flat_map(|folder| Part::ALL.map(|part| folder.join(part.path())));
    let named =
        source.path().into_iter().chain(source.identity_file.as_deref()).map(Path::to_owned);
    let named: Vec<_> = named.chain(inside).filter_map(|path| identity(&path)).collect();
    for store in recovery.profiles.stores() {
        if [store.path.clone(), store.sidecar("-shm")]
            .iter()
            .filter_map(|path| identity(path))
            .any(|id| named.contains(&id))
        {
            let error = Error::invalid(format!(
                "{} is in use by the daemon, and is not a backup",
                store.name
            ));
            return Err(error.remedy("Take one with `hermesctl backup create`, and give its path."));
        }
    }
    Ok(())
}

/// From schema 32 on, a gateway also keeps its queue of requests in memory, so Hermes replaces no
/// store under one. Where the `live` store cannot tell its schema, `new` does.
pub fn refuse_under_gateway(context: Context, live: Epoch, new: Option<&Connection>) -> Result<()> {
    let epoch = match (live, new) {
        (Epoch::Unreadable, Some(new)) => Epoch::read(new),
        _ => live,
    };
    if !matches!(epoch, Epoch::At(_)) {
        return Ok(());
    }
    let Some(owner) = gateway_serving(context.recovery, context.profile)? else { return Ok(()) };
    let message = format!(
        "a gateway is serving profile {}, and this Hermes's store cannot be replaced under one",
        context.profile.name
    );
    Err(Error::new(Reason::Conflict, message)
        .named("GATEWAY_RUNNING")
        .remedy(format!("Close your chats, run `hermes -p {owner} gateway stop`, and try again.")))
}

/// The profile whose running gateway serves this one. Hermes asks `gateway.lock`, but to try that lock
/// could keep a gateway from starting.
fn gateway_serving(recovery: &Recovery, profile: &Profile) -> Result<Option<String>> {
    // A gateway writes this file before its first status.
    let starting = fs::read(profile.home.join("gateway.pid")).unwrap_or_default();
    let starting = Gateway::of(serde_json::from_slice(&starting).ok().as_ref());
    if starting.liveness == Some(Liveness::Alive) {
        return Ok(Some(profile.name.clone()));
    }
    for owner in recovery.profiles.all() {
        let gateway = Gateway::of(recovery.gateways.get(&owner.name)?.record().as_ref());
        if gateway.runs()
            && (owner.name == profile.name || gateway.served_profiles.contains(&profile.name))
        {
            return Ok(Some(owner.name.clone()));
        }
    }
    Ok(None)
}
