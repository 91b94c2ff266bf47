//! `files.tar`: the plain files of a home, as one file of a backup. There can be thousands, and their names are not
//! for the description, which is never encrypted.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::{At, Result};

use super::inventory::Found;
use super::manifest::{LeftOut, Why, damaged};
use super::{BackupTask, masking, rules, stream};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_TOTAL_BYTES: u64 = 1 << 30;

pub struct HomeFile {
    /// Below the home.
    pub path: String,
    pub is_executable: bool,
    pub bytes: Vec<u8>,
}

impl HomeFile {
    /// `None` if there is no such file.
    pub fn read(home: &Path, path: &str) -> Result<Option<Self>> {
        let place = home.join(path);
        let read = || Ok::<_, std::io::Error>((place.metadata()?.mode(), fs::read(&place)?));
        match read() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => {
                let (mode, bytes) = read.at(&place)?;
                Ok(Some(Self { path: path.to_owned(), is_executable: mode & 0o100 != 0, bytes }))
            }
        }
    }

    pub fn mode(&self) -> u32 {
        if self.is_executable { 0o700 } else { 0o600 }
    }

    /// Whether it may go only into an encrypted backup as it is.
    pub fn has_credentials(&self) -> bool {
        rules::is_credential(&self.path)
            || self.path == masking::CONFIG && masking::has_credentials(&self.bytes)
    }

    /// As a backup that is not encrypted has it.
    pub fn masked(mut self) -> Self {
        if self.path == masking::CONFIG {
            self.bytes = masking::without_credentials(&self.bytes);
        }
        self
    }
}

/// Writes a tar file, unless nothing is added. The same files always give the same bytes.
pub struct Packer {
    path: PathBuf,
    tar: Option<tar::Builder<File>>,
}

impl Packer {
    pub fn new(path: &Path) -> Self {
        Self { path: path.to_owned(), tar: None }
    }

    pub fn add(&mut self, file: &HomeFile, task: &BackupTask) -> Result<()> {
        task.need_room(&self.path, file.bytes.len() as u64)?;
        let tar = match &mut self.tar {
            Some(tar) => tar,
            None => self.tar.insert(tar::Builder::new(stream::create(&self.path)?)),
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(file.bytes.len() as u64);
        header.set_mode(file.mode());
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        tar.append_data(&mut header, &file.path, file.bytes.as_slice()).at(&self.path)
    }

    /// Returns whether there is a file.
    pub fn finish(self) -> Result<bool> {
        Ok(self.tar.map(tar::Builder::into_inner).transpose().at(&self.path)?.is_some())
    }
}

/// Packs the files that an inventory has found. Returns those that it could not take whole.
pub fn pack(
    home: &Path,
    found: &[Found],
    encrypted: bool,
    to: &Path,
    task: &BackupTask,
) -> Result<Vec<LeftOut>> {
    let (mut packer, mut left_out, mut total) = (Packer::new(to), Vec::new(), 0);
    // Small ones first, so that attachments cannot crowd a memory out.
    let mut found: Vec<_> = found.iter().collect();
    found.sort_by_key(|it| it.metadata.len());
    for (done, Found { path, metadata }) in found.iter().enumerate() {
        task.step("Copying files", done as u64, found.len() as u64)?;
        total += metadata.len();
        if metadata.len() > MAX_FILE_BYTES || total > MAX_TOTAL_BYTES {
            left_out.push(LeftOut::new(path, Why::TooLarge));
            continue;
        }
        match HomeFile::read(home, path) {
            Ok(None) => {}
            Ok(Some(file)) if encrypted => packer.add(&file, task)?,
            Ok(Some(file)) => {
                left_out
                    .extend(file.has_credentials().then(|| LeftOut::new(path, Why::Credentials)));
                packer.add(&file.masked(), task)?;
            }
            Err(_) => left_out.push(LeftOut::new(path, Why::Unreadable)),
        }
    }
    packer.finish().map(|_| left_out)
}

/// Calls `each` with every file that a backup may hold. So no path in it leads outside a home, or to a database.
pub fn for_each(tar: &Path, mut each: impl FnMut(HomeFile) -> Result<()>) -> Result<()> {
    let mut archive = tar::Archive::new(File::open(tar).at(tar)?);
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let path = String::from_utf8(entry.path_bytes().into_owned()).unwrap_or_default();
        if entry.header().entry_type().is_file()
            && rules::may_be_saved(&path)
            && entry.size() <= MAX_FILE_BYTES
        {
            let is_executable = entry.header().mode().map_err(damaged)? & 0o100 != 0;
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).map_err(damaged)?;
            each(HomeFile { path, is_executable, bytes })?;
        }
    }
    Ok(())
}

/// Drops the files that are not wanted, and the tar file if none is. Returns the paths of the rest, in order.
pub fn retain(
    tar: &Path,
    task: &BackupTask,
    mut is_wanted: impl FnMut(&HomeFile) -> Result<bool>,
) -> Result<Vec<String>> {
    let (rest, mut paths) = (base::files::sidecar(tar, ".rest"), Vec::new());
    let mut packer = Packer::new(&rest);
    for_each(tar, |file| {
        task.check()?;
        if is_wanted(&file)? {
            packer.add(&file, task)?;
            paths.push(file.path);
        }
        Ok(())
    })?;
    if packer.finish()? { stream::rename(&rest, tar) } else { stream::remove(tar) }?;
    paths.sort();
    Ok(paths)
}

/// The entries of the home, such as `skills`, that have files in it.
pub fn top_level(tar: &Path) -> Result<Vec<String>> {
    let mut names = BTreeSet::new();
    for_each(tar, |file| {
        names.extend(file.path.split('/').next().map(str::to_owned));
        Ok(())
    })?;
    Ok(names.into_iter().collect())
}
