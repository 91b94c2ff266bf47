//! Finds what the user asked to verify or restore, unpacks it into scratch space and checks it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::area::{Area, Turn};
use super::contents::{self, Verdict};
use super::dbfile::{self, Counts};
use super::manifest::{Kind, Part, damaged};
use super::target::{Address, Shelf, Stored};
use super::{Job, Settings, archive, foreign, keys, stream};
use crate::doctor::integrity::Depth;
use crate::error::{At, Error, Reason, Result};

/// The user's choice.
#[derive(Default)]
pub struct Source {
    /// An id or its prefix, `latest` or empty, or an absolute path.
    pub name: String,
    pub target: Option<Address>,
    pub identity_file: Option<PathBuf>,
}

/// The backups of one profile, newest first.
pub struct Catalog {
    shelves: Vec<Shelf>,
    /// Each with the index of its shelf.
    backups: Vec<(Stored, usize)>,
    /// Why the configured target is not among the shelves.
    pub target_error: Option<Error>,
}

/// A source's files in scratch space.
pub struct Unpacked {
    /// The backup's id, or the path given.
    pub name: String,
    pub folder: TempDir,
}

/// What checking an unpacked source showed.
pub struct Checked {
    pub counts: Counts,
    pub cron_jobs: u64,
    /// Databases whose indexes must be rebuilt before they are used.
    pub to_mend: Vec<Part>,
    pub notes: Vec<String>,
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

    fn choose(&self, name: &str) -> Result<&Stored> {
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

impl Source {
    pub fn path(&self) -> Option<&Path> {
        Some(Path::new(&self.name)).filter(|path| path.is_absolute())
    }

    /// Calls `named` as soon as it is known which backup is meant.
    pub fn unpack(
        &self,
        turn: &Turn,
        profile: &str,
        job: &Job,
        named: impl FnOnce(&str),
    ) -> Result<Unpacked> {
        let identity_file = self.identity_file.as_deref();
        let Some(path) = self.path() else {
            let catalog = Catalog::read(&turn.area, profile, self.target.as_ref(), job.settings)?;
            let backup = catalog.choose(&self.name)?;
            named(&backup.id);
            return catalog.unpack(backup, turn, identity_file, job);
        };
        named(&self.name);
        let folder = turn.scratch()?;
        let mut start = Vec::new();
        if !path.exists() {
            return Err(Error::new(Reason::NotFound, format!("{} does not exist", path.display()))
                .remedy("Check the path."));
        } else if path.is_file() {
            File::open(path).and_then(|file| file.take(32).read_to_end(&mut start)).at(path)?;
        }
        match start.as_slice() {
            _ if path.is_dir() => foreign::folder(path, folder.path(), job)?,
            start if archive::looks_like_one(start) => {
                unpack_archive(path, folder.path(), identity_file, job)?
            }
            start if start.starts_with(dbfile::MAGIC) => {
                foreign::sqlite_file(path, folder.path(), job)?
            }
            [b'P', b'K', ..] => foreign::zip(path, profile, folder.path(), job)?,
            _ => {}
        }
        if contents::parts_in(folder.path()).is_empty() {
            return Err(foreign::not_hermes(path));
        }
        Ok(Unpacked { name: self.name.clone(), folder })
    }
}

fn unpack_archive(path: &Path, into: &Path, identity_file: Option<&Path>, job: &Job) -> Result<()> {
    let identities = || match identity_file.or(job.settings.identity_file.as_deref()) {
        Some(file) => keys::read_identities(file),
        None => Err(Error::invalid("the backup is encrypted, and no key was given")
            .remedy("Pass `--identity FILE`, or set backup.identity_file in hermesd/config.toml.")),
    };
    archive::unpack(path, Some(into), identities, job).map(drop)
}

impl Unpacked {
    pub fn path(&self, part: Part) -> PathBuf {
        self.folder.path().join(part.path())
    }

    /// Fails with `BACKUP_DAMAGED` if one of its databases cannot be trusted.
    pub fn check(&self, depth: Depth, job: &Job) -> Result<Checked> {
        let (mut to_mend, mut notes) = (Vec::new(), Vec::new());
        for part in
            contents::parts_in(self.folder.path()).into_iter().filter(|part| part.is_database())
        {
            match contents::judge(&self.path(part), part, depth, job)? {
                Verdict::Sound => {}
                Verdict::Mendable(_) => {
                    to_mend.push(part);
                    notes.push(format!(
                        "The indexes of its {} have faults; restoring rebuilds them.",
                        part.path()
                    ));
                }
                Verdict::Broken(problem) => {
                    return Err(damaged(format!("{}: {}", part.path(), problem.detail)));
                }
            }
        }
        let cron_jobs = contents::cron_jobs(self.folder.path())?;
        if cron_jobs.is_none() {
            stream::remove(&self.path(Part::Jobs))?;
            notes.push(format!(
                "Its {} cannot be understood, so restoring leaves the cron jobs alone.",
                Part::Jobs.path()
            ));
        }
        Ok(Checked {
            counts: contents::counts(self.folder.path(), job)?,
            cron_jobs: cron_jobs.unwrap_or(0),
            to_mend,
            notes,
        })
    }
}
