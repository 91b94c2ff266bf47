//! What stands in the way of removing a session.

use base::{Result, clock};
use rusqlite::Connection;

use crate::filter::SpareReason;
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

/// How many message rows these sessions have. `message_count` leaves some out.
pub fn count_messages(conn: &Connection, ids: &[String]) -> Result<i64> {
    let mut count = conn.prepare_cached("SELECT count(*) FROM messages WHERE session_id = ?1")?;
    ids.iter().map(|id| Ok(count.query_row([id], |row| row.get::<_, i64>(0))?)).sum()
}
