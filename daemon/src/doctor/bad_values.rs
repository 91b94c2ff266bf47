//! Replaces the values that `rows` finds with ones that Hermes can read, after saving the old ones.

use std::path::PathBuf;
use std::sync::Arc;

use base::{Cancel, Result, clock, files};
use format::schema::quoted;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, OptionalExtension};
use serde_json::json;
use store::{Store, Who, checks};

use super::rows::{self, BadCell, Fault, TIMES};

/// Returns how many values were replaced, and the file that has the old ones. It takes the first
/// [`rows::MAX_CELLS`].
pub fn replace(store: &Arc<Store>, cancel: &Cancel) -> Result<(usize, PathBuf)> {
    let found = checks::long_read(store, "a check of the rows", cancel, |conn| {
        let cells = rows::scan(conn, None)?.cells.into_iter();
        let found = cells.map(|cell| Ok((saved_form(conn, &cell)?, cell)));
        found.collect::<rusqlite::Result<Vec<_>>>()
    })?;
    let path = store.rescue_path(".values.jsonl")?;
    let lines: String = found.iter().flat_map(|(old, _)| old).map(String::as_str).collect();
    files::replace(&path, lines.as_bytes())?;
    let who = Who::daemon("replacing bad values").until(cancel);
    let replaced = store.write_slice(who, move |conn| {
        // A session's id and the references to it change together.
        conn.execute_batch("PRAGMA defer_foreign_keys = ON")?;
        let mut replaced = 0;
        for (saved, cell) in &found {
            // A value that has changed since is not the one that was saved.
            if saved.is_some() && saved_form(conn, cell)? == *saved {
                let sql = format!(
                    "UPDATE {} SET {} = ?2 WHERE rowid = ?1",
                    cell.table,
                    quoted(&cell.column)
                );
                replaced += conn.execute(&sql, (cell.row, replacement(conn, cell)?))?;
            }
        }
        Ok(replaced)
    })?;
    Ok((replaced, path))
}

/// One line of JSON, or `None` if the row is gone. `sql` is the exact value as an SQL expression.
fn saved_form(conn: &Connection, cell: &BadCell) -> rusqlite::Result<Option<String>> {
    let BadCell { table, row, session, .. } = cell;
    let column = quoted(&cell.column);
    let sql = format!(
        "SELECT CAST({column} AS BLOB),
                iif(typeof({column}) = 'text', 'CAST(X''' || hex({column}) || ''' AS TEXT)', quote({column}))
         FROM {table} WHERE rowid = ?1 AND {column} IS NOT NULL"
    );
    let old: Option<(Vec<u8>, String)> =
        conn.query_row(&sql, [row], |it| it.try_into()).optional()?;
    Ok(old.map(|(bytes, sql)| {
        let (column, text) = (&cell.column, String::from_utf8_lossy(&bytes));
        let line = json!({
            "table": table, "rowid": row, "session": session, "column": column, "text": text, "sql": sql,
        });
        format!("{line}\n")
    }))
}

fn replacement(conn: &Connection, cell: &BadCell) -> rusqlite::Result<Value> {
    let (table, column) = (cell.table, quoted(&cell.column));
    Ok(match cell.fault {
        Fault::Time => Value::Real(nearest_time(conn, cell)?),
        Fault::Json => Value::Null,
        Fault::Number => {
            let default: Option<String> = conn.query_row(
                "SELECT coalesce(dflt_value, iif(\"notnull\", '0', NULL)) FROM pragma_table_info(?1) WHERE name = ?2",
                (table, &cell.column),
                |row| row.get(0),
            )?;
            default.and_then(|text| text.parse().ok()).map_or(Value::Null, Value::Real)
        }
        Fault::Text | Fault::Utf8 => {
            let sql = format!("SELECT {column} FROM {table} WHERE rowid = ?1");
            let text = conn.query_row(&sql, [cell.row], |row| {
                Ok(String::from_utf8_lossy(row.get_ref(0)?.as_bytes()?).into_owned())
            })?;
            match rows::fault(&cell.column, "TEXT", ValueRef::Text(text.as_bytes())) {
                None => Value::Text(text),
                Some(_) => Value::Null,
            }
        }
    })
}

/// For a message, the time of the one before it. For a session's start, that of its first message,
/// and for its other times that of its last. Without such a message it is now, which no prune takes.
fn nearest_time(conn: &Connection, cell: &BadCell) -> rusqlite::Result<f64> {
    let order = match (cell.table, cell.column.as_str()) {
        ("messages", _) => format!("id > {0}, abs(id - {0})", cell.row),
        (_, "started_at") => "timestamp".to_owned(),
        _ => "timestamp DESC".to_owned(),
    };
    let sql = format!(
        "SELECT timestamp FROM messages WHERE session_id = ?1 AND timestamp BETWEEN ?2 AND ?3 ORDER BY {order} LIMIT 1"
    );
    let time = conn.query_row(&sql, (&cell.session, TIMES.start(), TIMES.end()), |row| row.get(0));
    Ok(time.optional()?.unwrap_or_else(clock::now))
}
