//! What is reported of a message that matched.

use std::ops::Range;

use base::Result;
use format::cell::{self, Cells};
use format::content;
use rusqlite::{Connection, Row};

use super::matches::Match;
use super::request::Mode;
use super::snippet::{self, Snippet};
use super::text::{COLUMNS, Text};
use crate::lineage::Names;
use crate::session::COMPRESSION;
use crate::source;
use crate::tables::Tables;

const CONTEXT_CHARACTERS: usize = 200;

#[derive(Debug)]
pub struct Hit {
    pub id: i64,
    pub session_id: String,
    pub role: String,
    pub snippet: Snippet,
    pub timestamp: Option<f64>,
    pub tool_name: Option<String>,
    pub source: String,
    pub model: Option<String>,
    pub session_started: Option<f64>,
    pub session_title: Option<String>,
    pub conversation_name: String,
    pub name_highlights: Vec<Range<usize>>,
    pub conversation_id: String,
    pub job_id: Option<String>,
    pub mode: Mode,
    pub in_title: bool,
    pub score: f32,
    pub context: Vec<Neighbour>,
    /// The columns whose stored values make no sense.
    pub unreadable: Vec<&'static str>,
}

#[derive(Debug)]
pub struct Neighbour {
    pub role: String,
    pub content: String,
}

impl Hit {
    pub fn read(
        conn: &Connection,
        tables: &Tables,
        names: &mut Names,
        found: &Match,
        with_context: bool,
    ) -> Result<Self> {
        let (id, query) = (found.id, &*found.stage.query);
        let source = source::shown(&tables.schema);
        let mut statement = conn.prepare_cached(&format!(
            "SELECT {COLUMNS}, m.timestamp,
                    {source} AS source, s.model, s.started_at, s.title,
                    s.end_reason IS '{COMPRESSION}' AS compressed
             FROM sessions AS s LEFT JOIN messages AS m ON m.id = ? AND m.session_id = s.id WHERE s.rowid = ?"
        ))?;
        let context = if with_context { context(conn, id)? } else { Vec::new() };
        let mut hit = statement.query_row([id, found.session_rowid], |row| {
            let mut cells = Cells::new(|column| row.get_ref_unwrap(column));
            let [tool_name, model, session_title] = ["tool_name", "model", "title"]
                .map(|column| (!cells.is_null(column)).then(|| cells.string(column)));
            cells.text("content");
            let is_newest_title = !cells.flag("compressed");
            let name = session_title.clone().filter(|_| is_newest_title).unwrap_or_default();
            Ok(Self {
                id,
                session_id: found.session_id.clone(),
                role: cells.string("role"),
                snippet: match &session_title {
                    Some(title) if found.in_title => Snippet::of(&Text::plain(title), query),
                    _ => Snippet::of(&Text::read(row), query),
                },
                timestamp: cells.time("timestamp").or(found.time),
                tool_name,
                source: cells.string("source"),
                model,
                session_started: cells.time("started_at"),
                session_title,
                conversation_name: name,
                name_highlights: Vec::new(),
                conversation_id: found.group.root.clone(),
                job_id: found.group.job.clone(),
                mode: found.stage.mode,
                in_title: found.in_title,
                score: found.score,
                context,
                unreadable: cells.unreadable,
            })
        })?;
        if hit.conversation_name.is_empty() {
            hit.conversation_name = names.of(conn, tables, &hit.session_id)?;
        }
        hit.name_highlights = snippet::highlights(&hit.conversation_name, query);
        Ok(hit)
    }
}

/// The message between its neighbours in time.
fn context(conn: &Connection, id: i64) -> Result<Vec<Neighbour>> {
    let mut found = Vec::new();
    for (relation, direction) in [("<", "DESC"), ("=", "ASC"), (">", "ASC")] {
        let mut statement = conn.prepare_cached(&format!(
            "SELECT role, content FROM messages WHERE id = (
                 SELECT id FROM messages
                 WHERE session_id = (SELECT session_id FROM messages WHERE id = ?1)
                   AND (timestamp, id) {relation} ((SELECT timestamp FROM messages WHERE id = ?1), ?1)
                 ORDER BY timestamp {direction}, id {direction} LIMIT 1)"
        ))?;
        found.extend(statement.query([id])?.next()?.map(neighbour));
    }
    Ok(found)
}

fn neighbour(row: &Row) -> Neighbour {
    let [role, stored] = [0, 1].map(|column| cell::text(row.get_ref_unwrap(column)));
    let mut content: String = content::text_of(&stored).chars().take(CONTEXT_CHARACTERS).collect();
    if content.is_empty() && !stored.is_empty() {
        content = "[multimodal content]".into();
    }
    Neighbour { role: role.into_owned(), content }
}
