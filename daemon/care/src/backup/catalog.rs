//! The backups that a profile has, on all of its shelves.

use std::path::Path;

use base::{Error, Reason, Result};

use super::area::{Area, AreaLock};
use super::manifest::Kind;
use super::owner::Owner;
use super::source::{Unpacked, unpack_archive};
use super::target::{Address, Shelf, Stored};
use super::{BackupTask, Settings, stream};

/// The backups of one profile, newest first.
pub struct Catalog {
    owner: Owner,
    /// Whether the user named the target, as on a new machine.
    is_named: bool,
    shelves: Vec<Shelf>,
    /// Each with the index of its shelf.
    backups: Vec<(Stored, usize)>,
    /// Why the configured target is not among the shelves.
    pub target_error: Option<Error>,
}

impl Catalog {
    /// Reads `target`, or else the configured target and the local folder.
    pub fn read(
        area: &Area,
        profile: &str,
        target: Option<&Address>,
        settings: &Settings,
    ) -> Result<Self> {
        let mut catalog = Self {
            owner: Owner::of(area, profile),
            is_named: target.is_some(),
            shelves: Vec::new(),
            backups: Vec::new(),
            target_error: None,
        };
        let mut add = |address: &Address| -> Result<()> {
            let shelf = Shelf::open(address, profile, settings)?;
            catalog
                .backups
                .extend(shelf.list()?.into_iter().map(|stored| (stored, catalog.shelves.len())));
            catalog.shelves.push(shelf);
            Ok(())
        };
        let local = area.address();
        add(target.unwrap_or(&local))?;
        let configured =
            settings.target.as_ref().filter(|&configured| target.is_none() && *configured != local);
        catalog.target_error = configured.and_then(|configured| add(configured).err());
        catalog.backups.sort_by(|a, b| b.0.created_at.total_cmp(&a.0.created_at));
        catalog.backups.sort_by_cached_key(|(stored, _)| stored.is_misdated());
        Ok(catalog)
    }

    pub fn backups(&self) -> impl Iterator<Item = &Stored> {
        self.backups.iter().map(|(stored, _)| stored)
    }

    /// Those that may be used without being named: the profile's own, but for copies taken by a restore.
    pub fn history(&self) -> impl Iterator<Item = &Stored> {
        self.backups
            .iter()
            .filter(|(it, shelf)| self.owner.owns(it, &self.shelves[*shelf].address))
            .map(|(stored, _)| stored)
            .filter(|it| !it.is(Kind::PreRestore))
    }

    pub fn choose(&self, name: &str) -> Result<&Stored> {
        if name.is_empty() || name == "latest" {
            return self.latest();
        }
        let mut matches = self.backups().filter(|it| it.id.starts_with(name));
        match (matches.next(), &self.target_error) {
            (Some(first), _) if matches.all(|other| other.id == first.id) => Ok(first),
            (Some(_), _) => {
                Err(Error::new(Reason::Ambiguous, format!("several backups start with {name}")))
            }
            (None, Some(error)) => Err(error.clone()),
            (None, None) => Err(not_found(format!("there is no backup {name}"))),
        }
    }

    fn latest(&self) -> Result<&Stored> {
        // The newest backup may be in the target that cannot be read.
        self.target_error.clone().map_or(Ok(()), Err)?;
        match (self.history().next(), self.backups().find(|it| !it.is(Kind::PreRestore))) {
            (Some(own), _) => Ok(own),
            (None, Some(other)) if self.is_named => Ok(other),
            (None, Some(other)) => Err(not_found(format!(
                "this profile has no backup of its own: {} is of another home, or of an earlier \
                 profile of this name",
                other.id
            ))
            .remedy("To use that one, give its id.")),
            (None, None) => Err(not_found("this profile has no backup".to_owned())),
        }
    }

    pub fn unpack(
        &self,
        backup: &Stored,
        lock: &AreaLock,
        identity_file: Option<&Path>,
        task: &BackupTask,
    ) -> Result<Unpacked> {
        let shelf = self
            .backups
            .iter()
            .find(|(it, _)| it.location == backup.location)
            .map(|&(_, shelf)| &self.shelves[shelf]);
        let shelf = shelf.ok_or_else(|| Error::internal("the backup is on no shelf"))?;
        let folder = lock.scratch()?;
        let spare = folder.path().join("download");
        unpack_archive(&shelf.fetch(backup, &spare, task)?, folder.path(), identity_file, task)?;
        stream::remove(&spare)?;
        Ok(Unpacked { name: backup.id.clone(), folder, is_archive: true })
    }
}

fn not_found(message: String) -> Error {
    Error::new(Reason::NotFound, message).remedy("See `hermesctl backup list`.")
}
