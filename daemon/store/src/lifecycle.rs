//! Opening a store, taking it offline for work on its files, and closing it.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base::watch::Op;
use base::{Error, Reason, Result, wakeup};

use crate::gate::Slot;
use crate::live::Live;
use crate::stamp::Stamp;
use crate::{Checkpoint, JournalMode, Store, WRITE_WAIT, Wait, Who, closed, fence, reopening};

/// How long revoked connections get to close.
const CLOSE_WAIT: Duration = Duration::from_secs(10);

/// How long a call waits for a store that is being restored or repaired.
const OFFLINE_WAIT: Duration = Duration::from_secs(6 * 3600);

pub enum Phase {
    /// Not open at the moment; calls wait.
    Offline,
    Open(Arc<Live>),
    /// A revoked connection has not closed in time; calls fail until it has. The file cannot be opened
    /// again before that: closing the old descriptors would drop the new opening's POSIX locks.
    Closing(Arc<Live>),
    /// SQLite cannot open the file; calls fail.
    Unusable {
        cause: Error,
        /// The file as it was found, if a change to it is a reason to try again.
        retry: Option<Option<Stamp>>,
        _fence: Vec<File>,
    },
    Closed,
}

impl Phase {
    /// Whether opening failed for a reason that says nothing about the file's contents.
    pub fn failed_in_passing(&self) -> bool {
        use Reason::{Busy, DiskFull, Io, ReadOnly};
        let Self::Unusable { cause, retry: Some(_), .. } = self else { return false };
        matches!(cause.reason, Busy | DiskFull | Io | ReadOnly)
    }
}

impl Store {
    /// Opens the database, creating it if need be. One that cannot be opened becomes `damaged`.
    pub(crate) fn start(self: &Arc<Self>) -> Result<()> {
        self.open_with(self.recall_damage());
        let (writer, keeper) = (Arc::clone(self), Arc::clone(self));
        wakeup::spawn("writer", move || writer.run_writer())?;
        wakeup::spawn("keeper", move || keeper.run_keeper())?;
        Ok(())
    }

    pub(super) fn live(&self) -> Result<Arc<Live>> {
        self.finish_closing();
        // Freeing space or changing a file's mode raises no event, so a request is the cue to retry.
        let failed_in_passing = || self.phase.lock().failed_in_passing();
        if failed_in_passing()
            && let Ok(_slot) = self.exclusive(&Who::daemon("reopening"), &Wait::default())
            && failed_in_passing()
        {
            self.enter(Phase::Offline);
            self.open();
        }
        let mut phase = self.phase.lock();
        self.phase_changed.wait_while_for(
            &mut phase,
            |phase| matches!(phase, Phase::Offline),
            OFFLINE_WAIT,
        );
        match &*phase {
            Phase::Open(live) => Ok(Arc::clone(live)),
            Phase::Unusable { cause, .. } => Err(cause.clone()),
            Phase::Offline | Phase::Closing(_) => Err(reopening()),
            Phase::Closed => Err(closed()),
        }
    }

    /// Opens a store that was left `Closing`, if its last connection has gone.
    pub(super) fn finish_closing(&self) {
        let is_free =
            || matches!(&*self.phase.lock(), Phase::Closing(live) if Arc::strong_count(live) == 1);
        if is_free()
            && let Ok(slot) = self.exclusive(&Who::daemon("reopening"), &Wait::default())
            && is_free()
        {
            _ = self.retire(&slot);
            self.open_with(self.damage());
        }
    }

    pub(super) fn live_now(&self) -> Option<Arc<Live>> {
        match &*self.phase.lock() {
            Phase::Open(live) => Some(Arc::clone(live)),
            _ => None,
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(*self.phase.lock(), Phase::Closed)
    }

    pub(super) fn enter(&self, next: Phase) -> Phase {
        let previous = std::mem::replace(&mut *self.phase.lock(), next);
        self.phase_changed.notify_all();
        previous
    }

    /// From `Offline` to `Open` or `Unusable`.
    pub(super) fn open(&self) {
        self.open_with(None);
    }

    /// As [`Store::open`], but no write gets in.
    pub(super) fn open_damaged(&self, cause: Error) {
        self.open_with(Some(cause));
    }

    fn open_with(&self, damage: Option<Error>) {
        if matches!(*self.phase.lock(), Phase::Closing(_)) {
            return damage.into_iter().for_each(|cause| self.mark_damaged(cause));
        }
        *self.damage.lock() = None;
        match self.create_if_absent().and_then(|()| self.open_and_take_over()) {
            Ok(live) => {
                damage.map_or_else(|| self.clear_damage(), |cause| self.mark_damaged(cause));
                self.enter(Phase::Open(Arc::new(live)));
                // Only now: whoever hears this reads the store, which retries a failed opening.
                self.announce(Op::Updated);
            }
            // SQLite's code is dropped so that callers do not take this for new damage.
            Err(cause) => self
                .give_up(Error::new(cause.reason, &cause.message).remedy(cause.what_to_do()), true),
        }
        self.keeper.opened();
    }

    pub(super) fn give_up(&self, cause: Error, retry: bool) {
        let cause = self.explain(cause);
        let _fence = self.hold_off_writers();
        self.report_damage(&cause);
        self.enter(Phase::Unusable { cause, retry: retry.then(|| Stamp::at(&self.path)), _fence });
    }

    /// While the store is not open: refuses SQLite writers, this process included, until dropped.
    pub fn hold_off_writers(&self) -> Vec<File> {
        fence::around_unusable(&self.path, &self.sidecar("-shm"))
    }

    /// Takes the write slot for work that closes the database.
    pub(super) fn exclusive(&self, who: &Who, wait: &Wait) -> Result<Slot> {
        let slot = self.gate.enter(who, wait, None)?;
        slot.expect_long_work();
        slot.set_watched(false);
        if self.is_closed() { Err(closed()) } else { Ok(slot) }
    }

    /// Goes `Offline` and closes every connection, after moving the WAL into the main file if the
    /// store is sound. The caller holds the write slot. Fails, leaving it `Closing`, if a connection
    /// is still open.
    pub(super) fn retire(&self, _: &Slot) -> Result<()> {
        let (Phase::Open(live) | Phase::Closing(live)) = self.enter(Phase::Offline) else {
            return Ok(());
        };
        live.opener.revoked.cancel();
        let deadline = Instant::now() + CLOSE_WAIT;
        while Arc::strong_count(&live) > 1 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        live.syncer.settle(self, self.flush(&live));
        Arc::try_unwrap(live).map(drop).map_err(|live| {
            self.enter(Phase::Closing(live));
            Error::new(Reason::Busy, "a long read of the store did not stop")
        })
    }

    /// Makes every commit durable in files that a later opening will find.
    fn flush(&self, live: &Live) -> Result<()> {
        let emptied = match self.damage() {
            Some(damage) => Err(damage),
            None => live.checkpoint(Checkpoint::Truncate),
        };
        match (emptied, &live.syncer.wal) {
            (Ok(done), _) if done.complete() => Ok(()),
            (_, None) => Ok(()),
            (_, Some((wal, _))) if live.tampering().is_none() => Ok(wal.sync_data()?),
            (Ok(_), _) => Err(Error::new(
                Reason::Busy,
                "a reader kept the WAL from being moved into the database",
            )),
            (Err(error), _) => Err(error),
        }
    }

    /// Waits until the keeper has closed an opening that was tampered with, or has found it sound.
    pub(super) fn await_verdict(live: &Live, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while !live.opener.revoked.is_cancelled()
            && live.tampering().is_some()
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Closes the database, runs `work` on its files, and opens it again. Damage is forgotten if
    /// `work` succeeds. Calls wait meanwhile and SQL streams end. The fence is down during `work`,
    /// and the WAL is empty unless the store is damaged or an outside reader pins it.
    pub fn offline<T>(&self, who: &Who, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let slot = self.exclusive(who, &Wait::default())?;
        let problem = self.info().problem;
        let result = self.retire(&slot).and_then(|()| work(&self.path));
        self.open_with(problem.filter(|_| result.is_err()));
        result
    }

    /// Converts the file, unless another process has it open.
    pub fn set_journal_mode(&self, who: &Who, mode: JournalMode) -> Result<()> {
        if self.live()?.mode == mode {
            return Ok(());
        }
        if let Some(damage) = self.damage() {
            return Err(damage);
        }
        if let Some(holder) = self.holders().first() {
            let who = holder.pid.map_or("another process".to_owned(), |pid| format!("pid {pid}"));
            let refusal = Error::new(Reason::Conflict, format!("{who} has {} open", self.name));
            return Err(
                refusal.remedy("Stop it and try again; `hermesctl doctor` lists the holders.")
            );
        }
        self.offline(who, |_| self.convert(mode).and_then(|()| self.remember_choice(mode)))
    }

    /// Finishes the writes that were accepted, empties the WAL and lets go of the files for good.
    pub(crate) fn close(&self, patience: Duration) {
        self.queue.close();
        self.keeper.stop();
        let deadline = Instant::now() + patience.min(WRITE_WAIT);
        while self.queue.depth() > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let who = Who::daemon("closing");
        let mut slot = self.exclusive(
            &who,
            &Wait::housekeeping(deadline.saturating_duration_since(Instant::now())),
        );
        if slot.is_err()
            && let Some(live) = self.live_now()
        {
            live.opener.revoked.cancel();
            drop(live);
            slot = self.exclusive(&who, &Wait::housekeeping(CLOSE_WAIT));
        }
        match &slot {
            Ok(slot) => _ = self.retire(slot),
            Err(error) => tracing::warn!(store = self.name, %error, "closed without a checkpoint"),
        }
        self.enter(Phase::Closed);
        self.services.findings.clear_where(|finding| finding.subject == self.name);
        self.announce(Op::Deleted);
    }
}
