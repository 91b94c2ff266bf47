//! Reads a session cell for cell, in a form that holds in any store: by column name, with its prompt as
//! text, and without the cells that have their column's default. A migration that adds columns therefore
//! changes nothing here. `apply` is the way back.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use base::Result;
use format::cell;
use rusqlite::{Connection, Params};
use sha2::{Digest, Sha256};

pub use crate::record::Value;
use crate::tables::{Column, ColumnKind, Table, Tables};
use crate::{local_chat, pending, tombstones};

/// A message, or a *head*: all of a session but its messages. In a head, the rows of other tables have
/// names with slashes, such as `usage/0/model`.
pub type Row = BTreeMap<String, Value>;

/// Starts the names of the rows of `session_model_usage`.
pub(crate) const USAGE: &str = "usage/";

/// Start the names of what schema 32's gateway needs to reach a session: its rows of `state_meta`, and
/// those of `gateway_routing`.
pub(crate) const GATEWAY: &str = "gateway/";
pub(crate) const GATEWAY_META: &str = "gateway/meta/";
pub(crate) const GATEWAY_ROUTE: &str = "gateway/route/";

/// In a head it holds no hash. It only says that the prompt was kept in `system_prompts`.
pub(crate) const PROMPT_HASH: &str = "system_prompt_hash";

/// Columns that name a message in one store, and say nothing about it.
const LOCAL_NAMES: [&str; 2] = ["id", "message_uid"];

pub fn text<'a>(row: &'a Row, name: &str) -> Option<&'a str> {
    match row.get(name)? {
        Value::Text(text) => Some(text),
        _ => None,
    }
}

/// The head of a session, unless it is missing or parked.
pub fn head(conn: &Connection, tables: &Tables, id: &str) -> Result<Option<Row>> {
    bare_head(conn, id)?.map(|bare| complete_head(conn, tables, id, bare)).transpose()
}

/// The part of [`head`] that is quick enough to read at every commit.
pub fn bare_head(conn: &Connection, id: &str) -> Result<Option<Row>> {
    let Some(mut head) = rows(conn, "SELECT * FROM main.sessions WHERE id = ?1", [id])?.pop()
    else {
        return Ok(None);
    };
    if text(&head, "parent_session_id") == Some(id) && pending::token_of(conn, id)?.is_some() {
        return Ok(None);
    }
    head.remove("id");
    let hashes = [
        (head.remove(PROMPT_HASH), "system_prompt"),
        (head.get("tool_names").cloned(), "tool_names"),
    ];
    for (hash, column) in hashes {
        if let Some(hash) = hash
            && conn.table_exists(Some("main"), "system_prompts")?
            && let Some((_, prompt)) =
                rows(conn, "SELECT prompt FROM main.system_prompts WHERE hash = ?1", [hash])?
                    .pop()
                    .and_then(|mut row| row.pop_first())
        {
            head.insert(column.to_owned(), prompt);
            head.extend(
                (column == "system_prompt").then(|| (PROMPT_HASH.to_owned(), Value::Integer(1))),
            );
        }
    }
    if conn.table_exists(Some("main"), "session_model_usage")? {
        let sql = "SELECT * FROM main.session_model_usage WHERE session_id = ?1 ORDER BY rowid";
        let mut usage = rows(conn, sql, [id])?;
        usage.iter_mut().for_each(|row| _ = row.remove("session_id"));
        nest(&mut head, USAGE, usage);
    }
    Ok(Some(head))
}

/// Makes a [`head`] of a [`bare_head`].
pub fn complete_head(conn: &Connection, tables: &Tables, id: &str, mut head: Row) -> Result<Row> {
    for column in tables.sessions.columns.iter().filter(|column| column.name != "id") {
        let value = head.get(&column.name).unwrap_or(&Value::Null);
        if is_default(column, value) {
            head.remove(&column.name);
        } else if *value == Value::Null && !column.not_null {
            head.insert(column.name.clone(), Value::Null);
        }
    }
    if tables.has_gateway_work() {
        let mut meta = Vec::new();
        for prefix in tombstones::SETTINGS.iter().chain(&[local_chat::RECORD]) {
            meta.extend(rows(
                conn,
                "SELECT * FROM state_meta WHERE key = ?1 || ?2",
                [*prefix, id],
            )?);
        }
        nest(&mut head, GATEWAY_META, meta);
        if tables.schema.has("gateway_routing") {
            let routes = "SELECT * FROM gateway_routing WHERE instr(entry_json, ?1)
                 AND CASE WHEN json_valid(entry_json) THEN entry_json ->> 'session_id' = ?1 END";
            nest(&mut head, GATEWAY_ROUTE, rows(conn, routes, [id])?);
        }
    }
    Ok(head)
}

fn nest(head: &mut Row, prefix: &str, rows: Vec<Row>) {
    for (index, row) in rows.into_iter().enumerate() {
        head.extend(
            row.into_iter().map(|(name, value)| (format!("{prefix}{index}/{name}"), value)),
        );
    }
}

/// The rows that a head has under a prefix, in order.
pub(crate) fn nested(head: &Row, prefix: &str) -> Vec<Row> {
    let mut rows = BTreeMap::<usize, Row>::new();
    for (name, value) in head {
        if let Some((index, name)) = name.strip_prefix(prefix).and_then(|rest| rest.split_once('/'))
            && let Ok(index) = index.parse()
        {
            rows.entry(index).or_default().insert(name.to_owned(), value.clone());
        }
    }
    rows.into_values().collect()
}

/// What a query selects, without the cells that are NULL.
fn rows(conn: &Connection, sql: &str, params: impl Params) -> Result<Vec<Row>> {
    let mut statement = conn.prepare_cached(sql)?;
    let rows = statement.query_map(params, |row| {
        let mut cells = Row::new();
        for (index, name) in row.as_ref().column_names().enumerate() {
            match Value::from(row.get_ref(index)?) {
                Value::Null => {}
                value => _ = cells.insert(name.to_owned(), value),
            }
        }
        Ok(cells)
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

pub(crate) fn is_default(column: &Column, value: &Value) -> bool {
    match value {
        Value::Null => !column.has_default,
        Value::Integer(number) => column.default_number == Some(*number),
        _ => false,
    }
}

/// The ids of all sessions, the newest first. Parked ones are among them.
pub fn session_ids(conn: &Connection) -> Result<Vec<String>> {
    let mut statement = conn.prepare("SELECT id FROM sessions ORDER BY +rowid DESC")?;
    let ids = statement.query_map([], |row| Ok(cell::text(row.get_ref(0)?).into_owned()))?;
    Ok(ids.collect::<Result<_, _>>()?)
}

pub fn parked_ids(conn: &Connection) -> Result<Vec<String>> {
    Ok(pending::all(conn)?.into_iter().map(|(id, _)| id).collect())
}

/// The highest id of any message, or 0.
pub fn last_message_id(conn: &Connection) -> Result<i64> {
    let mut statement = conn.prepare_cached("SELECT coalesce(max(id), 0) FROM main.messages")?;
    Ok(statement.query_one([], |row| row.get(0))?)
}

pub const ALL_IDS: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The ids of a session's messages within `range`, in order. `length` is about how many it has in all.
/// The cost follows the lesser of that and the width of the range.
pub fn message_ids(
    conn: &Connection,
    session: &str,
    range: RangeInclusive<i64>,
    length: u64,
) -> Result<Vec<i64>> {
    let sql = match range.end().abs_diff(*range.start()) < length {
        true => {
            "SELECT id FROM messages WHERE +session_id = ?1 AND id BETWEEN ?2 AND ?3 ORDER BY id"
        }
        false => {
            "SELECT id FROM messages WHERE session_id = ?1 AND +id BETWEEN ?2 AND ?3 ORDER BY +id"
        }
    };
    let mut statement = conn.prepare_cached(sql)?;
    let ids = statement.query_map((session, range.start(), range.end()), |row| row.get(0))?;
    Ok(ids.collect::<Result<_, _>>()?)
}

pub fn message(conn: &Connection, tables: &Tables, id: i64) -> Result<Row> {
    Ok(conn.prepare_cached(&tables.select_message)?.query_one([id], |row| {
        let mut cells = Row::new();
        for (index, column) in tables.messages.columns.iter().enumerate() {
            let value = Value::from(row.get_ref(index)?);
            if is_part_of_message(column, &value) {
                cells.insert(column.name.clone(), value);
            }
        }
        Ok(cells)
    })?)
}

fn is_part_of_message(column: &Column, value: &Value) -> bool {
    column.kind != ColumnKind::Derived && column.name != "session_id" && !is_default(column, value)
}

/// A message from anywhere, as [`message`] would read it back from a store with this table.
pub fn fit_message(table: &Table, mut message: Row) -> Row {
    message.retain(|name, value| {
        table.index(name).is_some_and(|index| is_part_of_message(&table.columns[index], value))
    });
    message
}

/// Equal for two messages that say the same, in whichever store they are.
pub fn digest(message: &Row) -> i64 {
    digest_of(message.iter().filter(|(name, _)| !LOCAL_NAMES.contains(&name.as_str())))
}

/// The history stores these digests, so the way in which they are made must not change.
pub fn digest_of<'a>(cells: impl IntoIterator<Item = (&'a String, &'a Value)>) -> i64 {
    let mut hash = Sha256::new();
    for (name, value) in cells {
        let (kind, bytes): (u8, &[u8]) = match value {
            Value::Null => (0, &[]),
            Value::Integer(number) => (1, &number.to_le_bytes()),
            Value::Real(number) => (2, &number.to_le_bytes()),
            Value::Text(text) => (3, text.as_bytes()),
            Value::BrokenText(bytes) => (3, bytes),
            Value::Blob(bytes) => (4, bytes),
        };
        hash.update(name);
        hash.update([0, kind]);
        hash.update((bytes.len() as u64).to_le_bytes());
        hash.update(bytes);
    }
    hash.finalize()[..8].iter().fold(0, |digest, byte| digest << 8 | i64::from(*byte))
}
