//! Whose a backup is. Homes can share a target, a profile can be renamed, and another can take its name.

use std::collections::BTreeSet;

use base::Result;

use super::area::{Area, AreaLock, Summary};
use super::manifest::{Kind, Manifest};
use super::names::{Known, Names};
use super::settings::{Address, Settings};
use super::target::{Stored, Target, sort_newest_first};

/// One profile of this installation.
pub struct Owner {
    pub profile: Known,
    /// Empty if the installation has taken no backup.
    pub origin: String,
    all: Names,
    local: Address,
}

impl Owner {
    pub fn of(area: &Area, profile: &str) -> Self {
        let (all, origin) = (Names::current(area), area.memory().origin);
        Self { profile: all.find(profile), origin, all, local: area.address() }
    }

    /// For taking a backup: gives the installation and the profile their ids, if they have none.
    pub fn named(lock: &AreaLock, profile: &str) -> Result<Self> {
        Names::save(&lock.area)?;
        Ok(Self { origin: lock.origin()?, ..Self::of(&lock.area, profile) })
    }

    pub fn new_manifest(&self, kind: Kind, label: &str) -> Manifest {
        let name = &self.profile.name;
        Manifest {
            profile_id: name.id.clone(),
            ..Manifest::new(&name.name, kind, label, &self.origin)
        }
    }

    /// What a target has under the profile's name, and under the former names of it and of deleted profiles
    /// of its name. Newest first.
    pub fn list(&self, address: &Address, settings: &Settings) -> Result<Vec<Stored>> {
        let is_namesake = |it: &&Known| it.deleted && it.name.name == self.profile.name.name;
        let listed: Vec<_> =
            self.all.profiles.iter().filter(is_namesake).chain([&self.profile]).collect();
        let folders: BTreeSet<_> =
            listed.iter().flat_map(|it| it.names()).map(|it| &it.name).collect();
        let mut backups = Vec::new();
        for folder in folders {
            backups.extend(Target::open(address, folder, settings)?.list()?);
        }
        backups.retain(|backup| {
            // Those of a profile that once had this name have gone with it.
            let has_moved =
                |other: &Known| other.name.name != backup.folder && self.is_of(other, backup);
            listed.iter().any(|profile| self.is_of(profile, backup))
                || backup.folder == self.profile.name.name
                    && !self.all.profiles.iter().any(has_moved)
        });
        sort_newest_first(&mut backups);
        Ok(backups)
    }

    /// Whether this installation took it, of this profile. No other is ever rotated out.
    pub fn took(&self, backup: &Stored) -> bool {
        self.is_of(&self.profile, backup)
            && backup.manifest().is_some_and(|it| it.origin == self.origin)
    }

    /// Whether it holds this profile's history. An archive without a description was put in its
    /// place by the user.
    pub fn owns(&self, backup: &Stored) -> bool {
        backup.description.is_none() || self.is_of(&self.profile, backup)
    }

    /// Whether it is of a profile that this home no longer has.
    pub fn is_orphaned(&self, backup: &Stored) -> bool {
        self.all.profiles.iter().any(|known| known.deleted && self.is_of(known, backup))
    }

    /// What is in the local folder came with the home, whichever installation took it.
    fn is_of(&self, profile: &Known, backup: &Stored) -> bool {
        backup.manifest().is_some_and(|manifest| {
            (manifest.origin == self.origin || backup.address == self.local)
                && profile
                    .names()
                    .any(|it| it.name == backup.folder && it.id == manifest.profile_id)
        })
    }

    /// Sums up its own backups in a target.
    pub fn summary(&self, address: &Address, settings: &Settings) -> Result<Summary> {
        let mut backups = self.list(address, settings)?;
        backups.retain(|stored| self.owns(stored));
        let latest = backups.iter().find(|stored| !stored.is(Kind::PreRestore));
        Ok(Summary {
            target: address.to_string(),
            profile_id: self.profile.name.id.clone(),
            latest: latest.map(|stored| (stored.id.clone(), stored.created_at)),
            count: backups.len() as u64,
            bytes: backups.iter().map(|stored| stored.size_bytes).sum(),
        })
    }

    /// After a change to a target. If that is the configured bucket, notes what it holds now.
    pub fn remember_bucket(
        &self,
        lock: &AreaLock,
        address: &Address,
        settings: &Settings,
    ) -> Result<()> {
        if address.is_remote() && settings.target.as_ref() == Some(address) {
            let summary = self.summary(address, settings)?;
            lock.remember(|memory| memory.buckets.insert(self.profile.name.name.clone(), summary))?;
        }
        Ok(())
    }
}
