//! What a store's schema has. Hermes adds columns and tables without raising its version number, so
//! code asks for features and never for versions.

use std::collections::BTreeMap;
use std::sync::Arc;

use base::Result;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};

/// The schema of a new `state.db`. Hermes 0.13 and later open it as their own and migrate it.
pub const STATE_SCHEMA: &str = include_str!("schema.sql");

/// A larger rowid is junk, and would use up the ids that are left for new messages.
pub const PLAUSIBLE_ROWIDS: std::ops::Range<i64> = 0..1 << 40;

const CACHED: usize = 16;

#[derive(Debug, Default, PartialEq, Eq)]
struct Object {
    kind: String,
    name: String,
    sql: String,
}

#[derive(Debug, Default)]
pub struct Schema {
    objects: Vec<Object>,
    columns: BTreeMap<String, Vec<String>>,
}

/// The number that SQLite raises with every change to the schema. Not Hermes's schema version.
pub fn cookie(conn: &Connection) -> rusqlite::Result<i64> {
    conn.prepare_cached("PRAGMA main.schema_version")?.query_one([], |row| row.get(0))
}

impl Schema {
    /// The schema that `conn` sees now. It is cached by file and `PRAGMA schema_version`.
    pub fn of(conn: &Connection) -> Result<Arc<Self>> {
        // The count and length tell a restored file from its predecessor with the same version.
        let (count, length): (i64, f64) = conn
            .prepare_cached("SELECT count(*), total(octet_length(sql)) FROM main.sqlite_master")?
            .query_one([], |row| row.try_into())?;
        let fingerprint = (cookie(conn)?, count, length);
        let Some(path) = conn.path().filter(|path| !path.is_empty()) else {
            return Ok(Arc::new(Self::read(conn)?));
        };

        type Entry = (String, (i64, i64, f64), Arc<Schema>);
        static CACHE: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
        if let Some((.., schema)) =
            CACHE.lock().iter().find(|entry| entry.0 == path && entry.1 == fingerprint)
        {
            return Ok(Arc::clone(schema));
        }
        let schema = Arc::new(Self::read(conn)?);
        let mut cache = CACHE.lock();
        cache.retain(|entry| entry.0 != path);
        cache.truncate(CACHED - 1);
        cache.insert(0, (path.to_owned(), fingerprint, Arc::clone(&schema)));
        Ok(schema)
    }

    fn read(conn: &Connection) -> Result<Self> {
        let objects: Vec<Object> = conn
            .prepare("SELECT type, name, coalesce(sql, '') FROM main.sqlite_master")?
            .query_map([], |row| {
                Ok(Object { kind: row.get(0)?, name: row.get(1)?, sql: row.get(2)? })
            })?
            .collect::<Result<_, _>>()?;
        let mut column_names = conn.prepare("SELECT name FROM pragma_table_info(?1, 'main')")?;
        let mut columns = BTreeMap::new();
        // A virtual table's columns cannot be asked for when its index is broken.
        for table in
            objects.iter().filter(|it| it.kind == "table" && !it.sql.starts_with("CREATE VIRTUAL"))
        {
            let names = column_names
                .query_map([&table.name], |row| row.get(0))?
                .collect::<Result<_, _>>()?;
            columns.insert(table.name.clone(), names);
        }
        Ok(Self { objects, columns })
    }

    /// Whether there is a table, view, index or trigger of this name.
    pub fn has(&self, name: &str) -> bool {
        self.sql(name).is_some()
    }

    /// The statement that created an object.
    pub fn sql(&self, name: &str) -> Option<&str> {
        self.objects.iter().find(|object| object.name == name).map(|object| object.sql.as_str())
    }

    /// The columns of an ordinary table, in the file's order. Empty if there is no such table.
    pub fn columns(&self, table: &str) -> &[String] {
        self.columns.get(table).map_or(&[], Vec::as_slice)
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.columns(table).iter().any(|name| name == column)
    }
}

/// Quotes an identifier.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Whether the schema has an object of this name.
pub fn exists(conn: &Connection, name: &str) -> rusqlite::Result<bool> {
    Ok(sql_of(conn, name)?.is_some())
}

pub(crate) fn sql_of(conn: &Connection, name: &str) -> rusqlite::Result<Option<String>> {
    conn.prepare_cached("SELECT coalesce(sql, '') FROM sqlite_master WHERE name = ?1")?
        .query_row([name], |row| row.get(0))
        .optional()
}

/// Hermes's own number for the schema. It fails if there is no such table.
pub fn version(conn: &Connection) -> rusqlite::Result<i64> {
    conn.query_row(
        "SELECT coalesce(CAST(max(version) AS INTEGER), 0) FROM schema_version",
        [],
        |row| row.get(0),
    )
}

/// Keeps new messages from getting an id up to `last`, so that none comes to mean another message.
pub fn reserve_message_ids(conn: &Connection, last: i64) -> Result<()> {
    if last > 0 && PLAUSIBLE_ROWIDS.contains(&last) && conn.table_exists(None, "sqlite_sequence")? {
        let raise = "UPDATE sqlite_sequence SET seq = max(seq, ?1) WHERE name = 'messages'";
        // A store has no such row until its first message.
        if conn.execute(raise, [last])? == 0 {
            conn.execute("INSERT INTO sqlite_sequence VALUES ('messages', ?1)", [last])?;
        }
    }
    Ok(())
}
