//! The secret in the live databases.

use std::sync::Arc;

use base::{Error, Reason, Result, Task};
use format::secret::Secret;
use format::secret::database::{self, Found};
use store::checks::long_read;
use store::profiles::Profile;
use store::{Checkpoint, Purpose, Store, Txn, Wait, Who};

use super::{Erasure, Kind};
use crate::upkeep::{self, Operation, Upkeep};

const WHAT: &str = "erasing a secret";

/// Each waits a moment for readers to move on.
const CHECKPOINT_TRIES: usize = 25;

/// Each store, with the columns that hold the secret or why it cannot be read.
pub type Survey = Vec<(Arc<Store>, Result<Vec<Found>>)>;

/// Fails if the text cannot be masked without breaking a store.
pub fn survey(profile: &Profile, secret: &Secret, task: &Task) -> Result<Survey> {
    let mut survey = Survey::new();
    for store in profile.stores() {
        let found = search(&store, secret, task);
        if let Ok(found) = &found {
            store.read(task.cancel(), |conn| database::check_is_content(conn, secret, found))?;
        }
        survey.push((store, found));
    }
    Ok(survey)
}

fn search(store: &Arc<Store>, secret: &Secret, task: &Task) -> Result<Vec<Found>> {
    task.step(&format!("Searching {}", store.name), 0, 0)?;
    store.damage().map_or(Ok(()), Err)?;
    long_read(store, WHAT, task.cancel(), |conn| Ok(database::find(conn, secret)))?
}

fn is_in_bytes(store: &Store, secret: &Secret) -> Result<bool> {
    Ok(store.with_main_file(|file| secret.is_in_open_file(file))?
        || secret.is_in_file(&store.sidecar("-wal"))?
        || secret.is_in_file(&store.sidecar("-journal"))?)
}

/// Such as `messages.content (2), search index`.
pub fn describe(found: &[Found]) -> String {
    let columns = found
        .iter()
        .filter(|it| !it.in_index)
        .map(|it| format!("{}.{} ({})", it.table, it.column, it.cells));
    let index = found.iter().any(|it| it.in_index).then(|| "search index".to_owned());
    columns.chain(index).collect::<Vec<_>>().join(", ")
}

/// Leaves nothing in a profile's `state.db` of the text that was deleted or changed before: no word in a
/// search index, no free page and no frame of the WAL. Other writes wait for the vacuum, and none fails.
pub fn scrub(upkeep: &Arc<Upkeep>, store: &Arc<Store>, task: &Task) -> Result<()> {
    upkeep::perform(upkeep, store, Operation::Merge { vacuum: false }, task)?;
    let vacuumed = upkeep::perform(upkeep, store, Operation::Vacuum, task).map(drop);
    vacuumed.and(empty_wal(store, task))
}

fn empty_wal(store: &Arc<Store>, task: &Task) -> Result<()> {
    for _ in 0..CHECKPOINT_TRIES {
        task.step("Emptying the write-ahead log", 0, 0)?;
        let done = store.checkpoint(Checkpoint::Truncate)?;
        if !done.busy && done.complete() {
            return Ok(());
        }
    }
    let message = "a program is reading an older state of the file, which cannot be overwritten until it ends";
    Err(Error::new(Reason::Busy, message)
        .remedy(format!("`{} doctor` names it.", store.hermesctl())))
}

impl Erasure<'_> {
    pub(super) fn mask_stores(&mut self, survey: Survey) -> Result<()> {
        for (store, found) in survey {
            let Some(found) = self.attempt(Kind::Store, &store.name, found)? else { continue };
            let in_bytes =
                if found.is_empty() { is_in_bytes(&store, self.secret) } else { Ok(true) };
            let in_bytes = self.attempt(Kind::Store, &store.name, in_bytes)? == Some(true);
            if in_bytes {
                let detail =
                    if found.is_empty() { "deleted text".to_owned() } else { describe(&found) };
                self.found(Kind::Store, &store.name, &detail);
            }
            if !self.request.dry_run {
                let outcome = self.mask_store(&store, &found);
                self.attempt(Kind::Store, &store.name, outcome)?;
            }
        }
        Ok(())
    }

    /// Even with nothing found, pieces of it can be in an index or on free pages, where no search sees them.
    fn mask_store(&self, store: &Arc<Store>, found: &[Found]) -> Result<()> {
        let (secret, task, upkeep) = (self.secret, self.task, &self.recovery.upkeep);
        let is_state = store.kind == store::Kind::State;
        task.step(&format!("Masking it in {}", store.name), 0, 0)?;
        let who =
            Who::daemon(WHAT).doing(store::Operation::new(Purpose::Erase)).until(task.cancel());
        let conn = store.connect(who)?;
        let slot = || -> Result<Txn<&store::Conn>> {
            let txn = Txn::acquire(&conn, &Wait::default())?;
            txn.expect_long_work();
            Ok(txn)
        };
        let txn = slot()?;
        txn.begin()?;
        database::mask(&txn, secret, found)?;
        if !is_state {
            database::clean_indexes(&txn, secret)?;
        }
        txn.commit()?.wait()?;
        if !is_state {
            let txn = slot()?;
            txn.set_watched(false);
            txn.execute_batch("VACUUM")?;
            txn.vacuumed().wait()?;
            return empty_wal(store, task);
        }
        drop(conn);
        scrub(upkeep, store, task)?;
        // An index that was out of step with the messages keeps what its triggers did not know of.
        if found.iter().any(|it| it.in_index)
            && search(store, secret, task)?.iter().any(|it| it.in_index)
        {
            upkeep::perform(upkeep, store, Operation::Rebuild { vacuum: false }, task)?;
            scrub(upkeep, store, task)?;
        }
        Ok(())
    }

    pub(super) fn prove_stores(&mut self, profile: &Profile) -> Result<()> {
        for store in profile.stores() {
            let left =
                search(&store, self.secret, self.task).and_then(|found| match found.is_empty() {
                    true => Ok(is_in_bytes(&store, self.secret)?
                        .then(|| "the bytes of its files".to_owned())),
                    false => Ok(Some(describe(&found))),
                });
            if let Some(place) = self.attempt(Kind::Store, &store.name, left)?.flatten() {
                let why =
                    format!("it is still in {place}. Close the chat that has it, and erase again.");
                self.left(Kind::Store, &store.name, &why);
            }
        }
        Ok(())
    }
}
