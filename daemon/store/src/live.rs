//! One opening of a database: its descriptors, fence and long-lived connections.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};
use std::{io, thread};

use base::{Cancel, Error, Reason, Result, files, pulse};
use format::{cjk, schema};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::conn::Handle;
use crate::fence::{self, Fence};
use crate::locks::{FileLocks, Locks, Permit};
use crate::readers::Pool;
use crate::stamp::{self, Stamp, Tampering};
use crate::syncer::Syncer;
use crate::{JournalMode, Store, vfs};

/// How long a connection waits for a lock that a process outside the daemon holds.
pub const OUTSIDE_LOCK_WAIT: Duration = Duration::from_secs(60);

/// What a WAL is cut back to when it starts over.
pub const WAL_SIZE_LIMIT: u64 = 10_000_000;

const CACHED_STATEMENTS: usize = 64;

/// Fields drop in order: the connections must close before the fence's descriptors do.
pub struct Live {
    pub readers: Pool,
    /// The typed writer's connection, opened on demand.
    pub writer: Mutex<Option<Handle>>,
    /// Open for as long as the store is, so that `-shm` stays valid. It runs the checkpoints.
    pub anchor: Mutex<Connection>,
    pub fence: Fence,
    pub syncer: Arc<Syncer>,
    pub opener: Opener,
    pub mode: JournalMode,
    /// SlotGuard by a checkpoint while it writes to the main file.
    pub stamp: Mutex<Option<Stamp>>,
    /// Taken with each stamp.
    pub sample: AtomicU64,
    /// The length of the WAL after the latest commit.
    pub wal_frames: Arc<AtomicU32>,
    path: PathBuf,
}

/// Makes the connections of one opening.
pub struct Opener {
    /// Cancelled when every connection has to close.
    pub revoked: Cancel,
    real_path: PathBuf,
    locks: Arc<Locks>,
}

impl Live {
    /// Opens and recovers an existing database, with the fence down. It writes nothing to a settled one.
    pub fn open(store: &Store) -> Result<Self> {
        let main = Arc::new(fence::open(&store.path)?);
        journal_mode(&main)?;
        let locks = Locks::new(Arc::clone(&main));
        let opener = Opener {
            revoked: Cancel::new(),
            real_path: store.real_path(),
            locks: Arc::clone(&locks),
        };

        let anchor =
            opener.open(OpenFlags::SQLITE_OPEN_READ_WRITE, &Arc::new(Permit::granted()))?;
        anchor.query_one("SELECT count(*) FROM sqlite_master", [], |_| Ok(()))?;
        // Rolling a hot journal back can change the header, so it is read again.
        let mode = journal_mode(&main)?;
        prepare_for_writing(&anchor, mode)?;

        let (wal, shm) = (opener.sidecar("-wal"), opener.sidecar("-shm"));
        [&store.path, &wal, &shm].into_iter().for_each(|path| keep_private(path));
        let (wal, shm) = match mode {
            JournalMode::Delete => (None, None),
            JournalMode::Wal => {
                // After a crash, commits that were never acknowledged are about to be read.
                let file = File::open(&wal)?;
                if file.metadata()?.len() > 0 {
                    file.sync_data()?;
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
            wal_frames: Arc::default(),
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

impl Permit {
    fn granted() -> Self {
        Self { granted: true.into(), ..Self::default() }
    }
}

impl Opener {
    pub fn sidecar(&self, suffix: &str) -> PathBuf {
        files::sidecar(&self.real_path, suffix)
    }

    /// A reader needs the permit only to repair the WAL index, which is no write to the database.
    pub fn reader(&self) -> Result<Connection> {
        let conn = self.open(OpenFlags::SQLITE_OPEN_READ_ONLY, &Arc::new(Permit::granted()))?;
        // SQLite opens the WAL at the first read.
        schema::cookie(&conn)?;
        Ok(conn)
    }

    pub fn open(&self, flags: OpenFlags, permit: &Arc<Permit>) -> Result<Connection> {
        let mut conn = vfs::open(&self.real_path, flags, FileLocks::new(&self.locks, permit))?;
        // The last connection to close would otherwise checkpoint and delete `-wal` and `-shm`:
        // a damaged store must not be written, and Hermes stops writing when those inodes change.
        conn.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        conn.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        let (permit, revoked, mut since) =
            (Arc::clone(permit), self.revoked.clone(), Instant::now());
        conn.busy_handler(Some(move |tries: i32| {
            if tries == 0 {
                since = Instant::now();
            }
            if permit.refused.swap(false, Relaxed) || revoked.is_cancelled() {
                return false;
            }
            pulse::beat();
            thread::sleep(Duration::from_micros(100 << tries.clamp(0, 7)));
            since.elapsed() < OUTSIDE_LOCK_WAIT
        }))?;
        cjk::register(&conn)?;
        Ok(conn)
    }
}

/// In WAL mode the syncer makes commits durable and the keeper checkpoints.
pub fn prepare_for_writing(conn: &Connection, mode: JournalMode) -> Result<()> {
    let durability = match mode {
        JournalMode::Wal => "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0",
        JournalMode::Delete => "PRAGMA synchronous = EXTRA",
    };
    Ok(conn.execute_batch(&format!(
        "{durability}; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = {WAL_SIZE_LIMIT};
         PRAGMA secure_delete = ON"
    ))?)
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

/// Conversations are for their owner alone. Some mounts have no modes to set.
fn keep_private(path: &Path) {
    if let Ok(mode) = path.metadata().map(|metadata| metadata.permissions().mode())
        && mode & 0o077 != 0
    {
        _ = fs::set_permissions(path, Permissions::from_mode(mode & 0o700));
    }
}
