//! Read-write connections, and the write slot that one of them holds at a time.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base::{Cancel, Error, Result, pulse};
use format::{cjk, schema};
use rusqlite::{Connection, OpenFlags};

use crate::changes::{self, Recorder};
use crate::gate::{Reservation, SlotGuard};
use crate::live::{self, Live};
use crate::locks::Permit;
use crate::{JournalMode, Store, Ticket, Wait, Who, lifecycle, vfs};

/// Virtual-machine steps between two calls of a progress handler.
pub const PROGRESS_STEPS: i32 = 2000;

/// How long a writer that found the files tampered with gives the keeper to take them away.
const RESCUE_WAIT: Duration = Duration::from_secs(5);

/// A read-write connection without the means to keep its store open.
pub struct Handle {
    pub sqlite: Connection,
    pub changes: Recorder,
    permit: Arc<Permit>,
    /// The schema version that the change triggers were made for.
    triggers_for: Cell<Option<i64>>,
}

/// A private read-write connection. Without the write slot it can read, and write temporary tables;
/// a write to the database fails at once with `SQLITE_BUSY`.
///
/// Drop it soon after [`Conn::revoked`] is cancelled: a restore or a stop is waiting for that.
pub struct Conn {
    handle: Handle,
    live: Arc<Live>,
    store: Arc<Store>,
    who: Who,
}

/// The right to write, for one transaction. End that transaction before dropping this.
pub struct Slot {
    store: Arc<Store>,
    live: Arc<Live>,
    changes: Recorder,
    permit: Arc<Permit>,
    turn: SlotGuard,
}

/// Opens a database that the daemon does not serve, such as a backup. Never a live one: closing it
/// would drop SQLite's locks.
pub fn open_plain(path: &Path, flags: OpenFlags) -> Result<Connection> {
    vfs::register()?;
    let conn = Connection::open_with_flags(path, flags)?;
    cjk::register(&conn)?;
    Ok(conn)
}

impl Store {
    /// Foreign keys are off, as in stock SQLite. The authorizer and progress handler are the caller's.
    pub fn connect(self: &Arc<Self>, who: Who) -> Result<Conn> {
        let live = self.live()?;
        let handle = self.open_in(&live, Handle::open)?;
        Ok(Conn { handle, live, store: Arc::clone(self), who })
    }

    /// Every connection that serves a caller is made through this, by an `open` that also reads.
    /// One made after the WAL was deleted would pair the old WAL index with a new, empty file.
    pub(super) fn open_in<T>(
        &self,
        live: &Live,
        open: impl FnOnce(&Live) -> Result<T>,
    ) -> Result<T> {
        let opened = (!live.wal_is_unsafe()).then(|| open(live));
        opened.filter(|_| !live.wal_is_unsafe()).unwrap_or_else(|| Err(self.hand_to_keeper(live)))
    }

    /// For a caller that has found the files tampered with. Gives the error that makes it try again.
    fn hand_to_keeper(&self, live: &Live) -> Error {
        self.keeper.check_files();
        Self::await_verdict(live, RESCUE_WAIT);
        lifecycle::reopening()
    }
}

impl Handle {
    pub fn open(live: &Live) -> Result<Self> {
        let permit = Arc::default();
        let mut sqlite = live.opener.open(OpenFlags::SQLITE_OPEN_READ_WRITE, &permit)?;
        live::prepare_for_writing(&sqlite, live.mode)?;
        sqlite.execute_batch("PRAGMA foreign_keys = OFF")?;
        sqlite.progress_handler(
            PROGRESS_STEPS,
            Some(|| {
                pulse::beat();
                false
            }),
        )?;
        if live.mode == JournalMode::Wal {
            let frames = Arc::clone(&live.wal_frames);
            sqlite.wal_hook(Some(move |_: &mut rusqlite::hooks::Wal, count: i32| {
                frames.store(count.unsigned_abs(), Relaxed);
                Ok(())
            }))?;
        }
        let handle = Self {
            changes: Recorder::attach(&mut sqlite)?,
            sqlite,
            permit,
            triggers_for: Cell::new(None),
        };
        handle.follow_schema()?;
        Ok(handle)
    }

    fn follow_schema(&self) -> Result<()> {
        if self.sqlite.is_autocommit() {
            let version = schema::cookie(&self.sqlite)?;
            if self.triggers_for.get() != Some(version) {
                changes::install_triggers(&self.sqlite)?;
                self.triggers_for.set(Some(version));
            }
        }
        Ok(())
    }

    /// Turns a place at the head of the gate into the right to write.
    pub fn admit(
        &self,
        store: &Arc<Store>,
        live: &Arc<Live>,
        turn: SlotGuard,
        wait: &Wait,
    ) -> Result<Slot> {
        if live.opener.revoked.is_cancelled() {
            return Err(lifecycle::reopening());
        }
        if let Some(damage) = store.damage().filter(|_| !wait.despite_damage) {
            return Err(damage);
        }
        if live.tampering().is_some() {
            drop(turn);
            return Err(store.hand_to_keeper(live));
        }
        self.follow_schema()?;
        self.changes.rewind(0);
        self.permit.granted.store(true, Relaxed);
        let (changes, permit) = (self.changes.clone(), Arc::clone(&self.permit));
        Ok(Slot { store: Arc::clone(store), live: Arc::clone(live), changes, permit, turn })
    }
}

impl Drop for Handle {
    /// Closing frees the hook's closure first, and only then rolls an open transaction back.
    fn drop(&mut self) {
        _ = self.sqlite.rollback_hook(None::<fn()>);
    }
}

impl Conn {
    /// Waits for the write slot. `Reason::Unavailable` means that this connection is finished.
    pub fn acquire(&self, wait: &Wait) -> Result<Slot> {
        let turn = self.store.gate.enter(&self.who, wait, Some(self.revoked()))?;
        self.handle.admit(&self.store, &self.live, turn, wait)
    }

    pub fn revoked(&self) -> &Cancel {
        &self.live.opener.revoked
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn journal_mode(&self) -> JournalMode {
        self.live.mode
    }

    /// A place in this transaction's record of changes. A full rollback clears the record by itself;
    /// after a failed statement or ROLLBACK TO, call [`Conn::rewind_changes`].
    pub fn mark_changes(&self) -> usize {
        self.handle.changes.mark()
    }

    pub fn rewind_changes(&self, mark: usize) {
        self.handle.changes.rewind(mark);
    }
}

impl Deref for Conn {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.handle.sqlite
    }
}

impl DerefMut for Conn {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.handle.sqlite
    }
}

impl Slot {
    /// Gives the slot up after a commit. Acknowledge nothing until the ticket has been waited for.
    pub fn finish(self) -> Ticket {
        self.store.latencies.commit.observe(self.turn.held_for().as_secs_f64());
        self.store.keeper.wrote(self.live.wal_frames.load(Relaxed));
        let changes = self.changes.take(&self.store.name);
        if changes::remove_text(&changes) {
            self.store.keeper.removed_text();
        }
        self.live.syncer.committed(&self.store, changes)
    }

    /// Whether another client's write is waiting for this one.
    pub fn has_waiters(&self) -> bool {
        self.turn.has_waiters()
    }

    /// Declares a step that cannot be sliced: other writes wait for it without timing out.
    pub fn long_job(&self) {
        self.turn.long_job();
    }

    /// Keeps other writes out between this thread's transactions too.
    pub fn reserve(&self) -> Reservation {
        self.turn.reserve()
    }

    /// Tells the watchdog that the holder is waiting for its client, or is no longer.
    pub fn awaiting_client(&self, awaiting: bool) {
        self.turn.watched(!awaiting);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.permit.granted.store(false, Relaxed);
        if self.live.mode == JournalMode::Delete {
            self.live.restamp(&mut self.live.stamp.lock());
        }
    }
}
