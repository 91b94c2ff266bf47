//! The backups that a profile has, in the local folder and in its target.

use std::collections::BTreeSet;

use base::{Error, Reason, Result};

use super::area::Area;
use super::manifest::Kind;
use super::names::Names;
use super::owner::Owner;
use super::settings::{Address, Settings};
use super::target::{Stored, Target, sort_newest_first};

pub struct Catalog {
    pub(crate) owner: Owner,
    /// True if the user named the target, as on a new machine.
    latest_may_be_anothers: bool,
    /// Newest first.
    pub backups: Vec<Stored>,
    /// Why the configured target could not be read.
    pub target_error: Option<Error>,
}

impl Catalog {
    /// Reads the `named` target, or else the configured one and the local folder.
    pub fn read(
        area: &Area,
        profile: &str,
        named: Option<&Address>,
        settings: &Settings,
    ) -> Result<Self> {
        let owner = Owner::of(area, profile);
        let list = |address| owner.list(address, settings);
        let local = area.address();
        let mut backups = list(named.unwrap_or(&local))?;
        let configured = settings.target.as_ref().filter(|&it| named.is_none() && *it != local);
        let target_error =
            configured.and_then(|it| list(it).map(|more| backups.extend(more)).err());
        sort_newest_first(&mut backups);
        Ok(Self { owner, latest_may_be_anothers: named.is_some(), backups, target_error })
    }

    /// The profiles that have a folder in the targets that [`Catalog::read`] reads, or in the home.
    pub fn profiles(
        area: &Area,
        named: Option<&Address>,
        settings: &Settings,
    ) -> Result<BTreeSet<String>> {
        let mut names = Target::profiles(named.unwrap_or(&area.address()), settings)?;
        // Reading the catalogs reports a configured target that fails.
        let configured = settings.target.as_ref().filter(|_| named.is_none());
        names.extend(
            configured.and_then(|it| Target::profiles(it, settings).ok()).unwrap_or_default(),
        );
        names.extend(Names::current(area).profiles.into_iter().map(|known| known.name.name));
        Ok(names.into_iter().collect())
    }

    pub fn is_orphaned(&self, backup: &Stored) -> bool {
        self.owner.is_orphaned(backup)
    }

    pub fn is_of_another_home(&self, backup: &Stored) -> bool {
        !self.owner.owns(backup) && !self.is_orphaned(backup)
    }

    /// Lets `latest` mean only a backup of the profile's own, also in a named target.
    pub fn with_own_latest(self) -> Self {
        Self { latest_may_be_anothers: false, ..self }
    }

    /// `first`, and then the older backups of the same profile. The copies that restores took come last.
    pub fn older_from(&self, first: &Stored) -> Vec<&Stored> {
        let whose = |it: &Stored| {
            let other = it.manifest().filter(|_| !self.owner.owns(it));
            other.map(|it| (it.origin.clone(), it.profile_id.clone()))
        };
        let mut series: Vec<_> =
            self.backups.iter().filter(|it| whose(it) == whose(first)).collect();
        series.sort_by_key(|it| it.is(Kind::PreRestore));
        series.into_iter().skip_while(|it| it.id != first.id).collect()
    }

    /// Those that may be used without being named: the profile's own, but for copies taken by a restore.
    pub fn history(&self) -> impl Iterator<Item = &Stored> {
        self.backups.iter().filter(|it| self.owner.owns(it) && !it.is(Kind::PreRestore))
    }

    pub fn choose(&self, name: &str) -> Result<&Stored> {
        if means_latest(name) {
            return self.latest();
        }
        let mut matches = self.backups.iter().filter(|it| it.id.starts_with(name));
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
        match (self.history().next(), self.backups.iter().find(|it| !it.is(Kind::PreRestore))) {
            (Some(own), _) => Ok(own),
            (None, Some(other)) if self.latest_may_be_anothers => Ok(other),
            (None, Some(other)) => Err(not_found(format!(
                "this profile has no backup of its own: {} is of another home, or of an earlier \
                 profile of this name",
                other.id
            ))
            .remedy("To use that one, give its id.")),
            (None, None) => Err(not_found("this profile has no backup".to_owned())),
        }
    }
}

pub fn means_latest(name: &str) -> bool {
    name.is_empty() || name == "latest"
}

fn not_found(message: String) -> Error {
    Error::new(Reason::NotFound, message).remedy("See `hermesctl backup list`.")
}
