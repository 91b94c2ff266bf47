//! Sync: keeps one profile's sessions equal on several machines, through a PostgreSQL server.
//!
//! For each session the server holds a chain of sealed changes. Each machine remembers the *base*: the version
//! of the chain that it last agreed with. What differs from the base in the history is sent, what follows it on
//! the server is fetched, and if there is both, they are merged. No clock decides anything.
//!
//! - Reaching the server: `address`, `tls` and `connection`. `server` has the SQL.
//! - What is stored: `change` on the server, sealed with the `key`. Here, the `link` file and the `ledger` of bases.
//! - One `round`: `erasures`, `pull`, `push` and `jobs`. A `worker` runs one whenever either side has news.
//! - One fetched session: `reconcile` compares it with the `local` one by the rules of `merge`, and has `write` store it.
//! - Commands: `membership`, `status` and `erase`.

mod address;
mod change;
mod connection;
mod erase;
mod erasures;
mod jobs;
mod key;
mod ledger;
mod link;
mod local;
mod membership;
mod merge;
mod pull;
mod push;
mod reconcile;
mod round;
mod server;
pub mod status;
mod tls;
mod worker;
mod write;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use base::{Cancel, Error, Reason, Result};
use care::restore::Recovery;
use cron::jobs::Job;
use history::History;
use parking_lot::Mutex;

use self::link::Link;
pub use self::membership::Invitation;
use self::round::Parts;
use self::worker::Worker;

pub struct Sync {
    parts: Arc<Parts>,
    /// One for each profile that syncs.
    workers: Mutex<HashMap<String, Arc<Worker>>>,
    /// Held while a profile joins or leaves.
    membership: Mutex<()>,
}

impl Sync {
    pub fn new(history: &Arc<History>, recovery: &Arc<Recovery>) -> Arc<Self> {
        let parts = Parts { history: Arc::clone(history), recovery: Arc::clone(recovery) };
        let (workers, membership) = Default::default();
        Arc::new(Self { parts: Arc::new(parts), workers, membership })
    }

    pub fn start(self: &Arc<Self>) {
        let weak = Arc::downgrade(self);
        self.parts.history.on_revisions(move || {
            if let Some(sync) = weak.upgrade() {
                sync.workers.lock().values().for_each(|worker| worker.wake());
            }
        });
        self.follow_profiles();
        let weak = Arc::downgrade(self);
        self.parts.recovery.profiles.on_change(move || {
            if let Some(sync) = weak.upgrade() {
                sync.follow_profiles();
            }
        });
    }

    /// Starts a worker for each profile that has a link. The link goes with a profile that is renamed or deleted.
    pub fn follow_profiles(&self) {
        let names: Vec<_> =
            self.parts.recovery.profiles.all().iter().map(|it| it.name.clone()).collect();
        let mut workers = self.workers.lock();
        workers.extract_if(|name, _| !names.contains(name)).for_each(|(_, worker)| worker.cancel());
        for name in names {
            if !workers.contains_key(&name) && Link::exists(&self.folder(&name)) {
                workers.extend(Worker::start(&self.parts, &name).map(|worker| (name, worker)));
            }
        }
    }

    /// Call it once `shutdown` has been cancelled, before the history stops.
    pub fn stop(&self) {
        let workers = std::mem::take(&mut *self.workers.lock());
        workers.values().for_each(|worker| worker.stop());
    }

    fn folder(&self, profile: &str) -> PathBuf {
        self.parts.history.folder(profile)
    }

    /// The profile's real name, and its worker if it syncs.
    fn find(&self, profile: &str) -> Result<(String, Option<Arc<Worker>>)> {
        let name = self.parts.recovery.profiles.get(profile)?.name.clone();
        let worker = self.workers.lock().get(&name).cloned();
        Ok((name, worker))
    }

    fn worker(&self, profile: &str) -> Result<Arc<Worker>> {
        self.find(profile)?.1.ok_or_else(|| {
            Error::new(Reason::Conflict, "this profile does not sync")
                .named("SYNC_OFF")
                .remedy("Run `hermesctl sync init URL` on the first machine, and `hermesctl sync join URL` on the others.")
        })
    }

    /// Returns once this machine has sent all that it had, and fetched all that the server had.
    pub fn now(&self, profile: &str, task: &base::Task) -> Result<()> {
        let worker = self.worker(profile)?;
        self.parts.history.of(&worker.profile)?.catch_up(task)?;
        worker.wait_for_round(task)
    }

    pub fn key(&self, profile: &str) -> Result<String> {
        Ok(Link::read(&self.folder(&self.worker(profile)?.profile))?.key.text())
    }

    /// Sends again, whole, each session that the server cannot give back as this machine has it.
    pub fn resend(&self, profile: &str, task: &base::Task) -> Result<()> {
        let worker = self.worker(profile)?;
        let turn = worker.turn(task)?;
        self.parts.history.of(&worker.profile)?.with_log(ledger::verify_all)?;
        drop(turn);
        worker.wait_for_round(task)
    }

    /// Call it before jobs are adopted. If the profile syncs, it takes them from the machine that runs them.
    pub fn take_jobs(
        &self,
        profile: &str,
        wanted: &[Arc<Job>],
        force: bool,
        cancel: &Cancel,
    ) -> Result<()> {
        match self.find(profile)? {
            (name, Some(_)) if !wanted.is_empty() => {
                jobs::take(&self.parts.connect(&name, cancel)?, wanted, force)
            }
            _ => Ok(()),
        }
    }
}
