//! Each store's background thread: checkpoints, checks on its files, and scans for holders.
//! It exists only while something has just happened, or an outside writer is there.

use std::collections::BTreeSet;
use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use base::findings::Severity;
use base::notifier::{Interest, Subscription};
use base::{Reason, Result, files, sys};
use parking_lot::{Condvar, Mutex};

use crate::opener::WAL_SIZE_LIMIT;
use crate::{Checkpoint, Checkpointed, Store};

/// WAL frames between checkpoints: 8 MB, at Hermes's page size.
const CHECKPOINT_FRAMES: u32 = 2000;

/// A scan reads all of `/proc`, and every opening of the file asks for one. A Hermes without the
/// bridge may wait no more than a second for the scan that lets it in.
const SCAN_SPACING: Duration = Duration::from_millis(250);

/// How often outside writers are looked at, while there are any.
const FOLLOW_SPACING: Duration = Duration::from_millis(500);

/// How long after the last call the store gives its memory back.
const IDLE_AFTER: Duration = Duration::from_secs(2);

/// No event says that a reader has let go of an oversized WAL, so that is retried.
const PINNED_RETRY: Duration = Duration::from_secs(2);

/// How long after text was last removed the WAL is emptied. Until then the text is still in the WAL's
/// older frames, and in the main file.
const WIPE_AFTER: Duration = Duration::from_secs(1);

/// The longest that sliced work pauses for a checkpoint.
const SLICE_PAUSE: Duration = Duration::from_secs(1);

const CHECKPOINT_FAILING: &str = "checkpoint_failing";
const NOT_WATCHED: &str = "files_not_watched";

pub struct Keeper {
    store: Weak<Store>,
    thread: Mutex<Thread>,
    woken: Condvar,
    due: Mutex<Due>,
    checkpointed: Condvar,
    watches: Mutex<Vec<Subscription>>,
}

#[derive(Default)]
struct Thread {
    is_running: bool,
    is_woken: bool,
    is_stopped: bool,
}

#[derive(Default)]
struct Due {
    rewatch: bool,
    check_files: bool,
    scan: Option<Instant>,
    last_scan: Option<Instant>,
    /// The first and the last event since the last scan.
    events: Option<(Instant, Instant)>,
    follow: Option<Instant>,
    checkpoint: Option<Instant>,
    wipe: Option<Instant>,
    has_removed_text: bool,
    /// From when the WAL's length asks for a checkpoint until that one has ended.
    wal_is_long: bool,
    /// The length of the WAL when the last checkpoint was asked for.
    frames_then: u32,
    last_used: Option<Instant>,
    /// The ids of findings that the next write ends, and of those that a write has ended.
    clear_after_write: BTreeSet<&'static str>,
    clear_now: BTreeSet<&'static str>,
}

impl Keeper {
    pub fn new(store: Weak<Store>) -> Self {
        let (thread, woken, due, checkpointed, watches) = Default::default();
        Self { store, thread, woken, due, checkpointed, watches }
    }

    /// Starts the thread if there is none. If that fails, the work stays due and the next call tries again.
    fn wake(&self) {
        let mut thread = self.thread.lock();
        thread.is_woken = true;
        if thread.is_running {
            self.woken.notify_one();
        } else if let Some(store) = self.store.upgrade().filter(|_| !thread.is_stopped) {
            match store.spawn("keeper", Store::run_keeper) {
                Ok(()) => thread.is_running = true,
                Err(error) => {
                    tracing::error!(store = store.name, %error, "cannot start its keeper")
                }
            }
        }
    }

    /// Sleeps until something is due. Returns false, and the thread has to end, if nothing is going to be.
    fn wait(&self) -> bool {
        let deadline = self.next_deadline();
        let mut thread = self.thread.lock();
        if let Some(deadline) = deadline {
            self.woken.wait_while_until(&mut thread, |it| !it.is_woken && !it.is_stopped, deadline);
        }
        thread.is_running =
            (mem::take(&mut thread.is_woken) || deadline.is_some()) && !thread.is_stopped;
        thread.is_running
    }

    fn ask(&self, change: impl FnOnce(&mut Due)) {
        change(&mut self.due.lock());
        self.wake();
    }

    pub fn check_files(&self) {
        self.ask(|due| due.check_files = true);
    }

    pub fn opened(&self) {
        self.ask(|due| (due.rewatch, due.frames_then) = (true, 0));
    }

    pub fn scan_later(&self) {
        self.ask(|due| _ = due.scan.get_or_insert(Instant::now() + SCAN_SPACING));
    }

    fn scan(&self) {
        self.ask(|due| {
            due.scan = Some(due.last_scan.map_or_else(Instant::now, |last| last + SCAN_SPACING));
            let now = Instant::now();
            due.events.get_or_insert((now, now)).1 = now;
        });
    }

    pub fn follow_outsiders(&self) {
        self.ask(|due| _ = due.follow.get_or_insert(Instant::now() + FOLLOW_SPACING));
    }

    pub fn used(&self) {
        if self.due.lock().last_used.replace(Instant::now()).is_none() {
            self.wake();
        }
    }

    pub fn wrote(&self, frames: u32) {
        self.used();
        self.wal_has(frames);
        let mut due = self.due.lock();
        if !due.clear_after_write.is_empty() {
            let ended = mem::take(&mut due.clear_after_write);
            due.clear_now.extend(ended);
            self.wake();
        }
    }

    /// Asks for a checkpoint if the WAL has grown enough since the last.
    pub fn wal_has(&self, frames: u32) {
        let mut due = self.due.lock();
        if frames < due.frames_then {
            due.frames_then = 0;
        }
        if frames - due.frames_then >= CHECKPOINT_FRAMES {
            (due.frames_then, due.checkpoint) = (frames, Some(Instant::now()));
            due.wal_is_long = true;
            self.wake();
        }
    }

    pub fn removed_text(&self) {
        let mut due = self.due.lock();
        due.has_removed_text = true;
        if due.wipe.replace(Instant::now() + WIPE_AFTER).is_none() {
            self.wake();
        }
    }

    pub fn after_next_write_clear(&self, finding: &'static str) {
        self.due.lock().clear_after_write.insert(finding);
    }

    pub fn checkpoint_now(&self) {
        self.ask(|due| due.checkpoint = Some(Instant::now()));
    }

    pub fn stop(&self) {
        self.thread.lock().is_stopped = true;
        self.woken.notify_one();
        self.watches.lock().clear();
    }

    pub fn is_stopped(&self) -> bool {
        self.thread.lock().is_stopped
    }

    fn next_deadline(&self) -> Option<Instant> {
        let due = self.due.lock();
        [
            due.scan,
            due.follow,
            due.checkpoint,
            due.wipe,
            due.last_used.map(|last| last + IDLE_AFTER),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn take<T>(&self, take: impl FnOnce(&mut Due) -> T) -> T {
        take(&mut self.due.lock())
    }
}

impl Store {
    /// For the time between two slices. What they wrote during a checkpoint would be left for the part
    /// that holds the write slot, and clients would wait for that.
    pub fn let_checkpoint_finish(&self) {
        let mut due = self.keeper.due.lock();
        self.keeper.checkpointed.wait_while_for(&mut due, |due| due.wal_is_long, SLICE_PAUSE);
    }

    /// Has the WAL emptied again if text was ever removed. Call it after merging or dropping a search
    /// index, which frees the words of that text.
    pub fn wipe_again(&self) {
        if self.keeper.take(|due| due.has_removed_text) {
            self.keeper.removed_text();
        }
    }

    pub(super) fn run_keeper(self: &Arc<Self>) {
        let keeper = &self.keeper;
        let mut last_checkpoint = Checkpointed::default();
        let elapsed = |time: &mut Option<Instant>, after| {
            time.take_if(|time| *time + after <= Instant::now()).is_some()
        };
        while keeper.wait() {
            if keeper.take(|due| std::mem::take(&mut due.rewatch)) {
                self.watch_files();
            }
            if keeper.take(|due| std::mem::take(&mut due.check_files)) {
                self.check_files();
            }
            for finding in keeper.take(|due| mem::take(&mut due.clear_now)) {
                self.services.findings.clear(finding, &self.name);
            }
            if keeper.take(|due| elapsed(&mut due.scan, Duration::ZERO)) {
                self.scan_holders();
            }
            // After a failure it looks again.
            if keeper.take(|due| elapsed(&mut due.follow, Duration::ZERO))
                && self.follow_outsiders().unwrap_or(true)
            {
                keeper.follow_outsiders();
            }
            if keeper.take(|due| elapsed(&mut due.checkpoint, Duration::ZERO)) {
                last_checkpoint = self.keep_wal_small(last_checkpoint, false);
                keeper.take(|due| due.wal_is_long = false);
                keeper.checkpointed.notify_all();
            }
            if keeper.take(|due| elapsed(&mut due.wipe, Duration::ZERO)) {
                last_checkpoint = self.keep_wal_small(last_checkpoint, true);
            }
            if keeper.take(|due| elapsed(&mut due.last_used, IDLE_AFTER)) {
                // Hermes closes these between uses, so people expect a copy of the file alone to be whole.
                if self.kind.is_auxiliary() && files::size(&self.sidecar("-wal")) > 0 {
                    last_checkpoint = self.keep_wal_small(last_checkpoint, true);
                }
                self.release_memory();
            }
        }
    }

    fn scan_holders(self: &Arc<Self>) {
        self.finish_closing();
        let now = Instant::now();
        let events = self.keeper.take(|due| {
            due.last_scan = Some(now);
            due.events.take()
        });
        // The kernel reports an opening before its descriptor shows, so a scan can be too early.
        if events.is_some_and(|(_, last)| last.elapsed() < SCAN_SPACING / 2) {
            self.keeper.scan_later();
        }
        let since = events.map_or(now, |(first, _)| first);
        if let Err(error) = self.review_holders(since) {
            tracing::warn!(store = self.name, %error, "cannot move the fence yet");
            if error.reason == Reason::Busy {
                self.keeper.take(|due| due.events = Some((since, now)));
                self.keeper.scan_later();
            }
        }
    }

    fn watch_files(&self) {
        let path = self.real_path();
        let names = ["", "-wal", "-shm"]
            .map(|suffix| files::sidecar(&path, suffix).file_name().map(ToOwned::to_owned));
        let (on_entry, on_open) = (Arc::clone(&self.keeper), Arc::clone(&self.keeper));
        let entries =
            self.services.notifier.watch(files::parent(&path), Interest::Entries, move |name| {
                if name.is_none() || names.iter().any(|ours| ours.as_deref() == name) {
                    on_entry.check_files();
                    on_entry.scan();
                }
            });
        let opens = self.services.notifier.watch(&path, Interest::Opens, move |_| on_open.scan());
        match [entries, opens]
            .into_iter()
            .take(if path.exists() { 2 } else { 1 })
            .collect::<Result<_>>()
        {
            Ok(renewed) => {
                let mut watches = self.keeper.watches.lock();
                *watches = if self.keeper.is_stopped() { Vec::new() } else { renewed };
            }
            Err(error) if files::parent(&path).exists() => {
                let finding = self.finding(
                    NOT_WATCHED,
                    Severity::Warning,
                    format!("changes to it go unnoticed ({error})"),
                );
                self.services.findings.raise(
                    finding.remedy("Raise fs.inotify.max_user_watches, then restart the daemon."),
                );
            }
            Err(_) => {}
        }
        // What happened before the watches were set raised no event.
        if self.live_now().is_some() {
            self.keeper.check_files();
            self.keeper.scan_later();
        }
    }

    /// With `wipe`, it leaves the WAL empty, now or once the readers have let go.
    fn keep_wal_small(self: &Arc<Self>, last: Checkpointed, wipe: bool) -> Checkpointed {
        let Some(live) = self.live_now().filter(|_| self.damage().is_none()) else { return last };
        // SQLite only cuts the file back at the next commit, which may be long in coming.
        let oversized = files::size(&live.opener.sidecar("-wal")) > 4 * WAL_SIZE_LIMIT;
        let mode = if oversized || wipe { Checkpoint::Truncate } else { Checkpoint::Restart };
        let outcome = self.routine_checkpoint(&live, last, mode);
        drop(live);
        match outcome {
            Ok(done) => {
                self.services.findings.clear(CHECKPOINT_FAILING, &self.name);
                if wipe && done.wal_bytes_after > 0 {
                    self.keeper
                        .take(|due| _ = due.wipe.get_or_insert(Instant::now() + PINNED_RETRY));
                } else if (done.busy || !done.complete()) && done.wal_bytes_after > WAL_SIZE_LIMIT {
                    self.keeper.take(|due| {
                        _ = due.checkpoint.get_or_insert(Instant::now() + PINNED_RETRY)
                    });
                }
                done
            }
            Err(error) if error.reason == Reason::Unavailable => last,
            Err(error) => {
                let finding = self.finding(
                    CHECKPOINT_FAILING,
                    Severity::Warning,
                    format!("a checkpoint failed: {error}"),
                );
                self.services.findings.raise(finding.remedy(error.what_to_do()));
                if error.reason != Reason::DiskFull {
                    self.observe(&error);
                }
                last
            }
        }
    }

    fn release_memory(&self) {
        if let Some(live) = self.live_now() {
            live.readers.shrink();
            if let Some(Some(writer)) = live.writer.try_lock().as_deref() {
                _ = writer.sqlite.release_memory();
            }
        }
        sys::release_memory();
        sys::release_program_pages();
    }
}
