//! Rows on their way into the store.

use std::sync::Arc;

use base::{Error, Reason, Result};
use format::fts;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};
use sha2::{Digest, Sha256};

use crate::tables::{Table, Tables};

/// The most that one message or session may hold, over all its columns.
pub const MAX_ROW_BYTES: usize = base::limits::MAX_MESSAGE_BYTES;

/// A statement ends at this many rows or bytes, so that its cost stays a few milliseconds.
pub const STATEMENT_ROWS: usize = 16;
pub const STATEMENT_BYTES: usize = 16 << 10;

/// One cell.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    /// Shared, since a write that may be run again starts from a copy of its rows.
    Text(Arc<str>),
    /// Text that is not UTF-8, as an export of a damaged row has it.
    BrokenText(Vec<u8>),
    Blob(Vec<u8>),
}

impl Value {
    pub fn text(text: impl Into<Arc<str>>) -> Self {
        Self::Text(text.into())
    }

    /// NULL for empty text, which is how the API spells "none".
    pub fn nonempty(text: String) -> Self {
        if text.is_empty() { Self::Null } else { Self::text(text) }
    }
}

impl From<ValueRef<'_>> for Value {
    fn from(value: ValueRef<'_>) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(bytes) => {
                str::from_utf8(bytes).map_or_else(|_| Self::BrokenText(bytes.to_vec()), Self::text)
            }
            ValueRef::Blob(bytes) => Self::Blob(bytes.to_vec()),
        }
    }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let value = match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::BrokenText(bytes) => ValueRef::Text(bytes),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        };
        value.to_sql(parameter)
    }
}

/// A value for each column of a table, in the table's order. `None` leaves the column's default.
#[derive(Clone, Debug, PartialEq)]
pub struct Record(Vec<Option<Value>>);

impl Record {
    pub fn new(table: &Table) -> Self {
        Self(vec![None; table.columns.len()])
    }

    pub fn slot(&mut self, index: usize) -> &mut Option<Value> {
        &mut self.0[index]
    }

    /// Sets a column, if the table has it.
    pub fn set(&mut self, table: &Table, column: &str, value: Value) {
        if let Some(index) = table.index(column) {
            self.0[index] = Some(value);
        }
    }

    /// Sets a column that has no value yet.
    pub fn or(&mut self, table: &Table, column: &str, value: Value) {
        if let Some(index) = table.index(column) {
            self.0[index].get_or_insert(value);
        }
    }

    pub fn take(&mut self, table: &Table, column: &str) -> Option<Value> {
        self.0[table.index(column)?].take()
    }

    pub fn get(&self, table: &Table, column: &str) -> Option<&Value> {
        self.0[table.index(column)?].as_ref()
    }

    pub fn text(&self, table: &Table, column: &str) -> Option<&str> {
        match self.get(table, column)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn size(&self) -> usize {
        let size = |value: &Value| match value {
            Value::Text(text) => text.len(),
            Value::BrokenText(bytes) | Value::Blob(bytes) => bytes.len(),
            _ => 0,
        };
        self.0.iter().flatten().map(size).sum()
    }

    /// Fails if the store would refuse the row, or if it is over the limit.
    pub fn check(&self, table: &Table) -> Result<()> {
        check_size(self.size())?;
        let mut columns = std::iter::zip(&table.columns, &self.0);
        match columns
            .find(|(column, value)| column.not_null && !column.has_default && value.is_none())
        {
            Some((column, _)) => Err(Error::invalid(format!("`{}` is missing", column.name))),
            None => Ok(()),
        }
    }

    fn names<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a str> {
        std::iter::zip(&table.columns, &self.0)
            .filter(|(_, value)| value.is_some())
            .map(|(column, _)| &*column.quoted)
    }

    fn same_columns(&self, other: &Self) -> bool {
        self.0.iter().map(Option::is_some).eq(other.0.iter().map(Option::is_some))
    }

    /// Moves a session's prompt and tool list to `system_prompts`, on a store that shares them.
    pub fn share_prompts(&mut self, conn: &Connection, tables: &Tables) -> Result<()> {
        if !tables.shares_prompts() {
            return Ok(());
        }
        let table = &tables.sessions;
        let share = |text: &str| -> Result<String> {
            let hash = hex::encode(Sha256::digest(text));
            conn.prepare_cached(
                "INSERT OR IGNORE INTO system_prompts (hash, prompt) VALUES (?1, ?2)",
            )?
            .execute([&hash, text])?;
            Ok(hash)
        };
        // An explicit NULL hash marks a row that kept its prompt inline.
        let inline = self.take(table, "system_prompt_hash") == Some(Value::Null);
        if let Some(hash) =
            self.text(table, "system_prompt").filter(|_| !inline).map(share).transpose()?
        {
            self.set(table, "system_prompt", Value::Null);
            self.set(table, "system_prompt_hash", Value::text(hash));
        }
        if let Some(hash) = self
            .text(table, "tool_names")
            .filter(|text| text.starts_with(['[', '{']))
            .map(share)
            .transpose()?
        {
            self.set(table, "tool_names", Value::text(hash));
        }
        Ok(())
    }

    /// Overwrites these columns of the row with this id.
    pub fn update(&self, conn: &Connection, table: &Table, id: &str) -> Result<()> {
        let assignments: Vec<String> =
            self.names(table).map(|name| format!("{name} = ?")).collect();
        let sql = format!("UPDATE {} SET {} WHERE id = ?", table.name, assignments.join(", "));
        let id = Value::text(id);
        conn.prepare_cached(&sql)?
            .execute(params_from_iter(self.0.iter().flatten().chain([&id])))?;
        Ok(())
    }
}

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_ROW_BYTES {
        return Ok(());
    }
    let message = format!(
        "{bytes} bytes is over the limit of {} MiB for one message or session row",
        MAX_ROW_BYTES >> 20
    );
    Err(Error::new(Reason::TooLarge, message)
        .remedy("Split it, or keep the data in a file and store the file's name."))
}

/// Inserts some of the first of `records`, at least one, with one statement. Returns how many.
///
/// The search indexes write a segment at the end of every statement, so several rows to a statement
/// cost about half as much each.
pub fn insert_some(conn: &Connection, table: &Table, records: &[Record]) -> Result<usize> {
    let Some(first) = records.first() else { return Ok(0) };
    // A row this large is alone in its statement, so only the first can be one.
    if first
        .0
        .iter()
        .flatten()
        .any(|value| matches!(value, Value::Text(text) if fts::is_costly(text.as_bytes())))
    {
        fts::skip_attachments(conn)?;
    }
    let mut bytes = 0;
    let alike = records.iter().take(STATEMENT_ROWS).take_while(|record| {
        bytes += record.size();
        bytes <= STATEMENT_BYTES && record.same_columns(first)
    });
    // Powers of two keep the prepared statements few.
    let count = 1 << alike.count().max(1).ilog2();
    let names: Vec<&str> = first.names(table).collect();
    let row = format!("({})", vec!["?"; names.len()].join(","));
    let sql = format!(
        "INSERT INTO {} ({}) VALUES {}",
        table.name,
        names.join(","),
        vec![row; count].join(",")
    );
    let values = records[..count].iter().flat_map(|record| record.0.iter().flatten());
    conn.prepare_cached(&sql)?.execute(params_from_iter(values))?;
    Ok(count)
}

/// Schema 32's gateway refuses an edit that a client based on an earlier revision of a session.
/// This raises the revision of those that meet the condition `which`, in which `?1` is `id`.
pub fn raise_revision(conn: &Connection, tables: &Tables, which: &str, id: &str) -> Result<()> {
    if tables.has_gateway_work() && tables.sessions.has("runtime_revision") {
        let sql =
            format!("UPDATE sessions SET runtime_revision = runtime_revision + 1 WHERE {which}");
        conn.prepare_cached(&sql)?.execute([id])?;
    }
    Ok(())
}
