//! What stands in the way of removing a session.

use std::collections::HashSet;

use base::{Result, clock};
use rusqlite::Connection;
use store::Store;

use crate::filter::SpareReason;
use crate::session;
use crate::tables::{GATEWAY_WORK, Tables};

/// Hermes's own leases, by table and the column that names the session. They expire after five minutes.
const LEASES: [(&str, &str); 2] =
    [("compression_locks", "session_id"), ("session_turn_leases", "conversation_id")];

pub fn obstacle(conn: &Connection, tables: &Tables, ids: &[String]) -> Result<Option<SpareReason>> {
    let present = |(table, _): &(&str, &str)| tables.schema.has(table);
    for (table, column) in LEASES.into_iter().filter(present) {
        let mut held = conn.prepare_cached(&format!(
            "SELECT 1 FROM {table} WHERE {column} = ?1 AND expires_at BETWEEN ?2 AND 4.2e9"
        ))?;
        for id in ids {
            if held.exists((id, clock::now()))? {
                return Ok(Some(SpareReason::InUse));
            }
        }
    }
    for (table, column) in GATEWAY_WORK.into_iter().filter(present) {
        let mut unsettled = conn.prepare_cached(&format!(
            "SELECT 1 FROM {table} WHERE {column} = ?1 AND status IS NOT 'terminal'"
        ))?;
        for id in ids {
            if unsettled.exists([id])? {
                return Ok(Some(SpareReason::GatewayHistory));
            }
        }
    }
    Ok(None)
}

/// Sources whose process holds one chat open in front of its user. A gateway stays connected for months.
const INTERACTIVE: [&str; 4] = ["cli", "tui", "acp", "desktop"];

/// A turn that has been silent for this many seconds has failed.
const LONGEST_SILENCE: f64 = 86_400.0;

/// Whether a running Hermes has this session open, and would bring it back with its next write.
pub fn is_open(
    conn: &Connection,
    tables: &Tables,
    store: &Store,
    leased: &HashSet<String>,
    id: &str,
) -> Result<bool> {
    let is_leased = leased.contains(id);
    if !is_leased && !store.is_open_in_a_client(id) {
        return Ok(false);
    }
    let session = session::get(conn, tables, id)?;
    let mut answered = conn.prepare_cached(
        "SELECT 1 FROM messages WHERE id = (SELECT max(id) FROM messages WHERE session_id = ?1)
           AND role = 'assistant' AND coalesce(tool_calls, '') = ''",
    )?;
    let in_a_turn = !answered.exists([id])?
        && session.last_active.is_some_and(|active| active > clock::now() - LONGEST_SILENCE);
    Ok(!session.ended && (is_leased || in_a_turn || INTERACTIVE.contains(&&*session.source)))
}

/// How many message rows these sessions have. `message_count` leaves some out.
pub fn count_messages(conn: &Connection, ids: &[String]) -> Result<i64> {
    let mut count = conn.prepare_cached("SELECT count(*) FROM messages WHERE session_id = ?1")?;
    ids.iter().map(|id| Ok(count.query_row([id], |row| row.get::<_, i64>(0))?)).sum()
}
