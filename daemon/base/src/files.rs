//! Durable file operations, shared by everything that writes outside SQLite.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::{At, Result};

/// Replaces `path` whole, with mode 0600. After a crash it has either its old or its new bytes.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut staged = stage(path)?;
    staged.write_all(bytes).at(path)?;
    commit(staged, path)
}

/// As [`replace`], with the whole of an open file.
pub fn copy(mut source: &File, path: &Path) -> Result<()> {
    let mut staged = stage(path)?;
    source.rewind().and_then(|()| io::copy(&mut source, staged.as_file_mut())).at(path)?;
    commit(staged, path)
}

/// Removes a file, if there is one.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).at(path),
        _ => Ok(()),
    }
}

/// A temporary file beside `path`, removed on drop unless it is passed to [`commit`].
pub fn stage(path: &Path) -> Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".hermesd-").suffix(".tmp").tempfile_in(parent(path)).at(path)
}

/// Syncs a staged file, renames it to `path` and syncs the folder.
pub fn commit(staged: NamedTempFile, path: &Path) -> Result<()> {
    staged.as_file().sync_all().at(path)?;
    staged.persist(path).map_err(|failure| failure.error).at(path)?;
    sync_parent(path)
}

/// Makes the creation, renaming or removal of `path` durable.
pub fn sync_parent(path: &Path) -> Result<()> {
    File::open(parent(path)).and_then(|folder| folder.sync_all()).at(parent(path))
}

/// Creates a folder and its missing parents, for the owner alone.
pub fn create_dirs(path: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)
}

/// Creates a folder but not its parents, so that a profile that was deleted does not come back.
pub fn create_dir(path: &Path) -> Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created.at(path).and_then(|()| sync_parent(path)),
    }
}

/// Takes one of Hermes's `flock` locks until the file is dropped, or gives up after `patience`.
pub fn lock(path: &Path, patience: Duration) -> Result<Option<File>> {
    let file = File::options().append(true).create(true).mode(0o600).open(path).at(path)?;
    let deadline = Instant::now() + patience;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => return Err(error).at(path),
            Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Ok(None),
            // The kernel has no `flock` with a time limit.
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(3)),
        }
    }
}

/// `path` with `suffix` added to its name, as in `state.db-wal`.
pub fn sidecar(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The size of a file, or 0 if there is none.
pub fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}

/// The bytes that this user may still write on the filesystem of an existing path.
pub fn free_space(path: &Path) -> Result<u64> {
    Ok(free_and_total_space(path)?.0)
}

/// [`free_space`], and the size of that filesystem.
pub fn free_and_total_space(path: &Path) -> Result<(u64, u64)> {
    let stat = rustix::fs::statvfs(path).map_err(io::Error::from).at(path)?;
    Ok((stat.f_bavail.saturating_mul(stat.f_frsize), stat.f_blocks.saturating_mul(stat.f_frsize)))
}

pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

/// A number of bytes as Hermes prints it, such as `264.0 KB`.
pub fn size_text(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    match power {
        0 => format!("{bytes} B"),
        _ => format!(
            "{:.1} {}",
            bytes as f64 / 1024f64.powi(power as i32),
            ["KB", "MB", "GB", "TB"][power as usize - 1]
        ),
    }
}

/// A file's text without the byte-order mark that some editors put before it.
pub fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Tells one version of a file from another without reading it.
#[derive(Clone, Copy, PartialEq)]
pub struct FileVersion {
    inode: u64,
    size: u64,
    modified: (i64, i64),
    /// Mode, user and group, which decide whether the daemon can read it.
    access: [u32; 3],
}

impl FileVersion {
    pub fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from)
    }
}

impl From<fs::Metadata> for FileVersion {
    fn from(file: fs::Metadata) -> Self {
        Self {
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
            access: [file.mode(), file.uid(), file.gid()],
        }
    }
}
