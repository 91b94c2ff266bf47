//! Full-text search over messages and titles.
//!
//! What matches is defined here, by [`query`] and [`term`], and not by an index. Hermes's indexes
//! only say where to look, so a store without a usable one gives the same exact matches, more slowly.
//!
//! [`stages`] widens a query step by step, with the words that [`forms`] and [`typos`] find for it.
//! In each step [`score`] orders the messages, [`conversations`] their conversations, and [`matches`]
//! checks and keeps them.

mod candidates;
mod chars;
mod conversations;
mod filter;
mod forms;
mod group;
mod hit;
mod language;
mod matches;
mod period;
mod plan;
mod query;
mod ranked;
mod request;
mod score;
mod snippet;
mod stages;
mod term;
#[cfg(test)]
mod tests;
mod text;
mod titles;
mod typos;
mod vocabulary;

use std::sync::Arc;

use base::{Cancel, Error, Reason, Result};
use format::fts::usable::{DAMAGED, Indexes};
use format::schema::Schema;
use rusqlite::Connection;
use store::Store;

use self::candidates::Candidates;
pub use self::filter::Filter;
pub use self::hit::Hit;
use self::matches::{Match, Matches};
use self::query::Query;
pub use self::request::{Mode, Order, Request};
use self::score::Lists;
use self::stages::Stages;
use crate::lineage::Names;
use crate::tables::Tables;

const DEFAULT_LIMIT: usize = 20;

#[derive(Debug)]
pub struct Page {
    pub hits: Vec<Hit>,
    pub next_cursor: Option<String>,
    pub mode: Mode,
    pub warnings: Vec<String>,
    /// An index failed while the messages could be read.
    index_damaged: bool,
}

/// The entries that a search found, up to one beyond the page.
type Found = Vec<Vec<Match>>;

struct Search<'a> {
    conn: &'a Connection,
    cancel: &'a Cancel,
    request: &'a Request,
    query: Query,
    bounds: (i64, i64),
    wanted: usize,
}

pub fn run(store: &Arc<Store>, cancel: &Cancel, request: &Request) -> Result<Page> {
    let is_behind = store.index_now(cancel).is_err();
    let page = store.read(cancel, |conn| search(conn, cancel, request, is_behind))?;
    if page.index_damaged {
        store.request_triage();
    }
    Ok(page)
}

/// `is_behind` says that the indexes lack the newest messages.
fn search(conn: &Connection, cancel: &Cancel, request: &Request, is_behind: bool) -> Result<Page> {
    let query = Query::parse(&request.query, request.prefix)?;
    // A cursor keeps to the messages that the first page saw, so new ones shift nothing.
    let cursor =
        (!request.cursor.is_empty()).then(|| Cursor::parse(&request.cursor)).transpose()?;
    let (skip, newest) = cursor.map_or((request.offset, i64::MAX), |it| (it.skip, it.newest));
    let limit = if request.limit == 0 { DEFAULT_LIMIT } else { request.limit };
    let most = base::limits::max_search_page(skip);
    if limit > most {
        return Err(Error::invalid(format!("this page holds at most {most} hits"))
            .remedy("Page with the cursor."));
    }
    let bounds =
        request.filter.id_bounds(conn)?.map_or((0, -1), |(first, last)| (first, last.min(newest)));
    let end = skip.saturating_add(limit);
    let search = Search { conn, cancel, request, query, bounds, wanted: end.saturating_add(1) };

    let (found, problem) = match search.with_indexes(is_behind) {
        Err(error) if error.reason != Reason::Cancelled => {
            (search.find(&Indexes::default())?, Some(DAMAGED))
        }
        outcome => outcome?,
    };
    let (tables, mut names) = (&*Tables::of(conn)?, Names::default());
    let keys: Vec<_> = found.iter().map(|entry| Cursor::key(&entry[0])).collect();
    let start = cursor.map_or(Ok(skip), |cursor| cursor.start_in(&keys))?;
    let page = found.iter().skip(start).take(limit).flatten();
    let next_cursor = match keys.get(start.saturating_add(limit) - 1..) {
        Some([last, next, ..]) => Some(format!("{end}.{}.{last}.{next}", bounds.1)),
        _ => None,
    };
    let hits: Vec<_> = page
        .map(|found| Hit::read(conn, tables, &mut names, found, request.with_context))
        .collect::<Result<_>>()?;

    let slow = problem.map(|problem| {
        format!("The search index is {problem}, so messages were read one by one and are not ranked. Run `hermesctl doctor`.")
    });
    let flawed = hits.iter().filter(|hit| !hit.unreadable.is_empty());
    let flaws = flawed.map(|hit| {
        format!(
            "Message {} of session {} has an unreadable {}.",
            hit.id,
            hit.session_id,
            hit.unreadable.join(" and ")
        )
    });
    Ok(Page {
        next_cursor,
        mode: found
            .first()
            .map(|entry| entry[0].stage.mode)
            .or(request.mode)
            .unwrap_or(Mode::Words),
        warnings: slow.into_iter().chain(flaws).collect(),
        index_damaged: problem == Some(DAMAGED),
        hits,
    })
}

/// Where a page ended. A hit's rank is no lasting key, so the hits on either side mark the place.
#[derive(Clone, Copy)]
struct Cursor {
    skip: usize,
    newest: i64,
    last: i64,
    next: i64,
}

impl Cursor {
    /// What an entry that starts with this match is known by.
    fn key(found: &Match) -> i64 {
        if found.id == 0 { found.session_rowid.saturating_neg() } else { found.id }
    }

    fn parse(text: &str) -> Result<Self> {
        let numbers: Option<Vec<i64>> = text.split('.').map(|part| part.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[skip @ 0..=i64::MAX, newest, last, next]) => {
                Ok(Self { skip: skip as usize, newest, last, next })
            }
            _ => Err(Error::invalid("the cursor is not one that a search gave")
                .remedy("Start again without it.")),
        }
    }

    /// Where the next page starts among the hits, some of which may have been deleted since.
    fn start_in(self, ids: &[i64]) -> Result<usize> {
        let place = |wanted| ids.iter().position(|id| *id == wanted);
        let start = place(self.next).into_iter().chain(place(self.last).map(|at| at + 1)).min();
        start.map(|start| start.min(self.skip)).ok_or_else(|| {
            Error::new(Reason::Conflict, "the hits at which the last page ended are gone")
                .remedy("Search again without the cursor.")
        })
    }
}

impl Search<'_> {
    /// Also says why the indexes were of no use, if they were not.
    fn with_indexes(&self, is_behind: bool) -> Result<(Found, Option<&'static str>)> {
        let indexes = if is_behind {
            Indexes::without("behind the newest messages")
        } else {
            Indexes::of(self.conn)?
        };
        let found = self.find(&indexes)?;
        let is_from_the_index = |found: &Match| {
            !found.in_title && (found.stage.mode != Mode::Substring || self.request.mode.is_some())
        };
        if !found.iter().flatten().any(is_from_the_index)
            && let Some(problem) = indexes.silent_problem(self.conn)?
        {
            return Ok((self.find(&Indexes::default())?, Some(problem)));
        }
        Ok((found, indexes.problem))
    }

    fn find(&self, indexes: &Indexes) -> Result<Found> {
        let Self { conn, cancel, request, bounds, wanted, .. } = *self;
        let (filter, schema) = (&request.filter, Schema::of(conn)?);
        let condition = &filter.condition(&schema);
        let stages = Stages {
            request,
            typed: &self.query,
            indexes,
            candidates: Candidates { conn, filter, condition, bounds },
            lists: Lists::new(conn, cancel, bounds),
            matches: Matches::new(conn, cancel, request, condition, bounds.1, wanted)?,
        };
        stages.run()
    }
}
