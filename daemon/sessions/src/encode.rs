//! Writes rows as the JSON of Hermes's export.
//!
//! A cell that its JSON value would not bring back exactly (broken UTF-8, text in a time column)
//! also goes into the row's `_stored` object, from which `decode` restores it.

use std::borrow::Cow;

use base::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use format::{cell, content, python_json, redact};
use rusqlite::types::{Value as Owned, ValueRef};
use rusqlite::{Connection, OptionalExtension, Row};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::session::Markers;
use crate::tables::{ColumnKind, Table, Tables};

/// The key of the exact copies.
pub const STORED: &str = "_stored";

/// An exact copy of a cell.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stored {
    Integer(i64),
    /// As text, since JSON has no infinity.
    Real(String),
    Text(String),
    TextBase64(String),
    BlobBase64(String),
}

impl Stored {
    fn of(value: ValueRef<'_>) -> Option<Self> {
        Some(match value {
            ValueRef::Null => return None,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(format!("{number:?}")),
            ValueRef::Text(bytes) => match str::from_utf8(bytes) {
                Ok(text) => Self::Text(text.to_owned()),
                Err(_) => Self::TextBase64(BASE64_STANDARD.encode(bytes)),
            },
            ValueRef::Blob(bytes) => Self::BlobBase64(BASE64_STANDARD.encode(bytes)),
        })
    }
}

/// Columns that identify things, and that masking would cut loose.
const NEVER_MASKED: [&str; 6] =
    ["id", "session_id", "parent_session_id", "source", "role", "tool_call_id"];

/// Gives `read` the cells of a row that was selected with `table.names`, masked if asked.
pub fn with_cells<T>(
    row: &Row<'_>,
    table: &Table,
    mask: bool,
    read: impl FnOnce(&[ValueRef<'_>]) -> Result<T>,
) -> Result<T> {
    let mut cells = Vec::with_capacity(table.columns.len());
    for index in 0..table.columns.len() {
        cells.push(row.get_ref(index)?);
    }
    if !mask {
        return read(&cells);
    }
    let masked: Vec<Owned> = std::iter::zip(&table.columns, cells)
        .map(|(column, value)| match value {
            ValueRef::Null => Owned::Null,
            ValueRef::Integer(number) => Owned::Integer(number),
            ValueRef::Real(number) => Owned::Real(number),
            _ if NEVER_MASKED.contains(&&*column.name) => {
                Owned::Text(cell::text(value).into_owned())
            }
            _ => Owned::Text(redact::cell(&cell::text(value))),
        })
        .collect();
    read(&masked.iter().map(ValueRef::from).collect::<Vec<_>>())
}

/// Writes `{` and the row's fields, and leaves the object open. Returns the unreadable columns.
pub fn open_object<'t>(
    out: &mut Vec<u8>,
    table: &'t Table,
    cells: &[ValueRef<'_>],
) -> Result<Vec<&'t str>> {
    let (mut stored, mut unreadable) = (Map::new(), Vec::new());
    let mut separator = b'{';
    for (column, &value) in std::iter::zip(&table.columns, cells) {
        let is_false = matches!(value, ValueRef::Null | ValueRef::Integer(0));
        if column.kind == ColumnKind::Derived || (column.kind == ColumnKind::IfTrue && is_false) {
            continue;
        }
        out.push(std::mem::replace(&mut separator, b','));
        out.extend_from_slice(column.json_key.as_bytes());
        let fidelity = write_cell(out, column.kind, value)?;
        if fidelity != Fidelity::Exact {
            stored.insert(column.name.clone(), serde_json::to_value(Stored::of(value))?);
        }
        if fidelity == Fidelity::Unreadable {
            unreadable.push(&*column.name);
        }
    }
    if !stored.is_empty() {
        field(out, STORED, &stored)?;
    }
    Ok(unreadable)
}

/// Adds a field to an open object.
pub fn field(out: &mut Vec<u8>, name: &str, value: &impl Serialize) -> Result<()> {
    out.extend_from_slice(format!(",\"{name}\":").as_bytes());
    Ok(serde_json::to_writer(out, value)?)
}

#[derive(PartialEq)]
enum Fidelity {
    Exact,
    /// The same value, spelled otherwise than an import would store it.
    Respelled,
    Unreadable,
}

fn write_cell(out: &mut Vec<u8>, kind: ColumnKind, value: ValueRef<'_>) -> Result<Fidelity> {
    let mut literal = |text: &str, fidelity| {
        out.extend_from_slice(text.as_bytes());
        Ok(fidelity)
    };
    match (kind, value) {
        (_, ValueRef::Null) => return literal("null", Fidelity::Exact),
        (ColumnKind::Time, _) if cell::time(value).is_none() => {
            return literal("null", Fidelity::Unreadable);
        }
        (ColumnKind::IfTrue, ValueRef::Integer(1)) => return literal("true", Fidelity::Exact),
        (_, ValueRef::Integer(number)) => serde_json::to_writer(out, &number)?,
        (_, ValueRef::Real(number)) if number.is_finite() => serde_json::to_writer(out, &number)?,
        (ColumnKind::Number | ColumnKind::IfTrue, _) | (_, ValueRef::Real(_)) => {
            return literal("null", Fidelity::Unreadable);
        }
        (_, ValueRef::Text(_) | ValueRef::Blob(_)) => {
            let text = cell::text(value);
            let sound = matches!((value, &text), (ValueRef::Text(_), Cow::Borrowed(_)));
            let fidelity = write_text(out, kind, &text)?;
            return Ok(if sound { fidelity } else { Fidelity::Unreadable });
        }
    }
    Ok(Fidelity::Exact)
}

fn write_text(out: &mut Vec<u8>, kind: ColumnKind, text: &str) -> Result<Fidelity> {
    let json = match kind {
        ColumnKind::Content => content::json_of(text),
        ColumnKind::ToolCalls | ColumnKind::ParsedJson if python_json::is_valid(text) => Some(text),
        ColumnKind::ToolCalls | ColumnKind::ParsedJson if !text.is_empty() => {
            out.extend_from_slice(if kind == ColumnKind::ToolCalls { b"[]" } else { b"null" });
            return Ok(Fidelity::Unreadable);
        }
        _ => None,
    };
    let Some(json) = json else {
        json_escape_simd::escape_into(text, out);
        let looks_encoded = kind == ColumnKind::Content && text.starts_with(content::JSON_PREFIX);
        return Ok(if looks_encoded { Fidelity::Unreadable } else { Fidelity::Exact });
    };
    let standard = python_json::standard(json);
    let spelled = python_json::ascii(&standard);
    out.extend_from_slice(spelled.as_bytes());
    Ok(if spelled == json && json.starts_with(['[', '{']) {
        Fidelity::Exact
    } else {
        Fidelity::Respelled
    })
}

/// Writes a session's row as an open object, with the texts that Hermes keeps elsewhere put in.
pub fn open_session<'t>(
    out: &mut Vec<u8>,
    conn: &Connection,
    tables: &'t Tables,
    rowid: i64,
    mask: bool,
) -> Result<Vec<&'t str>> {
    let table = &tables.sessions;
    let mut statement = conn.prepare_cached(&tables.select_session_row)?;
    let written = statement.query_row([rowid], |row| {
        Ok(with_cells(row, table, mask, |cells| {
            let unreadable = open_object(out, table, cells)?;
            let config = table.index("model_config").filter(|_| tables.is_modern());
            if let Some(markers) =
                config.and_then(|index| Markers::parse(&cell::text(cells[index])))
            {
                for (name, id) in
                    [("_reset_from", markers.reset_from), ("_branched_from", markers.branched_from)]
                {
                    id.filter(|id| !id.is_empty()).map_or(Ok(()), |id| field(out, name, &id))?;
                }
            }
            Ok(unreadable)
        }))
    });
    written.optional()?.unwrap_or_else(|| Err(crate::session::not_found(&rowid.to_string())))
}

/// A session's row, to be changed before it is shown.
pub fn session_object(
    conn: &Connection,
    tables: &Tables,
    rowid: i64,
) -> Result<Map<String, Value>> {
    let mut out = Vec::new();
    open_session(&mut out, conn, tables, rowid, false)?;
    out.push(b'}');
    let mut row: Map<String, Value> = serde_json::from_slice(&out)?;
    row.shift_remove(STORED);
    Ok(row)
}
