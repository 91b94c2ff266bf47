//! The pool of read-only connections, opened on demand.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base::{Cancel, Error, Reason, Result};
use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;

use crate::{PROGRESS_STEPS, REOPEN_TRIES, Store};

/// High enough that slow queries do not make quick ones wait.
const MAX_READERS: usize = 64;
const MAX_IDLE: usize = 4;
const READER_WAIT: Duration = Duration::from_secs(30);

/// A read is not cut short for a reopening before it has run this long. It may be fetching the answer
/// to a write that has been committed.
const SHORT_READ: Duration = Duration::from_secs(1);

thread_local! {
    static REVOKED: RefCell<Option<Cancel>> = const { RefCell::new(None) };
}

/// Inside [`Store::read`]: cancelled when the store needs the connection back. Whatever waits there
/// for something other than SQLite has to end on it.
pub fn end_of_read() -> Option<Cancel> {
    REVOKED.with_borrow(Clone::clone)
}

/// Fails once [`end_of_read`] has been cancelled. For the steps of a copy, which SQLite does not interrupt.
pub fn check_read() -> Result<()> {
    if end_of_read().is_some_and(|end| end.is_cancelled()) {
        Err(crate::reopening())
    } else {
        Ok(())
    }
}

#[derive(Default)]
pub struct Pool {
    state: Mutex<State>,
    returned: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Connection>,
    lent: usize,
}

/// Counts as lent until dropped, whatever happens to the connection.
struct Loan<'a>(&'a Pool);

impl Store {
    /// Runs `query` on one snapshot. It never waits for a writer in WAL mode, and `cancel` interrupts it.
    pub fn read<T>(
        self: &Arc<Self>,
        cancel: &Cancel,
        query: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let mut retries = 0..REOPEN_TRIES;
        let (result, revoked) = loop {
            let live = self.live(Some(cancel))?;
            let (_loan, idle) = live.readers.borrow()?;
            if live.opener.revoked.is_cancelled() {
                // The store is about to go offline, and `live` then waits for it.
                thread::sleep(Duration::from_millis(2));
                continue;
            }
            let conn = idle.map_or_else(|| self.open_in(&live, || live.opener.reader()), Ok);
            let reopening = conn.as_ref().is_err_and(|error| error.reason == Reason::Unavailable);
            if reopening && retries.next().is_some() {
                continue;
            }
            let revoked = &live.opener.revoked;
            let outer = REVOKED.replace(Some(revoked.clone()));
            let result = conn.and_then(|conn| live.readers.read(conn, cancel, revoked, query));
            REVOKED.set(outer);
            break (result, revoked.is_cancelled());
        };
        self.keeper.used();
        result.map_err(|error| match error.reason {
            Reason::Cancelled if revoked => crate::reopening(),
            _ => {
                self.observe(&error);
                self.explain(error)
            }
        })
    }
}

impl Pool {
    fn read<T>(
        &self,
        mut conn: Connection,
        cancel: &Cancel,
        revoked: &Cancel,
        query: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let (cancel, revoked, began) = (cancel.clone(), revoked.clone(), Instant::now());
        conn.progress_handler(
            PROGRESS_STEPS,
            Some(move || {
                cancel.is_cancelled() || revoked.is_cancelled() && began.elapsed() > SHORT_READ
            }),
        )?;
        conn.prepare_cached("BEGIN")?.execute([])?;
        let result = query(&conn);
        conn.progress_handler(0, None::<fn() -> bool>)?;
        if conn.is_autocommit()
            || conn.prepare_cached("ROLLBACK").and_then(|mut end| end.execute([])).is_ok()
        {
            let mut state = self.state.lock();
            if state.idle.len() < MAX_IDLE {
                state.idle.push(conn);
            }
        }
        result
    }

    fn borrow(&self) -> Result<(Loan<'_>, Option<Connection>)> {
        let mut state = self.state.lock();
        if self
            .returned
            .wait_while_for(&mut state, |state| state.lent >= MAX_READERS, READER_WAIT)
            .timed_out()
        {
            return Err(Error::new(
                Reason::Busy,
                format!("{MAX_READERS} reads are already running"),
            ));
        }
        state.lent += 1;
        Ok((Loan(self), state.idle.pop()))
    }

    /// Cancels `revoked` unless a read is running, and says whether it did. No read starts after that.
    pub fn revoke_if_unused(&self, revoked: &Cancel) -> bool {
        let state = self.state.lock();
        if state.lent == 0 {
            revoked.cancel();
        }
        state.lent == 0
    }

    /// Keeps one connection, with its parsed schema and statements but without its cached pages.
    pub fn shrink(&self) {
        let mut state = self.state.lock();
        state.idle.truncate(1);
        state.idle.iter().for_each(|conn| _ = conn.release_memory());
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.state.lock().lent -= 1;
        self.0.returned.notify_one();
    }
}
