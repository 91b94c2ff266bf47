//! Refuses upkeep that the disk has no room for, before it starts.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use base::files::{self, size_text};
use base::{At, Error, Reason, Result};
use store::{Store, temporary};

/// What all upkeep leaves free for the WAL and for everyone else's writes.
pub const RESERVE: u64 = 32 << 20;

/// The folder that really holds the store's files.
pub fn folder(store: &Store) -> PathBuf {
    files::parent(&store.sidecar("")).to_owned()
}

/// Sliced work reuses the pages that it frees, and needs only the reserve.
pub fn for_slices(store: &Store) -> Result<()> {
    for_growth(store, RESERVE)
}

pub fn for_growth(store: &Store, bytes: u64) -> Result<()> {
    require(store, &folder(store), bytes, "Free some space there, then run it again.")
}

/// `VACUUM` writes `bytes` twice: to a temporary file, and from there to the WAL or the journal.
pub fn for_vacuum(store: &Store, bytes: u64) -> Result<()> {
    let (folder, temporary) = (folder(store), temporary::folder());
    if folder.metadata().at(&folder)?.dev() == temporary.metadata().at(&temporary)?.dev() {
        return for_growth(store, 2 * bytes + RESERVE);
    }
    for_growth(store, bytes + RESERVE)?;
    require(store, &temporary, bytes, temporary::REMEDY)
}

fn require(store: &Store, folder: &Path, needed: u64, remedy: &str) -> Result<()> {
    let free = files::free_space(folder)?;
    if free >= needed {
        return Ok(());
    }
    let (needed, free, folder) = (size_text(needed), size_text(free), folder.display());
    let message = format!(
        "{}: not enough free space: this needs {needed} in {folder}, which has {free}",
        store.name
    );
    Err(Error::new(Reason::DiskFull, message).remedy(remedy))
}
