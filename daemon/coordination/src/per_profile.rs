//! One worker for each profile, started when the profile appears and stopped when it goes.

use std::collections::HashMap;
use std::sync::Arc;

use base::{Error, Reason, Result};
use parking_lot::Mutex;
use store::profiles::{Profile, Profiles};

pub trait Worker: Send + Sync + 'static {
    fn profile(&self) -> &Arc<Profile>;

    /// Tells its thread or task to end. Does not block.
    fn stop(&self);
}

type Start<T> = dyn Fn(&Arc<Profile>) -> Result<Arc<T>> + Send + Sync;

pub struct PerProfile<T> {
    pub profiles: Arc<Profiles>,
    start: Box<Start<T>>,
    /// By the profile's name. `None` once stopped.
    workers: Mutex<Option<HashMap<String, Arc<T>>>>,
}

impl<T: Worker> PerProfile<T> {
    /// `start` must not touch the disk. If it fails, it is called again at the profile's next use.
    pub fn with(
        profiles: &Arc<Profiles>,
        start: impl Fn(&Arc<Profile>) -> Result<Arc<T>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let workers = Mutex::new(Some(HashMap::new()));
        Arc::new(Self { profiles: Arc::clone(profiles), start: Box::new(start), workers })
    }

    pub fn start(self: &Arc<Self>) {
        let this = Arc::clone(self);
        self.profiles.on_change(move || this.match_profiles());
        self.match_profiles();
    }

    /// Stops the workers of profiles that are gone, and starts those that are missing.
    pub fn match_profiles(&self) {
        let profiles = self.profiles.all();
        if let Some(workers) = &mut *self.workers.lock() {
            let gone = workers.extract_if(|_, worker| {
                !profiles.iter().any(|it| Arc::ptr_eq(it, worker.profile()))
            });
            gone.for_each(|(_, worker)| worker.stop());
        }
        profiles.iter().for_each(|profile| _ = self.of(profile));
    }

    /// The worker of the profile with this name. Touches no disk for a profile that is open.
    pub fn get(&self, profile: &str) -> Result<Arc<T>> {
        self.of(&self.profiles.get(profile)?)
    }

    fn of(&self, profile: &Arc<Profile>) -> Result<Arc<T>> {
        let mut workers = self.workers.lock();
        let stopped = || Error::new(Reason::Unavailable, "the daemon is stopping");
        let workers = workers.as_mut().ok_or_else(stopped)?;
        let known = workers.get(&profile.name);
        if let Some(known) = known.filter(|known| Arc::ptr_eq(known.profile(), profile)) {
            return Ok(Arc::clone(known));
        }
        let worker = (self.start)(profile)?;
        workers.insert(profile.name.clone(), Arc::clone(&worker)).inspect(|earlier| earlier.stop());
        Ok(worker)
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.workers.lock().iter().flat_map(HashMap::values).cloned().collect()
    }

    pub fn stop(&self) {
        let workers = self.workers.lock().take();
        workers.iter().flat_map(HashMap::values).for_each(|worker| worker.stop());
    }
}
