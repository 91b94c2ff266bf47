//! The fence: kernel locks that refuse every SQLite writer but the daemon's own connections.
//!
//! Closing any descriptor on a file drops the process's POSIX locks on it, so the descriptors here
//! must outlive every connection, and nothing else in the daemon opens a live database or `-shm`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use base::sys::{Lock, bytes, set_lock};
use base::{Error, Reason, Result};

use crate::JournalMode;
use crate::locks::{Fenced, Locks};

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
        matches!(self.locks.fenced(), Fenced::Wal | Fenced::Rollback)
    }

    /// Whether no other SQLite process can write to the main file.
    pub fn guards_main_file(&self) -> bool {
        self.locks.fenced() != Fenced::Nothing
    }

    /// Refuses other writers. If one is writing at this moment, it does what [`Fence::lower`] does.
    pub fn raise(&self) -> io::Result<()> {
        self.locks.switch(|| self.set(Lock::Write))
    }

    /// Lets other writers in. With a WAL they can still neither checkpoint nor delete it.
    pub fn lower(&self) -> io::Result<()> {
        self.locks.switch(|| self.set(Lock::None))
    }

    fn set(&self, write: Lock) -> io::Result<Fenced> {
        let raising = matches!(write, Lock::Write);
        let Some(shm) = &self.shm else {
            let raised = set_lock(&self.main, bytes::RESERVED, write)? && raising;
            return Ok(if raised { Fenced::Rollback } else { Fenced::Nothing });
        };
        let guarded = set_lock(shm, bytes::WAL_IN_USE, Lock::Read)?
            && set_lock(&self.main, bytes::SHARED, Lock::Read)?
            && set_lock(shm, bytes::WAL_CHECKPOINT, Lock::Write)?;
        if !guarded {
            return Ok(Fenced::Nothing);
        }
        let raised = set_lock(shm, bytes::WAL_WRITE, write)? && raising;
        Ok(if raised { Fenced::Wal } else { Fenced::Checkpoints })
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

/// The journal mode that the file's header states. It is never assumed.
pub fn journal_mode(main: &File) -> Result<JournalMode> {
    let mut header = [0; 20];
    let length = main.read_at(&mut header, 0)?;
    match header.strip_prefix(b"SQLite format 3\0") {
        Some([_, _, 2, 2]) => Ok(JournalMode::Wal),
        Some([_, _, 1, 1]) => Ok(JournalMode::Delete),
        _ if length == 0 => {
            Err(Error::new(Reason::NotADatabase, "the file held history and is now empty"))
        }
        _ => Err(Error::new(Reason::NotADatabase, "file is not a database")),
    }
}
