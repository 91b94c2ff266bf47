//! The databases that the daemon owns: which there are, who may write to them, and how a write becomes
//! durable. It knows nothing of sessions or cron jobs. Every call blocks.
//!
//! Start at [`profiles::Profile::state`], which gives a [`Store`], and then at [`Store::read`] and
//! [`Store::write`]. A write waits in `gate` for the write slot, commits through a [`Txn`], and is synced
//! by `syncer`. `fence` keeps other processes from writing, `lifecycle` opens and closes the files, and
//! `keeper` is the background thread. Which databases there can be is in `layout::databases`.

mod changes;
mod checkpoint;
pub mod checks;
mod conn;
mod create;
mod env;
mod fence;
mod follow;
mod gate;
mod health;
mod hermes_process;
mod indexer;
mod keeper;
mod lifecycle;
mod live;
mod locks;
mod markers;
mod observer;
mod opener;
mod operation;
mod outsiders;
pub mod profiles;
mod readers;
pub mod receipts;
mod rescue;
mod rescued;
mod stamp;
mod syncer;
mod takeover;
pub mod temporary;
#[cfg(test)]
mod tests;
mod txn;
mod vfs;
mod writer;

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base::findings::{Finding, Severity};
use base::sys::{self, Filesystem};
use base::watch::{Change, Op, Topic};
use base::{Cancel, Error, Reason, Result, Services, files};
pub use layout::databases::{Kind, StoreId};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub use self::changes::{Touch, Touches};
pub use self::checkpoint::{Checkpoint, Checkpointed};
pub use self::conn::Conn;
use self::env::Env;
pub use self::env::Hooks;
use self::gate::Gate;
pub use self::gate::{Reservation, SlotHolder, Wait};
pub use self::health::without_triage;
use self::indexer::Indexer;
use self::keeper::Keeper;
use self::lifecycle::Lifecycle;
pub use self::observer::Observer;
pub use self::opener::{OUTSIDE_LOCK_WAIT, PROGRESS_STEPS, open_plain};
pub use self::operation::{Operation, Purpose};
use self::outsiders::Outsiders;
pub use self::outsiders::Settings;
pub use self::readers::{check_read, end_of_read};
pub use self::syncer::Ticket;
pub use self::txn::Txn;
use self::writer::Queue;
pub use self::writer::SLICE;

/// How long a write waits for the write slot, not counting the time that long work holds it.
const WRITE_WAIT: Duration = Duration::from_secs(120);

/// How often a waiter looks whether its caller has given up.
const CANCEL_CHECK: Duration = Duration::from_millis(100);

/// How often a call starts again because the store was reopened under it.
const REOPEN_TRIES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Owned,
    Shared,
    Damaged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalMode {
    Wal,
    Delete,
}

impl JournalMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Wal => "wal",
            Self::Delete => "delete",
        }
    }
}

/// On whose behalf a write is made.
#[derive(Clone, Debug)]
pub struct Who {
    /// `None` for the daemon itself, and for a client in another pid namespace.
    pub pid: Option<u32>,
    /// What is being done, in a few words and with no content.
    pub what: Cow<'static, str>,
    pub operation: Option<Operation>,
    cancel: Option<Cancel>,
}

impl Who {
    pub fn daemon(what: &'static str) -> Self {
        Self::client(None, what)
    }

    pub fn client(pid: Option<u32>, what: impl Into<Cow<'static, str>>) -> Self {
        Self { pid, what: what.into(), operation: None, cancel: None }
    }

    pub fn doing(self, operation: Operation) -> Self {
        Self { operation: Some(operation), ..self }
    }

    /// Once `cancel` fires, this caller stops waiting for the store, and a write of its that has not
    /// begun is never made.
    pub fn until(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    fn has_given_up(&self) -> bool {
        self.cancel.as_ref().is_some_and(Cancel::is_cancelled)
    }
}

impl fmt::Display for Who {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Some(pid) => write!(formatter, "{} (pid {pid})", self.what),
            None => formatter.write_str(&self.what),
        }
    }
}

/// Latencies in seconds, for metrics.
pub struct Latencies {
    /// How long the write slot was held.
    pub commit: Histogram,
    pub sync: Histogram,
}

pub struct Info {
    pub state: State,
    /// `None` if the file cannot be opened.
    pub journal_mode: Option<JournalMode>,
    pub size_bytes: u64,
    pub wal_bytes: u64,
    pub filesystem: Filesystem,
    pub queue_depth: usize,
    pub writer: Option<SlotHolder>,
    pub problem: Option<Error>,
}

pub struct Store {
    pub profile: String,
    pub id: StoreId,
    /// That of `id`.
    pub kind: Kind,
    /// The path below the root, or the whole path if it is outside. It is the subject of this store's findings.
    pub name: String,
    pub path: PathBuf,
    pub home: PathBuf,
    pub latencies: Latencies,
    pub services: Arc<Services>,
    env: Arc<Env>,
    filesystem: Filesystem,
    /// The device and inode of the file that was last opened.
    file: Mutex<Option<(u64, u64)>>,
    gate: Gate,
    lifecycle: Lifecycle,
    damage: Mutex<Option<Error>>,
    outsiders: Mutex<Outsiders>,
    queue: Queue,
    indexer: Indexer,
    /// Counts the writes that have asked for the slot, other than slices.
    writes_asked: AtomicU64,
    keeper: Arc<Keeper>,
    observer: OnceLock<Arc<dyn Observer>>,
}

impl Store {
    /// A store that is not open yet: calls wait until it is.
    pub(crate) fn new(env: &Arc<Env>, profile: &str, id: StoreId, path: PathBuf) -> Arc<Self> {
        let home = env.services.root.home_of(profile);
        let histogram = || Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        Arc::new_cyclic(|store| Self {
            profile: profile.to_owned(),
            kind: id.kind,
            id,
            name: path
                .strip_prefix(env.services.root.path())
                .unwrap_or(&path)
                .display()
                .to_string(),
            filesystem: sys::filesystem(&path),
            path,
            home,
            latencies: Latencies { commit: histogram(), sync: histogram() },
            services: Arc::clone(&env.services),
            env: Arc::clone(env),
            file: Mutex::default(),
            gate: Gate::default(),
            lifecycle: Lifecycle::default(),
            damage: Mutex::default(),
            outsiders: Mutex::default(),
            queue: Queue::default(),
            indexer: Indexer::default(),
            writes_asked: AtomicU64::default(),
            keeper: Arc::new(Keeper::new(store.clone())),
            observer: OnceLock::new(),
        })
    }

    /// Never waits for a writer.
    pub fn info(&self) -> Info {
        // The state is read from the findings, so that a client never sees one without the other.
        let found = |id| self.services.findings.has(id, &self.name);
        let state = match (found(health::DAMAGED), found(outsiders::SHARED)) {
            (true, _) => State::Damaged,
            (false, true) => State::Shared,
            (false, false) => State::Owned,
        };
        let problem = self.damage().or(self.lifecycle.failure());
        Info {
            state,
            journal_mode: self.lifecycle.peek(|live| live.mode),
            size_bytes: files::size(&self.path),
            wal_bytes: files::size(&self.sidecar("-wal")),
            filesystem: self.filesystem.clone(),
            queue_depth: self.gate.depth() + self.queue.depth(),
            writer: self.gate.holder(),
            problem,
        }
    }

    /// Whether a write is waiting for the slot, other than the store's own housekeeping.
    pub fn has_waiting_writes(&self) -> bool {
        self.gate.has_waiters()
    }

    /// The path of `-wal`, `-shm` or `-journal`. SQLite keeps them beside the target of a link.
    pub fn sidecar(&self, suffix: &str) -> PathBuf {
        files::sidecar(&self.real_path(), suffix)
    }

    fn real_path(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    /// Whether `path` leads to the file that this store opened, which may have been moved since.
    fn has_file(&self, path: &Path) -> bool {
        identity(path).is_some_and(|file| Some(file) == *self.file.lock())
    }

    /// The main file, for reading its bytes. Opening and closing it again would drop SQLite's locks.
    pub fn with_main_file<T>(&self, read: impl FnOnce(&File) -> Result<T>) -> Result<T> {
        read(&self.live(None)?.fence.main)
    }

    /// The other processes that have the files open or locked.
    pub fn holders(&self) -> Vec<sys::Holder> {
        sys::holders(&self.real_path())
    }

    /// A finding about this store.
    pub fn finding(
        &self,
        id: &'static str,
        severity: Severity,
        message: impl fmt::Display,
    ) -> Finding {
        Finding::new(id, severity, format!("{}: {message}", self.name))
            .subject(&self.name)
            .profile(&self.profile)
    }

    /// `hermesctl`, with the option that selects this store's profile.
    pub fn hermesctl(&self) -> String {
        base::findings::hermesctl(&self.profile)
    }

    /// The option that makes `hermesctl sql` and `hermesctl db` act on this store, after a space.
    pub fn selector(&self) -> String {
        match self.kind {
            Kind::State => String::new(),
            _ => format!(" --database {}", self.id.name()),
        }
    }

    /// Tells watchers and caches to read again whatever came from this store.
    pub fn announce(&self, op: Op) {
        self.tell_observer(|it| if op == Op::Deleted { it.closed() } else { it.changed_unseen() });
        self.announce_to_feed(op);
    }

    fn announce_to_feed(&self, op: Op) {
        self.services.feed.publish(&self.profile, Change::new(Topic::Store, op, &self.name));
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn reopening() -> Error {
    Error::new(Reason::Unavailable, "the store is being reopened")
}

fn closed() -> Error {
    Error::new(Reason::Unavailable, "the store has been closed")
}
