//! Step 1: everything that can refuse a restore. Nothing here touches the profile.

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
use super::swap::database;
use super::{Context, Recovery, Request, Restored, Scope, salvage, select};
use crate::backup::area::AreaLock;
use crate::backup::dbfile::{self, Counts};
use crate::backup::source::{Checked, Source, Unpacked};
use crate::backup::{BackupTask, Part, contents, foreign, manifest};

/// Unpacks what is wanted of a source, and returns it ready to be put in place, with what it holds.
pub fn source(
    recovery: &Recovery,
    lock: &AreaLock,
    profile: &str,
    source: &Source,
    request: &Request,
    task: &BackupTask,
) -> Result<(Unpacked, Restored)> {
    let unpacked = source.unpack(lock, profile, task, |_| ())?;
    let narrowed = select::by_scope(&unpacked, profile, &request.scope, task)?;
    // A backup's search indexes matter only if they are going to be put in place.
    let swaps_files = !request.dry_run && !matches!(request.scope, Scope::Sessions { .. });
    let checked = unpacked.check(if swaps_files { Depth::Full } else { Depth::Tables }, task)?;
    let parts = contents::parts_in(unpacked.folder.path());
    if parts.is_empty() {
        let message = format!("{} holds nothing of what was asked for", unpacked.name);
        let message = checked
            .notes
            .iter()
            .fold(message, |all, note| format!("{all}. {}", note.trim_end_matches('.')));
        return Err(Error::new(Reason::NotFound, message)
            .remedy("`hermesctl --json backup list` shows what it holds."));
    }
    for part in checked.to_mend.iter().filter(|_| swaps_files) {
        salvage::rebuild_indexes(&unpacked.path(part), part, task)?;
    }
    let mut report = Restored {
        source: unpacked.name.clone(),
        cron_jobs: parts.contains(&Part::Jobs).then_some(checked.cron_jobs),
        parts,
        restored: checked.counts,
        notes: unpacked.not_own.iter().cloned().chain(checked.notes).chain(narrowed).collect(),
        ..Restored::default()
    };
    report.replaced.counts = Some(Counts::default());
    let replayed =
        recovery.backups.replay_changes(profile, source, &unpacked, &mut report.restored, task)?;
    report.notes.extend(replayed);
    Ok((unpacked, report))
}

/// Fails if the profile cannot take the files now. A dry run gets a note instead.
pub fn profile(context: Context, unpacked: &Unpacked, dry_run: bool) -> Result<Option<String>> {
    let Context { profile, task, .. } = context;
    let live = Part::State.store(profile)?.map_or(Epoch::Unreadable, |it| Epoch::of(&it, task));
    let path = unpacked.path(&Part::State);
    let backup = path.exists().then(|| dbfile::open(&path, task)).transpose()?;
    let parts = contents::parts_in(unpacked.folder.path());
    let refuse = || {
        // Found out here, and not after the sessions have been replaced.
        for part in parts.iter().filter(|part| matches!(part, Part::Auxiliary(_))) {
            part.store(profile)?.map_or(Ok(()), |store| database::refuse_if_shared(&store))?;
        }
        match parts.iter().any(Part::is_core) {
            true => refuse_under_gateway(context, live, backup.as_ref()),
            false => Ok(()),
        }
    };
    match refuse() {
        Err(error) if dry_run => Ok(Some(format!("It would be refused now: {error}."))),
        other => other.map(|()| None),
    }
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
        .and_then(|unpacked| {
            let mut checked = unpacked.check(Depth::Full, task)?;
            let faults = unpacked.manifest.iter().flat_map(|manifest| &manifest.notes);
            checked.notes.extend(faults.map(|fault| format!("When it was taken: {fault}")));
            Ok(checked)
        });
    match checked {
        Err(error) if error.name() != manifest::DAMAGED => Err(error),
        checked => Ok((name, checked.map_err(|error| error.message))),
    }
}

/// Reading a live file's bytes would be inconsistent, and closing it would drop SQLite's locks.
pub fn refuse_live_files(recovery: &Recovery, source: &Source) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let inside = source
        .path()
        .into_iter()
        .flat_map(|folder| foreign::parts_of(folder).map(|part| folder.join(part.path())));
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
