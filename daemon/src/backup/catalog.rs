//! The backups that a profile has, on all of its shelves.

use std::path::Path;

use super::area::{Area, Turn};
use super::manifest::Kind;
use super::source::{Unpacked, unpack_archive};
use super::target::{Address, Shelf, Stored};
use super::{Job, Settings, stream};
use crate::error::{Error, Reason, Result};

/// The backups of one profile, newest first.
pub struct Catalog {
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
        let mut catalog = Self { shelves: Vec::new(), backups: Vec::new(), target_error: None };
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

    pub fn choose(&self, name: &str) -> Result<&Stored> {
        let latest = name.is_empty() || name == "latest";
        // A copy taken by a restore is the newest, but never what "the latest backup" means.
        let mut matches = self
            .backups()
            .filter(|it| if latest { !it.is(Kind::PreRestore) } else { it.id.starts_with(name) });
        match (matches.next(), &self.target_error) {
            // The newest backup may be in the target that cannot be read.
            (found, Some(error)) if latest || found.is_none() => Err(error.clone()),
            (Some(first), _) if latest || matches.all(|other| other.id == first.id) => Ok(first),
            (Some(_), _) => {
                Err(Error::new(Reason::Ambiguous, format!("several backups start with {name}")))
            }
            (None, _) => {
                let message = if latest {
                    "this profile has no backup".to_owned()
                } else {
                    format!("there is no backup {name}")
                };
                Err(Error::new(Reason::NotFound, message).remedy("See `hermesctl backup list`."))
            }
        }
    }

    pub fn unpack(
        &self,
        backup: &Stored,
        turn: &Turn,
        identity_file: Option<&Path>,
        job: &Job,
    ) -> Result<Unpacked> {
        let shelf = self
            .backups
            .iter()
            .find(|(it, _)| it.location == backup.location)
            .map(|&(_, shelf)| &self.shelves[shelf]);
        let shelf = shelf.ok_or_else(|| Error::internal("the backup is on no shelf"))?;
        let folder = turn.scratch()?;
        let spare = folder.path().join("download");
        unpack_archive(&shelf.fetch(backup, &spare, job)?, folder.path(), identity_file, job)?;
        stream::remove(&spare)?;
        Ok(Unpacked { name: backup.id.clone(), folder })
    }
}
