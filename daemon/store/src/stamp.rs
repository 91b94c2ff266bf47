//! Notices files removed, replaced or overwritten under the daemon. Locks stop SQLite, not `cp`.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hasher};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

/// What happened to the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tampering {
    /// The path no longer leads to the database that the daemon has open.
    Displaced,
    /// Something else wrote into the database file.
    Overwritten,
    /// The same for `-wal` or `-shm`.
    SidecarDisplaced,
}

/// Whether `path` still leads to `file`. A name is never trusted: OpenZFS shows live files as
/// deleted, and a hard link keeps an orphan's link count up.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
    match (file.metadata(), path.metadata()) {
        (Ok(open), Ok(named)) => identity(open) == identity(named),
        (_, Err(error)) => {
            !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        }
        // A passing I/O error is no evidence.
        (Err(_), _) => true,
    }
}

/// The main file as the daemon last left it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub fn of(file: &File) -> Option<Self> {
        file.metadata().ok().map(Self::from)
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from)
    }
}

impl From<Metadata> for Stamp {
    fn from(metadata: Metadata) -> Self {
        Self { size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

/// A hash of the file's size and of the starts of pages spread over it. With a check of the
/// structure, it tells a file that was only touched from one with other contents.
pub fn sample(file: &File) -> u64 {
    const PAGE: u64 = 4096;
    const SAMPLES: u64 = 64;
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(size);
    for index in 0..=SAMPLES {
        let mut start = [0; 256];
        _ = file.read_at(&mut start, (size / PAGE).saturating_sub(1) * index / SAMPLES * PAGE);
        hasher.write(&start);
    }
    hasher.finish()
}
