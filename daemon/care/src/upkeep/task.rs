//! One long piece of upkeep on one store: its turn, its progress, and the slices that it writes in.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base::{Error, Result, Task};
use rusqlite::Connection;
use store::{Conn, Store, Txn, Wait, Who};

use super::Upkeep;
use super::tending::Tending;

/// How long a slice aims to hold the write slot. FTS5 can overrun it by the length of one term's
/// list of documents, about 40 ms at 200,000 messages.
const SLICE: Duration = Duration::from_millis(15);

/// How often a job that waits for another passes on that one's progress.
const TURN_CHECK: Duration = Duration::from_millis(100);

/// The longest that a job waits for another.
const TURN_WAIT: Duration = Duration::from_secs(6 * 3600);

pub struct UpkeepTask<'a> {
    pub upkeep: &'a Arc<Upkeep>,
    pub store: &'a Arc<Store>,
    pub task: &'a Task<'a>,
    what: &'static str,
    tending: &'a Tending,
    conn: Option<Conn>,
}

/// Runs `work` once no other job runs on the store. `what` names it to those who wait for it.
pub fn run<T>(
    upkeep: &Arc<Upkeep>,
    store: &Arc<Store>,
    what: &'static str,
    task: &Task,
    work: impl FnOnce(&mut UpkeepTask<'_>) -> Result<T>,
) -> Result<T> {
    let tending = upkeep.tending(store);
    let started = Instant::now();
    let _turn = loop {
        if let Some(turn) = tending.turn.try_lock_for(TURN_CHECK) {
            break turn;
        }
        if started.elapsed() > TURN_WAIT {
            return Err(Error::new(
                base::Reason::Busy,
                format!("{}: other upkeep is still running", store.name),
            ));
        }
        let (step, done, total) =
            tending.progress.lock().unwrap_or(("Waiting for other upkeep", 0, 0));
        task.step(step, done, total)?;
    };
    let result = work(&mut UpkeepTask { upkeep, store, task, what, tending: &tending, conn: None });
    *tending.progress.lock() = None;
    result
}

impl UpkeepTask<'_> {
    pub fn report(&mut self, step: &'static str, done: u64, total: u64) {
        *self.tending.progress.lock() = Some((step, done, total));
        self.task.report(step, done, total);
    }

    pub fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.store.read(self.task.cancel(), |conn| Ok(query(conn)?))
    }

    /// Runs `work` in one transaction, telling it how long it may take.
    pub fn slice<T>(
        &mut self,
        work: impl FnOnce(&Connection, Duration) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.task.check()?;
        let conn =
            self.conn.take().map_or_else(|| self.store.connect(Who::daemon(self.what)), Ok)?;
        let txn = Txn::acquire(&conn, &Wait::default().or_until(self.task.cancel()))?;
        let started = Instant::now();
        let written = txn.begin().and_then(|()| Ok(work(&txn, SLICE)?));
        let (took, contended) = (started.elapsed(), txn.has_waiters());
        let (value, ticket) =
            written.and_then(|value| Ok((value, txn.commit()?))).map_err(|error| {
                self.store.observe(&error);
                error.context(&self.store.name)
            })?;
        ticket.wait()?;
        self.store.wipe_again();
        // A turn of Hermes is a dozen writes in a row, which should not wait for a slice each.
        if contended {
            thread::sleep(took.min(SLICE));
        }
        self.store.let_checkpoint_finish();
        // Whoever has taken the store offline meanwhile is waiting for this connection to close.
        self.conn = Some(conn).filter(|conn| !conn.revoked().is_cancelled());
        Ok(value)
    }

    /// Lets go of the store before a step that does not use slices, so that it can be reopened.
    pub fn rest(&mut self) {
        self.conn = None;
    }
}
