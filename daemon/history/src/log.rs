//! The SQLite file that holds one profile's revisions. Only the daemon opens it, with one connection.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base::{At, Error, Reason, Result, files, pulse};
use prost::Message;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params};
use serde::{Deserialize, Serialize};
use sessions::session::{COMPRESSION, Markers};
use sessions::snapshot::{self, Row, Value};

use crate::body::{self, Cells, Messages, Step, Steps};
use crate::revision::{Cause, Revision};

const FORMAT: i64 = 1;

/// A part ends once its messages take this much before compression.
const PART_BYTES: usize = 1 << 20;

/// The log leaves this much of its disk to the turns, or a twentieth of a small disk.
const SPARE_BYTES: u64 = 256 << 20;

/// In `notes`: the earliest moment that the log can give back.
const BEGINS: &str = "begins";

pub struct Log {
    pub conn: Connection,
    path: PathBuf,
    machine: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Stored = 0,
    InTrash = 1,
    /// Only the fact of its deletion is left.
    Forgotten = 2,
}

/// A row of `sessions`.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: i64,
    pub id: String,
    pub state: State,
    pub number: i64,
    pub time: f64,
    pub messages: u64,
    pub parent: Option<String>,
    pub label: Label,
}

/// What it takes to list a session, and to tell which conversation it is in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    pub title: String,
    pub source: String,
    pub started_at: f64,
    /// Hermes ended it to go on in a child.
    pub compressed: bool,
    /// It is a branch or a reset of its parent.
    pub forked: bool,
    /// The session that ran it as a subagent.
    pub subagent_of: Option<String>,
    /// The first session of its local chat.
    pub chat: Option<String>,
}

impl Label {
    pub fn of(head: &Row, parent: Option<&str>) -> Self {
        let text = |name| snapshot::text(head, name).unwrap_or_default();
        let markers = Markers::parse(text("model_config")).unwrap_or_default();
        let names_parent =
            |marker: &Option<String>| marker.is_some() && marker.as_deref() == parent;
        Self {
            title: text("title").to_owned(),
            source: text("source").to_owned(),
            started_at: match head.get("started_at") {
                Some(Value::Real(time)) if time.is_finite() => *time,
                _ => 0.0,
            },
            compressed: text("end_reason") == COMPRESSION,
            forked: names_parent(&markers.branched_from) || names_parent(&markers.reset_from),
            subagent_of: markers.delegate_from,
            chat: snapshot::text(head, "chat_id")
                .filter(|_| text("source") == "local")
                .map(str::to_owned),
        }
    }
}

/// A digest of each cell of a head.
#[derive(Clone, PartialEq, Message)]
pub struct HeadDigests {
    #[prost(btree_map = "string, sfixed64", tag = "1")]
    pub cells: BTreeMap<String, i64>,
}

/// Stores the messages of a revision as they come.
pub struct PartWriter<'a> {
    log: &'a Log,
    session: i64,
    number: i64,
    part: i64,
    messages: Messages,
    bytes: usize,
    pub added: u64,
}

impl Log {
    /// Creates the file if there is none. A new log reaches back to `begins`.
    pub(crate) fn open(path: &Path, machine: &str, begins: f64) -> Result<Self> {
        files::create_dir(files::parent(files::parent(path)))?;
        files::create_dir(files::parent(path))?;
        File::options().append(true).create(true).mode(0o600).open(path).at(path)?;
        let conn = store::open_plain(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        conn.set_prepared_statement_cache_capacity(32);
        // With the exclusive lock, the WAL needs no shared memory, which not every filesystem has.
        conn.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA secure_delete = ON; PRAGMA cache_size = -1000; PRAGMA journal_size_limit = 0",
        )?;
        let log = Self { conn, path: path.to_owned(), machine: machine.to_owned() };
        match log.conn.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => {
                log.need_room(0)?;
                log.conn
                    .execute_batch("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL")?;
                log.transaction(|| {
                    log.conn.execute_batch(include_str!("log.sql"))?;
                    log.conn.pragma_update(None, "user_version", FORMAT)?;
                    log.set_begins(begins)
                })?;
                log.empty_wal()?;
                files::sync_parent(path)?;
            }
            FORMAT => {}
            format => {
                let message = format!("it has format {format}, and this hermesd reads {FORMAT}");
                return Err(Error::new(Reason::Unsupported, message).remedy("Upgrade hermesd."));
            }
        }
        Ok(log)
    }

    /// Runs `work` all or not at all. It can be nested, and the outermost is synced.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_outermost = self.conn.is_autocommit();
        self.run("SAVEPOINT work", [])?;
        let outcome = work().and_then(|value| self.run("RELEASE work", []).map(|()| value));
        if outcome.is_err() && !self.conn.is_autocommit() {
            let undo = if is_outermost { "ROLLBACK" } else { "ROLLBACK TO work; RELEASE work" };
            self.conn.execute_batch(undo)?;
        }
        outcome
    }

    pub fn run(&self, sql: &str, params: impl Params) -> Result<()> {
        Ok(self.conn.prepare_cached(sql)?.execute(params).map(drop)?)
    }

    fn need_room(&self, bytes: usize) -> Result<()> {
        let (free, size) = files::free_and_total_space(&self.path)?;
        // Some network filesystems report no size at all.
        if size == 0 || free >= bytes as u64 + SPARE_BYTES.min(size / 20) {
            return Ok(());
        }
        let message = format!("its disk has only {} free", files::size_text(free));
        Err(Error::new(Reason::DiskFull, message).remedy("Free some space."))
    }

    /// A small fact that is kept with the log, and goes with it.
    pub fn note(&self, key: &str) -> Result<Option<String>> {
        let mut select = self.conn.prepare_cached("SELECT value FROM notes WHERE key = ?1")?;
        Ok(select.query_one([key], |row| row.get(0)).optional()?)
    }

    pub fn set_note(&self, key: &str, value: &str) -> Result<()> {
        if self.note(key)?.as_deref() == Some(value) {
            return Ok(());
        }
        self.run("REPLACE INTO notes VALUES (?1, ?2)", [key, value])
    }

    pub(crate) fn begins(&self) -> Result<f64> {
        Ok(self.note(BEGINS)?.and_then(|text| text.parse().ok()).unwrap_or(0.0))
    }

    pub(crate) fn set_begins(&self, time: f64) -> Result<()> {
        self.set_note(BEGINS, &time.to_string())
    }

    /// The position of the latest revision, or 0.
    pub fn position(&self) -> Result<i64> {
        let sql = "SELECT coalesce(max(position), 0) FROM revisions";
        Ok(self.conn.prepare_cached(sql)?.query_one([], |row| row.get(0))?)
    }

    /// At most `limit` of the revisions after a position, in order.
    pub fn revisions_after(&self, position: i64, limit: u32) -> Result<Vec<Revision>> {
        self.revisions("r.position > ?1 ORDER BY r.position LIMIT ?2", (position, limit))
    }

    /// Whether the daemon has seen anything change, as opposed to finding what was there.
    pub fn has_seen_a_commit(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM revisions WHERE cause <> ?1 ORDER BY position DESC";
        Ok(self.conn.prepare_cached(sql)?.exists([Cause::Sweep.name()])?)
    }

    pub(crate) fn revisions(&self, condition: &str, params: impl Params) -> Result<Vec<Revision>> {
        let mut select = self.conn.prepare_cached(&format!("{} {condition}", Revision::SELECT))?;
        Ok(select.query_map(params, Revision::read)?.collect::<Result<_, _>>()?)
    }

    pub fn entry(&self, id: &str) -> Result<Option<Entry>> {
        Ok(self.entries("id = ?1", [id])?.pop())
    }

    /// The stored sessions whose parent this is.
    pub fn children(&self, id: &str) -> Result<Vec<Entry>> {
        self.entries("parent = ?1 AND state = 0", [id])
    }

    /// A session's revisions, from the one with this number on.
    pub fn revisions_from(&self, entry: &Entry, number: i64) -> Result<Vec<Revision>> {
        self.revisions("r.session = ?1 AND r.number >= ?2 ORDER BY r.number", [entry.key, number])
    }

    /// A digest of each message of the session's latest revision.
    pub fn message_digests(&self, entry: &Entry) -> Result<Vec<i64>> {
        let mut select = self
            .conn
            .prepare_cached("SELECT digest FROM digests WHERE session = ?1 ORDER BY message")?;
        Ok(select.query_map([entry.key], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    pub(crate) fn entries(&self, condition: &str, params: impl Params) -> Result<Vec<Entry>> {
        let mut select = self.conn.prepare_cached(&format!(
            "SELECT key, id, state, number, time, messages, parent, label FROM sessions WHERE {condition}"
        ))?;
        let entries = select.query_map(params, |row| {
            Ok(Entry {
                key: row.get(0)?,
                id: row.get(1)?,
                state: match row.get(2)? {
                    0 => State::Stored,
                    1 => State::InTrash,
                    _ => State::Forgotten,
                },
                number: row.get(3)?,
                time: row.get(4)?,
                messages: row.get::<_, i64>(5)?.unsigned_abs(),
                parent: row.get(6)?,
                label: serde_json::from_str(&row.get::<_, String>(7)?).unwrap_or_default(),
            })
        })?;
        Ok(entries.collect::<Result<_, _>>()?)
    }

    /// The entry of a session that is about to get a revision.
    pub(crate) fn entry_or_new(&self, id: &str) -> Result<Entry> {
        if let Some(entry) = self.entry(id)? {
            return Ok(entry);
        }
        self.run("INSERT INTO sessions (id) VALUES (?1)", [id])?;
        self.entry(id)?.ok_or_else(|| body::damaged("its session is missing"))
    }

    pub(crate) fn head_digests(&self, entry: &Entry) -> Result<HeadDigests> {
        let mut select = self.conn.prepare_cached("SELECT cells FROM sessions WHERE key = ?1")?;
        let bytes: Vec<u8> = select.query_one([entry.key], |row| row.get(0))?;
        HeadDigests::decode(bytes.as_slice()).map_err(body::damaged)
    }

    pub(crate) fn part_writer(&self, session: i64, number: i64) -> PartWriter<'_> {
        let (messages, bytes, added) = Default::default();
        PartWriter { log: self, session, number, part: 0, messages, bytes, added }
    }

    fn put_part(&self, session: i64, number: i64, part: i64, body: &impl Message) -> Result<()> {
        let body = body::pack(body)?;
        pulse::beat();
        self.need_room(body.len())?;
        self.run("INSERT INTO parts VALUES (?1, ?2, ?3, ?4)", (session, number, part, body))
    }

    /// One part, still packed.
    pub(crate) fn part(&self, session: i64, number: i64, part: i64) -> Result<Vec<u8>> {
        let sql = "SELECT body FROM parts WHERE session = ?1 AND number = ?2 AND part = ?3";
        let body =
            self.conn.prepare_cached(sql)?.query_one((session, number, part), |row| row.get(0));
        body.optional()?
            .ok_or_else(|| Error::new(Reason::Conflict, "the session has been deleted for good"))
    }

    /// Adds the session's next revision, whose parts are stored already. `change` is how many messages it
    /// keeps and adds, or None for a deletion.
    pub(crate) fn add_revision(
        &self,
        entry: &Entry,
        (since, time): (f64, f64),
        cause: Cause,
        batch: u32,
        change: Option<(u64, u64)>,
    ) -> Result<()> {
        let (number, (keep, added)) = (entry.number + 1, change.unwrap_or((entry.messages, 0)));
        let (keep, added, id) =
            (keep as i64, added as i64, uuid::Uuid::new_v4().as_bytes().to_vec());
        self.run(
            "INSERT INTO revisions VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?3 = 1)",
            (id, entry.key, number, since, time, &self.machine, cause.name(), batch, change.is_none(), keep, added),
        )?;
        let state = if change.is_some() { State::Stored } else { State::InTrash };
        self.run(
            "UPDATE sessions SET state = ?2, number = ?3, time = ?4, messages = ?5 WHERE key = ?1",
            (entry.key, state as i64, number, time, keep + added),
        )
    }

    /// Removes all of a deleted session but its latest revision, which says that it was deleted.
    pub(crate) fn forget(&self, id: &str) -> Result<()> {
        let Some(Entry { key, number, state: State::InTrash, .. }) = self.entry(id)? else {
            return Ok(());
        };
        self.run("DELETE FROM parts WHERE session = ?1", [key])?;
        self.run("DELETE FROM digests WHERE session = ?1", [key])?;
        self.run("DELETE FROM revisions WHERE session = ?1 AND number < ?2", [key, number])?;
        self.run("UPDATE revisions SET settled = 1, keep = 0 WHERE session = ?1", [key])?;
        self.run(
            "UPDATE sessions SET state = 2, messages = 0, parent = NULL, label = '{}', cells = x'' WHERE key = ?1",
            [key],
        )
    }

    /// Gives free pages back to the disk, and leaves no deleted bytes in the WAL.
    pub(crate) fn shrink(&self) -> Result<()> {
        let mut vacuum = self.conn.prepare("PRAGMA incremental_vacuum")?;
        let mut pages = vacuum.query([])?;
        while pages.next()?.is_some() {}
        self.empty_wal()
    }

    pub(crate) fn empty_wal(&self) -> Result<()> {
        Ok(self.conn.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }
}

impl PartWriter<'_> {
    pub fn push(&mut self, message: Cells) -> Result<()> {
        self.bytes += message.encoded_len();
        self.messages.messages.push(message);
        self.added += 1;
        if self.bytes >= PART_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        (self.part, self.bytes) = (self.part + 1, 0);
        self.log.put_part(self.session, self.number, self.part, &std::mem::take(&mut self.messages))
    }

    pub fn finish(mut self, steps: Vec<Step>) -> Result<()> {
        if !self.messages.messages.is_empty() {
            self.flush()?;
        }
        self.log.put_part(self.session, self.number, 0, &Steps { steps })
    }
}
