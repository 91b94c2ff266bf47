//! Keeps the daemon's own statements out of `changes()`, `total_changes()` and `last_insert_rowid()`.
//!
//! SQLite has no way to set the first two, so they are replaced by functions that correct them.
#![allow(unsafe_code)]

use std::sync::Arc;

use base::Result;
use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use store::Conn;

use crate::statement;

#[derive(Default)]
struct Corrections {
    total: i64,
    /// While SQLite's own `(changes, total_changes)` stand at the first of these, `changes` is the second.
    changes: Option<((u64, u64), i64)>,
}

impl Corrections {
    fn changes(&self, conn: &Connection) -> i64 {
        let real = (conn.changes(), conn.total_changes());
        self.changes.filter(|(at, _)| *at == real).map_or(real.0.cast_signed(), |(_, shown)| shown)
    }

    fn total(&self, conn: &Connection) -> i64 {
        conn.total_changes().cast_signed().wrapping_add(self.total)
    }
}

pub struct Counters(Arc<Mutex<Corrections>>);

impl Counters {
    pub fn attach(conn: &Connection) -> Result<Self> {
        let shared = Arc::new(Mutex::new(Corrections::default()));
        let changes: fn(&Corrections, &Connection) -> i64 = Corrections::changes;
        for (name, read) in [("changes", changes), ("total_changes", Corrections::total)] {
            let corrections = Arc::clone(&shared);
            let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_INNOCUOUS;
            conn.create_scalar_function(name, 0, flags, move |call| {
                // SAFETY: the connection is only read, on the thread that is running its statement.
                let conn = unsafe { call.get_connection() }?;
                Ok(read(&corrections.lock(), &conn))
            })?;
        }
        Ok(Self(shared))
    }

    pub fn changes(&self, conn: &Connection) -> i64 {
        self.0.lock().changes(conn)
    }

    pub fn total(&self, conn: &Connection) -> i64 {
        self.0.lock().total(conn)
    }

    pub fn set_changes(&self, conn: &Connection, changes: i64) {
        self.0.lock().changes = Some(((conn.changes(), conn.total_changes()), changes));
    }

    /// For a statement whose own commit failed, which SQLite counts as having changed nothing.
    pub fn take_back_changes(&self, conn: &Connection, changes: i64) {
        self.0.lock().total -= changes;
        self.set_changes(conn, 0);
    }

    pub fn set(&self, conn: &Conn, total: i64, last_insert_rowid: i64) {
        self.0.lock().total = total.wrapping_sub(conn.total_changes().cast_signed());
        statement::set_last_insert_rowid(conn, last_insert_rowid);
    }

    /// Runs statements that the client is not to notice.
    pub fn unnoticed<T>(&self, conn: &Conn, work: impl FnOnce() -> T) -> T {
        let (changes, total, rowid) =
            (self.changes(conn), self.total(conn), conn.last_insert_rowid());
        let result = work();
        self.set(conn, total, rowid);
        self.set_changes(conn, changes);
        result
    }
}
