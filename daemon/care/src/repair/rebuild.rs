//! The heaviest cure: salvage into a new file, verify that, and only then replace the store.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::{Error, Reason, Result, files};
use format::fts;
use format::integrity::Depth;
use format::salvage::{self, Lender, Salvaged};
use format::schema::STATE_SCHEMA;
use rusqlite::Connection;
use store::Store;
use store::profiles::Profile;

use crate::backup::area::AreaLock;
use crate::backup::catalog::Catalog;
use crate::backup::contents::{self, Verdict};
use crate::backup::source::Unpacked;
use crate::backup::{BackupTask, Part, dbfile, examine, stream};
use crate::restore::epoch::Epoch;
use crate::restore::journal::Journal;
use crate::restore::{Recovery, install, kept, replace};

/// The name of the error that says salvage cannot help, rather than that it could not run.
pub const UNMENDABLE: &str = "UNMENDABLE";
/// How many backups are tried, newest first, for one that can be read.
const BACKUPS_TRIED: usize = 3;

#[derive(Default)]
pub struct Rebuilt {
    pub salvaged: Salvaged,
    /// The backup that was consulted.
    pub backup: Option<String>,
    pub kept: Option<PathBuf>,
}

fn unmendable(why: impl Into<String>) -> Error {
    Error::new(Reason::StoreDamaged, why).named(UNMENDABLE)
}

/// Calls wait meanwhile, so no write is made that the new file would lack.
pub fn run(
    recovery: &Recovery,
    profile: &Profile,
    lock: &AreaLock,
    (part, store): (Part, &Arc<Store>),
    rebuilt: &mut Rebuilt,
    task: &BackupTask,
) -> Result<()> {
    let scratch = lock.scratch()?;
    let (damaged, output) = (store.sidecar(""), scratch.path().join(part.path()));
    let mut journal = None;
    let epoch = Epoch::of(store, task);
    epoch.refuse_under_gateway(recovery, profile, None)?;
    let outcome = install::offline(store, || {
        let before = kept::fingerprint(&damaged, task)?;
        let (mut backup, mut notes) = (None, Vec::new());
        let salvaged = build(&damaged, &output, part, task, &mut || {
            backup = latest_backup(lock, &profile.name, part, &mut notes, task)?;
            backup.as_ref().map(|backup| dbfile::open(&backup.path(part), task)).transpose()
        });
        rebuilt.backup = backup.map(|backup| backup.name);
        // However often a hopeless store is tried, and whatever touched it in between, one copy will do.
        let earlier = lock
            .area
            .memory()
            .verdicts
            .remove(&store.name)
            .map(|verdict| verdict.kept)
            .filter(|kept| kept.is_dir());
        rebuilt.kept = match (&salvaged, earlier) {
            (Err(error), _) if error.name() != UNMENDABLE => None,
            (Err(_), Some(earlier)) => Some(earlier),
            _ => kept::keep(lock, store, task)?,
        };
        rebuilt.salvaged.notes = notes;
        let mut salvaged = salvaged?;
        salvaged.notes.append(&mut rebuilt.salvaged.notes);
        rebuilt.salvaged = salvaged;
        if !rebuilt.kept.as_ref().is_some_and(|kept| kept.ends_with(&before)) {
            return Err(kept::changed(store, "during the repair, and was left as it is"));
        }
        let new = dbfile::open(&output, task)?;
        epoch.refuse_under_gateway(recovery, profile, Some(&new))?;
        epoch.give(&new)?;
        drop(new);
        let purpose = format!("repairing {}", part.path());
        let journal =
            journal.insert(Journal::begin(lock, &profile.name, purpose, Some(scratch.path()))?);
        replace::in_place(store, part, journal, task)
    });
    match journal {
        Some(journal) => {
            install::conclude(recovery, profile, lock, journal, outcome, task).map(drop)
        }
        None => outcome,
    }
}

/// Salvages `damaged` into `output`, and fails unless the result passes every check.
pub fn build(
    damaged: &Path,
    output: &Path,
    part: Part,
    task: &BackupTask,
    lender: Lender,
) -> Result<Salvaged> {
    let conn = dbfile::open(output, task)?;
    // The indexes are built again, so the new file is about as large as the old.
    task.need_room(output, files::size(damaged) + files::size(&files::sidecar(damaged, "-wal")))?;
    conn.execute_batch("PRAGMA cache_size = -65536")?;
    let template = (part == Part::State).then(Connection::open_in_memory).transpose()?;
    template.iter().try_for_each(|template| template.execute_batch(STATE_SCHEMA))?;
    let mut salvaged = salvage::run(damaged, &conn, template.as_ref(), lender, task)?;
    // The other databases hold no history, and Hermes creates their tables itself.
    if part == Part::State {
        if !salvaged.found_anything {
            return Err(unmendable(
                "nothing in it can be read, and there is no backup to fill it from",
            ));
        }
        task.step("Rebuilding the search index", 0, 0)?;
        fts::rebuild_offline(&conn).map_err(|error| match Error::from(error) {
            error if error.reason == Reason::Internal => {
                unmendable(format!("its search index cannot be rebuilt: {error}"))
            }
            error => error,
        })?;
    } else if !salvaged.found_anything {
        salvaged.notes.push("Nothing in it could be read, so it starts empty.".to_owned());
    } else if part == Part::Ledger && salvaged.used_backup {
        cron::runs::ledger::end_waiting(&conn)?;
    }
    drop(conn);
    task.step("Verifying the new file", 0, 0)?;
    match examine::problems(&dbfile::open(output, task)?, part, Depth::Full)?.first() {
        None => Ok(salvaged),
        Some(problem) => {
            Err(unmendable(format!("what could be salvaged is not sound: {}", problem.detail)))
        }
    }
}

/// Rebuilds the indexes of a copy whose tables are sound.
pub fn mend_copy(path: &Path, part: Part, task: &BackupTask) -> Result<()> {
    let mended = files::sidecar(path, ".mended");
    build(path, &mended, part, task, &mut || Ok(None))?;
    stream::rename(&mended, path)
}

/// A backup that cannot be had is no reason to give up what can be salvaged without it.
fn latest_backup(
    lock: &AreaLock,
    profile: &str,
    part: Part,
    notes: &mut Vec<String>,
    task: &BackupTask,
) -> Result<Option<Unpacked>> {
    let catalog = Catalog::read(&lock.area, profile, None, &task.settings)?;
    notes.extend(
        catalog
            .target_error
            .iter()
            .map(|error| format!("The backup target could not be read: {error}.")),
    );
    for backup in catalog.history().take(BACKUPS_TRIED) {
        let unpacked = catalog.unpack(backup, lock, None, task).and_then(|unpacked| {
            let path = unpacked.path(part);
            let sound = path.exists()
                && !matches!(
                    contents::judge(&path, part, Depth::Tables, task)?,
                    Verdict::Broken(_)
                );
            Ok(sound.then_some(unpacked))
        });
        match unpacked {
            Ok(Some(unpacked)) => return Ok(Some(unpacked)),
            Ok(None) => {}
            Err(error) if matches!(error.reason, Reason::Cancelled | Reason::DiskFull) => {
                return Err(error);
            }
            Err(error) => notes.push(format!("Backup {} could not be used: {error}.", backup.id)),
        }
    }
    Ok(None)
}
