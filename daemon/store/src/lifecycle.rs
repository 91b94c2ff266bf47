//! Opening a store, taking it offline for work on its files, and closing it.
//!
//! Only an [`Exclusive`] does any of that, and it never has the file open twice: closing the descriptors
//! of the older opening would drop the POSIX locks of the newer.

use std::fs::File;
use std::ops::Deref;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base::findings::Severity;
use base::watch::Op;
use base::{Cancel, Error, Reason, Result, wakeup};
use parking_lot::{Condvar, Mutex};

use crate::gate::Slot;
use crate::live::Live;
use crate::markers::Marker;
use crate::stamp::Stamp;
use crate::{CANCEL_CHECK, Checkpoint, JournalMode, Store, Wait, Who, closed, fence, reopening};

/// How long revoked connections get to close.
const CLOSE_WAIT: Duration = Duration::from_secs(10);

/// How long a change of journal mode waits for running reads.
const READS_WAIT: Duration = Duration::from_secs(120);

/// How long a closing store waits for the writes that it has accepted.
const DRAIN_WAIT: Duration = Duration::from_secs(8);

/// How long a call waits for a store that is being restored or repaired.
const OFFLINE_WAIT: Duration = Duration::from_secs(6 * 3600);

/// The pause before a thread that has panicked starts again.
const RESTART_AFTER: Duration = Duration::from_secs(1);

const THREAD_FAILED: &str = "thread_failed";

#[derive(Default)]
pub struct Lifecycle {
    phase: Mutex<Phase>,
    changed: Condvar,
    /// An opening that was revoked, but whose connections did not all close in time.
    unclosed: Mutex<Option<Arc<Live>>>,
}

#[derive(Default)]
enum Phase {
    /// An [`Exclusive`] is at work on it; calls wait.
    #[default]
    Offline,
    Open(Arc<Live>),
    /// It opens again once the last connection of the `unclosed` opening has gone; calls fail.
    Closing,
    /// SQLite cannot open the file; calls fail.
    Unusable {
        cause: Error,
        /// The file as it was found, if a change to it is a reason to try again.
        retry: Option<Option<Stamp>>,
        _fence: Vec<File>,
    },
    Closed,
}

/// The sole right to close and open a store. It holds the write slot.
pub struct Exclusive<'a> {
    store: &'a Store,
    _slot: Slot,
}

impl Lifecycle {
    /// Returns the phase that is over, to be dropped outside the lock.
    fn enter(&self, next: Phase) -> Phase {
        let mut phase = self.phase.lock();
        // A stop does not wait for a long restore, which must not open the store again.
        if matches!(*phase, Phase::Closed) {
            return next;
        }
        let previous = std::mem::replace(&mut *phase, next);
        self.changed.notify_all();
        previous
    }

    fn has_old_connections(&self) -> bool {
        self.unclosed.lock().as_ref().is_some_and(|live| Arc::strong_count(live) > 1)
    }

    /// Looks at the opening without keeping it from closing. `look` must not block.
    pub fn peek<T>(&self, look: impl FnOnce(&Arc<Live>) -> T) -> Option<T> {
        if let Phase::Open(live) = &*self.phase.lock() { Some(look(live)) } else { None }
    }

    /// Why the store could not be opened.
    pub fn failure(&self) -> Option<Error> {
        if let Phase::Unusable { cause, .. } = &*self.phase.lock() {
            Some(cause.clone())
        } else {
            None
        }
    }

    /// Whether opening failed for a reason that says nothing about the file's contents.
    pub fn failed_in_passing(&self) -> bool {
        use Reason::{Busy, DiskFull, Io, ReadOnly};
        matches!(&*self.phase.lock(), Phase::Unusable { cause, retry: Some(_), .. }
            if matches!(cause.reason, Busy | DiskFull | Io | ReadOnly))
    }

    fn has_finished_closing(&self) -> bool {
        let is_closing = matches!(*self.phase.lock(), Phase::Closing);
        is_closing && !self.has_old_connections()
    }
}

impl Store {
    /// For a new store. It touches no file, and the caller opens the store next.
    pub(crate) fn start(&self) -> Result<Exclusive<'_>> {
        self.exclusive(&Who::daemon("opening"), &Wait::default())
    }

    /// Starts the writer or the keeper, which return when they have nothing to do. After a panic, they start again:
    /// without its writer every write would hang, and without its keeper the WAL would grow for good.
    pub(super) fn spawn(self: &Arc<Self>, name: &'static str, run: fn(&Arc<Self>)) -> Result<()> {
        let store = Arc::clone(self);
        let keep_running = move || {
            while panic::catch_unwind(AssertUnwindSafe(|| run(&store))).is_err() {
                let message = format!("its {name} thread failed and was started again");
                let finding = store.finding(THREAD_FAILED, Severity::Error, message);
                let remedy = "Report this with the output of `hermesctl dump`.";
                store.services.findings.raise(finding.remedy(remedy).until_dismissed());
                thread::sleep(RESTART_AFTER);
                store.keeper.opened();
            }
        };
        wakeup::spawn(name, keep_running).map(drop)
    }

    /// The present opening. It waits while the store is offline.
    pub(super) fn live(&self, cancel: Option<&Cancel>) -> Result<Arc<Live>> {
        if let Some(live) = self.live_now() {
            return Ok(live);
        }
        // Freeing space or changing a file's mode raises no event, so a request is the cue to retry.
        self.reopen_if(|it| it.has_finished_closing() || it.failed_in_passing(), cancel);
        let (mut phase, began) = (self.lifecycle.phase.lock(), Instant::now());
        loop {
            match &*phase {
                Phase::Open(live) => return Ok(Arc::clone(live)),
                _ if cancel.is_some_and(Cancel::is_cancelled) => return Err(Error::cancelled()),
                Phase::Offline if began.elapsed() < OFFLINE_WAIT => {}
                Phase::Offline | Phase::Closing => return Err(reopening()),
                Phase::Unusable { cause, .. } => return Err(cause.clone()),
                Phase::Closed => return Err(closed()),
            }
            self.lifecycle.changed.wait_for(&mut phase, CANCEL_CHECK);
        }
    }

    pub(super) fn live_now(&self) -> Option<Arc<Live>> {
        self.lifecycle.peek(Arc::clone)
    }

    /// Opens a store that was waiting for its last old connection, if that has gone.
    pub(super) fn finish_closing(&self) {
        self.reopen_if(Lifecycle::has_finished_closing, None);
    }

    fn reopen_if(&self, is_due: fn(&Lifecycle) -> bool, cancel: Option<&Cancel>) {
        let wait = Wait { cancel: cancel.cloned(), ..Wait::default() };
        if is_due(&self.lifecycle)
            && let Ok(exclusive) = self.exclusive(&Who::daemon("reopening"), &wait)
            && is_due(&self.lifecycle)
        {
            _ = exclusive.go_offline();
            exclusive.open(self.damage().or_else(|| self.recall_damage()));
        }
    }

    /// A failed opening raises file events of its own, so an event alone is no reason to try again.
    pub(super) fn has_changed_since_failing(&self) -> bool {
        let Phase::Unusable { retry: Some(found), .. } = *self.lifecycle.phase.lock() else {
            return false;
        };
        Stamp::at(&self.path).is_some_and(|now| Some(now) != found)
    }

    pub fn is_closed(&self) -> bool {
        matches!(*self.lifecycle.phase.lock(), Phase::Closed)
    }

    /// While the store is not open: refuses SQLite writers, this process included, until dropped.
    pub fn hold_off_writers(&self) -> Vec<File> {
        fence::around_unusable(&self.path, &self.sidecar("-shm"))
    }

    pub(super) fn exclusive(&self, who: &Who, wait: &Wait) -> Result<Exclusive<'_>> {
        let slot = self.gate.enter(who, wait, None)?;
        slot.expect_long_work();
        slot.set_watched(false);
        if self.is_closed() { Err(closed()) } else { Ok(Exclusive { store: self, _slot: slot }) }
    }

    /// Closes the database, runs `work` on its files, and opens it again. Damage is forgotten if
    /// `work` succeeds. Calls wait meanwhile and SQL streams end. The fence is down during `work`,
    /// and the WAL is empty unless the store is damaged or an outside reader pins it.
    pub fn offline<T>(&self, who: &Who, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        self.exclusive(who, &Wait::default())?.run_offline(work)
    }

    /// Waits while the store is offline.
    pub fn journal_mode(&self, cancel: &Cancel) -> Result<JournalMode> {
        Ok(self.live(Some(cancel))?.mode)
    }

    /// Converts the file, unless another process has it open. Closing the store would cut an export or
    /// a check short, so this waits for a moment at which nothing reads. Writes go on meanwhile.
    pub fn set_journal_mode(&self, who: &Who, mode: JournalMode) -> Result<()> {
        let deadline = Instant::now() + READS_WAIT;
        loop {
            let exclusive = self.exclusive(who, &Wait::default())?;
            if who.has_given_up() {
                return Err(Error::cancelled());
            }
            if self.lifecycle.peek(|live| live.mode) == Some(mode) {
                return Ok(());
            }
            self.check_convertible()?;
            let revoke = |live: &Arc<Live>| live.readers.revoke_if_unused(&live.opener.revoked);
            if self.lifecycle.peek(revoke) != Some(false) {
                return exclusive
                    .run_offline(|_| self.convert(mode).and_then(|()| self.remember_choice(mode)));
            }
            drop(exclusive);
            if Instant::now() > deadline {
                let busy = Error::new(Reason::Busy, format!("{} is still being read", self.name));
                return Err(busy.remedy("Try again when the export, backup or check has ended."));
            }
            thread::sleep(CANCEL_CHECK);
        }
    }

    fn check_convertible(&self) -> Result<()> {
        if let Some(problem) = self.info().problem {
            return Err(problem);
        }
        if let Some(holder) = self.holders().first() {
            let who = holder.pid.map_or("another process".to_owned(), |pid| format!("pid {pid}"));
            let refusal = Error::new(Reason::Conflict, format!("{who} has {} open", self.name));
            return Err(
                refusal.remedy("Stop it and try again; `hermesctl doctor` lists the holders.")
            );
        }
        Ok(())
    }

    /// Finishes the writes that were accepted, empties the WAL and lets go of the files for good.
    pub(crate) fn close(self: &Arc<Self>) {
        self.index_before_closing();
        self.queue.close();
        self.keeper.stop();
        let deadline = Instant::now() + DRAIN_WAIT;
        while self.queue.depth() > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        let take = |timeout| self.exclusive(&Who::daemon("closing"), &Wait::housekeeping(timeout));
        let exclusive = take(deadline.saturating_duration_since(Instant::now())).or_else(|error| {
            self.live_now().ok_or(error)?.opener.revoked.cancel();
            take(CLOSE_WAIT)
        });
        match &exclusive {
            Ok(exclusive) => _ = exclusive.go_offline(),
            Err(error) => tracing::warn!(store = self.name, %error, "closed without a checkpoint"),
        }
        self.end();
    }

    /// Ends an offline store for good.
    pub(super) fn end(&self) {
        self.queue.close();
        self.keeper.stop();
        self.lifecycle.enter(Phase::Closed);
        let unclosed = self.lifecycle.unclosed.lock().take();
        drop(unclosed);
        self.services.findings.clear_where(|finding| finding.subject == self.name);
        self.announce(Op::Deleted);
    }
}

impl Exclusive<'_> {
    fn run_offline<T>(self, work: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let problem = self.info().problem;
        let result = self.go_offline().and_then(|()| work(&self.path));
        self.open(problem.filter(|_| result.is_err()));
        result
    }

    /// Closes every connection, after moving the WAL into the main file if the store is sound. Fails if
    /// one stays open. Either way, [`Self::open`] or [`Self::give_up`] has to follow.
    pub fn go_offline(&self) -> Result<()> {
        self.close_connections(|live| match self.damage() {
            Some(damage) => Err(damage),
            None => live.checkpoint(Checkpoint::Truncate).map(|done| done.complete()),
        })
    }

    /// [`Self::go_offline`] with no checkpoint, for files that may no longer belong together.
    pub fn go_offline_untouched(&self) -> Result<()> {
        self.close_connections(|_| Err(reopening()))
    }

    /// `checkpoint` says whether the main file now holds every commit.
    fn close_connections(&self, checkpoint: impl FnOnce(&Live) -> Result<bool>) -> Result<()> {
        let unclosed = self.lifecycle.unclosed.lock().take();
        let (live, was_open) = match (self.lifecycle.enter(Phase::Offline), unclosed) {
            (Phase::Open(live), _) => (live, true),
            (_, Some(live)) => (live, false),
            (_, None) => return Ok(()),
        };
        live.opener.revoked.cancel();
        let deadline = Instant::now() + CLOSE_WAIT;
        while Arc::strong_count(&live) > 1 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
        }
        if was_open {
            live.syncer.settle(self, make_durable(&live, checkpoint(&live)));
        }
        Arc::try_unwrap(live).map(drop).map_err(|live| {
            *self.lifecycle.unclosed.lock() = Some(live);
            Error::new(Reason::Busy, "a long read of the store did not stop")
        })
    }

    /// Opens an offline store, creating its file if need be. With `damage`, no write gets in.
    pub fn open(&self, damage: Option<Error>) {
        if self.lifecycle.unclosed.lock().is_some() {
            damage.into_iter().for_each(|cause| self.mark_damaged(cause));
            self.lifecycle.enter(Phase::Closing);
            return;
        }
        *self.damage.lock() = None;
        let created = self.create_if_absent();
        *self.file.lock() = crate::identity(&self.path);
        match created.and_then(|()| self.open_and_take_over()) {
            Ok(live) => {
                damage.map_or_else(|| self.clear_damage(), |cause| self.mark_damaged(cause));
                self.lifecycle.enter(Phase::Open(Arc::new(live)));
                // Only now: whoever hears this reads the store, which retries a failed opening.
                self.announce(Op::Updated);
            }
            Err(cause) => {
                // The next try finds the damage in its marker.
                if let Some(damage) = damage.filter(|_| !self.is_marked(Marker::Damaged)) {
                    self.mark_damaged(damage);
                }
                // SQLite's code is dropped so that callers do not take this for new damage.
                self.give_up(
                    Error::new(cause.reason, &cause.message).remedy(cause.what_to_do()),
                    true,
                );
            }
        }
        self.keeper.opened();
    }

    /// Leaves an offline store unusable. With `retry`, it is opened again when its file changes.
    pub fn give_up(&self, cause: Error, retry: bool) {
        let cause = self.explain(cause);
        let _fence = self.hold_off_writers();
        *self.damage.lock() = None;
        self.report_damage(&cause);
        let retry = retry.then(|| Stamp::at(&self.path));
        self.lifecycle.enter(Phase::Unusable { cause, retry, _fence });
    }
}

/// Makes every commit durable in files that a later opening will find.
fn make_durable(live: &Live, checkpointed: Result<bool>) -> Result<()> {
    match (checkpointed, &live.syncer.wal) {
        (Ok(true), _) | (_, None) => Ok(()),
        (_, Some((wal, _))) if live.tampering().is_none() => Ok(layout::sync::data(wal)?),
        (Ok(false), _) => Err(Error::new(
            Reason::Busy,
            "a reader kept the WAL from being moved into the database",
        )),
        (Err(error), _) => Err(error),
    }
}

impl Deref for Exclusive<'_> {
    type Target = Store;

    fn deref(&self) -> &Store {
        self.store
    }
}

impl Drop for Exclusive<'_> {
    /// After a panic, calls would otherwise wait for hours, and nobody knows what state the files are in.
    fn drop(&mut self) {
        if matches!(*self.lifecycle.phase.lock(), Phase::Offline) {
            self.give_up(
                Error::new(Reason::StoreDamaged, "work on its files was cut short"),
                false,
            );
        }
    }
}
