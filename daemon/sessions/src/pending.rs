//! Parks sessions that are half deleted or half imported, where nobody sees them.
//!
//! Indexing makes a long transcript too slow to write or remove in one transaction. So one short
//! write parks all of a conversation's sessions, further slices move their messages, and for an import
//! one more write shows them all. Whatever a crash leaves parked is removed: that finishes a delete and
//! undoes an import.
//!
//! A parked session is its own parent, and archived, which keeps it out of Hermes's lists too. Its
//! `source` and `model_config` stay, since the search index's triggers consult them. A row of
//! `state_meta` names the bulk write that parked it.

use base::{Result, clock};
use format::{cell, meta};
use rusqlite::Connection;

use crate::record::{self, Record, STATEMENT_BYTES, STATEMENT_ROWS, Value};
use crate::tables::Tables;
use crate::tombstones;

const KEY_PREFIX: &str = "hermesd.pending.";

/// The columns that parking overwrites, each with its value in a new session.
pub const OVERWRITTEN: [(&str, Value); 7] = [
    ("parent_session_id", Value::Null),
    ("ended_at", Value::Null),
    ("end_reason", Value::Null),
    ("title", Value::Null),
    ("session_key", Value::Null),
    ("archived", Value::Integer(0)),
    ("hidden", Value::Integer(0)),
];

pub fn park(conn: &Connection, tables: &Tables, id: &str, token: &str) -> Result<()> {
    let table = &tables.sessions;
    let mut row = Record::new(table);
    OVERWRITTEN.into_iter().for_each(|(column, value)| row.set(table, column, value));
    row.set(table, "parent_session_id", Value::text(id));
    row.set(table, "ended_at", Value::Real(clock::now()));
    row.set(table, "end_reason", Value::text("hermesd_pending"));
    row.set(table, "archived", Value::Integer(1));
    row.set(table, "hidden", Value::Integer(1));
    row.update(conn, table, id)?;
    Ok(meta::set(conn, &key(id), token)?)
}

fn key(id: &str) -> String {
    format!("{KEY_PREFIX}{id}")
}

/// Branches and other children of a removed session stay, with no parent.
pub fn detach_children(conn: &Connection, tables: &Tables, id: &str) -> Result<()> {
    record::raise_revision(conn, tables, "parent_session_id = ?1 AND id <> ?1", id)?;
    conn.prepare_cached(
        "UPDATE sessions SET parent_session_id = NULL WHERE parent_session_id = ?1 AND id <> ?1",
    )?
    .execute([id])?;
    Ok(())
}

/// Forgets that a session was parked. The caller has removed its row, or filled it in.
pub fn release(conn: &Connection, id: &str) -> Result<()> {
    Ok(meta::remove(conn, &key(id))?)
}

/// Whether the bulk write with this token has the session parked.
pub fn holds(conn: &Connection, id: &str, token: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM sessions WHERE id = ?1 AND parent_session_id = id";
    Ok(is_marked(conn, id, token)? && conn.prepare_cached(sql)?.exists([id])?)
}

/// The token under which a session is parked, if it is.
pub fn token_of(conn: &Connection, id: &str) -> Result<Option<String>> {
    match meta::get(conn, &key(id))? {
        Some(token) if holds(conn, id, &token)? => Ok(Some(token)),
        _ => Ok(None),
    }
}

fn is_marked(conn: &Connection, id: &str, token: &str) -> Result<bool> {
    Ok(meta::get(conn, &key(id))?.is_some_and(|marked| marked == token))
}

/// Every parked session, with the token that it is parked under.
pub fn all(conn: &Connection) -> Result<Vec<(String, String)>> {
    Ok(meta::with_prefix(conn, KEY_PREFIX)?)
}

pub enum Purged {
    Messages(usize),
    /// Nothing of it is left.
    Session,
}

/// Removes a few of a parked session's messages, then the gateway's records of it, then the session.
pub fn purge_some(conn: &Connection, tables: &Tables, id: &str, token: &str) -> Result<Purged> {
    if !holds(conn, id, token)? {
        // It has gone already. A session that has the id now is another one, and stays.
        if is_marked(conn, id, token)? {
            release(conn, id)?;
        }
        return Ok(Purged::Session);
    }
    let sql = "SELECT id, coalesce(octet_length(content), 0) + coalesce(octet_length(tool_calls), 0) FROM messages WHERE session_id = ?1";
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for message in conn
        .prepare_cached(sql)?
        .query_map([id], |row| Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?)))?
    {
        let (message_id, size) = message?;
        bytes += size as usize;
        if !batch.is_empty() && (batch.len() == STATEMENT_ROWS || bytes > STATEMENT_BYTES) {
            break;
        }
        batch.push(message_id);
    }
    if !batch.is_empty() {
        let sql = "DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?1))";
        let batch = serde_json::to_string(&batch)?;
        tombstones::release_tool_outputs(conn, tables, &batch)?;
        return Ok(Purged::Messages(conn.prepare_cached(sql)?.execute([batch])?));
    }
    if tombstones::retire_one(conn, tables, id)? {
        return Ok(Purged::Messages(0));
    }
    remove_row(conn, tables, id)?;
    release(conn, id)?;
    Ok(Purged::Session)
}

fn remove_row(conn: &Connection, tables: &Tables, id: &str) -> Result<()> {
    detach_children(conn, tables, id)?;
    if tables.usage.exists() {
        conn.prepare_cached("DELETE FROM session_model_usage WHERE session_id = ?1")?
            .execute([id])?;
    }
    let [prompt, tools] = ["system_prompt_hash", "tool_names"]
        .map(|column| tables.sessions.or_null("sessions", column));
    let sql = format!("DELETE FROM sessions WHERE id = ?1 RETURNING {prompt}, {tools}");
    let hashes = conn.prepare_cached(&sql)?.query_row([id], |row| {
        Ok([row.get_ref(0)?, row.get_ref(1)?].map(|hash| cell::text(hash).into_owned()))
    })?;
    if tables.shares_prompts() {
        let sql = format!(
            "DELETE FROM system_prompts WHERE hash IN (?1, ?2) \
             AND NOT EXISTS (SELECT 1 FROM sessions WHERE {prompt} = hash) AND NOT EXISTS (SELECT 1 FROM sessions WHERE {tools} = hash)"
        );
        conn.prepare_cached(&sql)?.execute(hashes)?;
    }
    Ok(())
}
