//! The second stage of a rebuild: frees the pages of discarded indexes.

use std::time::{Duration, Instant};

use rusqlite::{Connection, Result};

use super::editing_schema;
use crate::meta;
use crate::schema::{self, quoted};

/// Hermes's own name for such tables, so that it can finish the work if the daemon is removed.
pub const PREFIX: &str = "fts_v22_trash_";

/// In `state_meta` from [`abandon`] until [`reclaimed`].
pub(super) const ABANDONED: &str = "hermesd.fts_pages_abandoned";

/// Rows are about a page each.
const ROWS_PER_STATEMENT: usize = 64;

pub fn tables(conn: &Connection) -> Result<Vec<String>> {
    conn.prepare_cached(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB ?1 || '*'",
    )?
    .query_map([PREFIX], |row| row.get(0))?
    .collect()
}

/// Deletes rows of the `sound` tables for about `budget`. Returns whether any of them is left.
///
/// Only for sound tables: a damaged one may point at pages that belong to the transcript, and
/// deleting from it would free those.
pub fn step(conn: &Connection, sound: &[String], budget: Duration) -> Result<bool> {
    let started = Instant::now();
    for name in tables(conn)?.into_iter().filter(|name| sound.contains(name)) {
        let table = quoted(&name);
        let key: Vec<String> = conn
            .prepare("SELECT name FROM pragma_table_info(?1) WHERE pk > 0 ORDER BY pk")?
            .query_map([&name], |row| row.get::<_, String>(0).map(|column| quoted(&column)))?
            .collect::<Result<_>>()?;
        let key = if key.is_empty() { "rowid".to_owned() } else { key.join(", ") };
        let mut delete = conn.prepare(&format!(
            "DELETE FROM {table} WHERE ({key}) IN (SELECT {key} FROM {table} LIMIT {ROWS_PER_STATEMENT})"
        ))?;
        while delete.execute([])? > 0 {
            if started.elapsed() >= budget {
                return Ok(true);
            }
        }
        conn.execute_batch(&format!("DROP TABLE {table}"))?;
        meta::remove(conn, &format!("fts_teardown_{name}_progress"))?;
    }
    Ok(false)
}

/// Forgets the tables without reading them. Their pages are lost until the next `VACUUM`.
///
/// The caller supplies the transaction.
pub fn abandon(conn: &Connection) -> Result<()> {
    editing_schema(conn, || {
        conn.execute("DELETE FROM sqlite_master WHERE tbl_name GLOB ?1 || '*'", [PREFIX])?;
        meta::set_number(conn, ABANDONED, 1)?;
        // Other connections reload the schema only when this counter moves.
        conn.pragma_update(None, "schema_version", (schema::cookie(conn)? as i32).wrapping_add(1))
    })
}

/// Call it after a `VACUUM`.
pub fn reclaimed(conn: &Connection) -> Result<()> {
    if meta::number(conn, ABANDONED)?.is_some() { meta::remove(conn, ABANDONED) } else { Ok(()) }
}

/// The size of everything but the discarded tables, found without reading those.
pub fn bytes_outside(conn: &Connection) -> Result<u64> {
    let bytes: f64 = conn.query_row(
        "SELECT total((SELECT pgsize FROM dbstat('main', 1) AS d WHERE d.name = m.name))
         FROM sqlite_master AS m WHERE m.rootpage > 0 AND m.tbl_name NOT GLOB ?1 || '*'",
        [PREFIX],
        |row| row.get(0),
    )?;
    Ok(bytes as u64)
}
