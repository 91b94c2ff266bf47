//! The fence: kernel locks that refuse every SQLite writer but the daemon's own connections.
//!
//! Closing any descriptor on a file drops the process's POSIX locks on it, so the descriptors here
//! must outlive every connection, and nothing else in the daemon opens a live database or `-shm`.

use std::{fs::File, io, path::Path, sync::Arc};

use super::{JournalMode, live::journal_mode, locks::Locks};
use crate::sys::{Lock, bytes, set_lock};

pub struct Fence {
    pub main: Arc<File>,
    /// Present in WAL mode.
    pub shm: Option<File>,
    locks: Arc<Locks>,
}

pub fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

impl Fence {
    /// SQLite must have recovered the database first: the fence hides a hot journal, and makes a
    /// stale `-shm` look as if it were in use.
    pub fn new(main: Arc<File>, shm: Option<File>, locks: Arc<Locks>) -> Self {
        Self { main, shm, locks }
    }

    pub fn is_up(&self) -> bool {
        self.locks.is_fenced()
    }

    /// Returns false, leaving the fence down, if someone is writing at this moment.
    pub fn raise(&self) -> io::Result<bool> {
        let mode = if self.shm.is_some() { JournalMode::Wal } else { JournalMode::Delete };
        self.locks.switch(|| {
            let raised = self.set(Lock::Write, Lock::Read)?;
            if !raised {
                self.set(Lock::None, Lock::None)?;
            }
            Ok(raised.then_some(mode))
        })
    }

    pub fn lower(&self) -> io::Result<()> {
        self.locks.switch(|| self.set(Lock::None, Lock::None).map(|_| None)).map(drop)
    }

    fn set(&self, write: Lock, read: Lock) -> io::Result<bool> {
        match &self.shm {
            Some(shm) => Ok(set_lock(shm, bytes::WAL_WRITE_AND_CHECKPOINT, write)?
                && set_lock(shm, bytes::WAL_IN_USE, read)?
                && set_lock(&self.main, bytes::SHARED, read)?),
            None => set_lock(&self.main, bytes::RESERVED, write),
        }
    }
}

/// Keeps writers of either journal mode off a file that SQLite cannot open, as far as it can.
/// Readers of a WAL-mode file are kept off too if they would have to rebuild `-shm`.
pub fn around_unusable(main: &Path, shm: &Path) -> Vec<File> {
    if File::open(main)
        .is_ok_and(|main| journal_mode(&main).is_ok_and(|mode| mode == JournalMode::Wal))
    {
        _ = File::create_new(shm);
    }
    let fenced =
        [(main, bytes::RESERVED), (shm, bytes::WAL_WRITE_AND_CHECKPOINT)].map(|(path, range)| {
            open(path).ok().filter(|file| set_lock(file, range, Lock::Write).unwrap_or(false))
        });
    fenced.into_iter().flatten().collect()
}
