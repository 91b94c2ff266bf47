//! Records which rows a connection's transaction changes, for the change feed.
//!
//! Temporary triggers do the recording. They live in the connection, not in the file; unlike
//! SQLite's update hook they see the keys of deleted rows, REPLACE and delete-all.

mod open_sessions;
mod touches;

use std::collections::HashSet;
use std::sync::Arc;

use base::Result;
use base::watch::{Change, Op, Topic};
use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;
use rusqlite::types::ValueRef;

pub use self::open_sessions::OpenSessions;
pub use self::touches::{Touch, TouchRecorder, Touches};

/// A transaction that changes more rows is published as one change of the whole store.
const MAX_CHANGES: usize = 2048;

/// Table, topic, and the column that names a row's parent.
const TABLES: [(&str, Topic, Option<&str>); 3] = [
    ("sessions", Topic::Session, None),
    ("messages", Topic::Message, Some("session_id")),
    ("executions", Topic::Run, Some("job_id")),
];
const OPS: [(&str, Op, &str); 3] = [
    ("INSERT", Op::Created, "new"),
    ("UPDATE", Op::Updated, "new"),
    ("DELETE", Op::Deleted, "old"),
];

#[derive(Clone, Default)]
pub struct Recorder(Arc<Mutex<Vec<Change>>>);

impl Recorder {
    pub fn attach(conn: &mut Connection) -> Result<Self> {
        let recorder = Self::default();
        let changes = recorder.clone();
        conn.create_scalar_function(
            "hermesd_changed",
            4,
            FunctionFlags::SQLITE_UTF8,
            move |call| {
                let mut changes = changes.0.lock();
                let table = TABLES.get(usize::from(call.get::<u8>(0)?));
                if let (Some(table), Some(op)) = (table, OPS.get(usize::from(call.get::<u8>(1)?)))
                    && changes.len() <= MAX_CHANGES
                {
                    changes.push(
                        Change::new(table.1, op.1, text(call.get_raw(2)))
                            .within(text(call.get_raw(3))),
                    );
                }
                Ok(0)
            },
        )?;
        let changes = recorder.clone();
        conn.rollback_hook(Some(move || changes.rewind(0)))?;
        Ok(recorder)
    }

    pub fn mark(&self) -> usize {
        self.0.lock().len()
    }

    pub fn rewind(&self, mark: usize) {
        self.0.lock().truncate(mark);
    }

    /// The changes so far, each once. An update of a row that was just created is part of that.
    pub fn take(&self, store_name: &str) -> Vec<Change> {
        let mut changes = std::mem::take(&mut *self.0.lock());
        if changes.len() > MAX_CHANGES {
            return vec![Change::new(Topic::Store, Op::Updated, store_name)];
        }
        let created: HashSet<_> = changes
            .iter()
            .filter(|change| change.op == Op::Created)
            .map(|change| (change.topic, change.id.clone()))
            .collect();
        let mut updated = HashSet::new();
        changes.retain(|change| {
            change.op != Op::Updated || {
                let row = (change.topic, change.id.clone());
                !created.contains(&row) && updated.insert(row)
            }
        });
        changes
    }
}

/// Whether these changes may have taken text out of a conversation.
pub fn remove_text(changes: &[Change]) -> bool {
    changes.iter().any(|change| {
        matches!(
            (change.topic, change.op),
            (_, Op::Deleted) | (Topic::Message | Topic::Store, Op::Updated)
        )
    })
}

/// Creates the triggers for those of the tables that exist. Call it outside a transaction.
pub fn install_triggers(conn: &Connection) -> Result<()> {
    let mut has_column = conn.prepare(
        "SELECT 1 FROM main.sqlite_master AS t, pragma_table_info(t.name, 'main') AS c
         WHERE t.type = 'table' AND t.name = ?1 AND c.name = ?2",
    )?;
    for (table_index, (table, _, parent)) in TABLES.into_iter().enumerate() {
        if !has_column.exists([table, "id"])?
            || !has_column.exists([table, parent.unwrap_or("id")])?
        {
            continue;
        }
        for (op_index, (verb, _, row)) in OPS.into_iter().enumerate() {
            let parent = parent.map_or("NULL".to_owned(), |column| format!("{row}.{column}"));
            conn.execute_batch(&format!(
                "CREATE TEMP TRIGGER IF NOT EXISTS hermesd_{table}_{verb} AFTER {verb} ON main.{table}
                 BEGIN SELECT hermesd_changed({table_index}, {op_index}, {row}.id, {parent}); {} END",
                touches::trigger_body(table, verb)
            ))?;
        }
    }
    // The feed has no topic for these rows.
    let table = "session_model_usage";
    if has_column.exists([table, "session_id"])? {
        for (verb, ..) in OPS {
            conn.execute_batch(&format!(
                "CREATE TEMP TRIGGER IF NOT EXISTS hermesd_{table}_{verb} AFTER {verb} ON main.{table}
                 BEGIN {} END",
                touches::trigger_body(table, verb)
            ))?;
        }
    }
    Ok(())
}

fn text(value: ValueRef<'_>) -> String {
    match value {
        ValueRef::Null => String::new(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => number.to_string(),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            String::from_utf8_lossy(bytes).into_owned()
        }
    }
}
