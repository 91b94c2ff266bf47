//! A read-write connection that belongs to one caller.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base::{Cancel, Error, Result};
use rusqlite::Connection;

use crate::live::Live;
use crate::opener::Handle;
use crate::{JournalMode, Operation, Store, Who, reopening};

/// How long a writer that found the files tampered with gives the keeper to take them away.
const RESCUE_WAIT: Duration = Duration::from_secs(5);

/// A private read-write connection. Outside a [`crate::Txn`] it can read, and write temporary tables;
/// a write to the database fails at once with `SQLITE_BUSY`.
///
/// Drop it soon after [`Conn::revoked`] is cancelled: a restore or a stop is waiting for that.
pub struct Conn {
    pub(crate) handle: Handle,
    pub(crate) live: Arc<Live>,
    pub(crate) store: Arc<Store>,
    pub(crate) who: Who,
    operation: Cell<Option<Operation>>,
}

impl Store {
    /// Foreign keys are off, as in stock SQLite. The authorizer and progress handler are the caller's.
    pub fn connect(self: &Arc<Self>, who: Who) -> Result<Conn> {
        let live = self.live(who.cancel.as_ref())?;
        let handle = self.open_in(&live, || Handle::open(&live.opener, live.mode))?;
        Ok(Conn::new(handle, live, self, who))
    }

    /// Every connection that serves a caller is made through this, by an `open` that also reads.
    /// One made after the WAL was deleted would pair the old WAL index with a new, empty file.
    pub(super) fn open_in<T>(&self, live: &Live, open: impl FnOnce() -> Result<T>) -> Result<T> {
        let opened = (!live.wal_is_unsafe()).then(open);
        opened.filter(|_| !live.wal_is_unsafe()).unwrap_or_else(|| Err(self.hand_to_keeper(live)))
    }

    /// For a caller that has found the files tampered with. Gives the error that makes it try again.
    pub(super) fn hand_to_keeper(&self, live: &Live) -> Error {
        self.keeper.check_files();
        let deadline = Instant::now() + RESCUE_WAIT;
        // Until the keeper has closed this opening, or has found it sound.
        while !live.opener.revoked.is_cancelled()
            && live.tampering().is_some()
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(10));
        }
        reopening()
    }
}

impl Conn {
    pub(crate) fn new(handle: Handle, live: Arc<Live>, store: &Arc<Store>, who: Who) -> Self {
        Self { handle, live, store: Arc::clone(store), operation: Cell::new(who.operation), who }
    }

    /// What its commits are part of.
    pub fn operation(&self) -> Option<Operation> {
        self.operation.get()
    }

    pub fn set_operation(&self, operation: Option<Operation>) {
        self.operation.set(operation);
    }

    pub fn revoked(&self) -> &Cancel {
        &self.live.opener.revoked
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn who(&self) -> &Who {
        &self.who
    }

    /// Whether the kernel keeps every other writer out.
    pub fn is_sole_writer(&self) -> bool {
        !self.store.services.findings.has(crate::outsiders::SHARED, &self.store.name)
    }

    pub fn journal_mode(&self) -> JournalMode {
        self.live.mode
    }

    /// A place in this transaction's record of changes. A full rollback clears the record by itself;
    /// after a failed statement or ROLLBACK TO, call [`Conn::rewind_changes`].
    pub fn mark_changes(&self) -> usize {
        self.handle.changes.mark()
    }

    /// Notes the sessions that this connection has created or added a message to since `mark`.
    pub fn note_open_sessions(&self, mark: usize) {
        self.live.opener.open_sessions.note(&self.handle.changes, mark, self.who.pid);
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
