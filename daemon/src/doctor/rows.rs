//! Finds cells of `sessions` and `messages` that do not hold what their column promises.
//! It names rows and never changes them.

use std::{
    collections::BTreeSet,
    ops::RangeInclusive,
    time::{Duration, Instant},
};

use rusqlite::{Connection, Result, types::ValueRef};
use serde::de::IgnoredAny;

/// The times that Hermes trusts: 1970 to about 2103.
const TIMES: RangeInclusive<f64> = 0.0..=4.2e9;

const TIME_COLUMNS: [&str; 5] =
    ["started_at", "ended_at", "last_activity_at", "last_read_at", "timestamp"];
const JSON_COLUMNS: [&str; 2] = ["model_config", "tool_calls"];

/// No more than this many cells are collected.
pub const MAX_CELLS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BadCell {
    pub session: String,
    /// `None` for a cell of the session's own row.
    pub message: Option<i64>,
    pub column: String,
    pub fault: &'static str,
}

#[derive(Debug, Default)]
pub struct Scan {
    pub cells: BTreeSet<BadCell>,
    /// Whether every cell was read.
    pub complete: bool,
}

/// Reads rows from the newest back, each table for at most `limit`. Message times are always
/// checked in full, since an index holds them.
pub fn scan(conn: &Connection, limit: Option<Duration>) -> Result<Scan> {
    let mut cells = BTreeSet::new();
    let sessions = scan_table(conn, "sessions", "id, NULL", limit, &mut cells)?;
    let messages = scan_table(conn, "messages", "session_id, id", limit, &mut cells)?;
    if !messages {
        let mut times = conn.prepare(
            "SELECT session_id, id, timestamp FROM messages WHERE timestamp NOT BETWEEN ?1 AND ?2 LIMIT ?3",
        )?;
        let mut rows =
            times.query((TIMES.start(), TIMES.end(), (MAX_CELLS - cells.len()) as i64))?;
        while let Some(row) = rows.next()? {
            cells.extend(bad_cell(row, 2, "timestamp", "REAL")?);
        }
    }
    Ok(Scan { cells, complete: sessions && messages })
}

/// Returns whether it reached the end.
fn scan_table(
    conn: &Connection,
    table: &str,
    identity: &str,
    limit: Option<Duration>,
    cells: &mut BTreeSet<BadCell>,
) -> Result<bool> {
    let started = Instant::now();
    let columns: Vec<(String, String)> = conn
        .prepare("SELECT name, upper(type) FROM pragma_table_info(?1) ORDER BY cid")?
        .query_map([table], |row| row.try_into())?
        .collect::<Result<_>>()?;
    let mut statement =
        conn.prepare(&format!("SELECT {identity}, * FROM {table} ORDER BY rowid DESC"))?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        for (at, (column, declared)) in columns.iter().enumerate() {
            if cells.len() == MAX_CELLS {
                return Ok(false);
            }
            cells.extend(bad_cell(row, at + 2, column, declared)?);
        }
        if limit.is_some_and(|limit| started.elapsed() > limit) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn bad_cell(
    row: &rusqlite::Row<'_>,
    at: usize,
    column: &str,
    declared: &str,
) -> Result<Option<BadCell>> {
    let Some(fault) = fault(column, declared, row.get_ref(at)?) else { return Ok(None) };
    let session =
        String::from_utf8_lossy(row.get_ref(0)?.as_bytes().unwrap_or_default()).into_owned();
    Ok(Some(BadCell { session, message: row.get(1)?, column: column.to_owned(), fault }))
}

fn fault(column: &str, declared: &str, value: ValueRef<'_>) -> Option<&'static str> {
    let (valid, fault) = match value {
        ValueRef::Null => return None,
        ValueRef::Integer(time) if TIME_COLUMNS.contains(&column) => {
            (TIMES.contains(&(time as f64)), "is not a time")
        }
        ValueRef::Real(time) if TIME_COLUMNS.contains(&column) => {
            (TIMES.contains(&time), "is not a time")
        }
        _ if TIME_COLUMNS.contains(&column) => (false, "is not a time"),
        ValueRef::Integer(_) | ValueRef::Real(_) => return None,
        _ if matches!(declared, "INTEGER" | "REAL") => (false, "is not a number"),
        // Hermes stores bytes as a message's content when it is given bytes.
        ValueRef::Blob(_) => (declared != "TEXT" || column == "content", "is not text"),
        ValueRef::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if JSON_COLUMNS.contains(&column) && !text.is_empty() => {
                (serde_json::from_str::<IgnoredAny>(text).is_ok(), "is not valid JSON")
            }
            text => (text.is_ok(), "is not valid UTF-8"),
        },
    };
    (!valid).then_some(fault)
}

/// How many session ids have messages but no row in `sessions`.
pub fn orphaned_sessions(conn: &Connection) -> Result<i64> {
    conn.query_row(
        "SELECT count(*) FROM (SELECT DISTINCT session_id FROM messages) AS m
         WHERE NOT EXISTS (SELECT 1 FROM sessions WHERE id = m.session_id)",
        [],
        |row| row.get(0),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store() -> Connection {
        let conn = Connection::open_in_memory().unwrap();
        conn.execute_batch(
            "CREATE TABLE sessions (id TEXT PRIMARY KEY, started_at REAL, model_config TEXT, title TEXT, calls INTEGER);
             CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, content TEXT, timestamp REAL);
             INSERT INTO sessions VALUES ('good', 1e9, '{}', 'é', 1), ('blank', 0, '', NULL, NULL),
                 ('bad', 'yesterday', '{oops', CAST(x'61c3' AS TEXT), 'many');
             INSERT INTO messages VALUES (1, 'good', 'late', 1e250), (2, 'good', char(0) || 'json:[]', 1e9),
                 (3, 'gone', x'ff', 1e9);",
        )
        .unwrap();
        conn
    }

    #[test]
    fn names_each_bad_cell_and_no_other() {
        let conn = store();
        let scan = scan(&conn, None).unwrap();
        let found: Vec<_> = scan
            .cells
            .iter()
            .map(|c| (c.session.as_str(), c.message, c.column.as_str(), c.fault))
            .collect();
        let expected = [
            ("bad", None, "calls", "is not a number"),
            ("bad", None, "model_config", "is not valid JSON"),
            ("bad", None, "started_at", "is not a time"),
            ("bad", None, "title", "is not valid UTF-8"),
            ("good", Some(1), "timestamp", "is not a time"),
        ];
        assert_eq!(found, expected);
        assert!(scan.complete);
        assert_eq!(orphaned_sessions(&conn).unwrap(), 1);
    }

    #[test]
    fn a_scan_that_runs_out_of_time_still_sees_every_message_time() {
        let scan = scan(&store(), Some(Duration::ZERO)).unwrap();
        assert!(!scan.complete);
        assert!(scan.cells.iter().any(|cell| cell.message == Some(1)));
    }
}
