//! Copies bytes in chunks, so that a long copy can report, be cancelled and watch the disk.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base::{At, Error, Result, files};
use sha2::{Digest, Sha256};

use super::BackupTask;

const CHUNK: usize = 1 << 20;

/// Calls `each` with every chunk. `unreadable` says what a failure to read means.
pub fn chunks(
    mut reader: impl Read,
    unreadable: impl Fn(io::Error) -> Error,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK);
    loop {
        chunk.clear();
        if reader.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).map_err(&unreadable)? == 0 {
            return Ok(());
        }
        each(&chunk)?;
    }
}

/// Calls `each` with every chunk of a file, reporting progress as `step`.
pub fn file_chunks(
    path: &Path,
    step: &str,
    task: &BackupTask,
    mut each: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let (mut done, total) = (0, files::size(path));
    let unreadable = |error| Error::from(error).context(path.display());
    chunks(File::open(path).at(path)?, unreadable, |chunk| {
        done += chunk.len() as u64;
        task.step(step, done, total)?;
        each(chunk)
    })
}

pub fn sha256(path: &Path, task: &BackupTask) -> Result<String> {
    let mut hash = Sha256::new();
    file_chunks(path, "Computing checksums", task, |chunk| {
        hash.update(chunk);
        Ok(())
    })?;
    Ok(hex::encode(hash.finalize()))
}

/// Creates or empties a file that only its owner can read, with the folders above it.
pub fn create(path: &Path) -> Result<File> {
    files::create_dirs(files::parent(path))?;
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path).at(path)
}

/// A new file that stops growing before the disk is full.
pub struct Output<'a> {
    file: File,
    path: &'a Path,
    task: &'a BackupTask<'a>,
}

impl<'a> Output<'a> {
    pub fn create(path: &'a Path, task: &'a BackupTask<'a>) -> Result<Self> {
        Ok(Self { file: create(path)?, path, task })
    }

    pub fn put(&mut self, chunk: &[u8]) -> Result<()> {
        self.task.need_room(self.path, chunk.len() as u64)?;
        self.file.write_all(chunk).at(self.path)
    }
}

/// A file that goes to the disk as it is written. One large sync at its end would hold up the syncs of turns.
pub struct Synced {
    file: File,
    unsynced: usize,
}

impl Synced {
    pub fn new(file: File) -> Self {
        Self { file, unsynced: 0 }
    }
}

impl Write for Synced {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= 8 * CHUNK {
            layout::sync::data(&self.file)?;
            self.unsynced = 0;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Copies a file durably.
pub fn copy(from: &Path, to: &Path, step: &str, task: &BackupTask) -> Result<()> {
    files::create_dirs(files::parent(to))?;
    task.need_room(to, files::size(from))?;
    let mut output = Synced::new(create(to)?);
    file_chunks(from, step, task, |chunk| {
        task.need_room(to, chunk.len() as u64)?;
        output.write_all(chunk).at(to)
    })?;
    sync(to)
}

/// Makes a file's bytes and name durable.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| layout::sync::all(&file)).at(path)?;
    files::sync_parent(path)
}

/// Renames durably.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    files::create_dirs(files::parent(to))?;
    std::fs::rename(from, to).at(to)?;
    files::sync_parent(to)?;
    files::sync_parent(files::parent(to))
}

/// Removes a file or a folder that may not exist.
pub fn remove(path: &Path) -> Result<()> {
    if path.is_dir() { std::fs::remove_dir_all(path).at(path) } else { files::remove(path) }
}
