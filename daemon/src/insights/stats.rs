//! How many sessions and messages a store holds.

use std::collections::BTreeMap;

use rusqlite::Connection;

use crate::{
    Result,
    sessions::{cell, pending::VISIBLE},
    store::schema::Schema,
};

#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub sessions: i64,
    pub archived: i64,
    pub messages: i64,
    /// Sessions that are not archived.
    pub by_source: BTreeMap<String, i64>,
}

impl Stats {
    /// Counts whole indexes and then takes away the few rows that do not belong: session rows are
    /// wide, and grouping them directly reads each one through an index.
    pub fn count(conn: &Connection) -> Result<Self> {
        let mut stats = Self::default();
        let mut by_source =
            conn.prepare_cached("SELECT source, count(*) FROM sessions GROUP BY source")?;
        let mut rows = by_source.query([])?;
        while let Some(row) = rows.next()? {
            *stats.by_source.entry(cell::text(row.get_ref(0)?).into_owned()).or_default() +=
                row.get::<_, i64>(1)?;
        }
        stats.sessions = stats.by_source.values().sum();
        stats.messages = conn.query_row("SELECT count(*) FROM messages", [], |row| row.get(0))?;

        let archived =
            if Schema::of(conn)?.has_column("sessions", "archived") { "archived = 1" } else { "0" };
        let mut apart = conn.prepare_cached(&format!(
            "SELECT source, CASE WHEN NOT {VISIBLE} THEN (SELECT count(*) FROM messages WHERE session_id = s.id) END
             FROM sessions AS s WHERE {archived} OR NOT {VISIBLE}"
        ))?;
        let mut rows = apart.query([])?;
        while let Some(row) = rows.next()? {
            *stats.by_source.entry(cell::text(row.get_ref(0)?).into_owned()).or_default() -= 1;
            match row.get::<_, Option<i64>>(1)? {
                Some(pending) => {
                    (stats.sessions, stats.messages) =
                        (stats.sessions - 1, stats.messages - pending)
                }
                None => stats.archived += 1,
            }
        }
        stats.by_source.retain(|_, count| *count > 0);
        Ok(stats)
    }
}

/// The size of the database once its WAL is checkpointed.
pub fn size(conn: &Connection) -> Result<i64> {
    let pragma = |name| conn.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    Ok(pragma("page_count")? * pragma("page_size")?)
}
