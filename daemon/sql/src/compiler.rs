//! Compiles a client's SQL under the policy, and keeps the statements that come again.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use hashlink::LruCache;
use store::{Conn, Kind};

use crate::limit;
use crate::policy::{Answer, Effect, Policy};
use crate::request::{Failure, Misuse};
use crate::statement::{Source, Statement};
use crate::text::{self, Verb};

const CACHED_STATEMENTS: usize = 128;
const MAX_CACHED_BYTES: usize = 16 << 10;

pub struct Compiled {
    pub statement: Statement,
    pub sql: String,
    pub verb: Verb,
    /// Sure to write. Any other statement is first tried without the write slot.
    pub needs_slot: bool,
    pub setting: Option<&'static str>,
    pub answer: Option<Answer>,
    pub merges_search_index: bool,
    /// It searches, or may change the indexes or their markers, so it must not meet a gap in them.
    pub needs_whole_index: bool,
    pub effect: Effect,
    defers_indexing: bool,
}

pub struct Compiler {
    conn: Rc<Conn>,
    policy: Policy,
    cache: LruCache<String, Compiled>,
    /// The last statement that was compiled without indexing.
    deferring: Option<Compiled>,
}

impl Compiler {
    pub fn new(conn: &Rc<Conn>, policy: Policy) -> Self {
        Self {
            policy,
            conn: Rc::clone(conn),
            cache: LruCache::new(CACHED_STATEMENTS),
            deferring: None,
        }
    }

    /// It has to stay on while the statement runs, since SQLite may compile that again.
    pub fn defer_indexing(&self, defers: bool) {
        self.policy.defers_indexing.store(defers, Relaxed);
    }

    /// The one statement in `sql`, if it has any. Pass it to [`Compiler::keep`] after use.
    pub fn one(&mut self, sql: &str) -> Result<Option<Compiled>, Failure> {
        let cached = match self.policy.defers_indexing.load(Relaxed) {
            true => self.deferring.take().filter(|compiled| compiled.sql == sql),
            false => self.cache.remove(sql),
        };
        if let Some(cached) = cached {
            return Ok(Some(cached));
        }
        let (compiled, end) = self.next(sql, &Source::new(sql)?, 0)?;
        if !text::is_blank(sql.get(end..).unwrap_or_default()) {
            return Err(Failure::misuse(
                Misuse::SeveralStatements,
                "only one statement can run at a time",
            ));
        }
        Ok(compiled.map(|compiled| Compiled { sql: sql.to_owned(), ..compiled }))
    }

    /// The statement of a script that starts at byte `start`, and where it ends.
    pub fn next(
        &self,
        script: &str,
        source: &Source,
        start: usize,
    ) -> Result<(Option<Compiled>, usize), Failure> {
        let (outcome, seen) = self.policy.watch(|| {
            Statement::compile(&self.conn, source, start).or_else(|failure| {
                let (sql, length) = script.get(start..).and_then(limit::rewrite).ok_or(failure)?;
                let (statement, _) = Statement::compile(&self.conn, &Source::new(&sql)?, 0)?;
                Ok((statement, start + length))
            })
        });
        let (statement, end) =
            outcome.map_err(|failure| seen.refusal.map_or(failure, Failure::refused))?;
        let sql = script.get(start..end).unwrap_or_default();
        let verb = text::verb(sql);
        let changes_rows = verb == Verb::Rows && seen.changes_rows;
        let compiled = statement.map(|statement| Compiled {
            needs_slot: verb == Verb::Begin { writing: true }
                || (changes_rows && !statement.is_read_only()),
            merges_search_index: changes_rows
                && self.conn.store().kind == Kind::State
                && text::merges_search_index(sql),
            setting: seen.setting.filter(|_| verb == Verb::Pragma),
            answer: seen.answer.filter(|_| verb == Verb::Pragma),
            needs_whole_index: (seen.names_index || verb == Verb::Other)
                && self.conn.store().kind == Kind::State,
            defers_indexing: self.policy.defers_indexing.load(Relaxed),
            effect: seen.effect,
            sql: sql.to_owned(),
            statement,
            verb,
        });
        Ok((compiled, end))
    }

    pub fn keep(&mut self, mut compiled: Compiled) {
        // What a pragma or a schema change does is partly settled as it is compiled.
        if matches!(compiled.verb, Verb::Pragma | Verb::Other)
            || compiled.sql.len() > MAX_CACHED_BYTES
        {
            return;
        }
        compiled.statement.clear();
        if compiled.defers_indexing {
            self.deferring = Some(compiled);
        } else {
            self.cache.insert(compiled.sql.clone(), compiled);
        }
    }
}
