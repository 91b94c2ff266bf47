//! Writes given as closures: all but a client's SQL and the longest work. One thread runs them,
//! and those that arrive together share a commit and a sync.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use base::{Error, Reason, Result};
use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;

use crate::live::Live;
use crate::opener::Handle;
use crate::{CANCEL_CHECK, Conn, JournalMode, REOPEN_TRIES, Store, Ticket, Txn, Wait, Who};

const MAX_QUEUED: usize = 4096;
const MAX_BATCH: usize = 64;

/// No further write joins a transaction that has been open this long.
const BATCH_TIME: Duration = Duration::from_millis(10);

/// How long a slice aims to hold the write slot. FTS5 can overrun it by the length of one term's
/// list of documents, about 40 ms at 200,000 messages.
pub const SLICE: Duration = Duration::from_millis(12);

/// The thread ends when it has had nothing to do for this long.
const IDLE_AFTER: Duration = Duration::from_secs(2);

type Work = Box<dyn FnMut(&Connection) -> Result<()> + Send>;

struct QueuedWrite {
    who: Who,
    wait: Wait,
    is_slice: bool,
    work: Work,
    reply: mpsc::SyncSender<(Work, Result<Ticket>)>,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<Waiting>,
    filled: Condvar,
}

#[derive(Default)]
struct Waiting {
    writes: VecDeque<QueuedWrite>,
    closed: bool,
    has_thread: bool,
}

impl Store {
    /// Runs `write` atomically, with foreign keys on, and returns once it is on stable storage.
    /// An error from it undoes what it did. It must not begin or end a transaction, and it is run
    /// again from the start in the rare case that a neighbour's failure undid it.
    pub fn write<T: Send + 'static>(
        self: &Arc<Self>,
        who: Who,
        write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.writes_asked.fetch_add(1, Relaxed);
        self.submit(who, false, true, write)
    }

    /// A slice that may be lost in a crash, and that publishes no change.
    pub(crate) fn write_unsynced<T: Send + 'static>(
        self: &Arc<Self>,
        who: Who,
        write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit(who, true, false, write)
    }

    /// [`Store::write`] for one slice of long work, which should take about [`SLICE`]. It never joins a
    /// transaction, whose other writes would have to wait for it, and it gives way to others afterwards.
    pub fn write_slice<T: Send + 'static>(
        self: &Arc<Self>,
        who: Who,
        write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.let_checkpoint_finish();
        let (began, asked) = (Instant::now(), self.writes_asked.load(Relaxed));
        let value = self.submit(who, true, true, write)?;
        // A turn of Hermes is a dozen writes in a row, which should not wait for a slice each.
        if self.writes_asked.load(Relaxed) != asked {
            thread::sleep(began.elapsed().min(SLICE));
        }
        Ok(value)
    }

    fn submit<T: Send + 'static>(
        self: &Arc<Self>,
        who: Who,
        is_slice: bool,
        waits_for_sync: bool,
        mut write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let value = Arc::new(Mutex::new(None));
        let out = Arc::clone(&value);
        let mut work: Work =
            Box::new(move |conn| write(conn).map(|result| *out.lock() = Some(result)));
        let (mut reopened, mut triaged) = (0, false);
        loop {
            let (reply, replied) = mpsc::sync_channel(1);
            self.queue.push(
                self,
                QueuedWrite { who: who.clone(), wait: Wait::default(), is_slice, work, reply },
            )?;
            let outcome;
            (work, outcome) = loop {
                match replied.recv_timeout(CANCEL_CHECK) {
                    Ok(answer) => break answer,
                    Err(RecvTimeoutError::Timeout) if who.has_given_up() => {
                        self.queue.drop_cancelled()
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => {
                        let message = "the writer failed; the write may or may not be kept";
                        return Err(Error::new(Reason::OutcomeUnknown, message));
                    }
                }
            };
            match outcome {
                Ok(ticket) if waits_for_sync => ticket.wait()?,
                Ok(_) => {}
                Err(error) if error.reason == Reason::Unavailable && reopened < REOPEN_TRIES => {
                    reopened += 1;
                    continue;
                }
                Err(error) if !triaged && self.observe(&error) => {
                    triaged = true;
                    continue;
                }
                Err(error) => {
                    if who.pid.is_some() {
                        self.report_refusal(&error);
                    }
                    return Err(self.explain(error));
                }
            }
            return value.lock().take().ok_or_else(|| Error::internal("a write gave no result"));
        }
    }

    pub(super) fn run_writer(self: &Arc<Self>) {
        while let Some(first) = self.queue.next() {
            let mut batch = vec![first];
            let outcome = self.commit(&mut batch);
            batch.into_iter().for_each(|write| write.answer(outcome.clone()));
        }
    }

    /// Runs the one write in `batch` and any that follow it. Those left in it share the outcome.
    fn commit(self: &Arc<Self>, batch: &mut Vec<QueuedWrite>) -> Result<Ticket> {
        let (who, wait) = (batch[0].who.clone(), batch[0].wait.clone());
        let live = self.live(who.cancel.as_ref())?;
        let enter = || self.gate.enter(&who, &wait, Some(&live.opener.revoked));
        // Opening reads, which a rollback journal forbids while another writes. With a WAL it may
        // wait for the keeper, which needs the slot.
        let early = (live.mode == JournalMode::Delete).then(enter).transpose()?;
        let kept = live.writer.lock().take();
        let handle = kept.map_or_else(|| self.open_writer(&live), Ok)?;
        let conn = Conn::new(handle, Arc::clone(&live), self, who.clone());
        let outcome = early.map_or_else(enter, Ok).and_then(|slot| {
            let txn = Txn::with_slot(&conn, slot, &wait)?;
            txn.begin()?;
            self.run_batch(&txn, batch)?;
            txn.commit()
        });
        // One that could not roll back is closed.
        if conn.is_autocommit() {
            *live.writer.lock() = Some(conn.handle);
        }
        outcome
    }

    fn open_writer(&self, live: &Live) -> Result<Handle> {
        let handle = self.open_in(live, || Handle::open(&live.opener, live.mode))?;
        handle.sqlite.execute_batch("PRAGMA foreign_keys = ON")?;
        Ok(handle)
    }

    fn run_batch(&self, conn: &Txn<&Conn>, batch: &mut Vec<QueuedWrite>) -> Result<()> {
        let began = Instant::now();
        batch[0].run(conn)?;
        // Only a slice deletes sessions. If that is refused, no other write has joined it yet.
        if batch[0].is_slice {
            conn.before_commit()?;
        }
        while batch.len() < MAX_BATCH
            && began.elapsed() < BATCH_TIME
            && let Some(mut write) = self.queue.pop_short()
        {
            let mark = conn.mark_changes();
            match run(conn, "SAVEPOINT write")
                .and_then(|()| write.run(conn))
                .and_then(|()| run(conn, "RELEASE write"))
            {
                Ok(()) => batch.push(write),
                Err(error) => {
                    write.answer(Err(error.clone()));
                    conn.rewind_changes(mark);
                    if conn.execute_batch("ROLLBACK TO write; RELEASE write").is_err() {
                        // SQLite undid the whole transaction, through no fault of the others in it.
                        self.queue.put_back(batch.drain(..));
                        return Err(error);
                    }
                }
            }
        }
        Ok(())
    }
}

fn run(conn: &Connection, sql: &str) -> Result<()> {
    Ok(conn.prepare_cached(sql)?.execute([]).map(drop)?)
}

impl QueuedWrite {
    fn run(&mut self, conn: &Connection) -> Result<()> {
        if self.who.has_given_up() {
            return Err(Error::cancelled());
        }
        panic::catch_unwind(AssertUnwindSafe(|| (self.work)(conn)))
            .unwrap_or_else(|_| Err(Error::internal("a write panicked")))
    }

    fn answer(self, outcome: Result<Ticket>) {
        _ = self.reply.send((self.work, outcome));
    }
}

impl Queue {
    pub fn depth(&self) -> usize {
        self.state.lock().writes.len()
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.filled.notify_all();
    }

    fn push(&self, store: &Arc<Store>, write: QueuedWrite) -> Result<()> {
        let mut state = self.state.lock();
        if state.closed {
            return Err(crate::closed());
        }
        if state.writes.len() >= MAX_QUEUED {
            return Err(Error::new(
                Reason::Busy,
                format!("database is busy: {MAX_QUEUED} writes are waiting"),
            ));
        }
        if !state.has_thread {
            store.spawn("writer", Store::run_writer)?;
            state.has_thread = true;
        }
        state.writes.push_back(write);
        self.filled.notify_one();
        Ok(())
    }

    fn drop_cancelled(&self) {
        let writes = &mut self.state.lock().writes;
        let (cancelled, wanted): (VecDeque<_>, _) =
            writes.drain(..).partition(|write| write.who.has_given_up());
        *writes = wanted;
        cancelled.into_iter().for_each(|write| write.answer(Err(Error::cancelled())));
    }

    fn pop_short(&self) -> Option<QueuedWrite> {
        self.state.lock().writes.pop_front_if(|write| !write.is_slice)
    }

    fn put_back(&self, writes: impl DoubleEndedIterator<Item = QueuedWrite>) {
        let mut state = self.state.lock();
        writes.rev().for_each(|write| state.writes.push_front(write));
    }

    /// Waits for a write. After `None`, the thread has to end.
    fn next(&self) -> Option<QueuedWrite> {
        let mut state = self.state.lock();
        let is_idle = |state: &mut Waiting| state.writes.is_empty() && !state.closed;
        self.filled.wait_while_for(&mut state, is_idle, IDLE_AFTER);
        state.has_thread = !state.writes.is_empty();
        state.writes.pop_front()
    }
}
