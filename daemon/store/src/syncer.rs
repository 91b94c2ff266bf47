//! Shared syncs: one sync of the WAL makes durable every commit that finished before it began.
//!
//! There is no thread. The first caller to need a sync performs it for all who wait, then publishes
//! their changes in commit order.

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::watch::Change;
use base::{Error, Reason, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{Store, stamp};

/// A sync that takes longer is given up on by those who wait for it.
const SYNC_WAIT: Duration = Duration::from_secs(300);

pub struct Syncer {
    /// `None` in rollback-journal mode, where SQLite's commit is already durable.
    pub wal: Option<(File, PathBuf)>,
    progress: Mutex<Progress>,
    advanced: Condvar,
}

#[derive(Default)]
struct Progress {
    committed: u64,
    durable: u64,
    unpublished: VecDeque<(u64, Vec<Change>)>,
    syncing_since: Option<Instant>,
    /// The WAL was unlinked, so syncing it proves nothing; only a checkpoint can settle its commits.
    orphaned: bool,
    failure: Option<Error>,
}

/// A commit that must not be acknowledged until [`Ticket::wait`] has returned.
#[must_use]
#[derive(Clone)]
pub struct Ticket {
    store: Arc<Store>,
    syncer: Arc<Syncer>,
    commit: u64,
}

impl Syncer {
    pub fn new(wal: Option<(File, PathBuf)>) -> Arc<Self> {
        Arc::new(Self { wal, progress: Mutex::default(), advanced: Condvar::new() })
    }

    /// Call this while still holding the write slot.
    pub fn committed(self: &Arc<Self>, store: &Arc<Store>, changes: Vec<Change>) -> Ticket {
        let mut progress = self.progress.lock();
        progress.committed += 1;
        let commit = progress.committed;
        if !changes.is_empty() {
            progress.unpublished.push_back((commit, changes));
        }
        Ticket { store: Arc::clone(store), syncer: Arc::clone(self), commit }
    }

    pub fn wal_is_in_place(&self) -> bool {
        self.wal.as_ref().is_none_or(|(file, path)| stamp::is_at(file, path))
    }

    /// Decides the fate of every commit so far, when the database is closed.
    pub fn settle(&self, store: &Store, outcome: Result<()>) {
        let mut progress = self.progress.lock();
        match outcome {
            Ok(()) if progress.failure.is_none() => {
                let all = progress.committed;
                progress.advance(store, all);
            }
            Ok(()) => {}
            Err(cause) => _ = progress.failure.get_or_insert(unknown(&cause)),
        }
        self.advanced.notify_all();
    }

    pub fn stalled_for(&self) -> Duration {
        self.progress.lock().syncing_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn sync(&self, store: &Store, progress: &mut MutexGuard<'_, Progress>) {
        let (covered, began) = (progress.committed, Instant::now());
        progress.syncing_since = Some(began);
        let outcome = MutexGuard::unlocked(progress, || {
            // On macOS, this is F_FULLFSYNC.
            self.wal
                .as_ref()
                .map_or(Ok(()), |(file, _)| layout::sync::data(file))
                .map(|()| self.wal_is_in_place())
        });
        progress.syncing_since = None;
        store.latencies.sync.observe(began.elapsed().as_secs_f64());
        match outcome {
            Ok(true) => progress.advance(store, covered),
            Ok(false) => {
                progress.orphaned = true;
                store.keeper.check_files();
            }
            // The kernel may have dropped the dirty pages, so a second sync would succeed and lie.
            Err(cause) => {
                let cause = Error::from(cause);
                progress.failure = Some(unknown(&cause));
                store.sync_failed(&cause);
            }
        }
        self.advanced.notify_all();
    }
}

impl Progress {
    fn advance(&mut self, store: &Store, durable: u64) {
        self.durable = self.durable.max(durable);
        while let Some((_, changes)) =
            self.unpublished.pop_front_if(|(commit, _)| *commit <= durable)
        {
            store.services.feed.publish_all(&store.profile, changes);
        }
    }
}

impl Ticket {
    /// Returns once the commit is on stable storage and its changes are in the feed.
    pub fn wait(self) -> Result<()> {
        self.wait_for_sync(true).map(drop)
    }

    /// For a caller that holds a connection. `None` if the WAL was unlinked: the commit is then
    /// settled as the store closes, and that waits for the connection.
    pub fn wait_unless_orphaned(self) -> Option<Result<()>> {
        self.wait_for_sync(false).map(|durable| durable.then_some(())).transpose()
    }

    fn wait_for_sync(self, even_orphaned: bool) -> Result<bool> {
        let Self { store, syncer, commit } = self;
        let deadline = Instant::now() + SYNC_WAIT;
        let mut progress = syncer.progress.lock();
        while progress.durable < commit {
            if let Some(failure) = &progress.failure {
                return Err(failure.clone());
            }
            if progress.orphaned && !even_orphaned {
                return Ok(false);
            }
            if progress.syncing_since.is_none() && !progress.orphaned {
                syncer.sync(&store, &mut progress);
            } else if syncer.advanced.wait_until(&mut progress, deadline).timed_out() {
                return Err(unknown(&Error::new(Reason::Io, "the sync has not returned")));
            }
        }
        Ok(true)
    }
}

/// The cause goes to the log alone: Hermes replays or gives up on certain words in an error.
fn unknown(cause: &Error) -> Error {
    tracing::error!(%cause, "commits could not be made durable");
    Error::new(
        Reason::OutcomeUnknown,
        "the write could not be confirmed on stable storage; it may or may not be kept",
    )
}
