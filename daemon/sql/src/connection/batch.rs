//! A whole transaction in one request, so that the write slot never waits for the client.
//!
//! The client has run its code against the rows that it expects. If any differ, or a statement fails, the batch is
//! *declined* and leaves nothing. The client then runs the transaction statement by statement, and meets the
//! error where it would have with SQLite.

use format::fts::gap::Deferrable;
use format::schema;
use format::value::Value;
use rusqlite::ffi;
use store::{JournalMode, Kind};

use super::{ClientConnection, Work};
use crate::policy::Effect;
use crate::request::{Execute, Failure, Step};
use crate::text::Verb;

type Rows = Vec<Vec<Value>>;

impl ClientConnection {
    pub(super) fn batch(&mut self, steps: &[Step], work: &mut Work) -> Result<(), Failure> {
        // The receipt says that it was committed before the connection was lost.
        if work.call.progress.done > 0 {
            return Ok(());
        }
        if !self.conn.is_autocommit() {
            return Err(Failure::refused("a batch is a transaction of its own"));
        }
        self.command("BEGIN IMMEDIATE", work)?;
        let mut unindexed = 0;
        let outcome = match self.run_steps(steps, &mut unindexed, work) {
            Ok(Some(rows)) => self.command("COMMIT", work).map(|()| Some(rows)),
            Err(failure) if failure.code == ffi::SQLITE_INTERRUPT => Err(failure),
            _ => Ok(None),
        };
        self.transactions.roll_back();
        (self.aborted, work.reply.columns) = (None, Vec::new());
        work.reply.rows.clear();
        match outcome? {
            Some(rows) => work.reply.rows_afterwards = rows,
            None => work.reply.declined = true,
        }
        if unindexed > 0 && !work.reply.declined {
            self.conn.store().index_later(unindexed);
        }
        Ok(())
    }

    fn command(&mut self, sql: &str, work: &mut Work) -> Result<(), Failure> {
        let execute = Execute {
            sql: sql.to_owned(),
            parameter_sets: vec![Vec::new()],
            begin: None,
            many: false,
        };
        work.call.progress.done = 0;
        self.execute(&execute, work)
    }

    /// Returns what each read gives afterwards, or None if the batch has to be declined.
    fn run_steps(
        &mut self,
        steps: &[Step],
        unindexed: &mut usize,
        work: &mut Work,
    ) -> Result<Option<Vec<Rows>>, Failure> {
        for Step { execute, expected } in steps {
            let deferral = if execute.sql.starts_with("INSERT INTO messages ") {
                self.deferral()?
            } else {
                None
            };
            self.compiler.defer_indexing(deferral.is_some());
            let rows = self.run_step(execute, expected.is_some(), work);
            self.compiler.defer_indexing(false);
            if rows?.is_none_or(|rows| rows != expected.as_deref().unwrap_or_default()) {
                return Ok(None);
            }
            if let Some((indexes, highest)) = deferral {
                let (conn, id) = (&self.conn, self.conn.last_insert_rowid());
                if self.transactions.counters.changes(conn) != 1 || id <= highest {
                    return Ok(None);
                }
                self.transactions.counters.unnoticed(conn, || indexes.add(conn, id))?;
                *unindexed +=
                    execute.parameter_sets.iter().flatten().map(Value::size).sum::<usize>();
            }
        }
        let reads = steps.iter().filter(|step| step.expected.is_some());
        reads.map(|step| self.run_step(&step.execute, true, work)).collect()
    }

    /// None if the statement is more than a plain read or write of a few rows.
    fn run_step(
        &mut self,
        execute: &Execute,
        is_read: bool,
        work: &mut Work,
    ) -> Result<Option<Rows>, Failure> {
        let Some(mut compiled) = self.compiler.one(&execute.sql)? else { return Ok(None) };
        let is_plain = compiled.verb == Verb::Rows
            && compiled.statement.is_read_only() == is_read
            && matches!(compiled.effect, Effect::None | Effect::Appends);
        work.call.progress.done = 0;
        if !is_plain || self.execute_sets(&mut compiled, execute, work)? {
            return Ok(None);
        }
        self.compiler.keep(compiled);
        Ok(Some(std::mem::take(&mut work.reply.rows)))
    }

    /// If the next message can be left out of the indexes for now: those, and the highest id so far.
    fn deferral(&mut self) -> Result<Option<(Deferrable, i64)>, Failure> {
        let conn = &self.conn;
        // With a rollback journal, a second commit would cost more than it saves.
        if conn.store().kind != Kind::State
            || conn.journal_mode() != JournalMode::Wal
            || !conn.is_sole_writer()
        {
            return Ok(None);
        }
        let cookie = schema::cookie(conn)?;
        let (_, deferrable) = match self.deferrable.filter(|(known, _)| *known == cookie) {
            Some(known) => known,
            None => *self.deferrable.insert((cookie, Deferrable::of(conn)?)),
        };
        let Some(indexes) = deferrable else { return Ok(None) };
        Ok(indexes.has_room(conn)?.map(|highest| (indexes, highest)))
    }
}
