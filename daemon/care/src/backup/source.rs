//! Finds what the user asked to verify or restore, unpacks it into scratch space and checks it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use base::{At, Error, Reason, Result};
use format::header;
use format::integrity::Depth;
use tempfile::TempDir;

use super::area::AreaLock;
use super::catalog::{self, Catalog};
use super::contents;
use super::dbfile::{self, Counts};
use super::examine::{self, Health};
use super::manifest::{self, Manifest, damaged};
use super::part::Part;
use super::settings::Address;
use super::target::Stored;
use super::{BackupTask, archive, foreign, keys, stream};

/// The user's choice.
#[derive(Clone, Default)]
pub struct Source {
    /// An id or its prefix, `latest` or empty, or an absolute path.
    pub name: String,
    pub target: Option<Address>,
    pub identity_file: Option<PathBuf>,
    /// Leave out the changes that were sent to the target after the backup.
    pub as_taken: bool,
}

/// A source's files in scratch space.
pub struct Unpacked {
    /// The backup's id, or the path given.
    pub name: String,
    pub folder: TempDir,
    /// Present if hermesd packed it, so that its files are known to be Hermes's.
    pub manifest: Option<Manifest>,
    /// The source is one board's file. It has been given the default board's name for want of another.
    pub is_lone_board: bool,
    /// Says so if it is a listed backup that does not hold this profile's history.
    pub not_own: Option<String>,
}

/// What checking an unpacked source showed.
pub struct Checked {
    pub counts: Counts,
    pub cron_jobs: u64,
    /// Databases whose indexes must be rebuilt before they are used.
    pub to_mend: Vec<Part>,
    pub notes: Vec<String>,
}

impl Source {
    pub fn path(&self) -> Option<&Path> {
        Some(Path::new(&self.name)).filter(|path| path.is_absolute())
    }

    /// This source and, if it is the latest backup or `or_older` is set, those before it.
    pub(crate) fn with_older(
        &self,
        or_older: bool,
        lock: &AreaLock,
        profile: &str,
        task: &BackupTask,
    ) -> Result<Vec<Self>> {
        if self.path().is_some() || !(or_older || catalog::means_latest(&self.name)) {
            return Ok(vec![self.clone()]);
        }
        let catalog = Catalog::read(&lock.area, profile, self.target.as_ref(), &task.settings)?;
        let older = catalog.older_from(catalog.choose(&self.name)?).into_iter();
        Ok(older.map(|backup| Self { name: backup.id.clone(), ..self.clone() }).collect())
    }

    /// The latest backup, or an older one, that has a part which `is_wanted`.
    pub(crate) fn newest_with(
        &self,
        is_wanted: impl Fn(&Part) -> bool,
        lock: &AreaLock,
        profile: &str,
        task: &BackupTask,
    ) -> Result<Option<Self>> {
        let catalog = Catalog::read(&lock.area, profile, self.target.as_ref(), &task.settings)?;
        let found = catalog.older_from(catalog.choose(&self.name)?).into_iter().find(|backup| {
            let files = backup.manifest().into_iter().flat_map(|it| &it.files);
            // Without its description, it may have anything.
            backup.manifest().is_none()
                || files.filter_map(|file| Part::at(&file.path)).any(|part| is_wanted(&part))
        });
        Ok(found.map(|backup| Self { name: backup.id.clone(), ..self.clone() }))
    }

    /// Calls `named` as soon as it is known which backup is meant.
    pub fn unpack(
        &self,
        lock: &AreaLock,
        profile: &str,
        task: &BackupTask,
        named: impl FnOnce(&str),
    ) -> Result<Unpacked> {
        let identity_file = self.identity_file.as_deref();
        let Some(path) = self.path() else {
            let catalog = Catalog::read(&lock.area, profile, self.target.as_ref(), &task.settings)?;
            let backup = catalog.choose(&self.name)?;
            named(&backup.id);
            let whose = if catalog.is_orphaned(backup) {
                "an earlier profile of this name"
            } else {
                "another home"
            };
            let not_own =
                (!catalog.owner.owns(backup)).then(|| format!("This backup is of {whose}."));
            return Ok(Unpacked { not_own, ..Unpacked::of(backup, lock, identity_file, task)? });
        };
        named(&self.name);
        let folder = lock.scratch()?;
        let mut start = Vec::new();
        if !path.exists() {
            return Err(Error::new(Reason::NotFound, format!("{} does not exist", path.display()))
                .remedy("Check the path."));
        } else if path.is_file() {
            File::open(path).and_then(|file| file.take(32).read_to_end(&mut start)).at(path)?;
        }
        let (mut manifest, mut is_lone_board) = (None, false);
        match start.as_slice() {
            _ if path.is_dir() => foreign::folder(path, folder.path(), task)?,
            start if archive::looks_like_one(start) => {
                manifest = Some(unpack_archive(path, folder.path(), identity_file, task)?)
            }
            start if start.starts_with(header::MAGIC) => {
                is_lone_board =
                    foreign::sqlite_file(path, folder.path(), task)? == store::Kind::Board
            }
            [b'P', b'K', ..] => foreign::zip(path, profile, folder.path(), task)?,
            _ => {}
        }
        if contents::parts_in(folder.path()).is_empty() {
            return Err(foreign::not_hermes(path));
        }
        Ok(Unpacked { name: self.name.clone(), folder, manifest, is_lone_board, not_own: None })
    }
}

fn unpack_archive(
    path: &Path,
    into: &Path,
    identity_file: Option<&Path>,
    task: &BackupTask,
) -> Result<Manifest> {
    let identities = || keys::identities(identity_file, task.settings.identity_file.as_deref());
    archive::unpack(path, Some(into), identities, task)
}

impl Unpacked {
    pub fn of(
        backup: &Stored,
        lock: &AreaLock,
        identity_file: Option<&Path>,
        task: &BackupTask,
    ) -> Result<Self> {
        let target = backup.target(&task.settings)?;
        let folder = lock.scratch()?;
        let spare = folder.path().join("download");
        let manifest = unpack_archive(
            &target.fetch(backup, &spare, task)?,
            folder.path(),
            identity_file,
            task,
        )?;
        stream::remove(&spare)?;
        let (name, manifest) = (backup.id.clone(), Some(manifest));
        Ok(Self { name, folder, manifest, is_lone_board: false, not_own: None })
    }

    pub fn path(&self, part: &Part) -> PathBuf {
        self.folder.path().join(part.path())
    }

    /// Makes each database one file. Fails with `BACKUP_DAMAGED` if one of [`Part::CORE`] cannot be trusted. Any
    /// other is then dropped, so that it does not stand in the way of the sessions.
    pub fn check(&self, depth: Depth, task: &BackupTask) -> Result<Checked> {
        let (mut to_mend, mut notes) = (Vec::new(), Vec::new());
        for part in contents::parts_in(self.folder.path()).into_iter().filter(Part::is_database) {
            match self.check_database(&part, depth, task) {
                Ok(true) => {}
                Ok(false) => {
                    notes.push(format!(
                        "The indexes of its {} have faults; restoring rebuilds them.",
                        part.name()
                    ));
                    to_mend.push(part);
                }
                Err(error)
                    if !part.is_core()
                        && (error.name() == manifest::DAMAGED
                            || error.reason == Reason::InvalidArgument) =>
                {
                    notes.push(format!("Its {} cannot be restored: {error}.", part.name()));
                    stream::remove(&self.path(&part))?;
                }
                Err(error) => return Err(error),
            }
        }
        let cron_jobs = contents::cron_jobs(self.folder.path())?;
        if cron_jobs.is_none() {
            stream::remove(&self.path(&Part::Jobs))?;
            notes.push(format!(
                "Its {} cannot be understood, so restoring leaves the cron jobs alone.",
                Part::Jobs.path()
            ));
        }
        Ok(Checked {
            counts: contents::counts(self.folder.path(), task)?,
            cron_jobs: cron_jobs.unwrap_or(0),
            to_mend,
            notes,
        })
    }

    /// Returns false if its indexes have to be rebuilt.
    fn check_database(&self, part: &Part, depth: Depth, task: &BackupTask) -> Result<bool> {
        let path = self.path(part);
        if !part.is_core() && base::files::size(&path) == 0 {
            return Err(damaged(format!("{} is empty", part.name())));
        }
        // Only now, so that damage to a part that is not wanted stands in nobody's way.
        if self.manifest.is_none() || part.is_core() {
            dbfile::absorb_journal(&path, task).map_err(|error| error.context(part.name()))?;
        }
        // What a plugin's search index says is not the daemon's to judge.
        let depth = if depth == Depth::Full && !part.is_core() { Depth::Trees } else { depth };
        let health = examine::file(&path, part, depth, task)?;
        if let Health::Broken(problem) = health {
            return Err(damaged(format!("{}: {}", part.name(), problem.detail)));
        }
        if self.manifest.is_none()
            && foreign::is_of_another_program(&dbfile::open(&path, task)?, part)?
        {
            let message = format!("the {} in {} is not Hermes's", part.name(), self.name);
            return Err(Error::invalid(message)
                .remedy("Check the path, or leave that file out with `--only`."));
        }
        Ok(matches!(health, Health::Sound))
    }
}
