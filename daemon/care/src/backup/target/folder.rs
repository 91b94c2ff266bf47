//! Backups in a folder.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base::{At, Error, Reason, Result, files};

use super::Files;
use crate::backup::{BackupTask, stream};

/// The profile's folder, inside the target.
pub struct Folder(pub PathBuf);

impl Folder {
    fn partial(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.partial"))
    }
}

impl Files for Folder {
    fn list(&self) -> Result<Vec<(String, u64)>> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.at(&self.0)?,
        };
        let named = entries.map(|entry| {
            entry.map(|entry| {
                (entry.file_name().to_string_lossy().into(), files::size(&entry.path()))
            })
        });
        named.collect::<Result<_, _>>().at(&self.0)
    }

    fn folders(&self) -> Result<Vec<String>> {
        let names = self.list()?.into_iter().map(|(name, _)| name);
        Ok(names.filter(|name| self.0.join(name).is_dir()).collect())
    }

    fn write(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        // Creating every missing folder would put the backups of an unmounted drive on this disk.
        let target = files::parent(&self.0);
        if !files::parent(target).is_dir() {
            let message = format!("{} does not exist", files::parent(target).display());
            return Err(Error::new(Reason::NotFound, message)
                .remedy("Mount or create it, or choose another target."));
        }
        files::create_dirs(&self.0)?;
        files::sync_parent(&self.0)?;
        files::replace(&self.0.join(name), &bytes)
    }

    fn upload(&self, name: &str, file: &Path, task: &BackupTask) -> Result<()> {
        let partial = self.partial(name);
        match fs::rename(file, &partial) {
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                stream::copy(file, &partial, "Storing", task)?
            }
            other => other.at(&partial)?,
        }
        let path = self.0.join(name);
        fs::rename(&partial, &path).at(&path)?;
        files::sync_parent(&path)
    }

    fn read(&self, name: &str, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let path = self.0.join(name);
        stream::chunks(
            File::open(&path).at(&path)?,
            |error| Error::from(error).context(path.display()),
            each,
        )
    }

    fn remove(&self, name: &str) -> Result<()> {
        stream::remove(&self.partial(name))?;
        stream::remove(&self.0.join(name))
    }
}
