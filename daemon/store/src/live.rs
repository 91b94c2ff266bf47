//! One opening of a database: its descriptors, fence and long-lived connections.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use base::{Result, files};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags};

use crate::fence::{self, Fence, journal_mode};
use crate::locks::{Locks, Permit};
use crate::opener::{Handle, Opener, prepare_for_writing};
use crate::readers::Pool;
use crate::stamp::{self, Stamp, Tampering};
use crate::syncer::Syncer;
use crate::{JournalMode, Store};

/// Fields drop in order: the connections must close before the fence's descriptors do.
pub struct Live {
    pub readers: Pool,
    /// The writer thread's connection between two transactions. It is opened on demand.
    pub writer: Mutex<Option<Handle>>,
    /// Open for as long as the store is, so that `-shm` stays valid. It runs the checkpoints.
    pub anchor: Mutex<Connection>,
    pub fence: Fence,
    pub syncer: Arc<Syncer>,
    pub opener: Opener,
    pub mode: JournalMode,
    /// The main file as the daemon last left it. A checkpoint keeps this locked while it writes.
    pub stamp: Mutex<Option<Stamp>>,
    /// [`stamp::sample`] of the main file, taken with each stamp.
    pub sample: AtomicU64,
    path: PathBuf,
}

impl Live {
    /// Opens and recovers an existing database, with the fence down. It writes nothing to a settled one.
    pub fn open(store: &Store) -> Result<Self> {
        let main = Arc::new(fence::open(&store.path)?);
        journal_mode(&main)?;
        let locks = Locks::new(Arc::clone(&main));
        let opener = Opener::new(store.real_path(), Arc::clone(&locks));

        let anchor = opener.open(OpenFlags::SQLITE_OPEN_READ_WRITE, &Permit::granted())?;
        anchor.query_one("SELECT count(*) FROM sqlite_master", [], |_| Ok(()))?;
        // Rolling a hot journal back can change the header, so it is read again.
        let mode = journal_mode(&main)?;
        prepare_for_writing(&anchor, mode)?;

        let (wal, shm) = (opener.sidecar("-wal"), opener.sidecar("-shm"));
        // Who may read a board outside the home is its owner's business.
        if !store.id.is_elsewhere() {
            [&store.path, &wal, &shm].into_iter().for_each(|path| keep_private(path));
        }
        let (wal, shm) = match mode {
            JournalMode::Delete => (None, None),
            JournalMode::Wal => {
                // After a crash, commits that were never acknowledged are about to be read.
                let file = File::open(&wal)?;
                if file.metadata()?.len() > 0 {
                    layout::sync::data(&file)?;
                }
                files::sync_parent(&wal)?;
                (Some((file, wal)), Some(fence::open(&shm)?))
            }
        };
        Ok(Self {
            readers: Pool::default(),
            writer: Mutex::default(),
            anchor: Mutex::new(anchor),
            stamp: Mutex::default(),
            sample: AtomicU64::default(),
            fence: Fence::new(main, shm, locks),
            syncer: Syncer::new(wal),
            opener,
            mode,
            path: store.path.clone(),
        })
    }

    /// Compares the files with what the daemon last left. In rollback-journal mode the answer is
    /// only sure while the write slot is held.
    pub fn tampering(&self) -> Option<Tampering> {
        if !stamp::is_at(&self.fence.main, &self.path) {
            return Some(Tampering::Displaced);
        }
        if self.stamp.try_lock().is_some_and(|stamp| self.is_overwritten(*stamp)) {
            return Some(Tampering::Overwritten);
        }
        let shm_in_place = self
            .fence
            .shm
            .as_ref()
            .is_none_or(|shm| stamp::is_at(shm, &self.opener.sidecar("-shm")));
        (!shm_in_place || !self.syncer.wal_is_in_place()).then_some(Tampering::SidecarDisplaced)
    }

    /// Whether a new connection or a checkpoint would join files that do not belong together.
    pub fn wal_is_unsafe(&self) -> bool {
        self.mode == JournalMode::Wal && self.tampering().is_some()
    }

    /// Returns false if someone is writing at this moment.
    pub fn raise_fence(&self) -> Result<bool> {
        self.move_fence(Fence::raise).map(|()| self.fence.is_up())
    }

    /// If the fence is up, the caller holds the write slot.
    pub fn lower_fence(&self) -> Result<()> {
        self.move_fence(Fence::lower)
    }

    /// What others wrote into the main file while they could is no tampering.
    fn move_fence(&self, change: fn(&Fence) -> io::Result<()>) -> Result<()> {
        let mut stamp = (!self.fence.guards_main_file()).then(|| self.stamp.lock());
        change(&self.fence)?;
        stamp.iter_mut().for_each(|stamp| self.restamp(stamp));
        Ok(())
    }

    /// The number of frames in the WAL, whoever wrote them.
    pub fn wal_length(&self) -> Result<u32> {
        if self.mode == JournalMode::Delete || self.wal_is_unsafe() {
            return Ok(0);
        }
        let frames: i64 =
            self.anchor.lock().query_one("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1))?;
        Ok(frames.try_into().unwrap_or(0))
    }

    pub fn is_overwritten(&self, left_as: Option<Stamp>) -> bool {
        self.fence.guards_main_file()
            && left_as.zip(Stamp::of(&self.fence.main)).is_some_and(|(then, now)| then != now)
    }

    /// Accepts the main file as it is now.
    pub fn restamp(&self, stamp: &mut Option<Stamp>) {
        *stamp = Stamp::of(&self.fence.main);
        self.sample.store(stamp::sample(&self.fence.main), Relaxed);
    }
}

/// Conversations are for their owner alone. Some mounts have no modes to set.
fn keep_private(path: &Path) {
    if let Ok(mode) = path.metadata().map(|metadata| metadata.permissions().mode())
        && mode & 0o077 != 0
    {
        _ = fs::set_permissions(path, Permissions::from_mode(mode & 0o700));
    }
}
