//! Backups of a profile's databases and cron jobs, and putting them back.

pub(crate) mod admissions;
mod archive;
pub mod area;
mod backups;
pub mod catalog;
pub mod contents;
pub mod create;
pub mod dbfile;
pub mod examine;
mod faults;
mod foreign;
mod keys;
pub mod manifest;
mod once;
pub mod owner;
mod rotation;
pub mod safety;
mod schedule;
mod served;
mod settings;
pub mod source;
pub mod stream;
pub mod target;
mod task;
pub mod unbridged;

use std::sync::Arc;

use base::Result;
use store::Store;
use store::profiles::Profile;

pub use self::backups::Backups;
pub use self::keys::Recipient;
pub use self::manifest::{Kind, Part};
pub use self::once::once;
pub use self::served::{back_up, configured_target, overdue, state};
pub use self::settings::Settings;
pub use self::task::BackupTask;

/// The store that holds a part, if that is a database and exists.
pub fn store_of(profile: &Profile, part: Part) -> Result<Option<Arc<Store>>> {
    let Some(kind) = part.kind() else { return Ok(None) };
    match profile.existing(kind) {
        None if profile.home.join(part.path()).exists() => profile.store(kind).map(Some),
        known => Ok(known),
    }
}
