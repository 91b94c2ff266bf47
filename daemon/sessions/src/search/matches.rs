//! Checks proposed messages against a query, and keeps each message once.
//!
//! Compaction copies the last messages of a transcript forward, into the same session or into its
//! continuation, and not always with their times. Of such copies the newest is kept.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use base::{Cancel, Error, Result};
use format::cell;
use format::schema::Schema;
use rusqlite::types::Value;
use rusqlite::{CachedStatement, Connection, OptionalExtension, params_from_iter};

use super::filter::Condition;
use super::group::{self, Group, Groups};
use super::query::Query;
use super::request::{Mode, Request};
use super::text::{COLUMNS, Text};
use crate::cron_session;
use crate::session::{self, VISIBLE};
use crate::tables::Tables;

/// The most hits in the entry of a conversation.
pub const PASSAGES: usize = 3;

/// One way of reading the query.
#[derive(Clone)]
pub struct Stage {
    pub query: Rc<Query>,
    pub mode: Mode,
}

pub struct Match {
    /// 0 for the title of a session without messages.
    pub id: i64,
    pub session_rowid: i64,
    pub session_id: String,
    pub group: Rc<Group>,
    pub time: Option<f64>,
    pub stage: Stage,
    pub score: f32,
    pub in_title: bool,
    pub compacted: bool,
    pub digest: u64,
}

pub enum Verdict {
    Match(Match),
    /// It has been kept already, or could not be any more.
    Known,
    FilteredOut,
    /// Its text does not match.
    Different,
}

/// What is shown as one: a conversation, or all runs of a job.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Conversation(String),
    Job(String),
}

pub struct Matches<'a> {
    /// Each holds one match, or in a search by conversation up to [`PASSAGES`].
    pub entries: Vec<Vec<Match>>,
    pub wanted: usize,
    conn: &'a Connection,
    cancel: &'a Cancel,
    request: &'a Request,
    condition: &'a Condition,
    newest: i64,
    load: CachedStatement<'a>,
    known: HashSet<i64>,
    /// The first entry of each subject.
    shown: HashMap<Subject, usize>,
    /// Places in `entries`, by conversation and digest of the message.
    alike: HashMap<(String, u64), Vec<(usize, usize)>>,
    groups: Groups,
    hasher: RandomState,
    buffer: String,
}

impl<'a> Matches<'a> {
    /// `newest` is the greatest id to keep.
    pub fn new(
        conn: &'a Connection,
        cancel: &'a Cancel,
        request: &'a Request,
        condition: &'a Condition,
        newest: i64,
        wanted: usize,
    ) -> Result<Self> {
        let has_compacted = Schema::of(conn)?.has_column("messages", "compacted");
        let compacted = if has_compacted { "m.compacted IS 1" } else { "0" };
        let load = conn.prepare_cached(&format!(
            "SELECT {COLUMNS}, m.tool_call_id, m.session_id, {compacted}, s.rowid, m.timestamp
             FROM messages AS m CROSS JOIN sessions AS s ON s.id = m.session_id
             WHERE m.id = ? AND {} AND {VISIBLE}",
            condition.sql
        ))?;
        let (entries, known, shown, alike, groups, hasher, buffer) = Default::default();
        Ok(Self {
            entries,
            wanted,
            conn,
            cancel,
            request,
            condition,
            newest,
            load,
            known,
            shown,
            alike,
            groups,
            hasher,
            buffer,
        })
    }

    pub fn is_full(&self) -> bool {
        self.entries.len() >= self.wanted
    }

    pub fn knows(&self, id: i64) -> bool {
        self.known.contains(&id)
    }

    pub fn shows(&self, subject: &Subject) -> bool {
        self.shown.contains_key(subject)
    }

    /// How many hits the first entry of a conversation has.
    pub fn shown_of(&self, group: &Group) -> usize {
        self.shown.get(&self.subject_of(group)).map_or(0, |entry| self.entries[*entry].len())
    }

    pub fn subject_of(&self, group: &Group) -> Subject {
        self.job_subject(group.job.as_deref())
            .unwrap_or_else(|| Subject::Conversation(group.root.clone()))
    }

    /// The subject of a session that is a run of a job. It is quicker to tell than that of any other.
    pub fn subject_of_run(&self, session_rowid: i64) -> Result<Option<Subject>> {
        let mut statement = self.conn.prepare_cached("SELECT id FROM sessions WHERE rowid = ?")?;
        Ok(statement.query_row([session_rowid], |row| {
            Ok(self.job_subject(cron_session::job_of(&cell::text(row.get_ref(0)?))))
        })?)
    }

    /// Someone who asks for cron's sessions wants to see each run.
    fn job_subject(&self, job: Option<&str>) -> Option<Subject> {
        let wants_runs = self.request.filter.sources.iter().any(|source| source == "cron");
        job.filter(|_| !wants_runs).map(|job| Subject::Job(job.to_owned()))
    }

    /// Keeps the message if it matches, and says whether it does.
    pub fn consider(&mut self, id: i64, stage: &Stage) -> Result<bool> {
        let Verdict::Match(found) = self.check(id, stage)? else { return Ok(false) };
        self.keep(found).map(|()| true)
    }

    pub fn check(&mut self, id: i64, stage: &Stage) -> Result<Verdict> {
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        if self.knows(id) {
            return Ok(Verdict::Known);
        }
        let mut rows = self.load.query(params_from_iter(
            [&Value::from(id)].into_iter().chain(&self.condition.values),
        ))?;
        let Some(row) = rows.next()? else { return Ok(Verdict::FilteredOut) };
        if !stage.query.matches(Text::read(row).fold(&mut self.buffer)) {
            return Ok(Verdict::Different);
        }
        let texts = [0, 2, 3, 4].map(|column| cell::text(row.get_ref_unwrap(column)));
        let session_id = cell::text(row.get_ref(5)?).into_owned();
        Ok(Verdict::Match(Match {
            id,
            session_rowid: row.get(7)?,
            group: self.groups.of(self.conn, &session_id)?,
            session_id,
            time: cell::time(row.get_ref(8)?),
            stage: stage.clone(),
            score: 0.0,
            in_title: false,
            compacted: row.get(6)?,
            digest: self.hasher.hash_one(texts),
        }))
    }

    /// The match for a session whose title matches, unless the filter leaves the session out.
    pub fn check_title(&mut self, session_rowid: i64, stage: &Stage) -> Result<Option<Match>> {
        let mut first = self.conn.prepare_cached(&format!(
            "SELECT m.id, m.timestamp FROM messages AS m
             WHERE m.session_id = (SELECT id FROM sessions WHERE rowid = ?) AND +m.id <= ? AND {}
             ORDER BY m.timestamp LIMIT 1",
            self.condition.sql
        ))?;
        let own = [session_rowid, self.newest].map(Value::from);
        let message = first
            .query_row(params_from_iter(own.iter().chain(&self.condition.values)), |row| {
                Ok((row.get::<_, i64>(0)?, cell::time(row.get_ref(1)?)))
            })
            .optional()?;
        let filter = &self.request.filter;
        if message.is_none() && !filter.takes_empty_sessions() {
            return Ok(None);
        }
        let tables = Tables::of(self.conn)?;
        let session = session::all(self.conn, &tables, "s.rowid = ?1", [session_rowid])?.pop();
        let Some(session) = session.filter(|it| message.is_some() || filter.takes_source_of(it))
        else {
            return Ok(None);
        };
        let (id, time) = message.unwrap_or((0, session.started_at));
        Ok(Some(Match {
            id,
            session_rowid,
            group: self.groups.of(self.conn, &session.id)?,
            session_id: session.id,
            time,
            stage: stage.clone(),
            score: 0.0,
            in_title: true,
            compacted: false,
            digest: self.hasher.hash_one(session_rowid),
        }))
    }

    pub fn keep(&mut self, new: Match) -> Result<()> {
        self.known.insert(new.id);
        let subject = self.subject_of(&new.group);
        let alike = self.alike.entry((new.group.root.clone(), new.digest)).or_default();
        for &(entry, place) in &*alike {
            let old = &mut self.entries[entry][place];
            // Equal messages that are both live in one session were really said twice.
            if old.compacted || new.compacted || old.session_id != new.session_id {
                if old.id < new.id {
                    *old = Match { score: old.score, stage: old.stage.clone(), ..new };
                }
                return Ok(());
            }
        }
        let first = *self.shown.entry(subject.clone()).or_insert(self.entries.len());
        match self.entries.get_mut(first).filter(|_| self.request.by_conversation) {
            None => {
                alike.push((self.entries.len(), 0));
                self.entries.push(vec![new]);
            }
            Some(entry) if entry[0].group.root == new.group.root => {
                if entry.len() < PASSAGES {
                    alike.push((first, entry.len()));
                    entry.push(new);
                } else {
                    self.known.extend(new.group.message_ids(self.conn)?);
                }
            }
            // Another run of a job that is shown.
            Some(_) => {
                self.known.extend(new.group.message_ids(self.conn)?);
                if let Subject::Job(job) = subject
                    && new.session_id == new.group.root
                {
                    self.known.extend(group::message_ids_of_job(self.conn, &job)?);
                }
            }
        }
        Ok(())
    }
}
