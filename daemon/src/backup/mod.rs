//! Backups of a profile's databases and cron jobs, and putting them back.

mod admissions;
mod archive;
pub mod area;
pub mod catalog;
pub mod contents;
pub mod create;
pub mod dbfile;
pub mod epoch;
mod faults;
mod foreign;
pub mod install;
pub mod journal;
mod keys;
pub mod manifest;
mod once;
pub mod owner;
pub mod replace;
pub mod restore;
mod resume;
mod rotation;
pub mod safety;
mod schedule;
mod served;
mod settings;
pub mod source;
pub mod stream;
pub mod target;
mod task;
mod transplant;
pub mod unbridged;
pub mod verify;

use std::sync::Arc;

use base::{Result, Task};
use store::Store;
use store::profiles::Profile;

use self::area::Area;
pub use self::keys::Recipient;
pub use self::manifest::{Kind, Part};
pub use self::once::once;
pub use self::resume::resume;
pub use self::schedule::Backups;
pub use self::served::{back_up, configured_target, overdue, state};
pub use self::settings::Settings;
pub use self::task::BackupTask;
use crate::{Daemon, repair};

/// Settles what a crash left, before any client is served, and starts the schedule.
pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    repair::verdict::recall(daemon);
    let area = Area::of(&daemon.services.root);
    let settings = daemon.settings();
    let task = BackupTask::new(&settings.backup, &Task::quiet(&daemon.services.shutdown));
    // A failure here is a finding, and no reason to leave the other profiles unserved.
    match area.has_leftovers().then(|| area.take_turn(&task)).transpose() {
        Ok(None) => {}
        Ok(Some(turn)) => daemon
            .profiles
            .all()
            .iter()
            .for_each(|profile| _ = resume(daemon, profile, &turn, false, &task)),
        Err(error) => {
            tracing::error!(%error, "cannot clear what an interrupted backup or restore left")
        }
    }
    schedule::start(daemon)
}

pub fn reload(daemon: &Arc<Daemon>) {
    daemon.backups.reconsider();
}

pub fn stop(daemon: &Arc<Daemon>) {
    daemon.backups.stop();
}

/// The store that holds a part, if that is a database and exists.
pub fn store_of(profile: &Profile, part: Part) -> Result<Option<Arc<Store>>> {
    let Some(kind) = part.kind() else { return Ok(None) };
    match profile.existing(kind) {
        None if profile.home.join(part.path()).exists() => profile.store(kind).map(Some),
        known => Ok(known),
    }
}
