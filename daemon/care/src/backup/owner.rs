//! Whose a backup is. Homes can share a target, and a profile can take the name of a deleted one.

use std::fs;
use std::path::PathBuf;

use base::{Result, files};

use super::area::{Area, AreaLock, Summary};
use super::manifest::{Kind, Manifest};
use super::settings::Address;
use super::target::{Stored, Target};

/// One profile of this installation.
pub struct Owner {
    profile: String,
    /// Empty if the installation has taken no backup.
    pub origin: String,
    /// Empty for the first profile of its name.
    pub profile_id: String,
    local: Address,
}

impl Owner {
    pub fn of(area: &Area, profile: &str) -> Self {
        Self {
            profile: profile.to_owned(),
            origin: area.memory().origin,
            profile_id: fs::read_to_string(id_file(area, profile)).unwrap_or_default(),
            local: area.address(),
        }
    }

    /// For taking a backup: gives the installation its id, if it has none.
    pub fn named(lock: &AreaLock, profile: &str) -> Result<Self> {
        Ok(Self { origin: lock.origin()?, ..Self::of(&lock.area, profile) })
    }

    pub fn new_manifest(&self, kind: Kind, label: &str) -> Manifest {
        let profile_id = self.profile_id.clone();
        Manifest { profile_id, ..Manifest::new(&self.profile, kind, label, &self.origin) }
    }

    pub fn took(&self, manifest: &Manifest) -> bool {
        manifest.origin == self.origin && manifest.profile_id == self.profile_id
    }

    /// Whether a backup holds this profile's history. What is in the local folder came with the home,
    /// and an archive without a description was put in its place by the user.
    pub fn owns(&self, backup: &Stored) -> bool {
        backup.manifest().is_none_or(|manifest| {
            self.took(manifest)
                || backup.address == self.local && manifest.profile_id == self.profile_id
        })
    }

    /// Sums up those of the target's backups that it owns.
    pub fn summary(&self, target: &Target) -> Result<Summary> {
        let mut backups = target.list()?;
        backups.retain(|stored| self.owns(stored));
        let latest = backups.iter().find(|stored| !stored.is(Kind::PreRestore));
        Ok(Summary {
            target: target.address.to_string(),
            profile_id: self.profile_id.clone(),
            latest: latest.map(|stored| (stored.id.clone(), stored.created_at)),
            count: backups.len() as u64,
            bytes: backups.iter().map(|stored| stored.size_bytes).sum(),
        })
    }
}

/// The profile's folder has gone, so the next profile of this name is another one.
pub fn end_profile(area: &Area, profile: &str) {
    let (file, id) = (id_file(area, profile), uuid::Uuid::new_v4().simple().to_string());
    // Without the folder there are no backups to tell apart.
    if files::parent(&file).is_dir()
        && let Err(error) = files::replace(&file, id.as_bytes())
    {
        tracing::warn!(profile, %error, "cannot record that the profile has gone");
    }
}

fn id_file(area: &Area, profile: &str) -> PathBuf {
    area.path().join(format!(".{profile}.id"))
}
