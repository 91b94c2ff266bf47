//! Restores a profile, or one session of it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::{Error, Reason, Result};
use format::integrity::Depth;
use rusqlite::Connection;
use store::Slot;
use store::profiles::Profile;

use super::epoch::Epoch;
use super::journal::Journal;
use super::transplant::Conversation;
use super::{Recovery, install, replace, resume};
use crate::backup::area::AreaLock;
use crate::backup::dbfile::{self, Counts};
use crate::backup::manifest::Part;
use crate::backup::source::{Source, Unpacked};
use crate::backup::{BackupTask, contents, store_of, stream};
use crate::repair;

pub enum Scope {
    Everything,
    Sessions,
    Cron,
    /// An id or its prefix.
    Session(String),
}

impl Scope {
    fn reads(&self, part: Part) -> bool {
        match self {
            Self::Everything => true,
            Self::Sessions | Self::Session(_) => part == Part::State,
            Self::Cron => part.is_cron(),
        }
    }

    fn replaces(&self, part: Part) -> bool {
        self.reads(part) && !matches!(self, Self::Session(_))
    }
}

pub struct Request {
    pub source: Source,
    pub scope: Scope,
    pub dry_run: bool,
}

#[derive(Default)]
pub struct Restored {
    pub source: String,
    pub parts: Vec<Part>,
    pub restored: Counts,
    /// None if the store was too damaged to count.
    pub replaced: Option<Counts>,
    pub cron_jobs: Option<u64>,
    pub kept_backup: Option<String>,
    pub kept_damaged: Vec<PathBuf>,
    pub notes: Vec<String>,
}

pub fn run(
    recovery: &Arc<Recovery>,
    profile: &Arc<Profile>,
    request: &Request,
    task: &BackupTask,
) -> Result<Restored> {
    refuse_live_files(recovery, &request.source)?;
    let lock = recovery.backups.area.lock(task)?;
    let unpacked = request.source.unpack(&lock, &profile.name, task, |_| ())?;
    for part in Part::ALL {
        if !request.scope.reads(part) || !Part::of(&profile.name).any(|own| own == part) {
            stream::remove(&unpacked.path(part))?;
        }
    }
    // A backup's search indexes matter only if they are going to be put in place.
    let installs_files = !request.dry_run && !matches!(request.scope, Scope::Session(_));
    let checked = unpacked.check(if installs_files { Depth::Full } else { Depth::Tables }, task)?;
    let parts = contents::parts_in(unpacked.folder.path());
    if parts.is_empty() {
        let error = Error::new(
            Reason::NotFound,
            format!("{} holds nothing of what was asked for", unpacked.name),
        );
        return Err(error.remedy("`hermesctl backup verify` shows what it holds."));
    }
    let refusal = match refuse_under_gateway(recovery, profile, &unpacked, task) {
        Err(error) if request.dry_run => Some(format!("It would be refused now: {error}.")),
        other => other.map(|()| None)?,
    };
    if installs_files {
        for &part in &checked.to_mend {
            repair::mend_copy(&unpacked.path(part), part, task)?;
        }
    }
    let given_up = match request.dry_run {
        true => None,
        false => settle_earlier(recovery, profile, &lock, &request.scope, task)?,
    };
    if let Scope::Session(id) = &request.scope {
        let mut report =
            one_session(recovery, profile, &lock, &unpacked, id, request.dry_run, task)?;
        report.notes.extend(refusal);
        return Ok(report);
    }

    let mut report = Restored {
        source: unpacked.name.clone(),
        restored: checked.counts,
        replaced: Some(Counts::default()),
        cron_jobs: parts.contains(&Part::Jobs).then_some(checked.cron_jobs),
        notes: checked.notes.into_iter().chain(refusal).chain(given_up).collect(),
        ..Restored::default()
    };
    if let Some(store) = store_of(profile, Part::State)?.filter(|_| parts.contains(&Part::State)) {
        let backup = dbfile::open(&unpacked.path(Part::State), task)?;
        let live = store.read(task.cancel(), |live| Ok(compare(&backup, live).ok()));
        let (counts, notes) = live.ok().flatten().unzip();
        report.replaced = counts;
        report.notes.extend(notes.unwrap_or_default());
    }
    report.parts = parts;
    if !request.dry_run {
        let journal = Journal::begin(
            &lock,
            &profile.name,
            format!("restoring {}", unpacked.name),
            Some(unpacked.folder.path()),
        )?;
        let installed = install::run(recovery, profile, &lock, journal, task)?;
        report.replaced = installed.replaced.or(report.replaced);
        (report.kept_backup, report.kept_damaged) = (installed.kept_backup, installed.kept_damaged);
        report.notes.extend(report.cron_jobs.and_then(|_| recovery.cron.resting_note(profile)));
    }
    Ok(report)
}

/// Finishes an earlier restore or repair. One that cannot be finished gives way to a restore of all the
/// files that it had left to do, and to no other. Returns a note if it did.
fn settle_earlier(
    recovery: &Arc<Recovery>,
    profile: &Arc<Profile>,
    lock: &AreaLock,
    scope: &Scope,
    task: &BackupTask,
) -> Result<Option<String>> {
    let Err(cause) = resume::resume(recovery, profile, lock, true, task) else { return Ok(None) };
    let Some(journal) = Journal::find(lock, &profile.name)? else { return Ok(None) };
    let plan = &journal.plan;
    if !plan.to_do.iter().all(|&part| scope.replaces(part)) {
        let message = format!("{} is unfinished: {}", plan.purpose, cause.message);
        return Err(Error::new(Reason::Conflict, message).remedy(format!(
            "Remove the cause, then run `{} sessions repair`. Or restore a whole backup in its place.",
            base::findings::hermesctl(&profile.name)
        )));
    }
    let note = (!plan.to_do.is_empty())
        .then(|| format!("This takes the place of unfinished work: {}.", plan.purpose));
    task.step("Closing an unfinished restore", 0, 0)?;
    journal.close(lock, task)?;
    Ok(note)
}

fn refuse_under_gateway(
    recovery: &Recovery,
    profile: &Profile,
    unpacked: &Unpacked,
    task: &BackupTask,
) -> Result<()> {
    let live = store_of(profile, Part::State)?.map_or(Epoch::Unreadable, |it| Epoch::of(&it, task));
    let path = unpacked.path(Part::State);
    let backup = path.exists().then(|| dbfile::open(&path, task)).transpose()?;
    live.refuse_under_gateway(recovery, profile, backup.as_ref())
}

/// Reading a live file's bytes would be inconsistent, and closing it would drop SQLite's locks.
pub fn refuse_live_files(recovery: &Recovery, source: &Source) -> Result<()> {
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

/// What the live store holds, and what a running Hermes will notice when the backup replaces it.
fn compare(backup: &Connection, live: &Connection) -> Result<(Counts, Vec<String>)> {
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

fn one_session(
    recovery: &Recovery,
    profile: &Profile,
    lock: &AreaLock,
    unpacked: &Unpacked,
    id: &str,
    dry_run: bool,
    task: &BackupTask,
) -> Result<Restored> {
    let mut report = Restored { source: unpacked.name.clone(), ..Restored::default() };
    let backup = dbfile::open(&unpacked.path(Part::State), task)?;
    let conversation = Conversation::find(&backup, id)?;
    let store = profile.state()?;
    if dry_run {
        let (restored, replaced) =
            store.read(task.cancel(), |live| conversation.weigh(&backup, live))?;
        return Ok(Restored { restored, replaced: Some(replaced), ..report });
    }
    let journal = Journal::begin(
        lock,
        &profile.name,
        format!("restoring session {}", conversation.id),
        None,
    )?;
    let mut work = |live: &Connection, slot: Slot| {
        let (restored, replaced) = conversation.weigh(&backup, live)?;
        (report.restored, report.replaced) = (restored, Some(replaced));
        if replaced != Counts::default() {
            replace::keep(live, Part::State, &journal, task)?;
        }
        task.step("Restoring the session", 0, 0)?;
        let transaction = live.unchecked_transaction()?;
        report.notes.extend(conversation.copy(&backup, live)?);
        transaction.commit()?;
        slot.finish().wait()
    };
    let done = replace::hold(&store, task).and_then(|(live, slot)| work(&live, slot));
    report.kept_backup = install::conclude(recovery, profile, lock, journal, done, task)?;
    Ok(report)
}
