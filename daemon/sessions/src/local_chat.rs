//! Schema 32's local chats, which go on through a reset.
//!
//! The gateway keeps a record of each in `state_meta`, under the id of its first session. The record
//! lists every session that a reset or a compression has added. Hermes cannot continue a chat that
//! lacks one of them, so it lists, deletes and prunes them as one.

use base::Result;
use format::{meta, python_json};
use rusqlite::Connection;
use serde_json::Value;

use crate::lineage::CARRIED_ON;
use crate::session::{self, Session};
use crate::tables::Tables;

pub const RECORD: &str = "gateway.local_policy.v1:";

/// The record that is kept under this id, or null.
pub fn record(conn: &Connection, first_id: &str) -> Result<Value> {
    let text = meta::get(conn, &format!("{RECORD}{first_id}"))?;
    Ok(text.and_then(|text| python_json::parse(&text)).unwrap_or_default())
}

/// The ids in the local chat of this session, oldest first. Empty if it is in none.
pub fn ids(conn: &Connection, tables: &Tables, session: &Session) -> Result<Vec<String>> {
    if !tables.has_gateway_work() {
        return Ok(Vec::new());
    }
    // A later session has the first one's id as its chat id.
    for first_id in [&session.id, &session.chat_id] {
        let record = record(conn, first_id)?;
        let Some(lineage) = record["lineage"].as_array() else { continue };
        let later = lineage.iter().filter_map(Value::as_str).filter(|id| id != first_id);
        let ids: Vec<_> = [first_id.as_str()].into_iter().chain(later).map(str::to_owned).collect();
        if ids.contains(&session.id) {
            return Ok(ids);
        }
    }
    Ok(Vec::new())
}

/// Whether a reset has moved the local chat on from the conversation that starts at `root`.
pub fn has_moved_on(conn: &Connection, tables: &Tables, root: &Session) -> Result<bool> {
    for id in ids(conn, tables, root)?.iter().rev().take_while(|id| **id != root.id) {
        if session::find(conn, tables, id)?.is_some_and(|later| !CARRIED_ON(&later)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The other sessions in the local chat of this one.
pub fn others(conn: &Connection, tables: &Tables, session: &Session) -> Result<Vec<Session>> {
    let ids = ids(conn, tables, session)?.into_iter().filter(|id| *id != session.id);
    ids.filter_map(|id| session::find(conn, tables, &id).transpose()).collect()
}
