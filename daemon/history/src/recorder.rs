//! Follows one store, and keeps its log.
//!
//! Locks are taken in this order: [`Recorder::work`], the store's write slot, the log, the queue.

use std::path::PathBuf;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use base::findings::Severity;
use base::wakeup::Wakeup;
use base::{Cancel, Error, Reason, Result, Services, Task, clock, pulse, sys};
use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;
use sessions::snapshot;
use sha2::{Digest, Sha256};
use store::{Observer, Store};

use crate::compare::{Comparison, FROM_STORE, from_store};
use crate::folder;
use crate::log::Log;
use crate::queue::{GATHER, Queue, Unseen};

const FAILING: &str = "history_failing";
const DAMAGED: &str = "history_damaged";

/// In the log's notes: the store's files when it was last closed with nothing left to record.
pub(crate) const STAMP: &str = "stamp";

/// No further session joins a transaction of the log that has been open this long.
const BATCH_TIME: Duration = Duration::from_millis(40);

/// How long a commit that changes messages waits for the log.
pub(crate) const REWRITE_PATIENCE: Duration = Duration::from_secs(2);

/// How long others wait for the log.
const PATIENCE: Duration = Duration::from_secs(600);
const LOCK_CHECK: Duration = Duration::from_millis(100);

const RETRY_AFTER: Duration = Duration::from_secs(5);

/// What all recorders of a daemon share.
pub(crate) struct Shared {
    pub services: Arc<Services>,
    pub days: AtomicU32,
    pub trusted_now: Box<dyn Fn() -> f64 + Send + Sync>,
    /// Of the thread that tends every log.
    pub wakeup: Wakeup,
    pub listeners: Mutex<Vec<Box<dyn Fn() + Send + Sync>>>,
    machine: String,
}

impl Shared {
    pub fn new(
        services: &Arc<Services>,
        days: u32,
        trusted_now: Box<dyn Fn() -> f64 + Send + Sync>,
    ) -> Arc<Self> {
        let named = std::env::var_os("HERMESD_MACHINE").filter(|name| !name.is_empty());
        let mut hash = Sha256::new();
        hash.update(
            named.map(|it| it.into_encoded_bytes()).or_else(sys::machine_id).unwrap_or_default(),
        );
        hash.update(services.root.fingerprint());
        Arc::new(Self {
            services: Arc::clone(services),
            days: days.into(),
            trusted_now,
            wakeup: Wakeup::default(),
            listeners: Mutex::default(),
            machine: hex::encode(&hash.finalize()[..6]),
        })
    }
}

#[derive(Default)]
pub(crate) enum File {
    #[default]
    Unopened,
    Open(Box<Log>),
    /// Its store has been closed.
    Closed,
}

/// When the thread has something to do for a log, beside the queue's commits.
#[derive(Default)]
pub(crate) struct Plan {
    pub sweep: Option<Instant>,
    /// Sweeps of a store that others keep writing take a small share of the time.
    pub no_sweep_before: Option<Instant>,
    pub expiry: Option<Instant>,
    /// Set after a failure.
    retry: Option<Instant>,
    pub has_opened: bool,
    /// The store's files as they were found, until the log has been asked whether it knows them.
    pub first_stamp: Option<String>,
}

pub struct Recorder {
    pub profile: String,
    pub(crate) store: Weak<Store>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) folder: PathBuf,
    /// Held by whoever removes or rewrites revisions, or relies on their staying as they are.
    work: Mutex<()>,
    pub(crate) file: Mutex<File>,
    pub(crate) queue: Mutex<Queue>,
    pub(crate) plan: Mutex<Plan>,
}

impl Recorder {
    pub(crate) fn new(shared: &Arc<Shared>, store: &Arc<Store>) -> Self {
        let (work, file, queue, plan) = Default::default();
        let (profile, folder) =
            (store.profile.clone(), folder::of(&shared.services.root, &store.profile));
        let (shared, store) = (Arc::clone(shared), Arc::downgrade(store));
        Self { profile, store, shared, folder, work, file, queue, plan }
    }

    pub fn store(&self) -> Result<Arc<Store>> {
        self.store.upgrade().filter(|store| !store.is_closed()).ok_or_else(closed)
    }

    pub(crate) fn is_on(&self) -> bool {
        self.shared.days.load(Relaxed) > 0
    }

    /// Until the guard is dropped, no revision is folded, forgotten or masked by anyone else.
    pub fn work(&self, task: &Task) -> Result<MutexGuard<'_, ()>> {
        loop {
            match self.work.try_lock_for(LOCK_CHECK) {
                Some(guard) => return Ok(guard),
                None => task.step("Waiting for other work on the history", 0, 0)?,
            }
        }
    }

    pub(crate) fn try_work(&self) -> Option<MutexGuard<'_, ()>> {
        self.work.try_lock()
    }

    /// Lends the log. Keep it short: a delete may be waiting. A log that proves damaged is set aside.
    pub fn with_log<T>(&self, work: impl FnOnce(&Log) -> Result<T>) -> Result<T> {
        self.with_log_within(PATIENCE, work)
    }

    fn with_log_within<T>(
        &self,
        patience: Duration,
        work: impl FnOnce(&Log) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        let mut file = loop {
            match self.file.try_lock_for(LOCK_CHECK) {
                Some(file) => break file,
                None if began.elapsed() < patience => pulse::beat(),
                None => return Err(Error::new(Reason::Busy, "the history is busy")),
            }
        };
        let is_damage = |error: &Error| {
            matches!(error.reason, Reason::StoreDamaged | Reason::NotADatabase)
                && error.name() != FROM_STORE
        };
        let mut opened = self.open(&mut file);
        if let Some(error) = opened.as_ref().err().filter(|error| is_damage(error)) {
            opened = self.set_aside(&mut file, error).and_then(|()| self.open(&mut file));
        }
        let outcome = opened.and_then(|()| match &*file {
            File::Open(log) => work(log),
            _ => Err(closed()),
        });
        let outcome = outcome.map_err(|mut error| {
            if is_damage(&error) {
                let moved = self.set_aside(&mut file, &error);
                let remedy = "What it held may be in a backup: see `hermesctl backup list`.";
                let damaged =
                    Error::new(Reason::Conflict, "the history was damaged, and starts anew");
                return moved.err().unwrap_or(damaged.named("HISTORY_DAMAGED").remedy(remedy));
            }
            // With a code, whoever sees the error would take it for the store's.
            error.sqlite_code = None;
            error
        });
        MutexGuard::unlock_fair(file);
        outcome
    }

    fn open(&self, file: &mut File) -> Result<()> {
        if !self.is_on() {
            return Err(Error::new(Reason::Unavailable, "the history is turned off"));
        }
        if !matches!(file, File::Unopened) {
            return Ok(());
        }
        folder::claim(&self.shared.services.root, &self.profile)?;
        let unseen = self.queue.lock().unseen;
        let begins = unseen.map_or_else(clock::now, |unseen| unseen.since);
        let log = Log::open(&self.folder.join(folder::LOG), &self.shared.machine, begins)?;
        let stamp = log.note(STAMP)?;
        let mut queue = self.queue.lock();
        if self.plan.lock().first_stamp.take().is_some_and(|first| Some(first) == stamp) {
            queue.set_unseen(None);
        }
        *file = File::Open(Box::new(log));
        Ok(())
    }

    fn set_aside(&self, file: &mut File, cause: &Error) -> Result<()> {
        *file = File::Unopened;
        folder::set_aside(&self.folder)?;
        self.changed_unseen();
        let message = format!(
            "its history was damaged ({cause}) and starts anew, so its trash is empty. No stored session is affected"
        );
        let store = self.store()?;
        let remedy = format!(
            "For what was deleted or changed before, use `{} backup restore --session`. Check the disk.",
            store.hermesctl()
        );
        let finding = store.finding(DAMAGED, Severity::Warning, message).remedy(remedy);
        self.shared.services.findings.raise(finding.until_dismissed());
        Ok(())
    }

    /// Deletes the log, now that the history is off.
    pub(crate) fn discard(&self) {
        let mut file = self.file.lock();
        if matches!(*file, File::Closed) || self.is_on() {
            return;
        }
        *file = File::Unopened;
        self.queue.lock().clear();
        self.conclude(&folder::remove_log(&self.folder));
    }

    /// Reads the store. Damage that this meets is left for the store's own checks, which cannot run
    /// under the write slot that the caller may hold.
    pub(crate) fn read<T>(
        &self,
        cancel: &Cancel,
        read: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        from_store(self.store()?.read(cancel, |conn| Ok(read(conn))))?
    }

    /// Records the backlogs of some of these sessions, at least the first. Returns of how many.
    pub(crate) fn record_some(
        &self,
        ids: &[String],
        patience: Duration,
        cancel: &Cancel,
    ) -> Result<usize> {
        let (count, is_new) = self.with_log_within(patience, |log| {
            let (began, position, mut done) = (Instant::now(), log.position()?, Vec::new());
            log.transaction(|| {
                for id in ids {
                    // The backlog is taken before the snapshot, and the touches after.
                    let backlog = self.queue.lock().backlog(id);
                    let mut unreadable = None;
                    if !backlog.commits.is_empty() || backlog.unseen.is_some() {
                        let outcome = self.read(cancel, |store| {
                            from_store(snapshot::last_message_id(store))?;
                            let touches = self.queue.lock().touches(id);
                            log.transaction(|| Comparison { log, store, id }.record(&backlog, &touches))
                        });
                        match outcome {
                            Err(error) if is_unreadable(&error) => {
                                tracing::warn!(profile = self.profile, session = id, %error, "the history cannot read a session");
                                unreadable = Some(backlog.unseen.unwrap_or_else(|| unseen_at(clock::now())));
                            }
                            outcome => outcome?,
                        }
                    }
                    done.push((id, backlog, unreadable));
                    pulse::beat();
                    if began.elapsed() >= BATCH_TIME {
                        break;
                    }
                }
                Ok(())
            })?;
            let mut queue = self.queue.lock();
            done.iter().for_each(|(id, backlog, unreadable)| queue.recorded(id, backlog, *unreadable));
            drop(queue);
            Ok((done.len(), log.position()? > position))
        })?;
        if is_new {
            if self.plan.lock().expiry.is_none() {
                self.reconsider_expiry();
            }
            self.shared.listeners.lock().iter().for_each(|listener| listener());
        }
        Ok(count)
    }

    pub(crate) fn record_all(
        &self,
        mut ids: &[String],
        patience: Duration,
        cancel: &Cancel,
    ) -> Result<()> {
        while !ids.is_empty() {
            ids = &ids[self.record_some(ids, patience, cancel)?..];
        }
        Ok(())
    }

    /// Brings one session up to date, also with what has changed unseen.
    pub fn record_session(&self, id: &str, cancel: &Cancel) -> Result<()> {
        if !self.queue.lock().has_backlog(id) {
            return Ok(());
        }
        self.record_some(&[id.to_owned()], PATIENCE, cancel)?;
        match self.queue.lock().is_unreadable(id) {
            true => Err(Error::new(Reason::Conflict, "it cannot be read from the store")),
            false => Ok(()),
        }
    }

    pub fn has_unrecorded_commits(&self, id: &str) -> bool {
        self.queue.lock().has_commits(id)
    }

    /// Records every commit that has been acknowledged.
    pub fn record_commits(&self, cancel: &Cancel) -> Result<()> {
        self.record_waiting(PATIENCE, cancel)
    }

    pub(crate) fn record_waiting(&self, patience: Duration, cancel: &Cancel) -> Result<()> {
        let ids = self.queue.lock().waiting_sessions();
        self.record_all(&ids, patience, cancel)
    }

    pub(crate) fn record_if_due(&self, cancel: &Cancel) -> Result<()> {
        let due = self.queue.lock().due.take_if(|due| *due <= Instant::now());
        let Some(due) = due else { return Ok(()) };
        self.record_commits(cancel).inspect_err(|_| self.queue.lock().due = Some(due))
    }

    pub(crate) fn record_before_stopping(&self, cancel: &Cancel) {
        // A store that is offline would keep the stop waiting.
        if self.store().is_ok_and(|store| store.info().journal_mode.is_some())
            && let Err(error) = self.record_waiting(REWRITE_PATIENCE, cancel)
        {
            tracing::warn!(profile = self.profile, %error, "the history lacks the last changes until the next start");
        }
    }

    pub(crate) fn reconsider_expiry(&self) {
        self.plan.lock().expiry = Some(Instant::now() + GATHER);
        self.shared.wakeup.wake();
    }

    pub(crate) fn next_due(&self) -> Option<Instant> {
        // A damaged store is reopened when it has been mended, which wakes the thread.
        self.store().ok().filter(|store| store.info().problem.is_none())?;
        let commits = self.queue.lock().due;
        let plan = self.plan.lock();
        let first = [commits, plan.sweep, plan.expiry].into_iter().flatten().min()?;
        Some(plan.retry.map_or(first, |retry| retry.max(first)))
    }

    /// Raises or clears the finding, after the thread has worked on this log.
    pub(crate) fn conclude(&self, outcome: &Result<()>) {
        self.plan.lock().retry = outcome.is_err().then(|| Instant::now() + RETRY_AFTER);
        let Ok(store) = self.store() else { return };
        match outcome {
            Ok(()) => self.shared.services.findings.clear(FAILING, &store.name),
            Err(error) => self.report_failure(&store, error),
        }
        if let Some(File::Open(log)) = self.file.try_lock().as_deref() {
            _ = log.conn.release_memory();
        }
    }

    pub(crate) fn report_failure(&self, store: &Store, error: &Error) {
        // The store reports its own troubles, and a damaged log has had its finding.
        if [FROM_STORE, "HISTORY_DAMAGED"].contains(&error.name())
            || matches!(error.reason, Reason::Cancelled | Reason::Unavailable | Reason::Busy)
        {
            return;
        }
        let cause = if error.reason == Reason::DiskFull {
            "its disk is nearly full"
        } else {
            &error.message
        };
        let message = format!(
            "its history is not being recorded: {cause}. Turns are saved, but the latest changes cannot be undone"
        );
        let remedy = format!(
            "Make sure that {} is writable and has room. The history then catches up by itself.",
            self.folder.display()
        );
        self.shared
            .services
            .findings
            .raise(store.finding(FAILING, Severity::Warning, message).remedy(remedy));
    }
}

pub(crate) fn unseen_at(since: f64) -> Unseen {
    Unseen { since, id: random() }
}

pub(crate) fn random() -> u32 {
    uuid::Uuid::new_v4().as_fields().0
}

/// Whether an error says that some of the store cannot be read, and will not be on another try.
pub(crate) fn is_unreadable(error: &Error) -> bool {
    error.name() == FROM_STORE
        && matches!(error.reason, Reason::StoreDamaged | Reason::NotADatabase | Reason::Internal)
}

fn closed() -> Error {
    Error::new(Reason::Unavailable, "the store has been closed")
}
