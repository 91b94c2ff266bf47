//! `state_meta`, the table of keys and values that Hermes and the daemon share.

use rusqlite::{Connection, OptionalExtension, Result};

use crate::schema::exists;

/// A number in `state_meta`, read as Hermes's triggers read it.
pub fn number(conn: &Connection, key: &str) -> Result<Option<i64>> {
    if !exists(conn, "state_meta")? {
        return Ok(None);
    }
    conn.prepare_cached(
        "SELECT coalesce(CAST(value AS INTEGER), 0) FROM state_meta WHERE key = ?1",
    )?
    .query_row([key], |row| row.get(0))
    .optional()
}

pub fn set_number(conn: &Connection, key: &str, value: i64) -> Result<()> {
    conn.prepare_cached(
        "INSERT INTO state_meta (key, value) VALUES (?1, ?2)
         ON CONFLICT (key) DO UPDATE SET value = excluded.value",
    )?
    .execute([key, &value.to_string()])
    .map(drop)
}

pub fn remove(conn: &Connection, key: &str) -> Result<()> {
    conn.prepare_cached("DELETE FROM state_meta WHERE key = ?1")?.execute([key]).map(drop)
}
