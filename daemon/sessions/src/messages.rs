//! Reads transcripts.

use base::Result;
use format::cell::Cells;
use format::{content, python_json};
use rusqlite::Connection;
use rusqlite::types::ValueRef;

pub use crate::compaction::State;
use crate::compaction::{History, Mark};
use crate::tables::{Table, Tables};
use crate::{encode, lineage, session};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;

/// A page ends once it holds this much, which keeps most under gRPC's default limit of 4 MiB.
const PAGE_BYTES: usize = 3 << 20;

/// In a longer transcript, a page is first sought among this many rows of the table.
const NEARBY_ROWS: i64 = 4000;

/// The stored state of a row.
pub fn state_of(table: &Table, cells: &[ValueRef<'_>]) -> State {
    let is = |column, number| {
        table.index(column).is_some_and(|index| cells[index] == ValueRef::Integer(number))
    };
    State::of(is("active", 0), is("compacted", 1))
}

/// `sessions.proto` describes the fields.
#[derive(Clone, Debug)]
pub struct Message {
    pub id: i64,
    pub session_id: String,
    pub role: String,
    pub content: String,
    pub content_json: String,
    pub timestamp: Option<f64>,
    pub tool_calls_json: String,
    pub tool_call_id: String,
    pub tool_name: String,
    pub reasoning: String,
    pub finish_reason: String,
    pub token_count: Option<i64>,
    pub platform_message_id: String,
    pub state: State,
    pub display_kind: String,
    pub truncated: bool,
    pub unreadable: Vec<&'static str>,
    pub row_json: String,
    pub after_compaction: bool,
    pub is_copy: bool,
}

impl Message {
    pub fn read(table: &Table, row: &[ValueRef<'_>]) -> Self {
        let mut cells =
            Cells::new(|name| table.index(name).map_or(ValueRef::Null, |index| row[index]));
        let stored = cells.text("content");
        let parts =
            content::json_of(&stored).filter(|json| json.trim_start().starts_with(['[', '{']));
        let mut tool_calls_json = python_json::standard(&cells.text("tool_calls")).into_owned();
        if !tool_calls_json.is_empty() && !python_json::is_valid(&tool_calls_json) {
            cells.unreadable.push("tool_calls");
            tool_calls_json.clear();
        }
        Self {
            id: cells.count("id"),
            session_id: cells.string("session_id"),
            role: cells.string("role"),
            content: content::text_of(&stored).into_owned(),
            content_json: python_json::standard(parts.unwrap_or_default()).into_owned(),
            timestamp: cells.time("timestamp"),
            tool_calls_json,
            tool_call_id: cells.string("tool_call_id"),
            tool_name: cells.string("tool_name"),
            reasoning: Some(cells.string("reasoning"))
                .filter(|reasoning| !reasoning.is_empty())
                .unwrap_or_else(|| cells.string("reasoning_content")),
            finish_reason: cells.string("finish_reason"),
            token_count: cells.integer("token_count"),
            platform_message_id: cells.string("platform_message_id"),
            state: state_of(table, row),
            display_kind: cells.string("display_kind"),
            truncated: false,
            unreadable: cells.unreadable,
            row_json: String::new(),
            after_compaction: false,
            is_copy: false,
        }
    }

    pub fn apply(&mut self, mark: Option<&Mark>) {
        if let Some(mark) = mark {
            self.state = mark.state;
            self.after_compaction = mark.after_compaction;
            self.is_copy = mark.original.is_some();
        }
    }

    /// Roughly what it takes on the wire.
    pub fn size(&self) -> usize {
        let texts = [
            &self.content,
            &self.content_json,
            &self.tool_calls_json,
            &self.reasoning,
            &self.row_json,
        ];
        texts.iter().map(|text| text.len()).sum::<usize>() + 200
    }

    fn truncate(&mut self, max_bytes: usize) {
        let before = self.size();
        for text in [&mut self.content, &mut self.reasoning] {
            text.truncate(text.floor_char_boundary(max_bytes));
        }
        for json in [&mut self.content_json, &mut self.tool_calls_json, &mut self.row_json] {
            if json.len() > max_bytes {
                json.clear();
            }
        }
        self.truncated = self.size() < before;
    }
}

/// `ListMessagesRequest` in `sessions.proto` describes the fields.
#[derive(Default)]
pub struct Query {
    pub session_id: String,
    pub whole_conversation: bool,
    pub limit: usize,
    pub after_id: Option<i64>,
    pub before_id: Option<i64>,
    pub from_end: bool,
    pub include_compacted: bool,
    pub include_rewound: bool,
    pub max_text_bytes: usize,
    pub with_rows: bool,
    pub as_transcript: bool,
    pub locate_id: Option<i64>,
}

pub struct Page {
    pub messages: Vec<Message>,
    pub has_more: bool,
    pub located_id: Option<i64>,
}

pub fn page(conn: &Connection, query: &Query) -> Result<Page> {
    let tables = &*Tables::of(conn)?;
    let session = session::get(conn, tables, &query.session_id)?;
    let sessions = match query.whole_conversation {
        true => lineage::chain_through(conn, tables, session)?,
        false => vec![session],
    };
    let chain: Vec<&str> = sessions.iter().map(|session| session.id.as_str()).collect();
    let history = if query.as_transcript { History::of(conn, tables, &chain)? } else { None };
    let history = &history.unwrap_or_default();
    let (first, last): (i64, i64) = conn
        .prepare_cached(
            "SELECT coalesce((SELECT min(id) FROM messages), 0), coalesce((SELECT max(id) FROM messages), 0)",
        )?
        .query_one([], |row| row.try_into())?;
    let low = query.after_id.map_or(first, |after| after.saturating_add(1).max(first));
    let high = query.before_id.map_or(last, |before| before.saturating_sub(1).min(last));

    // Listing every id costs as much as the transcript is long, and a follower asks at each write.
    if sessions.iter().any(|session| session.message_count > NEARBY_ROWS) {
        let nearby = match query.from_end {
            true => (high.saturating_sub(NEARBY_ROWS).max(low), high),
            false => (low, low.saturating_add(NEARBY_ROWS).min(high)),
        };
        let mut within = conn.prepare_cached(
            "SELECT id FROM messages WHERE id BETWEEN ?1 AND ?2 \
             AND +session_id IN (SELECT value FROM json_each(?3))",
        )?;
        let wanted = within
            .query_map((nearby.0, nearby.1, serde_json::to_string(&chain)?), |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let page = fill(conn, tables, query, history, wanted)?;
        if page.has_more || nearby == (low, high) {
            return Ok(page);
        }
    }
    let mut wanted = Vec::new();
    for session in &sessions {
        wanted.append(&mut ids(conn, &session.id)?);
    }
    wanted.retain(|id| (low..=high).contains(id));
    fill(conn, tables, query, history, wanted)
}

/// The page that starts at the near end of these messages.
fn fill(
    conn: &Connection,
    tables: &Tables,
    query: &Query,
    history: &History,
    mut wanted: Vec<i64>,
) -> Result<Page> {
    let original = |id| history.mark(id).and_then(|mark| mark.original);
    wanted.retain(|&id| original(id).is_none());
    wanted.sort_unstable();
    if query.from_end {
        wanted.reverse();
    }

    let limit = if query.limit == 0 { DEFAULT_LIMIT } else { query.limit.min(MAX_LIMIT) };
    let located_id = query.locate_id.map(|id| original(id).unwrap_or(id));
    let (mut page, mut bytes) = (Page { messages: Vec::new(), has_more: false, located_id }, 0);
    each(conn, tables, &wanted, false, |cells| {
        let id = tables.messages.index("id").and_then(|index| cells[index].as_i64().ok());
        let mark = id.and_then(|id| history.mark(id));
        let shown = match mark.map_or(state_of(&tables.messages, cells), |mark| mark.state) {
            State::Live => true,
            State::Compacted => query.include_compacted,
            State::Rewound => query.include_rewound,
        };
        if !shown {
            return Ok(true);
        }
        let mut message = Message::read(&tables.messages, cells);
        message.apply(mark);
        if query.with_rows {
            let mut row = Vec::new();
            encode::open_object(&mut row, &tables.messages, cells)?;
            row.push(b'}');
            message.row_json = String::from_utf8(row).map_err(base::Error::internal)?;
        }
        if query.max_text_bytes > 0 {
            message.truncate(query.max_text_bytes);
        }
        bytes += message.size();
        page.has_more =
            page.messages.len() == limit || (bytes > PAGE_BYTES && !page.messages.is_empty());
        if !page.has_more {
            page.messages.push(message);
        }
        Ok(!page.has_more)
    })?;
    if query.from_end {
        page.messages.reverse();
    }
    Ok(page)
}

/// The ids of a session's messages, in order.
///
/// Before schema 31 no index orders a session by id, and `ORDER BY id` would sort whole rows. The
/// ids alone come from an index.
pub fn ids(conn: &Connection, session_id: &str) -> Result<Vec<i64>> {
    let mut statement = conn.prepare_cached("SELECT id FROM messages WHERE session_id = ?1")?;
    let mut ids: Vec<i64> =
        statement.query_map([session_id], |row| row.get(0))?.collect::<Result<_, _>>()?;
    ids.sort_unstable();
    Ok(ids)
}

/// Visits the cells of each of these messages, until `visit` says false.
pub fn each(
    conn: &Connection,
    tables: &Tables,
    ids: &[i64],
    mask: bool,
    mut visit: impl FnMut(&[ValueRef<'_>]) -> Result<bool>,
) -> Result<()> {
    let mut statement = conn.prepare_cached(&tables.select_message)?;
    for id in ids {
        if let Some(row) = statement.query([id])?.next()?
            && !encode::with_cells(row, &tables.messages, mask, &mut visit)?
        {
            break;
        }
    }
    Ok(())
}
