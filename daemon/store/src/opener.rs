//! Opens SQLite connections with the daemon's locks, settings and hooks.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use base::{Cancel, Result, files, pulse};
use format::{cjk, fts, schema, trigram};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::changes::{self, OpenSessions, Recorder, TouchRecorder};
use crate::locks::{FileLocks, Locks, Permit};
use crate::{JournalMode, vfs};

/// Virtual-machine steps between two calls of a progress handler.
pub const PROGRESS_STEPS: i32 = 2000;

/// How long a connection waits for a lock that a process outside the daemon holds.
pub const OUTSIDE_LOCK_WAIT: Duration = Duration::from_secs(60);

/// What a WAL is cut back to when it starts over.
pub const WAL_SIZE_LIMIT: u64 = 10_000_000;

const CACHED_STATEMENTS: usize = 64;

/// Makes the connections of one opening.
pub struct Opener {
    /// Cancelled when every connection has to close.
    pub revoked: Cancel,
    /// The length of the WAL after the latest commit.
    pub wal_frames: Arc<AtomicU32>,
    pub open_sessions: OpenSessions,
    real_path: PathBuf,
    locks: Arc<Locks>,
}

/// A read-write connection. Unlike a [`crate::Conn`], it does not keep its store from closing.
pub struct Handle {
    pub sqlite: Connection,
    pub changes: Recorder,
    pub touches: TouchRecorder,
    pub permit: Arc<Permit>,
    /// The schema version that the temporary triggers were made for.
    triggers_for: Cell<Option<i64>>,
}

/// Opens a database that the daemon does not serve, such as a backup. Never a live one: closing it
/// would drop SQLite's locks.
pub fn open_plain(path: &Path, flags: OpenFlags) -> Result<Connection> {
    vfs::register()?;
    let conn = Connection::open_with_flags(path, flags)?;
    cjk::register(&conn)?;
    Ok(conn)
}

impl Opener {
    pub fn new(real_path: PathBuf, locks: Arc<Locks>) -> Self {
        let (revoked, wal_frames, open_sessions) = Default::default();
        Self { revoked, wal_frames, open_sessions, real_path, locks }
    }

    pub fn sidecar(&self, suffix: &str) -> PathBuf {
        files::sidecar(&self.real_path, suffix)
    }

    /// A reader needs the permit only to repair the WAL index, which is no write to the database.
    pub fn reader(&self) -> Result<Connection> {
        let conn = self.open(OpenFlags::SQLITE_OPEN_READ_ONLY, &Permit::granted())?;
        // SQLite opens the WAL at the first read.
        schema::cookie(&conn)?;
        fts::postings::register(&conn)?;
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
        // Until it spills pages into the file, a transaction lets the observer read what it replaces.
        JournalMode::Delete => "PRAGMA synchronous = EXTRA; PRAGMA cache_spill = 16384",
    };
    Ok(conn.execute_batch(&format!(
        "{durability}; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = {WAL_SIZE_LIMIT};
         PRAGMA secure_delete = ON"
    ))?)
}

impl Handle {
    pub fn open(opener: &Opener, mode: JournalMode) -> Result<Self> {
        let permit = Arc::default();
        let mut sqlite = opener.open(OpenFlags::SQLITE_OPEN_READ_WRITE, &permit)?;
        prepare_for_writing(&sqlite, mode)?;
        sqlite.execute_batch("PRAGMA foreign_keys = OFF")?;
        trigram::register(&sqlite)?;
        sqlite.progress_handler(
            PROGRESS_STEPS,
            Some(|| {
                pulse::beat();
                false
            }),
        )?;
        if mode == JournalMode::Wal {
            let frames = Arc::clone(&opener.wal_frames);
            sqlite.wal_hook(Some(move |_: &mut rusqlite::hooks::Wal, count: i32| {
                frames.store(count.unsigned_abs(), Relaxed);
                Ok(())
            }))?;
        }
        let handle = Self {
            changes: Recorder::attach(&mut sqlite)?,
            touches: TouchRecorder::attach(&mut sqlite)?,
            sqlite,
            permit,
            triggers_for: Cell::new(None),
        };
        handle.follow_schema()?;
        Ok(handle)
    }

    /// Makes the temporary triggers anew if the schema has changed.
    pub fn follow_schema(&self) -> Result<()> {
        if self.sqlite.is_autocommit() {
            let version = schema::cookie(&self.sqlite)?;
            if self.triggers_for.get() != Some(version) {
                changes::install_triggers(&self.sqlite)?;
                trigram::install_triggers(&self.sqlite)?;
                self.triggers_for.set(Some(version));
            }
        }
        Ok(())
    }
}

impl Drop for Handle {
    /// Avoids a use after free in rusqlite 0.44: closing a connection frees the hook's closure, and
    /// only then rolls back an open transaction, which calls the hook.
    fn drop(&mut self) {
        _ = self.sqlite.rollback_hook(None::<fn()>);
    }
}
