//! The history: for each profile, a log of all that its sessions have been in the last days.
//!
//! The log is a full compressed copy, so it can be written after the commit that it describes. It holds
//! [`Revision`]s, each of which deletes one session or says: set these cells, keep the first messages, and
//! add these.
//!
//! - Writing: a [`Recorder`] follows one store. `observer` puts each commit in its `queue`, and a second later
//!   it has `compare` turn the commits into revisions. A `sweep` finds what it did not see happen.
//! - The file: `log` and `version` read and write it, in the encoding of `body`. `expire` keeps it short.
//! - Undoing: `trash` and `rewind` choose versions, and `restore` applies them with `sessions::apply`.
//! - For others: `changes` packs what is new for a backup target, and `mask` takes a secret out. Sync reads
//!   the [`Log`], and keeps its own table in it.

pub mod body;
pub mod changes;
mod compare;
mod conversation;
mod expire;
mod folder;
mod log;
pub mod mask;
mod observer;
mod queue;
mod recorder;
pub mod restore;
mod revision;
pub mod rewind;
mod sweep;
pub mod trash;
mod version;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use base::{Cancel, Error, Reason, Result, wakeup};
use parking_lot::Mutex;
use serde::Deserialize;
use sessions::Sessions;
use store::{Observer, Store};

pub use self::log::{Entry, Label, Log, State};
pub use self::recorder::Recorder;
use self::recorder::Shared;
pub use self::revision::{Cause, Revision};
pub use self::version::{Point, Version};

/// The longest that the thread sleeps while something waits to expire. Its clock stops with a laptop.
const LONGEST_SLEEP: Duration = Duration::from_secs(6 * 3600);

/// The `[history]` table of the daemon's settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How far back the log reaches. Zero turns it off, and deletes it.
    pub days: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { days: 30 }
    }
}

pub struct History {
    pub sessions: Arc<Sessions>,
    shared: Arc<Shared>,
    recorders: Mutex<Vec<Arc<Recorder>>>,
}

impl History {
    /// `trusted_now` gives the time by which things expire.
    pub fn new(
        sessions: &Arc<Sessions>,
        settings: &Settings,
        trusted_now: impl Fn() -> f64 + Send + Sync + 'static,
    ) -> Arc<Self> {
        let shared = Shared::new(&sessions.services, settings.days, Box::new(trusted_now));
        Arc::new(Self { sessions: Arc::clone(sessions), shared, recorders: Mutex::default() })
    }

    /// See [`store::Hooks::observer`]. `store` holds a profile's sessions.
    pub fn observe(&self, store: &Arc<Store>) -> Arc<dyn Observer> {
        let recorder = Arc::new(Recorder::new(&self.shared, store));
        let mut recorders = self.recorders.lock();
        recorders.retain(|other| other.profile != recorder.profile);
        recorders.push(Arc::clone(&recorder));
        recorder
    }

    /// The log follows a profile that was renamed, and goes with one that was deleted.
    pub fn profile_removed(&self, profile: &str) {
        if let Err(error) = folder::follow_or_remove(&self.shared.services.root, profile) {
            tracing::warn!(profile, %error, "cannot move or remove the profile's history");
        }
    }

    /// Holds the profile's log, and follows the profile.
    pub fn folder(&self, profile: &str) -> PathBuf {
        folder::of(&self.shared.services.root, profile)
    }

    pub fn days(&self) -> u32 {
        self.shared.days.load(Relaxed)
    }

    /// A profile's recorder. An empty name means the default profile.
    pub fn of(&self, profile: &str) -> Result<Arc<Recorder>> {
        let store = self.sessions.store(profile)?;
        if self.days() == 0 {
            let remedy = "Set `days` under [history] in hermesd/config.toml, then run `hermesctl daemon reload`. \
                 What has gone already may be in a backup: see `hermesctl backup list`.";
            return Err(Error::new(Reason::Unsupported, "the history is turned off").remedy(remedy));
        }
        // A store that another call has just made has its recorder once it is open.
        store.journal_mode(&self.shared.services.shutdown)?;
        let found = self.all().into_iter().find(|recorder| recorder.profile == store.profile);
        found.ok_or_else(|| Error::new(Reason::Unavailable, "the store is being opened"))
    }

    pub fn all(&self) -> Vec<Arc<Recorder>> {
        self.recorders.lock().clone()
    }

    /// Calls `listener` whenever a log has new revisions. It must not block.
    pub fn on_revisions(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.shared.listeners.lock().push(Box::new(listener));
    }

    pub fn start(self: &Arc<Self>) -> Result<()> {
        let history = Arc::clone(self);
        wakeup::spawn("history", move || {
            loop {
                let next = history.all().iter().filter_map(|it| history.tend(it)).min();
                let next = next.map(|next| next.min(Instant::now() + LONGEST_SLEEP));
                if !history.shared.wakeup.wait(next) {
                    return;
                }
            }
        })
        .map(drop)
    }

    /// Does what is due for one log, and returns when more will be.
    fn tend(&self, recorder: &Recorder) -> Option<Instant> {
        if self.days() == 0 {
            recorder.discard();
            return None;
        }
        if recorder.next_due().is_some_and(|due| due <= Instant::now()) {
            let cancel = &self.shared.services.shutdown;
            let outcome = recorder
                .record_if_due(cancel)
                .and_then(|()| recorder.sweep_if_due(cancel))
                .and_then(|()| recorder.expire_if_due(cancel));
            recorder.conclude(&outcome);
        }
        recorder.next_due()
    }

    pub fn reload(&self, settings: &Settings) {
        let was_off = self.shared.days.swap(settings.days, Relaxed) == 0;
        for recorder in self.all() {
            if was_off {
                recorder.changed_unseen();
            }
            recorder.reconsider_expiry();
        }
        self.shared.wakeup.wake();
    }

    /// Records the last commits. Call it before the stores close.
    pub fn stop(&self) {
        self.shared.wakeup.stop();
        for recorder in self.all().iter().filter(|_| self.days() > 0) {
            recorder.record_before_stopping(&Cancel::new());
        }
    }
}
