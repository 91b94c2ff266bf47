//! What this machine knows of each synced session: its base, and what is left to do. It is the table `synced` in
//! the history's file, so it is lost only together with the history. Every session is then compared afresh.

use base::{Error, Result};
use history::Log;
use prost::Message;
use rusqlite::{OptionalExtension, Params};

use crate::change::GroupDigests;
use crate::key::Key;
use crate::server::Listed;

/// Numbers in the log's notes.
#[derive(Clone, Copy)]
pub enum Mark {
    /// The server's `seq` up to which its sessions have been listed.
    Listed,
    /// The highest `seq` that the server has on record for this machine.
    Known,
    /// The log's position up to which its revisions have been noted.
    Noted,
    /// A digest of the store's columns.
    Columns,
}

/// The version of a session that this machine and the server last agreed on.
#[derive(Clone, PartialEq, Message)]
pub struct Base {
    /// It ends with that version.
    #[prost(sfixed64, repeated, tag = "1")]
    pub lineage: Vec<i64>,
    /// The number and version of the server's latest change. It is another version if the server has lost the base.
    #[prost(int64, tag = "2")]
    pub number: i64,
    #[prost(sfixed64, tag = "3")]
    pub on_server: i64,
    #[prost(bool, tag = "4")]
    pub is_deleted: bool,
    /// Digests of the version, as this store holds it.
    #[prost(sfixed64, repeated, tag = "5")]
    pub messages: Vec<i64>,
    #[prost(btree_map = "string, sfixed64", tag = "6")]
    pub groups: GroupDigests,
    #[prost(string, optional, tag = "7")]
    pub parent: Option<String>,
    /// Columns for which the server has values and this store has no place, as `table.column`.
    #[prost(string, repeated, tag = "8")]
    pub lacking: Vec<String>,
    /// The number of the session's latest revision in the history at that time.
    #[prost(int64, tag = "9")]
    pub revision: i64,
    /// The number of the server's last whole change.
    #[prost(int64, tag = "10")]
    pub whole_number: i64,
    /// This machine sent its first version.
    #[prost(bool, tag = "11")]
    pub began_here: bool,
    /// The store has lost part of it unseen, so what it lacks was not removed on purpose.
    #[prost(bool, tag = "12")]
    pub was_lost: bool,
}

impl Base {
    pub fn version(&self) -> i64 {
        self.lineage.last().copied().unwrap_or(0)
    }

    pub fn is_on_server(&self) -> bool {
        self.on_server == self.version()
    }
}

/// A row with work to do.
pub struct Pending {
    pub key: Vec<u8>,
    /// None until the session has been read once.
    pub id: Option<String>,
    pub base: Option<Base>,
    /// Its place in the order of the work.
    pub order: i64,
    /// Of all its changes on the server.
    pub bytes: u64,
    /// Read all of it from the server, and replace it there if that fails.
    pub verify: bool,
}

pub struct Held {
    pub session: String,
    pub why: String,
}

fn note(mark: Mark) -> &'static str {
    ["sync listed", "sync known", "sync noted", "sync columns"][mark as usize]
}

pub fn mark(log: &Log, mark: Mark) -> Result<i64> {
    Ok(log.note(note(mark))?.and_then(|text| text.parse().ok()).unwrap_or(0))
}

pub fn set_mark(log: &Log, mark: Mark, value: i64) -> Result<()> {
    log.set_note(note(mark), &value.to_string())
}

/// Notes each session that has new revisions as one to send.
pub fn note_revisions(log: &Log, key: &Key) -> Result<bool> {
    let revisions = log.revisions_after(mark(log, Mark::Noted)?, 4096)?;
    let Some(last) = revisions.last() else { return Ok(false) };
    log.transaction(|| {
        for revision in &revisions {
            log.run(
                "INSERT INTO synced (key, id, to_send) VALUES (?1, ?2, ?3)
                 ON CONFLICT (key) DO UPDATE SET id = ?2, to_send = ?3",
                (key.hide(&revision.session), &revision.session, revision.position),
            )?;
        }
        set_mark(log, Mark::Noted, last.position).map(|()| true)
    })
}

/// Notes each session of which the server has another version as one to fetch.
pub fn note_listed(log: &Log, listed: &[Listed], seq: i64) -> Result<()> {
    log.transaction(|| {
        for it in listed {
            log.run(
                "INSERT INTO synced (key, to_fetch, bytes) VALUES (?1, ?3, ?4) ON CONFLICT (key) DO UPDATE
                 SET bytes = ?4, to_fetch = iif(version = ?2, to_fetch, ?3), held = iif(version = ?2, held, NULL)",
                (&it.key, it.version, it.seq, it.bytes),
            )?;
        }
        set_mark(log, Mark::Listed, seq)
    })
}

fn pending(log: &Log, order: &str, condition: &str, params: impl Params) -> Result<Vec<Pending>> {
    let mut select = log.conn.prepare_cached(&format!(
        "SELECT key, id, base, {order}, bytes, verify FROM synced
         WHERE ({order}, key) > (?1, ?2) AND {order} NOT NULL AND held IS NULL {condition} ORDER BY {order}, key LIMIT 64"
    ))?;
    let rows = select.query_map(params, |row| {
        Ok(Pending {
            key: row.get(0)?,
            id: row.get(1)?,
            base: row.get::<_, Option<Vec<u8>>>(2)?.and_then(|bytes| Base::decode(&*bytes).ok()),
            order: row.get(3)?,
            bytes: row.get::<_, i64>(4)?.unsigned_abs(),
            verify: row.get(5)?,
        })
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// The order and the key of the last row that was looked at.
pub type Cursor = (i64, Vec<u8>);

pub fn to_fetch(log: &Log, (order, key): &Cursor) -> Result<Vec<Pending>> {
    pending(log, "to_fetch", "", (order, key))
}

/// A session is sent only once the server's version of it has been merged.
pub fn to_send(log: &Log, (order, key): &Cursor) -> Result<Vec<Pending>> {
    pending(log, "to_send", "AND to_fetch IS NULL", (order, key))
}

pub fn base(log: &Log, id: &str) -> Result<Option<Base>> {
    let mut select =
        log.conn.prepare_cached("SELECT base FROM synced WHERE id = ?1 AND base NOT NULL")?;
    let bytes: Option<Vec<u8>> = select.query_one([id], |row| row.get(0)).optional()?;
    Ok(bytes.and_then(|bytes| Base::decode(&*bytes).ok()))
}

pub fn set_base(log: &Log, key: &[u8], id: &str, base: &Base) -> Result<()> {
    log.run(
        "UPDATE synced SET id = ?2, version = ?3, parent = ?4, base = ?5 WHERE key = ?1",
        (key, id, base.on_server, &base.parent, base.encode_to_vec()),
    )
}

pub fn set_id(log: &Log, key: &[u8], id: &str) -> Result<()> {
    log.run("UPDATE synced SET id = ?2 WHERE key = ?1 AND id IS NULL", (key, id))
}

/// A merge may have left something of this machine's to send.
pub fn fetched(log: &Log, key: &[u8]) -> Result<()> {
    log.run(
        "UPDATE synced SET to_fetch = NULL, verify = 0, to_send = iif(id NOT NULL, coalesce(to_send, 0), NULL) WHERE key = ?1",
        [key],
    )
}

pub fn sent(log: &Log, key: &[u8]) -> Result<()> {
    log.run("UPDATE synced SET to_send = NULL WHERE key = ?1", [key])
}

pub fn must_fetch(log: &Log, key: &[u8]) -> Result<()> {
    log.run("UPDATE synced SET to_fetch = coalesce(to_fetch, 0) WHERE key = ?1", [key])
}

pub fn is_to_fetch(log: &Log, id: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM synced WHERE id = ?1 AND to_fetch NOT NULL AND held IS NULL";
    Ok(log.conn.prepare_cached(sql)?.exists([id])?)
}

/// The sessions whose parent this is on the server.
pub fn children(log: &Log, id: &str) -> Result<Vec<String>> {
    let mut select = log.conn.prepare_cached("SELECT id FROM synced WHERE parent = ?1")?;
    Ok(select.query_map([id], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// Leaves a session alone until it changes on the server, or until [`release_held`].
pub fn hold(log: &Log, key: &[u8], why: &Error) -> Result<()> {
    log.run("UPDATE synced SET held = ?2 WHERE key = ?1", (key, &why.message))
}

pub fn release_held(log: &Log) -> Result<()> {
    log.run("UPDATE synced SET held = NULL WHERE held NOT NULL", [])
}

pub fn held(log: &Log) -> Result<Vec<Held>> {
    let mut select = log.conn.prepare_cached(
        "SELECT coalesce(id, 'stored as ' || lower(hex(key))), held FROM synced WHERE held NOT NULL ORDER BY key",
    )?;
    let rows = select.query_map([], |row| Ok(Held { session: row.get(0)?, why: row.get(1)? }))?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// How many sessions there are to send, and to fetch.
pub fn counts(log: &Log) -> Result<(u64, u64)> {
    let sql = "SELECT (SELECT count(*) FROM (SELECT id FROM synced WHERE to_send NOT NULL UNION
             SELECT s.id FROM revisions r JOIN sessions s ON s.key = r.session WHERE position > ?1)),
         (SELECT count(*) FROM synced WHERE to_fetch NOT NULL)";
    let (send, fetch): (i64, i64) =
        log.conn.prepare_cached(sql)?.query_one([mark(log, Mark::Noted)?], |row| row.try_into())?;
    Ok((send.unsigned_abs(), fetch.unsigned_abs()))
}

/// For a server that may have lost anything: each session is looked up there again.
pub fn doubt_server(log: &Log) -> Result<()> {
    log.transaction(|| {
        log.run("UPDATE synced SET to_fetch = coalesce(to_fetch, 0), held = NULL", [])?;
        set_mark(log, Mark::Listed, 0).and(set_mark(log, Mark::Known, 0))
    })
}

pub fn verify_all(log: &Log) -> Result<()> {
    log.run("UPDATE synced SET to_fetch = coalesce(to_fetch, 0), held = NULL, verify = 1", [])
}

pub fn clear(log: &Log) -> Result<()> {
    log.transaction(|| {
        log.run("DELETE FROM synced", [])?;
        [Mark::Listed, Mark::Known, Mark::Noted].into_iter().try_for_each(|it| set_mark(log, it, 0))
    })
}
