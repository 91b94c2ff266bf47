//! Stores an import in short writes: park a conversation's sessions, fill them, show them together.

use std::sync::Arc;
use std::time::Instant;

use base::{Cancel, Error, Reason, Result, clock};
use rusqlite::Connection;
use store::SLICE;

use super::notes::Notes;
use super::rows::Head;
use super::survey::Stub;
use crate::bulk::BulkWrite;
use crate::record::{self, Record, Value};
use crate::tables::Tables;
use crate::{pending, session, title, tombstones};

/// Steps are gathered up to this size, so that small sessions share a write.
const QUEUE_BYTES: usize = 512 << 10;

enum Step {
    Park { id: String, stub: Stub },
    Fill { id: String, messages: Vec<Record> },
    Show(Vec<Head>),
}

pub struct Steps<'a> {
    bulk: &'a BulkWrite<'a>,
    tables: Arc<Tables>,
    cancel: &'a Cancel,
    queue: Vec<Step>,
    queued_bytes: usize,
    pub sessions_shown: usize,
    pub messages_written: usize,
    pub notes: Notes,
}

/// What one write did.
#[derive(Default)]
struct Done {
    /// The next step, and within a `Fill` the next message.
    next: (usize, usize),
    sessions: usize,
    messages: usize,
    notes: Notes,
}

impl<'a> Steps<'a> {
    pub fn new(bulk: &'a BulkWrite<'a>, tables: Arc<Tables>, cancel: &'a Cancel) -> Self {
        Self {
            bulk,
            tables,
            cancel,
            queue: Vec::new(),
            queued_bytes: 0,
            sessions_shown: 0,
            messages_written: 0,
            notes: Notes::default(),
        }
    }

    pub fn park(&mut self, id: &str, stub: Stub) {
        self.queue.push(Step::Park { id: id.to_owned(), stub });
    }

    pub fn fill(&mut self, session_id: &str, message: Record) -> Result<()> {
        let size = message.size();
        match self.queue.last_mut() {
            Some(Step::Fill { id, messages }) if id == session_id => messages.push(message),
            _ => self.queue.push(Step::Fill { id: session_id.to_owned(), messages: vec![message] }),
        }
        self.queued(size)
    }

    /// `heads` has parents before their children.
    pub fn show(&mut self, heads: Vec<Head>) -> Result<()> {
        let size = heads.iter().map(|head| head.row.size()).sum();
        self.queue.push(Step::Show(heads));
        self.queued(size)
    }

    fn queued(&mut self, size: usize) -> Result<()> {
        self.queued_bytes += size + 500;
        if self.queued_bytes >= QUEUE_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        let (queue, mut next) = (Arc::new(std::mem::take(&mut self.queue)), (0, 0));
        self.queued_bytes = 0;
        while next.0 < queue.len() {
            let (queue, tables, token) =
                (Arc::clone(&queue), Arc::clone(&self.tables), self.bulk.token.clone());
            let done = self
                .bulk
                .slice(self.cancel, move |conn| slice(conn, &tables, &token, &queue, next))?;
            next = done.next;
            self.sessions_shown += done.sessions;
            self.messages_written += done.messages;
            self.notes.absorb(done.notes);
        }
        Ok(())
    }
}

fn slice(
    conn: &Connection,
    tables: &Tables,
    token: &str,
    queue: &[Step],
    next: (usize, usize),
) -> Result<Done> {
    let (began, mut done) = (Instant::now(), Done { next, ..Done::default() });
    while let Some(step) = queue.get(done.next.0) {
        match step {
            Step::Park { id, stub } => park(conn, tables, id, stub, token)?,
            Step::Fill { id, messages } => {
                check_held(conn, id, token)?;
                let count = record::insert_some(conn, &tables.messages, &messages[done.next.1..])?;
                done.messages += count;
                done.next.1 = (done.next.1 + count) % messages.len();
            }
            Step::Show(heads) => {
                for head in heads {
                    check_held(conn, &head.id, token)?;
                    show(conn, tables, head, &mut done.notes)
                        .map_err(|error| error.context(format!("line {}", head.line)))?;
                }
                done.sessions += heads.len();
            }
        }
        done.next.0 += usize::from(done.next.1 == 0);
        if began.elapsed() >= SLICE {
            break;
        }
    }
    Ok(done)
}

fn park(conn: &Connection, tables: &Tables, id: &str, stub: &Stub, token: &str) -> Result<()> {
    if conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1")?.exists([id])? {
        return Err(taken(id));
    }
    let table = &tables.sessions;
    let mut row = Record::new(table);
    row.set(table, "id", Value::text(id));
    row.set(table, "source", stub.source.clone());
    row.set(table, "model_config", stub.model_config.clone());
    row.set(table, "started_at", Value::Real(clock::now()));
    record::insert_some(conn, table, &[row])?;
    pending::park(conn, tables, id, token)
}

fn check_held(conn: &Connection, id: &str, token: &str) -> Result<()> {
    if pending::holds(conn, id, token)? { Ok(()) } else { Err(taken(id)) }
}

fn taken(id: &str) -> Error {
    Error::new(
        Reason::Conflict,
        format!("another client is creating, importing or deleting session '{id}'"),
    )
    .remedy("Import again when it has finished.")
}

fn show(conn: &Connection, tables: &Tables, head: &Head, notes: &mut Notes) -> Result<()> {
    let (table, mut row) = (&tables.sessions, head.row.clone());
    if let Some(parent) =
        row.get(table, "parent_session_id").filter(|parent| **parent != Value::Null)
    {
        let found = match parent {
            Value::Text(parent) => session::find(conn, tables, parent)?.is_some(),
            _ => false,
        };
        if !found {
            row.take(table, "parent_session_id");
            notes.add(head.line, "a session's parent is neither in the store nor in the file: it is stored without one".to_owned());
        }
    }
    if let Some(wanted) = row.text(table, "title")
        && title::holder(conn, wanted)?.is_some()
    {
        let free = title::with_suffix(conn, wanted, "imported")?;
        row.set(table, "title", Value::text(free));
        notes.add(
            head.line,
            "a session's title is in use: \"(imported)\" is added to it".to_owned(),
        );
    }
    pending::OVERWRITTEN.into_iter().for_each(|(column, value)| row.or(table, column, value));
    row.take(table, "id");
    row.share_prompts(conn, tables)?;
    row.update(conn, table, &head.id)?;
    for usage in head.usage.chunks(1) {
        record::insert_some(conn, &tables.usage, usage)?;
    }
    tombstones::unmark(conn, &head.id)?;
    pending::release(conn, &head.id)
}
