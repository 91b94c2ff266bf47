//! Gives a store the columns that Hermes added after schema 22, when a value needs one.
//!
//! They are declared as Hermes declares them. A newer release adds whichever of its columns are
//! missing, and an older one overlooks those that it does not know, so both go on working. Columns
//! that an older release would have to obey, such as `archived` and `active`, are never added.

use base::Result;
use rusqlite::Connection;

use crate::record::{Record, Value};
use crate::tables::{Column, Table, Tables};

const TEXT: &str = "TEXT";
const REAL: &str = "REAL";
const COUNT: &str = "INTEGER NOT NULL DEFAULT 0";

/// Table, name and declaration.
const LATER: [(&str, &str, &str); 25] = [
    ("sessions", "created_source", TEXT),
    ("sessions", "git_metadata_generation", COUNT),
    ("sessions", "title_source", TEXT),
    ("sessions", "last_activity_at", REAL),
    ("sessions", "last_activity_description", TEXT),
    ("sessions", "last_activity_provenance", TEXT),
    ("sessions", "compression_ineffective_count", COUNT),
    ("sessions", "compression_recovery_deadline", REAL),
    ("sessions", "compression_overload_streak", COUNT),
    ("sessions", "transport_profile", TEXT),
    ("sessions", "auto_archived", COUNT),
    ("sessions", "pinned", COUNT),
    ("sessions", "hidden", COUNT),
    ("sessions", "last_read_at", REAL),
    ("sessions", "tool_names", TEXT),
    ("sessions", "runtime_revision", COUNT),
    ("sessions", "runtime_generation", COUNT),
    ("sessions", "transcript_revision", COUNT),
    ("messages", "_compressed_summary", COUNT),
    ("messages", "display_kind", TEXT),
    ("messages", "display_metadata", TEXT),
    ("messages", "message_uid", TEXT),
    ("messages", "absorbed_message_uids", TEXT),
    ("messages", "tool_call_uids", TEXT),
    ("messages", "tool_call_uid", TEXT),
];

/// Some of those columns.
#[derive(Clone, Copy, Default)]
pub struct LaterColumns([bool; LATER.len()]);

impl LaterColumns {
    pub fn for_pins() -> Self {
        Self(LATER.map(|(_, name, _)| name == "pinned"))
    }

    /// Those in which `row` holds anything but the default.
    pub fn by(table: &Table, row: &Record) -> Self {
        Self(LATER.map(|(owner, name, declared)| {
            owner == table.name
                && row.get(table, name).is_some_and(|value| match value {
                    Value::Null => false,
                    Value::Integer(0) => declared != COUNT,
                    _ => true,
                })
        }))
    }

    pub fn include(&mut self, other: Self) {
        std::iter::zip(&mut self.0, other.0).for_each(|(own, other)| *own |= other);
    }

    /// Whether a store with these tables has them all.
    pub fn is_met(self, tables: &Tables) -> bool {
        self.missing(tables).next().is_none()
    }

    /// Adds those that the store lacks. No row is rewritten, so it is a short write.
    pub fn add(self, conn: &Connection) -> Result<()> {
        let tables = Tables::of(conn)?;
        for (table, name, declared) in self.missing(&tables) {
            conn.execute_batch(&format!("ALTER TABLE {table} ADD COLUMN {name} {declared}"))?;
        }
        Ok(())
    }

    fn missing(
        self,
        tables: &Tables,
    ) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
        let needed = std::iter::zip(LATER, self.0).filter_map(|(it, needed)| needed.then_some(it));
        needed.filter(|(table, name, _)| !tables.schema.has_column(table, name))
    }
}

/// `tables` as if it had every column that can be added. It serves to check rows, not to run SQL.
pub fn widened(tables: &Tables) -> Tables {
    let mut wide = tables.clone();
    for (table, name, declared) in LaterColumns([true; LATER.len()]).missing(tables) {
        let table = if table == "sessions" { &mut wide.sessions } else { &mut wide.messages };
        let is_count = declared == COUNT;
        table.columns.push(Column::new(name.to_owned(), declared, is_count, is_count));
    }
    wide
}
