//! The backups of a running daemon: their settings, and what it remembers of each profile's.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::JoinHandle;

use base::sys::Alarm;
use base::{Result, Services, Task, clock};
use parking_lot::Mutex;
use store::profiles::Profiles;

use super::area::Area;
use super::{BackupTask, Settings};

pub struct Backups {
    pub services: Arc<Services>,
    pub profiles: Arc<Profiles>,
    pub area: Area,
    settings: Mutex<Arc<Settings>>,
    /// Wakes the schedule's thread. It goes by the wall clock, which keeps running while a laptop sleeps.
    pub(super) alarm: Alarm,
    pub(super) thread: Mutex<Option<JoinHandle<()>>>,
    /// By profile, when it was last backed up or found unchanged.
    covered: Mutex<HashMap<String, f64>>,
    /// Held while a safety copy is looked for and taken.
    pub(super) safety: Mutex<()>,
}

impl Backups {
    pub fn new(profiles: &Arc<Profiles>, settings: &Arc<Settings>) -> Result<Arc<Self>> {
        let (thread, covered, safety) = Default::default();
        Ok(Arc::new(Self {
            services: Arc::clone(&profiles.services),
            profiles: Arc::clone(profiles),
            area: Area::of(&profiles.services.root),
            settings: Mutex::new(Arc::clone(settings)),
            alarm: Alarm::new()?,
            thread,
            covered,
            safety,
        }))
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock())
    }

    pub fn reload(&self, settings: &Arc<Settings>) {
        *self.settings.lock() = Arc::clone(settings);
        self.alarm.wake();
    }

    pub fn task<'a>(&self, task: &Task<'a>) -> BackupTask<'a> {
        BackupTask::new(&self.settings(), task)
    }

    pub(super) fn covered(&self, profile: &str) {
        self.covered.lock().insert(profile.to_owned(), clock::now());
    }

    pub(super) fn last_covered(&self, profile: &str) -> f64 {
        self.covered.lock().get(profile).copied().unwrap_or(0.0)
    }
}
