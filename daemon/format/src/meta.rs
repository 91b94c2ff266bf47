//! `state_meta`, the table of keys and values that Hermes and the daemon share.

use std::ops::RangeInclusive;

use rusqlite::{Connection, OptionalExtension, Result};

use crate::{cell, schema};

pub fn has_table(conn: &Connection) -> Result<bool> {
    schema::exists(conn, "state_meta")
}

/// For the databases in which Hermes makes none.
pub fn create_table(conn: &Connection) -> Result<()> {
    conn.execute_batch("CREATE TABLE state_meta (key TEXT PRIMARY KEY, value TEXT)")
}

/// A value as text, which is empty for NULL.
pub fn get(conn: &Connection, key: &str) -> Result<Option<String>> {
    conn.prepare_cached("SELECT value FROM state_meta WHERE key = ?1")?
        .query_row([key], |row| Ok(cell::text(row.get_ref(0)?).into_owned()))
        .optional()
}

/// A number, read as Hermes's triggers read it. `None` also if there is no table.
pub fn number(conn: &Connection, key: &str) -> Result<Option<i64>> {
    if !has_table(conn)? {
        return Ok(None);
    }
    conn.prepare_cached(
        "SELECT coalesce(CAST(value AS INTEGER), 0) FROM state_meta WHERE key = ?1",
    )?
    .query_row([key], |row| row.get(0))
    .optional()
}

/// The same as an SQL expression, for a trigger. It is -1 if there is no such key.
pub(crate) fn number_sql(key: &'static str) -> String {
    format!("coalesce((SELECT CAST(value AS INTEGER) FROM state_meta WHERE key = '{key}'), -1)")
}

/// The rest of each key that starts with `prefix`, and its value. The prefix ends with a dot.
pub fn with_prefix(conn: &Connection, prefix: &str) -> Result<Vec<(String, String)>> {
    conn.prepare_cached(
        "SELECT substr(key, length(?1) + 1), coalesce(value, '') FROM state_meta
         WHERE key > ?1 AND key < rtrim(?1, '.') || '/'",
    )?
    .query_map([prefix], |row| row.try_into())?
    .collect()
}

pub fn set(conn: &Connection, key: &str, value: &str) -> Result<()> {
    conn.prepare_cached(
        "INSERT INTO state_meta (key, value) VALUES (?1, ?2)
         ON CONFLICT (key) DO UPDATE SET value = excluded.value",
    )?
    .execute([key, value])
    .map(drop)
}

pub fn set_number(conn: &Connection, key: &str, value: i64) -> Result<()> {
    set(conn, key, &value.to_string())
}

pub fn remove(conn: &Connection, key: &str) -> Result<()> {
    conn.prepare_cached("DELETE FROM state_meta WHERE key = ?1")?.execute([key]).map(drop)
}

/// Looks at the `oldest` rows with this prefix, and removes those whose value starts with a number outside
/// `valid`. The table's `newest` rows always stay.
pub fn remove_expired(
    conn: &Connection,
    prefix: &str,
    valid: RangeInclusive<f64>,
    oldest: i64,
    newest: i64,
) -> Result<()> {
    // Rowids follow the order of arrival. The `+` keeps SQLite from sorting the key index instead.
    conn.prepare_cached(
        "DELETE FROM state_meta WHERE CAST(value AS REAL) NOT BETWEEN ?2 AND ?3 AND rowid IN
           (SELECT rowid FROM state_meta WHERE +key > ?1 AND +key < rtrim(?1, '.') || '/'
              AND rowid <= (SELECT max(rowid) FROM state_meta) - ?5 ORDER BY rowid LIMIT ?4)",
    )?
    .execute((prefix, valid.start(), valid.end(), oldest, newest))
    .map(drop)
}
