//! The folder `<id>.changes/` beside a backup, with the numbered files of what has changed since.

use base::Result;

use super::{Files, Stored, Target, archive_name};
use crate::backup::settings::{Address, Settings};

const SUFFIX: &str = ".changes";

pub struct ChangeFiles {
    files: Box<dyn Files>,
    /// Where they are, if that is on a disk.
    folder: Option<std::path::PathBuf>,
}

fn name(number: u64) -> String {
    format!("{number:08}.zst")
}

impl ChangeFiles {
    /// `folder` is the profile's, in the target.
    pub fn of(address: &Address, folder: &str, id: &str, settings: &Settings) -> Result<Self> {
        let folder = format!("{folder}/{id}{SUFFIX}");
        let on_disk =
            if let Address::Folder(target) = address { Some(target.join(&folder)) } else { None };
        Ok(Self { files: Target::open(address, &folder, settings)?.files, folder: on_disk })
    }

    pub fn beside(backup: &Stored, settings: &Settings) -> Result<Self> {
        Self::of(&backup.address, &backup.folder, &backup.id, settings)
    }

    /// In order. The first is 1.
    pub fn numbers(&self) -> Result<Vec<u64>> {
        let names = self.files.list()?.into_iter();
        let mut numbers: Vec<u64> =
            names.filter_map(|(name, _)| name.strip_suffix(".zst")?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn write(&self, number: u64, bytes: Vec<u8>) -> Result<()> {
        self.files.write(&name(number), bytes)
    }

    pub fn read(&self, number: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.files.read(&name(number), &mut |chunk| {
            bytes.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(bytes)
    }

    /// The newest go first, so that what a crash leaves can still be replayed.
    pub fn remove_all(&self) -> Result<()> {
        let mut names = self.files.list()?;
        names.sort();
        names.iter().rev().try_for_each(|(name, _)| self.files.remove(name))?;
        self.folder.as_deref().map_or(Ok(()), crate::backup::stream::remove)
    }
}

impl Target {
    pub fn has(&self, id: &str) -> Result<bool> {
        let names = [false, true].map(|encrypted| archive_name(id, encrypted));
        Ok(self.files.list()?.iter().any(|(name, _)| names.contains(name)))
    }
}
