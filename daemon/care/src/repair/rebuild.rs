//! The heaviest cure: salvage into a new file, verify that, and only then replace the store.

use std::path::PathBuf;
use std::sync::Arc;

use base::{Reason, Result};
use format::integrity::Depth;
use format::salvage::Salvaged;
use store::Store;

use crate::backup::examine::{self, Health};
use crate::backup::source::Unpacked;
use crate::backup::{Catalog, Part, dbfile};
use crate::restore::inherit::Epoch;
use crate::restore::journal::Journal;
use crate::restore::salvage::{self, UNMENDABLE};
use crate::restore::swap::{self, database};
use crate::restore::{Context, check, copy};

/// How many backups are tried, newest first, for one that can be read.
const BACKUPS_TRIED: usize = 3;

#[derive(Default)]
pub struct Rebuilt {
    pub salvaged: Salvaged,
    /// The backup that was consulted.
    pub backup: Option<String>,
    pub kept: Option<PathBuf>,
}

/// Clients' calls wait meanwhile, so no write is made that the new file would lack.
pub fn run(context: Context, part: &Part, store: &Arc<Store>, rebuilt: &mut Rebuilt) -> Result<()> {
    let Context { profile, lock, task, .. } = context;
    let scratch = lock.scratch()?;
    let (damaged, output) = (store.sidecar(""), scratch.path().join(part.path()));
    let mut journal = None;
    let epoch = Epoch::of(store, task);
    check::refuse_under_gateway(context, epoch, None)?;
    let outcome = database::offline(store, || {
        let before = copy::fingerprint(&damaged, task)?;
        let (mut backup, mut notes) = (None, Vec::new());
        let salvaged = salvage::build(&damaged, &output, part, task, &mut || {
            backup = latest_backup(context, part, &mut notes)?;
            backup.as_ref().map(|backup| dbfile::open(&backup.path(part), task)).transpose()
        });
        rebuilt.backup = backup.map(|backup| backup.name);
        // However often a hopeless store is tried, and whatever touched it in between, one copy will do.
        let earlier = lock
            .area
            .memory()
            .failed_repairs
            .remove(&store.name)
            .map(|repair| repair.kept)
            .filter(|kept| kept.is_dir());
        rebuilt.kept = match (&salvaged, earlier) {
            (Err(error), _) if error.name() != UNMENDABLE => None,
            (Err(_), Some(earlier)) => Some(earlier),
            _ => copy::damaged(lock, store, task)?,
        };
        rebuilt.salvaged.notes = notes;
        let mut salvaged = salvaged?;
        salvaged.notes.append(&mut rebuilt.salvaged.notes);
        rebuilt.salvaged = salvaged;
        if !rebuilt.kept.as_ref().is_some_and(|kept| kept.ends_with(&before)) {
            return Err(copy::changed(&store.name, "during the repair, and was left as it is"));
        }
        let new = dbfile::open(&output, task)?;
        check::refuse_under_gateway(context, epoch, Some(&new))?;
        epoch.give(&new)?;
        drop(new);
        let purpose = format!("repairing {}", part.path());
        let journal =
            journal.insert(Journal::begin(lock, &profile.name, purpose, Some(scratch.path()))?);
        database::in_place(store, part, journal, task)
    });
    match journal {
        Some(journal) => swap::close(context, journal, outcome).map(drop),
        None => outcome,
    }
}

/// A backup that cannot be had is no reason to give up what can be salvaged without it.
fn latest_backup(
    context: Context,
    part: &Part,
    notes: &mut Vec<String>,
) -> Result<Option<Unpacked>> {
    let Context { profile, lock, task, .. } = context;
    let catalog = Catalog::read(&lock.area, &profile.name, None, &task.settings)?;
    notes.extend(
        catalog
            .target_error
            .iter()
            .map(|error| format!("The backup target could not be read: {error}.")),
    );
    for backup in catalog.history().take(BACKUPS_TRIED) {
        let unpacked = Unpacked::of(backup, lock, None, task).and_then(|unpacked| {
            let path = unpacked.path(part);
            let sound = path.exists()
                && !matches!(examine::file(&path, part, Depth::Tables, task)?, Health::Broken(_));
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
