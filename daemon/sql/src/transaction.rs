//! Ties a connection's transactions to the write slot, the receipt and the sync.
//!
//! The slot is held exactly while SQLite's write lock is. A write outside a transaction gets one of
//! its own, so that its receipt commits with it.

use std::rc::Rc;
use std::time::Duration;

use base::{Cancel, Reason, Result};
use format::fts::gap;
use format::schema;
use rusqlite::ffi;
use store::{Conn, JournalMode, Reservation, Ticket, Txn, Wait};

use crate::compiler::Compiled;
use crate::counters::Counters;
use crate::interrupted::Writer;
use crate::interrupts::Interrupts;
use crate::receipt::{Progress, Receipt};
use crate::request::Failure;
use crate::statement::{self, Statement};
use crate::text::{self, Verb};

/// A budget in which any gap in the search indexes is closed.
const WHOLE_GAP: Duration = Duration::from_secs(3600);

/// The request that is being served.
pub struct Call {
    pub cancel: Cancel,
    /// How long to wait for the write slot, if the client has said that another of its own connections has it.
    pub patience: Option<Duration>,
    /// What the receipt of a commit made now would say.
    pub progress: Progress,
    /// A migration or a prune is under way: other writes wait for it without timing out.
    pub long_work: bool,
}

/// What is known of a transaction that holds the slot.
struct Writing {
    txn: Txn<Rc<Conn>>,
    total_changes: u64,
    /// Read before the first statement that might change it.
    schema_cookie: Option<i64>,
}

/// Whether others are kept out between the connection's transactions. A migration commits step by
/// step, and between two steps the triggers can be in a state that fails every other client's append.
pub enum Exclusive {
    No,
    FromNextWrite,
    Yes { _reservation: Reservation },
}

pub struct Transactions {
    conn: Rc<Conn>,
    pub counters: Counters,
    read_only: bool,
    writing: Option<Writing>,
    pub exclusive: Exclusive,
    /// The open savepoints, each with its place in the record of changes.
    savepoints: Vec<(String, usize)>,
    /// The latest commit that is not yet known to be durable.
    ticket: Option<Ticket>,
    pub interrupts: Interrupts,
    /// Set when the connection can no longer be used, and the client has to open another.
    pub finished: bool,
    /// On an auxiliary database.
    pub writer: Option<Writer>,
    /// Last, so that no successor reads the receipt while this could still write it.
    pub receipt: Option<Receipt>,
}

impl Transactions {
    pub fn new(
        conn: &Rc<Conn>,
        interrupts: Interrupts,
        read_only: bool,
        receipt: Option<Receipt>,
        writer: Option<Writer>,
    ) -> Result<Self> {
        Ok(Self {
            counters: Counters::attach(conn)?,
            conn: Rc::clone(conn),
            read_only,
            writing: None,
            exclusive: Exclusive::No,
            savepoints: Vec::new(),
            ticket: None,
            interrupts,
            finished: false,
            writer,
            receipt,
        })
    }

    pub fn txn(&self) -> Option<&Txn<Rc<Conn>>> {
        self.writing.as_ref().map(|writing| &writing.txn)
    }

    /// Runs a bound statement, after `begin` if that is given. `read` steps it as far as it likes,
    /// but to the end if it writes.
    pub fn run(
        &mut self,
        compiled: &mut Compiled,
        begin: Option<&mut Compiled>,
        call: &mut Call,
        read: &mut dyn FnMut(&mut Statement) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let outcome = (|| {
            if let Some(begin) = begin {
                // In this order, the change feed sees tables that the connection has just created.
                if compiled.needs_slot {
                    self.take_slot(call)?;
                }
                self.attempt(begin, call, &mut |begin| begin.step().map(drop))?;
            }
            self.attempt(compiled, call, read)
        })();
        if !statement::is_writing(&self.conn)
            && let Some(writing) = self.writing.take()
            && outcome.is_ok()
            && matches!(compiled.verb, Verb::Commit | Verb::Release)
        {
            self.ticket = Some(writing.txn.commit()?);
        }
        if self.conn.is_autocommit() {
            self.savepoints.clear();
        }
        outcome
    }

    fn attempt(
        &mut self,
        compiled: &mut Compiled,
        call: &mut Call,
        read: &mut dyn FnMut(&mut Statement) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if !compiled.needs_slot && self.writing.is_none() {
            // SQLite asks for the write lock before it does anything else.
            let may_write = compiled.verb == Verb::Pragma || !compiled.statement.is_read_only();
            match self.step(compiled, call, read) {
                Err(failure) if failure.code == ffi::SQLITE_BUSY && may_write => {}
                outcome => return outcome,
            }
        }
        self.take_slot(call)?;
        if let (Exclusive::FromNextWrite, Some(writing)) = (&self.exclusive, &self.writing) {
            self.exclusive = Exclusive::Yes { _reservation: writing.txn.reserve() };
        }
        // Building an index can take as long as a migration.
        if let Some(txn) = self.txn().filter(|_| call.long_work || compiled.verb == Verb::Other) {
            txn.expect_long_work();
        }
        if !self.conn.is_autocommit() || matches!(compiled.verb, Verb::Begin { .. }) {
            return self.step(compiled, call, read);
        }
        self.execute("BEGIN IMMEDIATE")?;
        let outcome = self.step(compiled, call, read);
        // With OR FAIL, a statement that fails keeps what it has changed.
        if outcome.as_ref().is_err_and(|failure| failure.primary_code() != ffi::SQLITE_CONSTRAINT) {
            self.roll_back();
        } else if !self.conn.is_autocommit() {
            call.progress.failed = outcome.is_err();
            self.commit_alone(call)?;
        }
        outcome
    }

    fn commit_alone(&mut self, call: &Call) -> Result<(), Failure> {
        let changes = self.counters.changes(&self.conn);
        let progress = Progress { changes: call.progress.changes + changes, ..call.progress };
        let committed = self.write_receipt(progress).and_then(|()| {
            self.ticket = self.writing.take().map(|writing| writing.txn.commit()).transpose()?;
            Ok(())
        });
        if let Err(failure) = committed {
            self.roll_back();
            self.counters.take_back_changes(&self.conn, changes);
            return Err(failure);
        }
        // FTS5 runs statements of its own as it commits.
        self.counters.set_changes(&self.conn, changes);
        Ok(())
    }

    fn step(
        &mut self,
        compiled: &mut Compiled,
        call: &Call,
        read: &mut dyn FnMut(&mut Statement) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mark = self.conn.mark_changes();
        let outcome = match compiled.verb {
            // These are not interrupted: SQLite would report it for a commit that has happened.
            Verb::Commit | Verb::Release => {
                // A RELEASE commits if a savepoint began the transaction. If not, this does no harm.
                if compiled.verb == Verb::Commit || self.savepoint(&compiled.sql) == Some(0) {
                    self.txn().map(Txn::before_commit).transpose()?;
                    self.write_receipt(call.progress)?;
                }
                read(&mut compiled.statement)
            }
            Verb::Begin { .. } | Verb::Rollback | Verb::Savepoint | Verb::RollbackTo => {
                read(&mut compiled.statement)
            }
            verb => {
                if compiled.needs_whole_index
                    && self.writing.is_some()
                    && statement::is_writing(&self.conn)
                {
                    let conn = &self.conn;
                    self.counters.unnoticed(conn, || gap::close_some(conn, WHOLE_GAP).map(drop))?;
                }
                if verb == Verb::Other
                    && let Some(Writing { schema_cookie: version @ None, .. }) = &mut self.writing
                {
                    *version = Some(schema::cookie(&self.conn)?);
                }
                self.interrupts.allowed(&call.cancel, || read(&mut compiled.statement))
            }
        };
        match (compiled.verb, &outcome) {
            (Verb::Rows, Err(_)) if self.conn.changes() == 0 => self.conn.rewind_changes(mark),
            (Verb::Savepoint, Ok(())) => {
                self.savepoints.push((text::savepoint_name(&compiled.sql), mark))
            }
            (Verb::Release, Ok(())) => {
                self.savepoints.truncate(self.savepoint(&compiled.sql).unwrap_or(0))
            }
            (Verb::RollbackTo, Ok(())) => {
                if let Some(index) = self.savepoint(&compiled.sql) {
                    self.savepoints.truncate(index + 1);
                    self.conn.rewind_changes(self.savepoints[index].1);
                }
            }
            _ => {}
        }
        outcome
    }

    fn savepoint(&self, sql: &str) -> Option<usize> {
        let name = text::savepoint_name(sql);
        self.savepoints.iter().rposition(|(open, _)| *open == name)
    }

    fn take_slot(&mut self, call: &Call) -> Result<(), Failure> {
        if self.writing.is_some() {
            return Ok(());
        }
        if self.read_only {
            return Err(Failure::read_only());
        }
        // With a rollback journal, the holder cannot commit until this reader lets go.
        let deadlock =
            self.conn.journal_mode() == JournalMode::Delete && statement::is_reading(&self.conn);
        let patience = if deadlock { Some(Duration::ZERO) } else { call.patience };
        if let Some(writer) = &self.writer {
            writer.wait_for_interrupted(&call.cancel)?;
        }
        let wait = patience.map_or_else(Wait::default, Wait::impatient);
        let txn = Txn::acquire(Rc::clone(&self.conn), &wait.or_until(&call.cancel));
        // A client that set its own limit expects to be turned away.
        if let (Err(error), None) = (&txn, patience) {
            self.conn.store().report_refusal(error);
        }
        let txn = txn.map_err(|error| match error.reason {
            Reason::Busy if patience.is_some() => {
                Failure::new(ffi::SQLITE_BUSY, "database is locked")
            }
            // In its own words, the damage would make Hermes stop writing even after a repair.
            Reason::StoreDamaged | Reason::NotADatabase if self.conn.store().damage().is_some() => {
                let text =
                    "hermesd refuses writes because the store is damaged. Run `hermesctl doctor`";
                Failure::new(ffi::SQLITE_READONLY, text)
            }
            reason => {
                self.finished |= reason == Reason::Unavailable;
                error.into()
            }
        })?;
        self.writer.iter_mut().for_each(Writer::began);
        self.writing =
            Some(Writing { txn, total_changes: self.conn.total_changes(), schema_cookie: None });
        Ok(())
    }

    /// A transaction that changed neither rows nor schema is safe to run twice, and stays unwritten.
    fn write_receipt(&mut self, progress: Progress) -> Result<(), Failure> {
        let (Some(writing), Some(receipt), conn) = (&self.writing, &mut self.receipt, &self.conn)
        else {
            return Ok(());
        };
        let schema_changed = || {
            writing
                .schema_cookie
                .map_or(Ok(false), |old| schema::cookie(conn).map(|new| new != old))
        };
        if conn.total_changes() == writing.total_changes && !schema_changed()? {
            return Ok(());
        }
        let (last_insert_rowid, total_changes) =
            (conn.last_insert_rowid(), self.counters.total(conn));
        let progress = Progress { last_insert_rowid, total_changes, ..progress };
        Ok(self.counters.unnoticed(conn, || receipt.write(conn, progress))?)
    }

    fn execute(&self, sql: &str) -> Result<(), Failure> {
        Ok(self.conn.prepare_cached(sql)?.execute([]).map(drop)?)
    }

    pub fn roll_back(&mut self) {
        if !self.conn.is_autocommit()
            && self.execute("ROLLBACK").is_err()
            && !self.conn.is_autocommit()
        {
            self.finished = true;
        }
        self.savepoints.clear();
        self.writing = None;
    }

    pub fn has_unsynced_commit(&self) -> bool {
        self.ticket.is_some()
    }

    /// Waits until what has been committed is on stable storage.
    pub fn sync(&mut self) -> Result<(), Failure> {
        let Some(ticket) = self.ticket.take() else { return Ok(()) };
        let outcome = ticket.wait_unless_orphaned();
        // The store has to be reopened first. The client then learns the outcome from its receipt.
        self.finished |= outcome.is_none();
        Ok(outcome.unwrap_or(Ok(()))?)
    }
}

impl Drop for Transactions {
    fn drop(&mut self) {
        let comes_back = self.conn.revoked().is_cancelled()
            || self.conn.store().services.shutdown.is_cancelled();
        self.writer.iter_mut().for_each(|writer| writer.leave(comes_back));
        self.roll_back();
    }
}
