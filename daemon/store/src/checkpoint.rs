//! Moving the WAL into the main file, so that it stays small without holding writers up.

use std::sync::Arc;
use std::time::Duration;

use base::{Error, Reason, Result};

use crate::live::Live;
use crate::{JournalMode, Store, Wait, Who};

/// How long a checkpoint that holds the write slot waits for readers to move on.
const READER_WAIT: Duration = Duration::from_millis(20);

/// The same for one that somebody asked for, and for the last one.
const PATIENT_READER_WAIT: Duration = Duration::from_millis(200);

/// How long the keeper waits for the write slot before it leaves the rest for next time.
const SLOT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    /// Copies what it can beside the writers.
    Passive,
    /// Takes the write slot, and lets the next commit start the WAL over.
    Restart,
    /// Takes the write slot, and empties the WAL.
    Truncate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checkpointed {
    /// A reader or another checkpoint kept it from finishing.
    pub busy: bool,
    /// The length of the WAL, and how much of it is now in the main file. -1 if it could not start.
    pub frames: i64,
    pub copied: i64,
    pub wal_bytes_before: u64,
    pub wal_bytes_after: u64,
}

impl Checkpointed {
    /// Whether the main file now holds every commit.
    pub fn complete(&self) -> bool {
        self.frames >= 0 && self.copied == self.frames
    }
}

impl Store {
    /// Does nothing in rollback-journal mode.
    pub fn checkpoint(self: &Arc<Self>, mode: Checkpoint) -> Result<Checkpointed> {
        let outcome =
            self.live(None).and_then(|live| self.checkpoint_gently(&live, mode, &Wait::default()));
        outcome.map_err(|error| {
            self.observe(&error);
            self.explain(error)
        })
    }

    /// The keeper's checkpoint. It leaves writers alone while a reader pins the WAL anyway.
    pub(super) fn routine_checkpoint(
        &self,
        live: &Live,
        last: Checkpointed,
        mode: Checkpoint,
    ) -> Result<Checkpointed> {
        let done = self.checkpoint_gently(live, Checkpoint::Passive, &Wait::default())?;
        if !done.complete() && done.copied == last.copied {
            return Ok(done);
        }
        match self.checkpoint_gently(live, mode, &Wait::housekeeping(SLOT_WAIT)) {
            Err(error) if error.reason == Reason::Busy => Ok(Checkpointed { busy: true, ..done }),
            finished => finished,
        }
    }

    /// Does the bulk of the copying and syncing before it takes the write slot.
    fn checkpoint_gently(
        &self,
        live: &Live,
        mode: Checkpoint,
        wait: &Wait,
    ) -> Result<Checkpointed> {
        if let Some(damage) = self.damage() {
            return Err(damage);
        }
        if live.wal_is_unsafe() {
            self.keeper.check_files();
            return Err(crate::reopening());
        }
        let first = live.checkpoint(Checkpoint::Passive)?;
        if mode == Checkpoint::Passive || live.mode == JournalMode::Delete {
            return Ok(first);
        }
        // SQLite syncs the main file only when it has caught up, which it does under the slot.
        layout::sync::data(&live.fence.main).map_err(|cause| {
            self.sync_failed(&cause.into());
            Error::new(Reason::Io, "the checkpoint could not be synced")
        })?;
        let _slot =
            self.gate.enter(&Who::daemon("a checkpoint"), wait, Some(&live.opener.revoked))?;
        Ok(Checkpointed { wal_bytes_before: first.wal_bytes_before, ..live.checkpoint(mode)? })
    }
}

impl Live {
    /// For any mode but `Passive`, the caller holds the write slot.
    pub(super) fn checkpoint(&self, mode: Checkpoint) -> Result<Checkpointed> {
        let Some((wal, _)) = &self.syncer.wal else { return Ok(Checkpointed::default()) };
        let anchor = self.anchor.lock();
        let mut stamp = self.stamp.lock();
        if self.is_overwritten(*stamp) {
            return Err(Error::new(Reason::StoreDamaged, "another program wrote into the file"));
        }
        let (sql, patience) = match mode {
            Checkpoint::Passive => ("PRAGMA wal_checkpoint(PASSIVE)", Duration::ZERO),
            Checkpoint::Restart => ("PRAGMA wal_checkpoint(RESTART)", READER_WAIT),
            Checkpoint::Truncate => ("PRAGMA wal_checkpoint(TRUNCATE)", PATIENT_READER_WAIT),
        };
        let wal_size = || wal.metadata().map_or(0, |metadata| metadata.len());
        let wal_bytes_before = wal_size();
        if wal_bytes_before == 0 {
            return Ok(Checkpointed::default());
        }
        anchor.busy_timeout(patience)?;
        let row = anchor.query_one(sql, [], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)));
        self.restamp(&mut stamp);
        let (busy, frames, copied) = row?;
        Ok(Checkpointed { busy, frames, copied, wal_bytes_before, wal_bytes_after: wal_size() })
    }
}
