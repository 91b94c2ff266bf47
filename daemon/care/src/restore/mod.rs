//! Puts a backup, or a repaired file, in the place of a profile's files.

use std::sync::Arc;

use base::{Services, Task};
use coordination::status::Gateways;
use cron::Cron;
use store::profiles::Profiles;

use crate::backup::Backups;
use crate::upkeep::Upkeep;

/// The parts that a restore or a repair works with.
pub struct Recovery {
    pub services: Arc<Services>,
    pub profiles: Arc<Profiles>,
    pub backups: Arc<Backups>,
    pub(crate) upkeep: Arc<Upkeep>,
    pub(crate) cron: Arc<Cron>,
    pub(crate) gateways: Arc<Gateways>,
}

impl Recovery {
    pub fn new(upkeep: &Arc<Upkeep>, cron: &Arc<Cron>, gateways: &Arc<Gateways>) -> Arc<Self> {
        Arc::new(Self {
            services: Arc::clone(&upkeep.services),
            profiles: Arc::clone(&upkeep.profiles),
            backups: Arc::clone(&upkeep.backups),
            upkeep: Arc::clone(upkeep),
            cron: Arc::clone(cron),
            gateways: Arc::clone(gateways),
        })
    }

    /// Settles what a crash left. Call it before any client is served.
    pub fn start(self: &Arc<Self>) {
        verdict::recall(self);
        let (area, task) =
            (&self.backups.area, self.backups.task(&Task::quiet(&self.services.shutdown)));
        // A failure here is a finding, and no reason to leave the other profiles unserved.
        match area.has_leftovers().then(|| area.lock(&task)).transpose() {
            Ok(None) => {}
            Ok(Some(lock)) => {
                for profile in self.profiles.all() {
                    _ = resume::resume(self, &profile, &lock, false, &task);
                }
            }
            Err(error) => {
                tracing::error!(%error, "cannot clear what an interrupted backup or restore left")
            }
        }
    }
}
pub mod epoch;
pub mod install;
pub mod journal;
pub mod kept;
pub mod replace;
pub mod resume;
pub mod run;
pub mod transplant;
pub mod verdict;
pub mod verify;
