//! The columns that this store's `sessions` and `messages` have, and what each holds.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use base::{Error, Reason, Result};
use format::schema::Schema;
use parking_lot::Mutex;
use rusqlite::Connection;

/// Schema 32's tables of requests and of workers, each with the column that names the session.
pub const GATEWAY_WORK: [(&str, &str); 2] =
    [("session_admissions", "target_session_id"), ("worker_executions", "session_id")];

const REMEMBERED: usize = 16;

/// The most recently read. Each lasts as long as the `Schema` that it was made from is the current one.
static KNOWN: Mutex<VecDeque<Arc<Tables>>> = Mutex::new(VecDeque::new());

/// What a column holds, which decides how it is exported and imported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    Text,
    Number,
    Time,
    /// A message's content: text, or JSON behind a prefix.
    Content,
    /// JSON that an export gives parsed.
    ToolCalls,
    ParsedJson,
    /// A flag that an export gives only when set.
    IfTrue,
    /// Hermes computes it again when it is NULL.
    Derived,
}

impl ColumnKind {
    fn of(name: &str, declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        match name {
            "started_at" | "ended_at" | "last_activity_at" | "timestamp" => Self::Time,
            "content" => Self::Content,
            "tool_calls" => Self::ToolCalls,
            "display_metadata" => Self::ParsedJson,
            "_compressed_summary" => Self::IfTrue,
            "display_identity" | "display_order" => Self::Derived,
            _ if ["INT", "REAL", "FLOA", "DOUB", "NUM", "BOOL"]
                .iter()
                .any(|word| declared.contains(word)) =>
            {
                Self::Number
            }
            _ => Self::Text,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    /// The name as SQL writes it.
    pub quoted: String,
    /// The name as JSON writes it, with its colon.
    pub json_key: String,
    pub kind: ColumnKind,
    pub not_null: bool,
    pub has_default: bool,
    /// What a row gets that gives no value, if that is a whole number.
    pub default_number: Option<i64>,
}

impl Column {
    pub fn new(name: String, declared: &str, not_null: bool, has_default: bool) -> Self {
        Self {
            quoted: format!("\"{}\"", name.replace('"', "\"\"")),
            json_key: format!("{}:", serde_json::Value::from(name.as_str())),
            kind: ColumnKind::of(&name, declared),
            not_null,
            has_default,
            default_number: None,
            name,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    pub name: &'static str,
    /// Empty if the store lacks the table.
    pub columns: Vec<Column>,
}

impl Table {
    fn read(conn: &Connection, name: &'static str) -> Result<Self> {
        let mut statement =
            conn.prepare(r#"SELECT name, type, "notnull", dflt_value FROM pragma_table_info(?1)"#)?;
        let columns = statement.query_map([name], |row| {
            let (declared, default): (String, Option<String>) = (row.get(1)?, row.get(3)?);
            let column = Column::new(row.get(0)?, &declared, row.get(2)?, default.is_some());
            Ok(Column { default_number: default.and_then(|text| text.parse().ok()), ..column })
        })?;
        Ok(Self { name, columns: columns.collect::<Result<_, _>>()? })
    }

    pub fn exists(&self) -> bool {
        !self.columns.is_empty()
    }

    pub fn index(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.index(name).is_some()
    }

    /// `alias.name`, or `NULL` if the table lacks the column.
    pub fn or_null(&self, alias: &str, name: &str) -> String {
        if self.has(name) { format!("{alias}.{name}") } else { "NULL".to_owned() }
    }

    /// Every column, for a `SELECT`.
    pub fn names(&self) -> String {
        self.columns.iter().map(|column| column.quoted.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Fails if the store is too old to do `what`.
    pub fn require(&self, column: &str, what: &str) -> Result<()> {
        if self.has(column) {
            return Ok(());
        }
        let message = format!("this store cannot {what}: it has no column {}.{column}", self.name);
        Err(Error::new(Reason::Unsupported, message).remedy(
            "Update Hermes and run it once; a release that has the feature adds the column.",
        ))
    }
}

/// The tables of one store, as they are now. Hermes adds columns without raising its schema version, so
/// code asks here what exists.
#[derive(Clone, Debug)]
pub struct Tables {
    pub sessions: Table,
    pub messages: Table,
    pub usage: Table,
    pub schema: Arc<Schema>,
    /// The statement that `session::each` makes on its first call.
    pub select_session: OnceLock<String>,
    /// Every column of the session with a rowid, with the texts that `system_prompts` holds put in.
    pub select_session_row: String,
    /// Every column of the message with an id.
    pub select_message: String,
}

impl Tables {
    pub fn of(conn: &Connection) -> Result<Arc<Self>> {
        let schema = Schema::of(conn)?;
        if let Some(tables) =
            KNOWN.lock().iter().find(|tables| Arc::ptr_eq(&tables.schema, &schema))
        {
            return Ok(Arc::clone(tables));
        }
        let tables = Arc::new(Self::read(conn, schema)?);
        let mut known = KNOWN.lock();
        known.push_front(Arc::clone(&tables));
        known.truncate(REMEMBERED);
        Ok(tables)
    }

    fn read(conn: &Connection, schema: Arc<Schema>) -> Result<Self> {
        let (sessions, messages) = (Table::read(conn, "sessions")?, Table::read(conn, "messages")?);
        if !sessions.exists() || !messages.exists() {
            return Err(Error::new(
                Reason::StoreDamaged,
                "state.db lacks Hermes's tables of sessions and messages",
            ));
        }
        let shared = sessions.has("system_prompt_hash") && schema.has("system_prompts");
        let resolved = sessions.columns.iter().map(|column| match column.name.as_str() {
            "system_prompt" if shared => {
                "coalesce((SELECT prompt FROM system_prompts WHERE hash = system_prompt_hash), system_prompt)"
            }
            "tool_names" if shared => "coalesce((SELECT prompt FROM system_prompts WHERE hash = tool_names), tool_names)",
            _ => &column.quoted,
        });
        Ok(Self {
            select_session: OnceLock::new(),
            select_session_row: format!(
                "SELECT {} FROM sessions WHERE rowid = ?1",
                resolved.collect::<Vec<_>>().join(", ")
            ),
            select_message: format!("SELECT {} FROM messages WHERE id = ?1", messages.names()),
            usage: Table::read(conn, "session_model_usage")?,
            sessions,
            messages,
            schema,
        })
    }

    /// Whether system prompts are stored once each, under their hash.
    pub fn shares_prompts(&self) -> bool {
        self.sessions.has("system_prompt_hash") && self.schema.has("system_prompts")
    }

    /// Whether a gateway records its requests and workers here, as it does from schema 32 on.
    pub fn has_gateway_work(&self) -> bool {
        GATEWAY_WORK.iter().all(|(table, _)| self.schema.has(table))
    }

    /// Whether a Hermes newer than 0.19 writes this store, or wrote a hidden session that was imported.
    /// Those releases list reset sessions, keep a chain's first title, and add derived fields to rows;
    /// `hidden` is the column that came with that.
    pub fn is_modern(&self) -> bool {
        self.sessions.has("hidden")
    }
}
