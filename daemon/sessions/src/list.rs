//! Pages through conversations by start or by last activity, reading only the rows it needs.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashSet};

use base::{Error, Result};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::filter::{Archived, Filter, Verdict, contains};
use crate::get::SessionDetails;
use crate::lineage::{Conversation, LISTED};
use crate::recency::{NO_TIME, Times};
use crate::session::{self, Kind, Session};
use crate::tables::Tables;
use crate::{list_row, local_chat, source};

const DEFAULT_LIMIT: usize = 20;
const MAX_LIMIT: usize = 1000;

/// Up to this many candidates, ranking them all is quicker than searching for them by time.
const FEW: usize = 500;

/// `sessions.proto` describes the fields.
#[derive(Default)]
pub struct Query {
    pub limit: usize,
    pub cursor: String,
    pub offset: usize,
    pub recent: bool,
    pub sources: Vec<String>,
    pub exclude_sources: Vec<String>,
    pub cwd: String,
    pub workspace: String,
    pub text: String,
    pub min_messages: i64,
    pub filter: Option<Filter>,
    pub archived: Archived,
    pub only_pinned: bool,
    pub include_hidden: bool,
    pub include_subagents: bool,
    pub include_children: bool,
    pub with_rows: bool,
    pub with_totals: bool,
}

pub struct Page {
    pub sessions: Vec<SessionDetails>,
    pub next_cursor: String,
}

/// A row's place in a list. Ties fall as in Hermes.
#[derive(Serialize, Deserialize, PartialEq, PartialOrd)]
enum Place {
    /// Start, then rowid.
    Started(f64, i64),
    /// Last activity, start, then id.
    Recent(f64, f64, String),
}

impl Place {
    fn of(conversation: &Conversation, recent: bool) -> Self {
        let root = conversation.root();
        let started = root.started_at.unwrap_or(NO_TIME);
        if recent {
            Self::Recent(conversation.last_active().unwrap_or(NO_TIME), started, root.id.clone())
        } else {
            Self::Started(started, root.rowid)
        }
    }

    fn parse(cursor: &str, recent: bool) -> Result<Option<Self>> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(cursor).unwrap_or_default();
        match serde_json::from_slice(&bytes) {
            Ok(place) if matches!(place, Self::Recent(..)) == recent => Ok(Some(place)),
            _ if cursor.is_empty() => Ok(None),
            _ => Err(Error::invalid("the cursor does not come from a list in this order")
                .remedy("Pass the previous page's `next_cursor`, or none to start again.")),
        }
    }
}

/// `times` is called only for a list by last activity.
pub fn list(
    conn: &Connection,
    query: &Query,
    times: impl FnOnce(&Tables) -> Result<Times>,
) -> Result<Page> {
    query.filter.iter().try_for_each(Filter::check)?;
    let tables = &*Tables::of(conn)?;
    let limit = if query.limit == 0 { DEFAULT_LIMIT } else { query.limit.min(MAX_LIMIT) };
    let after = Place::parse(&query.cursor, query.recent)?;
    // One more than the page tells whether another page follows.
    let lister = Lister { conn, tables, query, after, wanted: query.offset + limit + 1 };
    let found = if query.recent { lister.by_activity(times)? } else { lister.by_start()? };

    let rest = found.get(query.offset..).unwrap_or_default();
    let next_cursor = match rest.get(limit) {
        Some(_) => BASE64_URL_SAFE_NO_PAD
            .encode(serde_json::to_vec(&Place::of(&rest[limit - 1], query.recent))?),
        None => String::new(),
    };
    let rows = rest.iter().take(limit).map(|conversation| {
        let mut details = list_row::of(conn, tables, conversation, query.with_rows)?;
        if query.with_totals {
            details.add_totals(conn, tables, &Vec::from_iter(conversation.path().cloned()))?;
        }
        Ok(details)
    });
    Ok(Page { sessions: rows.collect::<Result<_>>()?, next_cursor })
}

struct Lister<'a> {
    conn: &'a Connection,
    tables: &'a Tables,
    query: &'a Query,
    after: Option<Place>,
    wanted: usize,
}

impl Lister<'_> {
    fn by_start(&self) -> Result<Vec<Conversation>> {
        let (time, rowid) = match self.after {
            Some(Place::Started(time, rowid)) => (time, rowid),
            _ => (f64::MAX, i64::MIN),
        };
        let (narrow, sources) = (self.narrowing(), self.sources_json());
        let dated = "s.started_at BETWEEN 0 AND min(?2, 4.2e9) AND (s.started_at < ?2 OR s.rowid > ?3) \
                     ORDER BY s.started_at DESC, s.rowid";
        let undated = "s.rowid IN (SELECT rowid FROM sessions WHERE started_at > 4.2e9 OR started_at < 0) \
                       AND (?2 >= 0 OR s.rowid > ?3) ORDER BY s.rowid";
        let mut found = Vec::new();
        for part in [dated, undated] {
            if found.len() < self.wanted {
                session::each(
                    self.conn,
                    self.tables,
                    &format!("{narrow} AND {part}"),
                    (&sources, time, rowid),
                    |root| {
                        found.extend(self.accept(root)?);
                        Ok(found.len() < self.wanted)
                    },
                )?;
            }
        }
        Ok(found)
    }

    fn by_activity(
        &self,
        times: impl FnOnce(&Tables) -> Result<Times>,
    ) -> Result<Vec<Conversation>> {
        let mut found = match self.few_candidates()? {
            Some(rowids) => {
                let roots = rowids.into_iter().map(|rowid| self.by_rowid(rowid));
                let roots = roots.collect::<Result<Vec<_>>>()?.into_iter().flatten();
                roots
                    .filter_map(|root| self.accept_recent(root).transpose())
                    .collect::<Result<_>>()?
            }
            None => self.newest(&times(self.tables)?)?,
        };
        found.sort_by(|a: &(Place, _), b| b.0.partial_cmp(&a.0).unwrap_or(Ordering::Equal));
        Ok(found.into_iter().map(|(_, conversation)| conversation).collect())
    }

    /// Visits sessions from the most recently active, until no other can enter the page.
    fn newest(&self, times: &[(i64, f64)]) -> Result<Vec<(Place, Conversation)>> {
        let ceiling = match self.after {
            Some(Place::Recent(time, ..)) => time,
            _ => f64::MAX,
        };
        // As integers, the bits of times that are not negative keep their order, and NO_TIME's come first.
        let candidates = times.iter().filter(|(_, time)| *time <= ceiling);
        let mut heap: BinaryHeap<_> =
            candidates.map(|(rowid, time)| (time.to_bits().cast_signed(), *rowid)).collect();
        let (mut found, mut seen, mut floor) = (Vec::new(), HashSet::new(), i64::MIN);
        while let Some((time, rowid)) = heap.pop().filter(|(time, _)| *time >= floor) {
            if let Some(root) = self.unseen_root(rowid, &mut seen)? {
                found.extend(self.accept_recent(root)?);
            }
            if found.len() >= self.wanted {
                floor = time;
            }
        }
        Ok(found)
    }

    /// The session that starts this one's row, unless a walk from another session has led there.
    /// No session is read twice, however long its chain.
    fn unseen_root(&self, rowid: i64, seen: &mut HashSet<i64>) -> Result<Option<Session>> {
        let mut next = if seen.insert(rowid) { self.by_rowid(rowid)? } else { None };
        while let Some(child) =
            next.as_ref().filter(|it| !self.query.include_children && LISTED(it))
        {
            next = session::find(self.conn, self.tables, &child.parent_id)?
                .filter(|parent| seen.insert(parent.rowid));
        }
        Ok(next)
    }

    fn by_rowid(&self, rowid: i64) -> Result<Option<Session>> {
        Ok(session::all(self.conn, self.tables, "s.rowid = ?1", [rowid])?.pop())
    }

    /// The rows that pass `narrowing`, if they are few.
    fn few_candidates(&self) -> Result<Option<Vec<i64>>> {
        let query = self.query;
        if query.sources.is_empty() && !query.only_pinned && query.archived != Archived::Only {
            return Ok(None);
        }
        let sql = format!("SELECT s.rowid FROM sessions s WHERE {} LIMIT {FEW}", self.narrowing());
        let mut statement = self.conn.prepare_cached(&sql)?;
        let rowids: Vec<i64> = statement
            .query_map([self.sources_json()], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        Ok(Some(rowids).filter(|rowids| rowids.len() < FEW))
    }

    /// The most selective filters in SQL, which spares reading the rows that `accept` would refuse.
    fn narrowing(&self) -> String {
        let wanted = source::is_among(&self.tables.schema, "SELECT value FROM json_each(?1)");
        let mut sql = format!("(?1 = '[]' OR {wanted})");
        for (column, wanted) in [
            ("pinned", self.query.only_pinned),
            ("archived", self.query.archived == Archived::Only),
        ] {
            if wanted {
                sql += &format!(" AND {}", self.tables.sessions.or_null("s", column));
            }
        }
        sql
    }

    fn sources_json(&self) -> String {
        serde_json::Value::from(self.query.sources.as_slice()).to_string()
    }

    fn accept_recent(&self, root: Session) -> Result<Option<(Place, Conversation)>> {
        let placed =
            self.accept(root)?.map(|conversation| (Place::of(&conversation, true), conversation));
        Ok(placed.filter(|(place, _)| self.after.as_ref().is_none_or(|after| place < after)))
    }

    /// The conversation that starts at `root`, if the list shows it.
    fn accept(&self, root: Session) -> Result<Option<Conversation>> {
        let query = self.query;
        let listed = match root.kind {
            Kind::Root | Kind::Branch | Kind::Reset => true,
            Kind::Delegate => query.include_subagents,
            Kind::Child => query.include_subagents && root.source == "subagent",
            Kind::Continuation => false,
        };
        let passes = (listed || query.include_children)
            && (query.sources.is_empty() || query.sources.iter().any(|it| root.is_from(it)))
            && !query.exclude_sources.iter().any(|it| root.is_from(it))
            && (query.cwd.is_empty() || root.ran_under(&query.cwd))
            && (query.min_messages <= 0 || root.message_count >= query.min_messages)
            && query.archived.admits(root.archived)
            && (root.pinned || !query.only_pinned)
            && (!root.hidden || query.include_hidden || query.archived == Archived::Only);
        // An earlier part of a local chat can still be asked for by its pin.
        let whole_chats = !query.include_children && !query.only_pinned;
        if !passes || (whole_chats && local_chat::has_moved_on(self.conn, self.tables, &root)?) {
            return Ok(None);
        }
        let conversation = match query.include_children {
            true => Conversation::alone(root),
            false => Conversation::starting_at(self.conn, self.tables, root, LISTED)?,
        };
        let passes = contains(conversation.tip().workspace(), query.workspace.trim())
            && conversation.members.iter().any(|member| is_named(member, query.text.trim()))
            && query.filter.as_ref().is_none_or(|it| it.judge(&conversation) == Verdict::Match);
        Ok(passes.then_some(conversation))
    }
}

/// Whether `text` is in the id or title. `sourdough-plan` also finds `Sourdough plan`.
fn is_named(session: &Session, text: &str) -> bool {
    let bare = |text: &str| text.chars().filter(|c| c.is_alphanumeric()).collect::<String>();
    let loosely = |text: String| !text.is_empty() && contains(&bare(&session.title), &text);
    contains(&session.id, text) || contains(&session.title, text) || loosely(bare(text))
}
