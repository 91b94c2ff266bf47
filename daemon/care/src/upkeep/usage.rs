//! Says where the bytes of a database are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use format::fts::Family;
use format::schema::{Schema, exists};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Result};
use sessions::source;

const LARGEST_SESSIONS: usize = 10;

/// The size of a database as its newest snapshot has it, wherever the pages are so far.
#[derive(Clone, Copy, Debug)]
pub struct Pages {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Pages {
    pub fn of(conn: &Connection) -> Result<Self> {
        let pragma =
            |name| conn.pragma_query_value(None, name, |row| row.get::<_, u32>(0).map(u64::from));
        let size = pragma("page_size")?;
        Ok(Self {
            total_bytes: pragma("page_count")? * size,
            free_bytes: pragma("freelist_count")? * size,
        })
    }

    pub fn used_bytes(self) -> u64 {
        self.total_bytes.saturating_sub(self.free_bytes)
    }
}

#[derive(Debug)]
pub struct Share {
    pub name: String,
    pub category: &'static str,
    pub bytes: u64,
}

/// The message text of one session, or of all sessions of one source.
#[derive(Clone, Debug, Default)]
pub struct Text {
    pub session: String,
    pub source: String,
    pub sessions: u64,
    pub messages: u64,
    pub bytes: u64,
}

/// Each list is sorted, largest first.
#[derive(Debug)]
pub struct Usage {
    pub pages: Pages,
    pub categories: Vec<Share>,
    pub objects: Vec<Share>,
    pub sources: Vec<Text>,
    pub largest_sessions: Vec<Text>,
}

pub fn measure(conn: &Connection) -> base::Result<Usage> {
    let pages = Pages::of(conn)?;
    let objects = objects(conn)?;
    let in_trees: u64 = objects.iter().map(|object| object.bytes).sum();
    let mut totals = BTreeMap::from([
        ("free", pages.free_bytes),
        ("other", pages.used_bytes().saturating_sub(in_trees)),
    ]);
    for object in &objects {
        *totals.entry(object.category).or_default() += object.bytes;
    }
    let mut categories: Vec<_> = totals
        .into_iter()
        .map(|(category, bytes)| Share { name: category.to_owned(), category, bytes })
        .collect();
    categories.sort_by_key(|share| Reverse(share.bytes));

    let mut sessions = if exists(conn, "messages")? {
        sessions(conn, source::shown(&*Schema::of(conn)?))?
    } else {
        Vec::new()
    };
    let sources = by_source(&sessions);
    sessions.truncate(LARGEST_SESSIONS);
    Ok(Usage { pages, categories, objects, sources, largest_sessions: sessions })
}

pub fn search_index_bytes(conn: &Connection) -> Result<u64> {
    Ok(objects(conn)?
        .iter()
        .filter(|object| object.category == "search_index")
        .map(|object| object.bytes)
        .sum())
}

fn objects(conn: &Connection) -> Result<Vec<Share>> {
    conn.prepare(
        "SELECT d.name, d.pgsize, EXISTS (SELECT 1 FROM sqlite_master WHERE name = d.name AND type = 'index')
         FROM dbstat('main', 1) AS d ORDER BY d.pgsize DESC, d.name",
    )?
    .query_map([], |row| {
        let name: String = row.get(0)?;
        let category = match name.as_str() {
            name if Family::owns(name) => "search_index",
            _ if row.get(2)? => "indexes",
            "messages" => "messages",
            "sessions" | "system_prompts" => "sessions",
            _ => "other",
        };
        Ok(Share { name, category, bytes: row.get::<_, i64>(1)?.unsigned_abs() })
    })?
    .collect()
}

fn sessions(conn: &Connection, source: &str) -> Result<Vec<Text>> {
    let text = |value: ValueRef<'_>| {
        String::from_utf8_lossy(value.as_bytes().unwrap_or_default()).into_owned()
    };
    conn.prepare(&format!(
        "SELECT m.session_id, {source}, m.messages, m.bytes
         FROM (SELECT session_id, count(*) AS messages,
                      sum(coalesce(octet_length(content), 0) + coalesce(octet_length(tool_calls), 0)) AS bytes
               FROM messages GROUP BY session_id) AS m
         LEFT JOIN sessions AS s ON s.id = m.session_id ORDER BY m.bytes DESC",
    ))?
    .query_map([], |row| {
        Ok(Text {
            session: text(row.get_ref(0)?),
            source: text(row.get_ref(1)?),
            sessions: 1,
            messages: row.get::<_, i64>(2)?.unsigned_abs(),
            bytes: row.get::<_, i64>(3)?.unsigned_abs(),
        })
    })?
    .collect()
}

fn by_source(sessions: &[Text]) -> Vec<Text> {
    let mut sources = BTreeMap::new();
    for session in sessions {
        let total = sources
            .entry(&session.source)
            .or_insert_with(|| Text { source: session.source.clone(), ..Text::default() });
        total.sessions += 1;
        total.messages += session.messages;
        total.bytes += session.bytes;
    }
    let mut sources: Vec<_> = sources.into_values().collect();
    sources.sort_by_key(|source| Reverse(source.bytes));
    sources
}
