//! Where backups are kept: a folder or a bucket, with a folder in it for each profile.
//!
//! A backup is `<id>.tar.zst[.age]` and its description `<id>.json`. The description is written
//! first and removed last, so a backup exists exactly when its archive does.

pub mod changes;
mod folder;
mod s3;

use std::path::{Path, PathBuf};

use base::{Error, Reason, Result};
use sha2::{Digest, Sha256};

use super::BackupTask;
use super::manifest::{self, Description, Kind, Manifest};
use super::settings::{Address, Settings};
use super::stream::Output;

const PLAIN: &str = ".tar.zst";
const ENCRYPTED: &str = ".tar.zst.age";
const DESCRIPTION: &str = ".json";
const MAX_DESCRIPTION: u64 = 1 << 20;

/// Named files in one place. A file appears whole or not at all.
trait Files {
    /// Names and sizes.
    fn list(&self) -> Result<Vec<(String, u64)>>;
    fn folders(&self) -> Result<Vec<String>>;
    fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()>;
    /// May take the file away.
    fn upload(&self, name: &str, file: &Path, task: &BackupTask) -> Result<()>;
    fn read(&self, name: &str, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
    /// Removes the file, and whatever an interrupted upload left of it.
    fn remove(&self, name: &str) -> Result<()>;
}

/// One profile's backups in one target.
pub struct Target {
    pub address: Address,
    profile: String,
    files: Box<dyn Files>,
}

/// A backup in a target.
#[derive(Clone, Debug)]
pub struct Stored {
    pub id: String,
    pub created_at: f64,
    pub size_bytes: u64,
    pub encrypted: bool,
    /// The target that it is in, and the profile's folder there.
    pub address: Address,
    pub folder: String,
    /// None if the archive was put there without it.
    pub description: Option<Description>,
}

impl Stored {
    /// The archive's path or `s3://` address.
    pub fn location(&self) -> String {
        format!("{}/{}/{}", self.address, self.folder, archive_name(&self.id, self.encrypted))
    }

    pub(crate) fn target(&self, settings: &Settings) -> Result<Target> {
        Target::open(&self.address, &self.folder, settings)
    }

    pub(crate) fn remove(&self, settings: &Settings) -> Result<()> {
        changes::ChangeFiles::beside(self, settings)?.remove_all()?;
        self.target(settings)?.remove(self)
    }

    /// Whether it looks whole. One in a bucket is not fetched for this.
    pub(crate) fn is_whole(&self, task: &BackupTask) -> Result<bool> {
        Ok(self.description.as_ref().is_some_and(|it| it.archive_size_bytes == self.size_bytes)
            && (self.address.is_remote() || self.target(&task.settings)?.is_intact(self, task)?))
    }

    pub fn manifest(&self) -> Option<&Manifest> {
        self.description.as_ref().map(|description| &description.manifest)
    }

    /// One that a wrong clock dated over a day ahead counts as the oldest, not as the latest for ever.
    fn is_misdated(&self) -> bool {
        self.created_at > base::clock::now() + 86400.0
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.manifest().is_some_and(|manifest| manifest.is(kind))
    }
}

pub fn sort_newest_first(backups: &mut [Stored]) {
    backups.sort_by(|a, b| b.created_at.total_cmp(&a.created_at));
    backups.sort_by_cached_key(Stored::is_misdated);
}

fn archive_name(id: &str, encrypted: bool) -> String {
    format!("{id}{}", if encrypted { ENCRYPTED } else { PLAIN })
}

impl Target {
    pub fn open(address: &Address, profile: &str, settings: &Settings) -> Result<Self> {
        let files: Box<dyn Files> = match address {
            Address::Folder(path) => Box::new(folder::Folder(path.join(profile))),
            Address::Bucket { name, prefix } => {
                Box::new(s3::Bucket::open(name, prefix, profile, &settings.s3)?)
            }
        };
        Ok(Self { address: address.clone(), profile: profile.to_owned(), files })
    }

    /// The profiles that have a folder in a target.
    pub fn profiles(address: &Address, settings: &Settings) -> Result<Vec<String>> {
        let mut names = Self::open(address, "", settings)?.files.folders()?;
        names.retain(|name| layout::profile_name(name).as_ref() == Some(name));
        Ok(names)
    }

    /// Newest first.
    pub fn list(&self) -> Result<Vec<Stored>> {
        let names = self.files.list()?;
        let mut backups = Vec::new();
        for (name, size) in &names {
            let Some(id) = name.strip_suffix(PLAIN).or(name.strip_suffix(ENCRYPTED)) else {
                continue;
            };
            let Some(created_at) = manifest::time_of(id) else { continue };
            let description = match self.description(id, &names) {
                // Rotation has removed the backup since the listing.
                Err(_) if self.files.list()?.iter().all(|(left, _)| left != name) => continue,
                description => description?,
            };
            backups.push(self.stored(
                id,
                name.ends_with(ENCRYPTED),
                *size,
                created_at,
                description,
            ));
        }
        sort_newest_first(&mut backups);
        Ok(backups)
    }

    fn stored(
        &self,
        id: &str,
        encrypted: bool,
        size_bytes: u64,
        at: f64,
        description: Option<Description>,
    ) -> Stored {
        let (address, folder) = (self.address.clone(), self.profile.clone());
        let created_at =
            description.as_ref().map_or(at, |description| description.manifest.created_at);
        Stored {
            id: id.to_owned(),
            created_at,
            size_bytes,
            encrypted,
            address,
            folder,
            description,
        }
    }

    fn description(&self, id: &str, names: &[(String, u64)]) -> Result<Option<Description>> {
        let name = format!("{id}{DESCRIPTION}");
        if !names.iter().any(|(listed, size)| *listed == name && *size <= MAX_DESCRIPTION) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        self.files.read(&name, &mut |chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(serde_json::from_slice::<Description>(&bytes)
            .ok()
            .filter(|description| description.manifest.id == id))
    }

    pub fn describe(&self, description: &Description) -> Result<()> {
        self.files.write(
            &format!("{}{DESCRIPTION}", description.manifest.id),
            serde_json::to_vec_pretty(description)?,
        )
    }

    /// Stores an archive and reads it back. A failure leaves nothing that looks like a backup.
    pub fn add(
        &self,
        archive: &Path,
        description: Description,
        task: &BackupTask,
    ) -> Result<Stored> {
        self.describe(&description)?;
        let (id, encrypted) = (description.manifest.id.clone(), !description.recipients.is_empty());
        let stored =
            self.stored(&id, encrypted, description.archive_size_bytes, 0.0, Some(description));
        let result =
            self.files.upload(&archive_name(&id, encrypted), archive, task).and_then(|()| {
                let differs =
                    || Error::new(Reason::Io, format!("{} reads back changed", stored.location()));
                self.is_intact(&stored, task)?.then_some(()).ok_or_else(differs)
            });
        if result.is_err()
            && let Err(error) = self.remove(&stored)
        {
            tracing::warn!("could not remove the unfinished backup {}: {error}", stored.location());
        }
        result.map(|()| stored)
    }

    /// Puts another archive in the place of a backup's, in one step, and reads it back.
    pub fn replace(
        &self,
        backup: &Stored,
        archive: &Path,
        description: Description,
        task: &BackupTask,
    ) -> Result<()> {
        self.files.upload(&archive_name(&backup.id, backup.encrypted), archive, task)?;
        // One that the user put there without a description stays out of rotation.
        backup.description.as_ref().map(|_| self.describe(&description)).transpose()?;
        let stored = Stored { description: Some(description), ..backup.clone() };
        let differs =
            || Error::new(Reason::Io, format!("{} reads back changed", stored.location()));
        self.is_intact(&stored, task)?.then_some(()).ok_or_else(differs)
    }

    /// Whether the archive's bytes are those that its description lists.
    fn is_intact(&self, backup: &Stored, task: &BackupTask) -> Result<bool> {
        let mut hash = Sha256::new();
        self.read(backup, "Reading the backup back", task, |chunk| {
            hash.update(chunk);
            Ok(())
        })?;
        let found = hex::encode(hash.finalize());
        Ok(backup
            .description
            .as_ref()
            .is_some_and(|description| description.archive_sha256 == found))
    }

    /// The path of the archive, which is downloaded to `spare` if it is remote.
    pub fn fetch(&self, backup: &Stored, spare: &Path, task: &BackupTask) -> Result<PathBuf> {
        if let Address::Folder(folder) = &self.address {
            return Ok(folder.join(&self.profile).join(archive_name(&backup.id, backup.encrypted)));
        }
        let mut output = Output::create(spare, task)?;
        self.read(backup, "Downloading", task, |chunk| output.put(chunk))?;
        Ok(spare.to_owned())
    }

    fn read(
        &self,
        backup: &Stored,
        step: &str,
        task: &BackupTask,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        self.files.read(&archive_name(&backup.id, backup.encrypted), &mut |chunk| {
            done += chunk.len() as u64;
            task.step(step, done, backup.size_bytes)?;
            each(chunk)
        })
    }

    fn remove(&self, backup: &Stored) -> Result<()> {
        self.files.remove(&archive_name(&backup.id, backup.encrypted))?;
        self.files.remove(&format!("{}{DESCRIPTION}", backup.id))
    }

    /// Removes what this installation's interrupted backups left behind.
    pub fn sweep(&self, origin: &str) -> Result<()> {
        let names = self.files.list()?;
        for id in names.iter().filter_map(|(name, _)| name.strip_suffix(DESCRIPTION)) {
            let archived = names
                .iter()
                .any(|(name, _)| [false, true].iter().any(|&age| *name == archive_name(id, age)));
            if !archived
                && let Some(left) =
                    self.description(id, &names)?.filter(|left| left.manifest.origin == origin)
            {
                self.remove(&self.stored(id, !left.recipients.is_empty(), 0, 0.0, None))?;
            }
        }
        Ok(())
    }
}
