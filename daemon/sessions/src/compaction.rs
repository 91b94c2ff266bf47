//! Finds where a conversation was compacted, and which of its rows are copies.
//!
//! A compaction writes the first few messages again, then a summary, then the last few again. They go
//! into a new session, or into the same one, whose earlier rows are marked as compacted. Nothing marks
//! the copies. Newer Hermes gives them the times of their originals; those of older releases can only
//! be told by their place.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use base::Result;
use format::{cell, content};
use rusqlite::Connection;

use crate::preview;
use crate::tables::Tables;

/// Copies are written together with their summary. A row that is this many seconds younger is new.
const WRITTEN_WITHIN: f64 = 60.0;

/// A summary is sought this many rows past the first copies, since Hermes rewrites some of them.
const MAX_UNMATCHED: usize = 8;

/// The most copies that are sought by their place, on either side of a summary.
const MAX_KEPT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Live,
    Compacted,
    Rewound,
}

impl State {
    pub fn of(inactive: bool, compacted: bool) -> Self {
        match (inactive, compacted) {
            (false, _) => Self::Live,
            (true, true) => Self::Compacted,
            (true, false) => Self::Rewound,
        }
    }
}

/// What compactions mean for one row of `messages`.
#[derive(Clone, Debug)]
pub struct Mark {
    pub id: i64,
    /// As stored, except that a message is live while a copy of it is.
    pub state: State,
    /// For a copy: the id of the row that first held the message.
    pub original: Option<i64>,
    pub after_compaction: bool,
}

struct Row {
    mark: Mark,
    /// The same for a message and its copies.
    digest: u64,
    time: Option<f64>,
    is_summary: bool,
}

/// The rows of a conversation's sessions, in order.
#[derive(Default)]
pub struct History {
    rows: Vec<Row>,
    /// Where the rows since the last compaction begin.
    start: usize,
    /// Those before `start`, by digest and time.
    earlier: HashMap<(u64, u64), usize>,
    /// Each row's place, by its id.
    places: HashMap<i64, usize>,
    compactions: i64,
}

impl History {
    /// Of a chain, from root to tip. `None` if it was never compacted, which takes no reading of rows.
    pub fn of(conn: &Connection, tables: &Tables, chain: &[&str]) -> Result<Option<Self>> {
        if let [only] = chain
            && !was_compacted_in_place(conn, tables, only)?
        {
            return Ok(None);
        }
        let mut history = Self::default();
        chain.iter().try_for_each(|id| history.add_session(conn, tables, id))?;
        Ok(Some(history))
    }

    /// Adds the session that continues those added so far.
    pub fn add_session(&mut self, conn: &Connection, tables: &Tables, id: &str) -> Result<()> {
        let first = self.rows.len();
        self.rows.extend(read(conn, tables, id)?);
        self.places.extend((first..self.rows.len()).map(|at| (self.rows[at].mark.id, at)));
        self.find_compactions(first);
        Ok(())
    }

    pub fn mark(&self, id: i64) -> Option<&Mark> {
        self.places.get(&id).map(|&at| &self.rows[at].mark)
    }

    /// Goes through the last session's rows, which begin at `first`.
    fn find_compactions(&mut self, first: usize) {
        let last_compacted =
            self.rows[first..].iter().rposition(|row| row.mark.state == State::Compacted);
        let live = last_compacted.map_or(first, |at| first + at + 1);
        let (mut at, mut needs_divider) = (first, false);
        while at < self.rows.len() {
            // Between rows that are all marked as compacted, only a summary shows a compaction.
            let is_known_start = at > self.start && (at == first || at == live);
            if is_known_start || (at < live && self.rows[at].is_summary && at > self.start) {
                let end = if at < live { live } else { self.rows.len() };
                let start = if is_known_start { at } else { at - self.copies_before(at) };
                let next = self.begin_at(start, end).max(at + 1);
                self.compactions += 1;
                needs_divider = true;
                for at in start..next {
                    self.finish_row(at, &mut needs_divider);
                }
                at = next;
            } else {
                self.finish_row(at, &mut needs_divider);
                at += 1;
            }
        }
    }

    /// Marks a row that has the time of its original, and puts the divider before the first new one.
    fn finish_row(&mut self, at: usize, needs_divider: &mut bool) {
        if let Some(&original) = self.key(at).and_then(|key| self.earlier.get(&key)) {
            self.mark_copy(at, original);
        }
        let mark = &mut self.rows[at].mark;
        if mark.original.is_none() && mark.state != State::Rewound {
            mark.after_compaction |= std::mem::take(needs_divider);
        }
    }

    fn key(&self, at: usize) -> Option<(u64, u64)> {
        Some((self.rows[at].digest, self.rows[at].time?.to_bits()))
    }

    fn not_rewound(&self, range: std::ops::Range<usize>) -> impl Iterator<Item = usize> {
        range.filter(|&at| self.rows[at].mark.state != State::Rewound)
    }

    fn same(&self, left: &[usize], right: &[usize]) -> bool {
        let digest = |&at: &usize| self.rows[at].digest;
        left.iter().map(digest).eq(right.iter().map(digest))
    }

    /// How many of the rows just before a summary repeat the first ones since the last compaction.
    fn copies_before(&self, summary: usize) -> usize {
        let rows: Vec<_> = self.not_rewound(self.start..summary).collect();
        let repeats = |&count: &usize| {
            let last = &rows[rows.len() - count..];
            self.same(&rows[..count], last) && self.written_together(last[0], summary)
        };
        let count = (1..=MAX_KEPT.min(rows.len() / 2)).rev().find(repeats);
        count.map_or(0, |count| summary - rows[rows.len() - count])
    }

    /// A copy that has its original's time passes too.
    fn written_together(&self, at: usize, summary: usize) -> bool {
        let times = self.rows[at].time.zip(self.rows[summary].time);
        times.is_none_or(|(time, written)| {
            (time - written).abs() <= WRITTEN_WITHIN || self.rows[self.start].time == Some(time)
        })
    }

    /// Marks the copies of a compaction whose rows begin at `start` and end before `end`. Returns the
    /// place after its summary.
    fn begin_at(&mut self, start: usize, end: usize) -> usize {
        let stored: Vec<_> = (self.start..start).collect();
        let before: Vec<_> = self.not_rewound(self.start..start).collect();
        for &at in &before {
            self.earlier.extend(self.key(at).map(|key| (key, at)));
        }
        self.start = start;

        let after: Vec<_> = (start..end).take(2 * MAX_KEPT).collect();
        let head = std::iter::zip(&before, &after).take_while(|(a, b)| self.same(&[**a], &[**b]));
        let head = head.count();
        let Some(summary) =
            after[head..].iter().copied().take(MAX_UNMATCHED).find(|&at| self.rows[at].is_summary)
        else {
            return start;
        };
        let written = self.rows[summary].time.map_or(f64::MAX, |time| time + WRITTEN_WITHIN);
        let tail = after[summary + 1 - start..].iter().copied();
        let tail: Vec<_> =
            tail.take_while(|&at| self.rows[at].time.is_none_or(|time| time <= written)).collect();
        let overlap = |rows: &[usize]| {
            let repeats = |&count: &usize| self.same(&rows[rows.len() - count..], &tail[..count]);
            (1..=rows.len().min(tail.len())).rev().find(repeats).unwrap_or(0)
        };
        // Newer Hermes marks the originals of the last messages as rewound, so their copies must stay.
        let kept = Some(overlap(&before[head..])).filter(|&kept| kept >= overlap(&stored[head..]));
        let last = &before[before.len() - kept.unwrap_or(0)..];
        for (&original, &copy) in before[..head].iter().zip(&after).chain(last.iter().zip(&tail)) {
            self.mark_copy(copy, original);
        }
        summary + 1
    }

    fn mark_copy(&mut self, copy: usize, original: usize) {
        let earlier = &self.rows[original].mark;
        let id = earlier.original.unwrap_or(earlier.id);
        self.rows[copy].mark.original = Some(id);
        if self.rows[copy].mark.state == State::Live {
            self.rows[self.places[&id]].mark.state = State::Live;
        }
    }
}

/// How many messages the transcript of a chain has, and how many compactions.
pub fn count(conn: &Connection, tables: &Tables, chain: &[&str]) -> Result<(i64, i64)> {
    if let Some(history) = History::of(conn, tables, chain)? {
        let shown = history.not_rewound(0..history.rows.len());
        let originals = shown.filter(|&at| history.rows[at].mark.original.is_none());
        return Ok((originals.count() as i64, history.compactions));
    }
    let active = tables.messages.or_null("m", "active");
    let sql =
        format!("SELECT count(*) FROM messages m WHERE session_id = ?1 AND {active} IS NOT 0");
    Ok((conn.prepare_cached(&sql)?.query_one([chain[0]], |row| row.get(0))?, 0))
}

fn was_compacted_in_place(conn: &Connection, tables: &Tables, id: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM messages WHERE session_id = ?1 AND active = 0 AND compacted = 1";
    let can_be = tables.messages.has("active") && tables.messages.has("compacted");
    Ok(can_be && conn.prepare_cached(sql)?.exists([id])?)
}

fn read(conn: &Connection, tables: &Tables, session_id: &str) -> Result<Vec<Row>> {
    let [active, compacted] = ["active", "compacted"].map(|it| tables.messages.or_null("m", it));
    // A compaction shortens tool results and arguments, and drops images. The ids of the calls stay.
    let mut statement = conn.prepare_cached(&format!(
        "SELECT id, {active} IS 0, {compacted} IS 1, timestamp, role,
                iif(tool_call_id <> '', NULL, content), tool_call_id,
                iif(json_valid(tool_calls), coalesce(tool_calls ->> '$[0].id', tool_calls), tool_calls)
         FROM messages m WHERE session_id = ?1"
    ))?;
    let rows = statement.query_map([session_id], |row| {
        let [role, stored, answers, calls] =
            [4, 5, 6, 7].map(|at| cell::text(row.get_ref_unwrap(at)));
        let text = content::text_of(&stored);
        let mut hasher = DefaultHasher::new();
        (role, preview::without_image_notes(&text), answers, calls).hash(&mut hasher);
        let state = State::of(row.get(1)?, row.get(2)?);
        Ok(Row {
            mark: Mark { id: row.get(0)?, state, original: None, after_compaction: false },
            digest: hasher.finish(),
            time: cell::time(row.get_ref(3)?),
            is_summary: preview::holds_summary(&text),
        })
    })?;
    let mut rows = rows.collect::<Result<Vec<_>, _>>()?;
    rows.sort_unstable_by_key(|row| row.mark.id);
    Ok(rows)
}
