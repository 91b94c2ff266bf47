//! Adds messages to a transcript.

use base::{Error, Reason, Result};
use format::{cell, content, python_json};
use rusqlite::{Connection, OptionalExtension};
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::lineage::{CARRIED_ON, Conversation};
use crate::record::{self, Record, Value};
use crate::tables::{Table, Tables};
use crate::{decode, edit, session};

pub const MAX_MESSAGES: usize = 10_000;

/// Columns that `columns_json` may not set: the store or another field does.
#[rustfmt::skip]
const OWN_COLUMNS: [&str; 14] = [
    "id", "session_id", "role", "content", "timestamp", "tool_calls", "tool_call_id", "tool_name",
    "reasoning", "finish_reason", "token_count", "active", "compacted", crate::encode::STORED,
];

#[derive(Clone)]
pub enum Body {
    None,
    Text(String),
    Json(String),
}

/// `sessions.proto` describes the fields.
#[derive(Clone)]
pub struct NewMessage {
    pub role: String,
    pub body: Body,
    pub timestamp: Option<f64>,
    pub tool_calls_json: String,
    pub tool_call_id: String,
    pub tool_name: String,
    pub reasoning: String,
    pub finish_reason: String,
    pub token_count: Option<i64>,
    pub columns_json: String,
}

/// Checked and encoded messages. That work is done before the write, where nobody waits for it.
#[derive(Clone)]
pub struct Batch {
    messages: Vec<Prepared>,
    tool_calls: i64,
}

#[derive(Clone)]
struct Prepared {
    own: [(&'static str, Value); 9],
    further: decode::Fields,
}

impl Batch {
    pub fn new(messages: Vec<NewMessage>) -> Result<Self> {
        if messages.is_empty() {
            return Err(Error::invalid("there is no message to append"));
        }
        if messages.len() > MAX_MESSAGES {
            return Err(Error::new(
                Reason::TooLarge,
                format!("one call appends at most {MAX_MESSAGES} messages"),
            ));
        }
        let mut batch = Self { messages: Vec::with_capacity(messages.len()), tool_calls: 0 };
        for (index, message) in messages.into_iter().enumerate() {
            batch.push(message).map_err(|error| error.context(format!("message {}", index + 1)))?;
        }
        Ok(batch)
    }

    fn push(&mut self, message: NewMessage) -> Result<()> {
        let NewMessage {
            role,
            body,
            tool_calls_json,
            tool_call_id,
            tool_name,
            reasoning,
            finish_reason,
            columns_json,
            ..
        } = message;
        let body_bytes = match &body {
            Body::None => 0,
            Body::Text(text) | Body::Json(text) => text.len(),
        };
        let texts = [
            &role,
            &tool_calls_json,
            &tool_call_id,
            &tool_name,
            &reasoning,
            &finish_reason,
            &columns_json,
        ];
        record::check_size(body_bytes + texts.iter().map(|text| text.len()).sum::<usize>())?;
        if role.trim().is_empty() {
            return Err(Error::invalid("the role is missing")
                .remedy("Give `user`, `assistant`, `tool` or `system`."));
        }
        let content = match body {
            Body::None => Value::Null,
            Body::Text(text) => Value::text(content::store_text(text)),
            Body::Json(json)
                if json.trim_start().starts_with(['[', '{']) && python_json::is_valid(&json) =>
            {
                Value::text(content::store_json(&json))
            }
            Body::Json(_) => {
                return Err(Error::invalid("content in parts must be a JSON array or object"));
            }
        };
        let calls: Vec<IgnoredAny> =
            parse(&tool_calls_json, "the tool calls must be a JSON array")?;
        self.tool_calls += calls.len() as i64;
        let tool_calls = if calls.is_empty() {
            Value::Null
        } else {
            Value::text(python_json::ascii(&tool_calls_json).into_owned())
        };
        let further: decode::Fields =
            parse(&columns_json, "the further columns must be a JSON object")?;
        if let Some(name) = OWN_COLUMNS.iter().find(|name| further.contains_key(**name)) {
            return Err(Error::invalid(format!("`{name}` cannot be set as a further column")));
        }
        let own = [
            ("role", Value::text(content::misspelled_role(&role).map_or(role, str::to_owned))),
            ("content", content),
            ("timestamp", Value::Real(cell::time_or_now(message.timestamp))),
            ("tool_calls", tool_calls),
            ("tool_call_id", Value::nonempty(tool_call_id)),
            ("tool_name", Value::nonempty(tool_name)),
            ("reasoning", Value::nonempty(reasoning)),
            ("finish_reason", Value::nonempty(finish_reason)),
            ("token_count", message.token_count.map_or(Value::Null, Value::Integer)),
        ];
        self.messages.push(Prepared { own, further });
        Ok(())
    }

    /// The body of the write. Returns the new messages' ids.
    pub fn store(self, conn: &Connection, session_id: &str) -> Result<Vec<i64>> {
        let tables = &*Tables::of(conn)?;
        let table = &tables.messages;
        check_open(conn, tables, session_id)?;
        let records =
            self.messages.into_iter().map(|message| message.into_record(table, session_id));
        let records = records.collect::<Result<Vec<_>>>()?;
        let mut ids = Vec::with_capacity(records.len());
        while ids.len() < records.len() {
            let count = record::insert_some(conn, table, &records[ids.len()..])? as i64;
            let last = conn.last_insert_rowid();
            ids.extend(last - count + 1..=last);
        }
        let sql = "UPDATE sessions SET message_count = coalesce(message_count, 0) + ?2, \
                   tool_call_count = coalesce(tool_call_count, 0) + ?3 WHERE id = ?1";
        conn.prepare_cached(sql)?.execute((session_id, ids.len() as i64, self.tool_calls))?;
        record::raise_revision(conn, tables, "id = ?1", session_id)?;
        Ok(ids)
    }
}

fn parse<T: DeserializeOwned + Default>(json: &str, complaint: &str) -> Result<T> {
    if json.is_empty() {
        Ok(T::default())
    } else {
        python_json::parse(json).ok_or_else(|| Error::invalid(complaint))
    }
}

impl Prepared {
    fn into_record(self, table: &Table, session_id: &str) -> Result<Record> {
        let decoded = decode::decode(table, self.further)?;
        if let Some(column) = decoded.unknown.first() {
            table.require(column, "keep that field")?;
        }
        let mut record = decoded.record;
        self.own.into_iter().for_each(|(column, value)| record.set(table, column, value));
        record.set(table, "session_id", Value::text(session_id));
        // Some migrations added `active` without its default.
        record.set(table, "active", Value::Integer(1));
        if table.has("message_uid") {
            // Spares the trigger that would rewrite the row to add one.
            record.or(table, "message_uid", Value::text(uuid::Uuid::new_v4().simple().to_string()));
        }
        Ok(record)
    }
}

/// A message behind a chain's tip would never reach the model again.
fn check_open(conn: &Connection, tables: &Tables, id: &str) -> Result<()> {
    let sql = format!(
        "SELECT s.end_reason IS '{}' FROM sessions s WHERE s.id = ?1 AND {}",
        session::COMPRESSION,
        session::VISIBLE
    );
    match conn.prepare_cached(&sql)?.query_row([id], |row| row.get(0)).optional()? {
        None => Err(session::not_found(id)),
        Some(false) => Ok(()),
        Some(true) => {
            match Conversation::starting_at(
                conn,
                tables,
                session::get(conn, tables, id)?,
                CARRIED_ON,
            )?
            .tip()
            {
                tip if tip.id == id => Ok(()),
                tip => Err(edit::continued(id, &tip.id)),
            }
        }
    }
}
