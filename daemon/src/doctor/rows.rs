//! Finds cells that do not hold what their column promises. It names rows and never changes them.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use format::python_json;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result};

/// The times that Hermes trusts: 1970 to about 2103.
pub const TIMES: RangeInclusive<f64> = 0.0..=4.2e9;

const TIME_COLUMNS: [&str; 5] =
    ["started_at", "ended_at", "last_activity_at", "last_read_at", "timestamp"];

/// Hermes passes these to SQLite's JSON functions, where one bad value fails the whole query.
const QUERIED_JSON: [&str; 2] = ["model_config", "display_metadata"];

/// Hermes reads a bad value here as no calls.
const TOOL_CALLS: &str = "tool_calls";

/// The tables that Hermes lists, resumes and counts from, each with the session that a row is of.
const TABLES: [(&str, &str); 4] = [
    ("sessions", "id"),
    ("messages", "session_id"),
    ("session_model_usage", "session_id"),
    ("system_prompts", "NULL"),
];

/// No more than this many cells are collected.
pub const MAX_CELLS: usize = 1000;

/// What a value should have been.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Time,
    Number,
    Text,
    Utf8,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BadCell {
    /// Empty for a row that sessions share.
    pub session: String,
    pub table: &'static str,
    pub row: i64,
    pub column: String,
    pub fault: Fault,
}

impl BadCell {
    /// Whether Hermes raises an error when its list, a resume, a search or its insights reads it.
    pub fn breaks_hermes(&self) -> bool {
        (self.column.as_str(), self.fault) != (TOOL_CALLS, Fault::Json)
    }
}

impl fmt::Display for BadCell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { table, row, column, .. } = self;
        let session: String = self.session.chars().take(100).collect();
        match *table {
            "sessions" => write!(formatter, "{column} of session {session}"),
            "messages" => write!(formatter, "{column} of message {row} in session {session}"),
            _ => write!(formatter, "{column} of row {row} in {table}"),
        }?;
        formatter.write_str(match self.fault {
            Fault::Time => " is not a time",
            Fault::Number => " is not a number",
            Fault::Text => " is not text",
            Fault::Utf8 => " is not valid UTF-8",
            Fault::Json => " is not valid JSON",
        })
    }
}

#[derive(Debug, Default)]
pub struct Scan {
    pub cells: BTreeSet<BadCell>,
    /// Whether every cell was read.
    pub complete: bool,
}

/// Reads rows from the newest back, each table for at most `limit`. Message times and sessions'
/// `model_config` are always checked in full: that is quick, and one of them can fail Hermes's list.
pub fn scan(conn: &Connection, limit: Option<Duration>) -> Result<Scan> {
    let mut scan = Scan { complete: true, ..Scan::default() };
    for table in TABLES {
        if !conn.table_exists(None, table.0)?
            || scan_table(conn, table, "*", "ORDER BY rowid DESC", limit, &mut scan.cells)?
        {
            continue;
        }
        scan.complete = false;
        let bad_time = format!("timestamp NOT BETWEEN {} AND {}", TIMES.start(), TIMES.end());
        let (column, condition) = match table.0 {
            "messages" => ("timestamp", bad_time.as_str()),
            "sessions" => ("model_config", "NOT json_valid(model_config)"),
            _ => continue,
        };
        scan_table(conn, table, column, &format!("WHERE {condition}"), None, &mut scan.cells)?;
    }
    Ok(scan)
}

/// Returns whether it reached the end.
fn scan_table(
    conn: &Connection,
    (table, session): (&'static str, &str),
    columns: &str,
    clause: &str,
    limit: Option<Duration>,
    cells: &mut BTreeSet<BadCell>,
) -> Result<bool> {
    let started = Instant::now();
    let mut statement =
        conn.prepare(&format!("SELECT {session}, rowid, {columns} FROM {table} {clause}"))?;
    let columns: Vec<(String, String)> = conn
        .prepare(
            "SELECT name, upper(type) FROM pragma_table_info(?1) WHERE ?2 IN ('*', name) ORDER BY cid",
        )?
        .query_map([table, columns], |row| row.try_into())?
        .collect::<Result<_>>()?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        for (at, (column, declared)) in columns.iter().enumerate() {
            let Some(fault) = fault(column, declared, row.get_ref(at + 2)?) else { continue };
            if cells.len() == MAX_CELLS {
                return Ok(false);
            }
            let session = String::from_utf8_lossy(row.get_ref(0)?.as_bytes().unwrap_or_default());
            let (session, column) = (session.into_owned(), column.clone());
            cells.insert(BadCell { session, table, row: row.get(1)?, column, fault });
        }
        if limit.is_some_and(|limit| started.elapsed() > limit) {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn fault(column: &str, declared: &str, value: ValueRef<'_>) -> Option<Fault> {
    let (valid, fault) = match value {
        ValueRef::Null => return None,
        ValueRef::Integer(time) if TIME_COLUMNS.contains(&column) => {
            (TIMES.contains(&(time as f64)), Fault::Time)
        }
        ValueRef::Real(time) if TIME_COLUMNS.contains(&column) => {
            (TIMES.contains(&time), Fault::Time)
        }
        _ if TIME_COLUMNS.contains(&column) => (false, Fault::Time),
        ValueRef::Integer(_) | ValueRef::Real(_) => return None,
        _ if matches!(declared, "INTEGER" | "REAL") => (false, Fault::Number),
        // Hermes stores bytes as a message's content when it is given bytes.
        ValueRef::Blob(_) => (declared != "TEXT" || column == "content", Fault::Text),
        ValueRef::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if QUERIED_JSON.contains(&column) => {
                (python_json::is_valid(text), Fault::Json)
            }
            Ok(text) if column == TOOL_CALLS => {
                (text.is_empty() || python_json::is_valid(text), Fault::Json)
            }
            text => (text.is_ok(), Fault::Utf8),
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
             INSERT INTO sessions VALUES ('good', 1e9, '{\"t\": NaN}', 'é', 1), ('blank', 0, '', NULL, NULL),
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
        let found: Vec<_> = scan.cells.iter().map(BadCell::to_string).collect();
        let expected = [
            "calls of session bad is not a number",
            "model_config of session bad is not valid JSON",
            "started_at of session bad is not a time",
            "title of session bad is not valid UTF-8",
            "model_config of session blank is not valid JSON",
            "timestamp of message 1 in session good is not a time",
        ];
        assert_eq!(found, expected);
        assert!(scan.complete);
        assert_eq!(orphaned_sessions(&conn).unwrap(), 1);
    }

    #[test]
    fn a_scan_that_runs_out_of_time_still_sees_every_message_time_and_model_config() {
        let scan = scan(&store(), Some(Duration::ZERO)).unwrap();
        assert!(!scan.complete);
        assert!(scan.cells.iter().any(|cell| (cell.table, cell.row) == ("messages", 1)));
        assert!(scan.cells.iter().any(|cell| cell.session == "blank"));
    }
}
