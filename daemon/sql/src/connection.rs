//! One client's connection: carries out its requests, one at a time.

mod batch;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Cancel, Error, Reason, Result};
use care::backup::safety::Safety;
use care::upkeep::Upkeep;
use format::fts::gap::Deferrable;
use rusqlite::ffi;
use store::{Conn, JournalMode, OUTSIDE_LOCK_WAIT, Operation, Purpose, Txn, without_triage};

use crate::compiler::{Compiled, Compiler};
use crate::interrupted::Writer;
use crate::interrupts::Interrupts;
use crate::policy::{Answer, Effect, Policy};
use crate::receipt::{Progress, Receipt};
use crate::request::{Action, Execute, Failure, Misuse, Open, Reply, Request, Resume, Setting};
use crate::rows;
use crate::safeguard::{self, Occasion, Safeguard};
use crate::statement::{self, Source};
use crate::text::{self, Verb};
use crate::transaction::{Call, Exclusive, Transactions};

const MAX_OPEN_CURSORS: usize = 64;

pub struct ClientConnection {
    upkeep: Arc<Upkeep>,
    conn: Rc<Conn>,
    compiler: Compiler,
    /// Statements with rows left, by the sequence number of the request that ran them.
    cursors: HashMap<u64, Compiled>,
    read_only: bool,
    busy_timeout_ms: u32,
    /// The client's transaction was rolled back behind its back. Until it rolls back too, every
    /// statement fails with this: the rest of that transaction must not run on its own.
    aborted: Option<Failure>,
    /// After a reconnect: how much of the request that the client is about to repeat was committed before.
    committed_before: Option<Progress>,
    safeguard: Safeguard,
    /// The statement that began the open transaction, for as long as no other has run in it.
    bare_begin: Option<String>,
    /// The client has asked for a merge of the search indexes, which was left to the background.
    merge_asked: bool,
    /// For the schema with this cookie.
    deferrable: Option<(i64, Option<Deferrable>)>,
    transactions: Transactions,
}

/// A request and its reply, while the one is turned into the other.
struct Work {
    call: Call,
    trace: bool,
    /// The request is the script with which Hermes declares its tables at every start.
    declares_schema: bool,
    reply: Reply,
}

impl ClientConnection {
    pub fn open(
        upkeep: &Arc<Upkeep>,
        mut conn: Conn,
        open: Open,
        receipt: Option<Receipt>,
        writer: Option<Writer>,
    ) -> Result<Self> {
        let (policy, interrupts) = (Policy::attach(&mut conn)?, Interrupts::attach(&mut conn)?);
        let conn = Rc::new(conn);
        let mut connection = Self {
            upkeep: Arc::clone(upkeep),
            compiler: Compiler::new(&conn, policy),
            cursors: HashMap::new(),
            read_only: open.read_only,
            busy_timeout_ms: open.busy_timeout_ms,
            aborted: None,
            committed_before: None,
            safeguard: Safeguard::default(),
            bare_begin: None,
            merge_asked: false,
            deferrable: None,
            transactions: Transactions::new(&conn, interrupts, open.read_only, receipt, writer)?,
            conn,
        };
        if let Some(resume) = open.resume {
            connection.resume(resume)?;
        }
        Ok(connection)
    }

    fn resume(&mut self, resume: Resume) -> Result<()> {
        for setting in &resume.settings {
            self.set_again(&setting.sql).map_err(|failure| Error::invalid(failure.message))?;
        }
        if let Some(sequence) = resume.unanswered {
            let receipt = self.transactions.receipt.as_ref();
            let receipt = receipt
                .ok_or_else(|| Error::invalid("a request can only be resumed with a receipt id"))?;
            self.committed_before = receipt.read(&self.conn, sequence)?;
        }
        let (total, rowid) = self
            .committed_before
            .map_or((resume.total_changes, resume.last_insert_rowid), |committed_before| {
                (committed_before.total_changes, committed_before.last_insert_rowid)
            });
        self.transactions.counters.set(&self.conn, total, rowid);
        if resume.in_transaction && self.committed_before.is_none() {
            self.aborted = Some(Failure::rolled_back("the connection was lost"));
        }
        Ok(())
    }

    /// Repeats a pragma that set something on the lost connection. SQLite applies such a pragma as it
    /// compiles it, so it is not run.
    fn set_again(&mut self, sql: &str) -> Result<Option<Setting>, Failure> {
        let compiled = self.compiler.one(sql)?;
        if let Some(Answer::BusyTimeout(Some(ms))) =
            compiled.as_ref().and_then(|compiled| compiled.answer.as_ref())
        {
            self.busy_timeout_ms = *ms;
        }
        Ok(compiled.and_then(|compiled| {
            Some(Setting { name: compiled.setting?.to_owned(), sql: compiled.sql })
        }))
    }

    /// `None` if the connection is finished, and the client has to send the request on another.
    pub fn serve(&mut self, request: Request, cancel: Cancel) -> Option<Reply> {
        let Request { sequence, impatient, trace, deletes_on_request, action } = request;
        self.conn.set_operation(deletes_on_request.then(|| Operation::new(Purpose::Delete)));
        let patience = impatient.then(|| Duration::from_millis(self.busy_timeout_ms.into()));
        let committed_before = self
            .committed_before
            .take()
            .filter(|committed_before| committed_before.sequence == sequence);
        let progress = committed_before.unwrap_or(Progress { sequence, ..Progress::default() });
        self.safeguard.request_arrived(!self.conn.is_autocommit());
        let call = Call { cancel, patience, progress, long_work: self.is_at_long_work() };
        let mut work = Work { call, trace, declares_schema: false, reply: Reply::default() };
        let began = Instant::now();
        let outcome = match (action, self.aborted.clone()) {
            (Action::Fetch(cursor), _) => self.fetch(cursor, &mut work),
            (Action::Execute(execute), Some(_)) if text::verb(&execute.sql) == Verb::Rollback => {
                self.aborted = None;
                Ok(())
            }
            (_, Some(failure)) => Err(failure),
            _ if progress.failed => Err(Failure::new(ffi::SQLITE_CONSTRAINT, "constraint failed")),
            (Action::Execute(execute), None) => self.execute(&execute, &mut work),
            (Action::Script(script), None) => self.script(&script, &mut work),
            (Action::Batch(steps), None) => self.batch(&steps, &mut work),
        };
        let committed = self.transactions.has_unsynced_commit();
        let ended = self.conn.is_autocommit().then_some(committed);
        if ended.is_some() && self.aborted.is_none() && !self.conn.revoked().is_cancelled() {
            self.transactions.writer.iter_mut().for_each(Writer::ended);
        }
        let mut failure = self.transactions.sync().err().or(outcome.err());
        // A process that shares the store had SQLite's lock for as long as a write waits for it.
        if let Some(failure) = &failure
            && failure.primary_code() == ffi::SQLITE_BUSY
            && began.elapsed() >= OUTSIDE_LOCK_WAIT
            && !(impatient || self.read_only)
        {
            self.conn.store().report_refusal(&Error::new(Reason::Busy, &failure.message));
        }
        if self.safeguard.has_pruned() {
            self.let_others_in();
        }
        self.safeguard.request_done(self.conn.store(), ended);
        // A failure while the store is being reopened is no answer: the request belongs on a new connection.
        if self.transactions.finished || failure.is_some() && self.conn.revoked().is_cancelled() {
            // Without a receipt, sending it again would repeat what has been committed.
            if !committed || self.transactions.receipt.is_some() {
                return None;
            }
            failure = Some(Failure::refused(
                "the store was reopened after some or all of this had been committed. Check before you run it again",
            ));
        }
        Some(Reply { failure, changes: work.call.progress.changes, ..self.with_state(work.reply) })
    }

    pub fn with_state(&self, reply: Reply) -> Reply {
        Reply {
            last_insert_rowid: self.conn.last_insert_rowid(),
            total_changes: self.transactions.counters.total(&self.conn),
            in_transaction: self.aborted.is_some() || !self.conn.is_autocommit(),
            holds_write_slot: self.txn().is_some(),
            ..reply
        }
    }

    fn execute(&mut self, execute: &Execute, work: &mut Work) -> Result<(), Failure> {
        if execute.parameter_sets.len() > 1 && !execute.many {
            return Err(Failure::refused("several parameter sets need `many`"));
        }
        let compiled = self.compiler.one(&execute.sql).map_err(|failure| self.triage(failure))?;
        if execute.many
            && compiled.as_ref().is_none_or(|compiled| compiled.statement.is_read_only())
        {
            compiled.into_iter().for_each(|compiled| self.compiler.keep(compiled));
            return Err(Failure::misuse(
                Misuse::NotAWrite,
                "only a statement that writes can be repeated",
            ));
        }
        let Some(mut compiled) = compiled else {
            let blank = execute.parameter_sets.iter().all(Vec::is_empty);
            return if blank {
                Ok(())
            } else {
                Err(Failure::misuse(Misuse::ParameterCount, "there is no statement"))
            };
        };
        let outcome = self.execute_sets(&mut compiled, execute, work);
        match outcome {
            Ok(true) => self.keep_cursor(compiled, work.call.progress.sequence, &mut work.reply),
            _ => {
                self.compiler.keep(compiled);
                outcome.map(drop)
            }
        }
    }

    /// Returns whether rows are left.
    fn execute_sets(
        &mut self,
        compiled: &mut Compiled,
        execute: &Execute,
        work: &mut Work,
    ) -> Result<bool, Failure> {
        let (sets, committed_before) = (&execute.parameter_sets, work.call.progress.done);
        if committed_before > 0 && !execute.many && !compiled.statement.columns().is_empty() {
            return Err(Failure::refused(
                "the statement was committed, but its rows were lost when hermesd restarted",
            ));
        }
        let mut begin = match &execute.begin {
            Some(sql) if self.conn.is_autocommit() && committed_before == 0 => {
                let begin = self
                    .compiler
                    .one(sql)?
                    .filter(|begin| matches!(begin.verb, Verb::Begin { .. }));
                Some(begin.ok_or_else(|| Failure::refused("`begin` must be a BEGIN statement"))?)
            }
            _ => None,
        };
        if sets.first().is_some_and(|set| safeguard::names_last_prune(set)) {
            let (kind, writes) = (self.conn.store().kind, !compiled.statement.is_read_only());
            let occasion = self.safeguard.at_last_prune(kind, writes);
            self.back_up_first(occasion, work)?;
        }
        let count = compiled.statement.parameter_count();
        let fitting = sets.iter().take_while(|set| set.len() == count).count();
        let mut rows_left = false;
        for set in sets.iter().take(fitting).skip(committed_before) {
            work.call.progress.done += 1;
            compiled.statement.bind(set)?;
            rows_left = self.run(compiled, begin.take(), !execute.many, work)?;
        }
        // The transaction begins even if nothing runs in it, as in Python's `sqlite3`.
        if let Some(mut begin) = begin {
            self.run(&mut begin, None, false, work)?;
        }
        if sets.is_empty() || fitting < sets.len() {
            work.reply.parameter_names = compiled.statement.parameter_names();
        }
        if fitting < sets.len() {
            return Err(Failure::misuse(
                Misuse::ParameterCount,
                format!("the statement takes {count} parameters"),
            ));
        }
        Ok(rows_left)
    }

    fn script(&mut self, script: &str, work: &mut Work) -> Result<(), Failure> {
        let source = Source::new(script)?;
        work.declares_schema = script.contains("schema_version");
        let mut start = work.call.progress.done;
        // The part that had been committed is not run again, but it may have set pragmas.
        let mut from = 0;
        for (at, _) in script.get(..start).unwrap_or_default().match_indices(';') {
            let sql = &script[from..=at];
            if statement::is_complete(sql) {
                if text::verb(sql) == Verb::Pragma {
                    work.reply.settings.extend(self.set_again(sql)?);
                }
                from = at + 1;
            }
        }
        while start < script.len() {
            let (compiled, end) = self
                .compiler
                .next(script, &source, start)
                .map_err(|failure| self.triage(failure))?;
            (start, work.call.progress.done) = (end, end);
            let Some(mut compiled) = compiled else { break };
            self.run(&mut compiled, None, false, work)?;
        }
        Ok(())
    }

    /// Runs one bound statement, or what the daemon does in its place. Returns whether rows are left.
    fn run(
        &mut self,
        compiled: &mut Compiled,
        mut begin: Option<Compiled>,
        with_rows: bool,
        work: &mut Work,
    ) -> Result<bool, Failure> {
        if work.trace {
            let statements = begin.iter().chain([&*compiled]);
            work.reply.trace.extend(statements.map(|compiled| compiled.statement.expanded()));
        }
        // Inside a transaction, SQLite ignores a change of `foreign_keys`.
        if let Some(name) =
            compiled.setting.filter(|name| *name != "foreign_keys" || self.conn.is_autocommit())
        {
            work.reply.settings.push(Setting { name: name.to_owned(), sql: compiled.sql.clone() });
        }
        let is_new_in_schema = |table: &str| {
            work.declares_schema && self.conn.table_exists(Some("main"), table) == Ok(false)
        };
        let occasion = self.safeguard.occasion(&compiled.effect, is_new_in_schema);
        self.back_up_first(occasion, work)?;
        // A migration only copies rows. An insert with parameters is a new message, so the migration is over.
        if matches!(compiled.effect, Effect::Appends) && compiled.statement.parameter_count() > 0 {
            self.let_others_in();
        }
        // A statement that writes closes the gap in its own transaction.
        let may_wait =
            self.conn.is_autocommit() && work.call.patience.is_none() && !self.keeps_others_out();
        if compiled.needs_whole_index && !compiled.needs_slot && may_wait {
            _ = self.conn.store().index_now(&work.call.cancel);
        }
        let is_begin = matches!(compiled.verb, Verb::Begin { .. }) && self.conn.is_autocommit();
        self.bare_begin = is_begin.then(|| compiled.sql.clone());
        let mut substitute = match self.substitute(compiled, work)? {
            Some(sql) => self.compiler.one(&sql)?,
            None => None,
        };
        let compiled = substitute.as_mut().unwrap_or(compiled);

        let (reply, mut rows_left) = (&mut work.reply, false);
        let outcome =
            self.transactions.run(compiled, begin.as_mut(), &mut work.call, &mut |statement| {
                if with_rows {
                    rows::read(statement, reply).map(|left| rows_left = left)
                } else {
                    rows::discard(statement)
                }
            });
        if let Some(begin) = begin {
            self.compiler.keep(begin);
        }
        if with_rows {
            reply.columns = compiled.statement.columns();
        }
        let changes_rows = compiled.verb == Verb::Rows && !compiled.statement.is_read_only();
        match outcome {
            Ok(()) if changes_rows => {
                let changes = self.transactions.counters.changes(&self.conn);
                work.call.progress.changes += changes;
                if let Effect::Deletes(table) = compiled.effect {
                    self.safeguard.deleted(table, changes);
                }
            }
            Ok(()) => {}
            Err(failure) => return Err(self.triage(failure)),
        }
        Ok(rows_left)
    }

    /// Takes the backup that `occasion` calls for. Others go on writing meanwhile, unless the client has
    /// already run a statement in its open transaction.
    fn back_up_first(
        &mut self,
        occasion: Option<Occasion>,
        work: &mut Work,
    ) -> Result<(), Failure> {
        // A write that is going to be refused needs no backup.
        let may_write = || !self.read_only && self.conn.store().damage().is_none();
        let Some(occasion) = occasion.filter(|_| may_write()) else { return Ok(()) };
        self.let_others_in();
        let begin = self.bare_begin.take().filter(|_| self.transactions.txn().is_some());
        if begin.is_some() {
            self.transactions.roll_back();
        }
        let txn = self.transactions.txn();
        if let Some(txn) = txn {
            txn.expect_long_work();
            // The watchdog expects steps inside SQLite, which packing an archive does not make.
            txn.set_watched(false);
        }
        let (upkeep, store, cancel) = (&*self.upkeep, self.conn.store(), &work.call.cancel);
        let safety = Safety { backups: &upkeep.backups, store, cancel, holds_slot: txn.is_some() };
        let mut prepare =
            || self.safeguard.prepare(occasion, upkeep, &safety).map_err(Failure::from);
        let prepared = if txn.is_some() { without_triage(prepare) } else { prepare() };
        txn.inspect(|txn| txn.set_watched(true));
        work.call.long_work = self.is_at_long_work();
        // An auxiliary database works between the steps of its migrations, and nothing marks their end.
        let is_exclusive = self.safeguard.is_migrating() && !store.kind.is_auxiliary();
        if matches!(occasion, Occasion::Migration) && is_exclusive {
            self.transactions.exclusive = Exclusive::FromNextWrite;
        }
        let Some(begin) = begin else { return prepared };
        let begun = prepared.and_then(|()| {
            let Some(mut begin) = self.compiler.one(&begin)? else { return Ok(()) };
            self.transactions.run(&mut begin, None, &mut work.call, &mut rows::discard)
        });
        // The client still believes that it is in a transaction.
        begun.inspect_err(|failure| self.aborted = Some(failure.clone()))
    }

    /// Some statements, such as VACUUM, are not run as sent. This does their work the daemon's way, and
    /// returns a harmless statement that gives the client its answer.
    fn substitute(&mut self, compiled: &Compiled, work: &Work) -> Result<Option<String>, Failure> {
        const NOTHING: &str = "PRAGMA hermesd_nothing";
        let store = self.conn.store();
        let nothing = || Ok(Some(NOTHING.to_owned()));
        match compiled.verb {
            Verb::Vacuum { into: true } => {
                return Err(Failure::refused(
                    "hermesd does not allow VACUUM INTO; use `hermesctl backup create`",
                ));
            }
            Verb::Vacuum { .. } if self.read_only => return Err(Failure::read_only()),
            // Otherwise SQLite refuses it, in its own words.
            Verb::Vacuum { .. } if self.conn.is_autocommit() && self.cursors.is_empty() => {
                // It waits for other upkeep, which may be waiting to write.
                self.transactions.exclusive = Exclusive::No;
                let merge_first = std::mem::take(&mut self.merge_asked);
                self.upkeep.vacuum(store, merge_first, &work.call.cancel)?;
                return nothing();
            }
            _ if compiled.merges_search_index && !self.read_only => {
                self.merge_asked = true;
                self.upkeep.request_merge(store);
                return nothing();
            }
            _ => {}
        }
        Ok(compiled.answer.as_ref().map(|answer| match *answer {
            Answer::Nothing => NOTHING.to_owned(),
            Answer::Report(name) => format!("PRAGMA {name}"),
            // The level that gives a client of SQLite what the daemon gives: every commit is synced.
            Answer::Synchronous if self.conn.journal_mode() == JournalMode::Wal => {
                "SELECT 2 AS synchronous".to_owned()
            }
            Answer::Synchronous => "SELECT 3 AS synchronous".to_owned(),
            Answer::BusyTimeout(ms) => {
                self.busy_timeout_ms = ms.unwrap_or(self.busy_timeout_ms);
                format!("SELECT {} AS timeout", self.busy_timeout_ms)
            }
            // The store checkpoints by itself. This reports how far it has come.
            Answer::Checkpoint => "PRAGMA main.wal_checkpoint(NOOP)".to_owned(),
        }))
    }

    /// Tells the store of an error. If that cures it, the client is told to
    /// try again: on hearing of corruption, Hermes would rebuild the index in one go, or stop writing.
    fn triage(&mut self, failure: Failure) -> Failure {
        let corrupt = matches!(failure.primary_code(), ffi::SQLITE_CORRUPT | ffi::SQLITE_NOTADB);
        let in_transaction = !self.conn.is_autocommit();
        if corrupt {
            self.let_others_in();
            self.cursors.clear();
            self.transactions.roll_back();
        }
        let error = Error::from_sqlite(failure.code, failure.message.clone());
        let cured = self.conn.store().observe(&error);
        if failure.code == ffi::SQLITE_IOERR_WRITE || corrupt && in_transaction && !cured {
            self.conn.store().report_refusal(&error);
        }
        let failure =
            if cured { Failure::rolled_back("it had to replace a search index") } else { failure };
        if corrupt && in_transaction {
            self.aborted = Some(failure.clone());
        }
        failure
    }

    fn fetch(&mut self, cursor: u64, work: &mut Work) -> Result<(), Failure> {
        let lost = || {
            Failure::new(
                ffi::SQLITE_ABORT,
                "the rest of the rows was lost with the connection to hermesd",
            )
        };
        let mut compiled = self.cursors.remove(&cursor).ok_or_else(lost)?;
        let read = || rows::read(&mut compiled.statement, &mut work.reply);
        match self.transactions.interrupts.allowed(&work.call.cancel, read) {
            Ok(true) => self.keep_cursor(compiled, cursor, &mut work.reply),
            Ok(false) => Ok(()),
            Err(failure) => Err(self.triage(failure)),
        }
    }

    fn keep_cursor(
        &mut self,
        compiled: Compiled,
        cursor: u64,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        if self.cursors.len() >= MAX_OPEN_CURSORS || cursor == 0 {
            reply.rows.clear();
            let text = format!(
                "a long result needs a sequence number, and at most {MAX_OPEN_CURSORS} can be half read"
            );
            return Err(Failure::refused(text));
        }
        self.cursors.insert(cursor, compiled);
        reply.cursor = Some(cursor);
        Ok(())
    }

    pub fn close_cursor(&mut self, cursor: u64) {
        self.cursors.remove(&cursor);
    }

    /// Gives up every lock, while the client stays in its transaction.
    pub fn evict(&mut self, why: &str) {
        self.aborted = (!self.conn.is_autocommit()).then(|| Failure::rolled_back(why));
        self.cursors.clear();
        self.transactions.roll_back();
        self.let_others_in();
    }

    /// Whether a migration keeps other writes out, although it may not hold the write slot.
    pub fn keeps_others_out(&self) -> bool {
        !matches!(self.transactions.exclusive, Exclusive::No)
    }

    pub fn let_others_in(&mut self) {
        self.transactions.exclusive = Exclusive::No;
    }

    /// Whether the client is migrating the store or pruning it.
    pub fn is_at_long_work(&self) -> bool {
        self.safeguard.is_at_long_work()
    }

    /// Present while the connection holds the write slot.
    pub fn txn(&self) -> Option<&Txn<Rc<Conn>>> {
        self.transactions.txn()
    }

    /// Whether the connection holds a snapshot, which keeps the WAL from being emptied.
    pub fn has_snapshot(&self) -> bool {
        self.txn().is_some() || statement::is_reading(&self.conn)
    }

    /// `None` if nothing that the connection holds can keep a write waiting; else whether one waits.
    pub fn is_in_the_way(&self) -> Option<bool> {
        // With a rollback journal, nobody can commit while somebody reads.
        let excluding =
            || self.conn.journal_mode() == JournalMode::Delete && statement::is_reading(&self.conn);
        let writer_waits = || self.conn.store().info().writer.is_some();
        self.txn().map(Txn::has_waiters).or_else(|| excluding().then(writer_waits))
    }

    pub fn release_memory(&self) {
        _ = self.conn.release_memory();
    }
}
