//! Full-text search over messages.
//!
//! What matches is defined here, by [`query`] and [`term`], and not by an index. Hermes's indexes
//! only say where to look, so a store without a usable one gives the same messages, more slowly.

mod candidates;
mod chars;
mod filter;
mod hit;
mod matches;
mod plan;
mod query;
mod snippet;
mod term;
#[cfg(test)]
mod tests;
mod text;

use std::sync::Arc;

use base::{Cancel, Error, Reason, Result};
use format::fts::usable::{DAMAGED, Indexes};
use format::schema::Schema;
use rusqlite::Connection;
use store::Store;

use self::candidates::Candidates;
pub use self::filter::Filter;
pub use self::hit::Hit;
use self::matches::Matches;
use self::query::Query;
use crate::lineage::Names;
use crate::tables::Tables;

const DEFAULT_LIMIT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Words,
    Substring,
    AnyTerm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    Relevance,
    Newest,
    Oldest,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub query: String,
    /// The last term is still being typed.
    pub prefix: bool,
    /// `None` widens the search until something matches.
    pub mode: Option<Mode>,
    pub order: Order,
    pub filter: Filter,
    pub with_context: bool,
    /// Zero means the default.
    pub limit: usize,
    pub offset: usize,
    /// Empty on the first page.
    pub cursor: String,
}

#[derive(Debug)]
pub struct Page {
    pub hits: Vec<Hit>,
    pub next_cursor: Option<String>,
    pub mode: Mode,
    pub warnings: Vec<String>,
    /// An index failed while the messages could be read.
    index_damaged: bool,
}

/// The ids that one mode found, up to one beyond the page.
struct Found {
    ids: Vec<i64>,
    mode: Mode,
    query: Query,
}

struct Search<'a> {
    conn: &'a Connection,
    cancel: &'a Cancel,
    request: &'a Request,
    query: Query,
    bounds: (i64, i64),
    wanted: usize,
}

pub fn run(store: &Arc<Store>, cancel: &Cancel, request: &Request) -> Result<Page> {
    let page = store.read(cancel, |conn| search(conn, cancel, request))?;
    if page.index_damaged {
        store.request_triage();
    }
    Ok(page)
}

fn search(conn: &Connection, cancel: &Cancel, request: &Request) -> Result<Page> {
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

    let (found, problem) = match search.with_indexes() {
        Err(error) if error.reason != Reason::Cancelled => {
            (search.widen(&Indexes::default())?, Some(DAMAGED))
        }
        outcome => outcome?,
    };
    let (tables, mut names) = (&*Tables::of(conn)?, Names::default());
    let start = cursor.map_or(Ok(skip), |cursor| cursor.start_in(&found.ids))?;
    let page = found.ids.iter().skip(start).take(limit);
    let next_cursor = match found.ids.get(start.saturating_add(limit) - 1..) {
        Some([last, next, ..]) => Some(format!("{end}.{}.{last}.{next}", bounds.1)),
        _ => None,
    };
    let hits: Vec<_> = page
        .map(|&id| Hit::read(conn, tables, &mut names, id, &found.query, request.with_context))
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
        mode: found.mode,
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
    fn with_indexes(&self) -> Result<(Found, Option<&'static str>)> {
        let indexes = Indexes::of(self.conn)?;
        let found = self.widen(&indexes)?;
        let as_asked =
            !found.ids.is_empty() && found.mode == self.request.mode.unwrap_or(Mode::Words);
        if !as_asked && let Some(problem) = indexes.silent_problem(self.conn)? {
            return Ok((self.widen(&Indexes::default())?, Some(problem)));
        }
        Ok((found, indexes.problem))
    }

    /// Tries each mode that could find more than the one before, until one finds something.
    fn widen(&self, indexes: &Indexes) -> Result<Found> {
        let first = self.find(self.request.mode.unwrap_or(Mode::Words), indexes)?;
        if !first.ids.is_empty() || self.request.mode.is_some() {
            return Ok(first);
        }
        // Newer Hermes settles for some of the terms and older Hermes does not. Each store keeps its way.
        let settles_for_less = Schema::of(self.conn)?.has_column("messages", "display_kind");
        let wider = [
            (Mode::Substring, self.query.sought().any(|term| term.wordy)),
            (Mode::AnyTerm, settles_for_less && self.query.is_plain_list()),
        ];
        for (mode, _) in wider.into_iter().filter(|(_, differs)| *differs) {
            let found = self.find(mode, indexes)?;
            if !found.ids.is_empty() {
                return Ok(found);
            }
        }
        Ok(first)
    }

    fn find(&self, mode: Mode, indexes: &Indexes) -> Result<Found> {
        let Self { conn, request, bounds, .. } = *self;
        let query = match mode {
            Mode::Words => self.query.clone(),
            Mode::Substring => self.query.as_substrings(),
            Mode::AnyTerm => self.query.as_alternatives(),
        };
        let schema = Schema::of(conn)?;
        let condition = request.filter.condition(&schema);
        let passes = plan::plan(
            conn,
            &query,
            indexes,
            request.filter.roles.iter().any(|role| role == "tool"),
        )?;
        let mut matches = Matches::new(conn, &schema, &query, &condition)?;
        Candidates { conn, query: &query, condition: &condition, bounds }.visit(
            &passes,
            request.order,
            &mut |id| {
                if self.cancel.is_cancelled() {
                    return Err(Error::cancelled());
                }
                matches.consider(id)?;
                Ok(matches.count() < self.wanted)
            },
        )?;
        let ids = matches.ids();
        drop(matches);
        Ok(Found { ids, mode, query })
    }
}
