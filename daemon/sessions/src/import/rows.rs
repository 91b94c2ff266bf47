//! Fits the objects of an export to this store's columns, and notes what does not fit.

use base::{Error, Result, clock};
use format::content;

use super::notes::Notes;
use crate::decode::{self, Fields};
use crate::export::MODEL_USAGE;
use crate::later_columns::LaterColumns;
use crate::record::{Record, Value};
use crate::tables::{Table, Tables};

/// Fields that Hermes derives for an export or a list, and that no column holds.
#[rustfmt::skip]
const DERIVED: [&str; 12] = [
    "last_active", "preview", "unread", "_branched_from", "_reset_from", "_lineage_root_id",
    "_lineage_ids", "continuation_kind", "system_prompt_hash", "lineage_session_ids",
    "display_identity", "display_order",
];

/// Reads the objects of one line.
pub struct Rows<'a> {
    tables: &'a Tables,
    line: usize,
    /// What is stored otherwise than given, and what cannot be stored at all.
    pub notes: Notes,
    pub losses: Notes,
    pub needed: LaterColumns,
    /// Messages met so far, and those of them that can be stored.
    seen: usize,
    pub kept: usize,
    live: i64,
    tool_calls: i64,
    first_time: Option<Value>,
}

/// A session without its messages.
#[derive(Clone)]
pub struct Head {
    pub id: String,
    pub line: usize,
    pub row: Record,
    pub usage: Vec<Record>,
}

impl<'a> Rows<'a> {
    pub fn new(tables: &'a Tables, line: usize) -> Self {
        Self {
            tables,
            line,
            notes: Notes::default(),
            losses: Notes::default(),
            needed: LaterColumns::default(),
            seen: 0,
            kept: 0,
            live: 0,
            tool_calls: 0,
            first_time: None,
        }
    }

    fn decode(&mut self, table: &Table, fields: Fields) -> Result<Record> {
        let decoded = decode::decode(table, fields)?;
        for name in decoded.unknown.iter().filter(|name| !DERIVED.contains(&name.as_str())) {
            let name: String = name.chars().take(60).collect();
            self.losses.add(
                self.line,
                format!("{}.{name} is not kept: this store has no such column", table.name),
            );
        }
        for name in decoded.bad_times {
            self.notes.add(
                self.line,
                format!(
                    "{}.{name} is not a time between 1970 and 2103: the current time is stored",
                    table.name
                ),
            );
        }
        self.needed.include(LaterColumns::by(table, &decoded.record));
        Ok(decoded.record)
    }

    /// `None` for a message that this store cannot hold.
    pub fn message(&mut self, fields: Fields, session_id: &str) -> Result<Option<Record>> {
        self.seen += 1;
        self.fit_message(fields, session_id)
            .map_err(|error| error.context(format!("message {}", self.seen)))
    }

    fn fit_message(&mut self, mut fields: Fields, session_id: &str) -> Result<Option<Record>> {
        let table = &self.tables.messages;
        let inactive =
            fields.get("active").is_some_and(|active| ["0", "false"].contains(&active.get()));
        if !table.has("active") {
            if inactive {
                // Stored without its mark, it would go to the model again.
                self.losses.add(
                    self.line,
                    "a compacted or rewound message is left out: this store cannot mark it"
                        .to_owned(),
                );
                return Ok(None);
            }
            fields.remove("active");
        }
        fields.remove("session_id");
        // Other programs give their messages ids in text. Those are simply replaced.
        fields.retain(|name, json| name != "id" || json.get().parse::<i64>().is_ok());
        let calls = fields
            .get("tool_calls")
            .and_then(|calls| serde_json::from_str::<Vec<serde::de::IgnoredAny>>(calls.get()).ok());

        let mut row = self.decode(table, fields)?;
        row.set(table, "session_id", Value::text(session_id));
        row.or(table, "timestamp", Value::Real(clock::now()));
        row.or(table, "active", Value::Integer(1));
        if let Some(role) = row.text(table, "role").and_then(content::misspelled_role) {
            self.notes.add(self.line, format!("a role is respelled as `{role}`"));
            row.set(table, "role", Value::text(role));
        }
        row.or(table, "_compressed_summary", Value::Integer(0));
        row.check(table)?;
        self.kept += 1;
        self.live += i64::from(!inactive);
        self.tool_calls += calls.filter(|_| !inactive).map_or(0, |calls| calls.len() as i64);
        if self.first_time.is_none() {
            self.first_time = row.get(table, "timestamp").cloned();
        }
        Ok(Some(row))
    }

    /// Call it after the line's messages.
    pub fn head(&mut self, mut fields: Fields) -> Result<Head> {
        let (table, usage_table) = (&self.tables.sessions, &self.tables.usage);
        let usage = fields
            .remove(MODEL_USAGE)
            .map(|json| serde_json::from_str::<Vec<Fields>>(json.get()))
            .transpose();
        let usage = usage
            .map_err(|_| Error::invalid(format!("`{MODEL_USAGE}` must be an array of objects")))?
            .unwrap_or_default();

        // Hermes's export of a lineage repeats there the messages that the line itself has.
        if fields.remove("segments").is_some() {
            self.notes.add(self.line, "a chain's segments are stored as one session".to_owned());
        }

        let mut row = self.decode(table, fields)?;
        let id = row
            .text(table, "id")
            .filter(|id| !id.trim().is_empty())
            .ok_or_else(|| Error::invalid("the session has no `id`"))?
            .to_owned();
        if id.contains('\0') {
            return Err(Error::invalid("the session's `id` holds a NUL character"));
        }
        // Titles are unique, so a second empty one would clash with the first.
        if row.text(table, "title") == Some("") {
            row.set(table, "title", Value::Null);
        }
        row.or(table, "source", Value::text("import"));
        row.or(table, "started_at", self.first_time.take().unwrap_or(Value::Real(clock::now())));
        row.or(table, "message_count", Value::Integer(self.live));
        row.or(table, "tool_call_count", Value::Integer(self.tool_calls));
        row.check(table)?;

        let mut head = Head { id, line: self.line, row, usage: Vec::new() };
        if !usage.is_empty() && !usage_table.exists() {
            self.losses.add(
                self.line,
                "usage by model is not kept: this store has no table for it".to_owned(),
            );
            return Ok(head);
        }
        for fields in usage {
            let mut row = self.decode(usage_table, fields)?;
            row.set(usage_table, "session_id", Value::text(head.id.clone()));
            row.check(usage_table).map_err(|error| error.context(MODEL_USAGE))?;
            head.usage.push(row);
        }
        Ok(head)
    }
}
