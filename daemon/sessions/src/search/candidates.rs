//! Runs a plan's passes and proposes message ids in the order asked for.

use std::collections::HashSet;

use base::Result;
use format::cell;
use format::fts::usable::WORDS;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::Order;
use super::filter::Condition;
use super::plan::{self, Pass};
use super::query::Query;
use super::text::{COLUMNS, Text};

/// Matches are ranked this many at a time, newest first. Scoring a match costs a lookup, and a
/// word found in more messages than this says little about which of them is meant.
const RANKED_TOGETHER: usize = 5000;
/// Above this many candidates, one pass over an index reads their times faster than lookups do.
const MAX_TIME_LOOKUPS: usize = 5000;

/// Once a pass has proposed this many messages, it pays to ask the word index which of the rest can match.
const MAX_UNSIFTED: usize = 200;

/// Takes an id, and says whether it wants more.
pub type Visitor<'a> = &'a mut dyn FnMut(i64) -> Result<bool>;

pub struct Candidates<'a> {
    pub conn: &'a Connection,
    pub query: &'a Query,
    pub condition: &'a Condition,
    /// The least and the greatest id to propose.
    pub bounds: (i64, i64),
}

impl Candidates<'_> {
    /// Proposes each id at most once.
    pub fn visit(&self, passes: &[Pass], order: Order, visit: Visitor) -> Result<()> {
        let mut seen = HashSet::new();
        if order == Order::Relevance {
            for pass in passes {
                if !self
                    .run(pass, true, &mut |id| if seen.insert(id) { visit(id) } else { Ok(true) })?
                {
                    break;
                }
            }
            return Ok(());
        }
        let passes = if let [.., Pass::Scan] = passes { &[Pass::Scan] } else { passes };
        for pass in passes {
            self.run(pass, false, &mut |id| {
                seen.insert(id);
                Ok(true)
            })?;
        }
        feed(self.by_time(&seen, order == Order::Newest)?, visit).map(drop)
    }

    fn run(&self, pass: &Pass, rank: bool, visit: Visitor) -> Result<bool> {
        let Pass::Index { table, expression, ranks } = pass else { return self.scan(visit) };
        let (score, together) = if rank && *ranks {
            (format!("bm25({table})"), RANKED_TOGETHER)
        } else {
            ("0".into(), 1)
        };
        let mut statement = self.conn.prepare_cached(&format!(
            "SELECT rowid, {score} FROM {table} WHERE {table} MATCH ? AND rowid BETWEEN ? AND ? ORDER BY rowid DESC"
        ))?;
        let mut rows = statement.query_map((expression, self.bounds.0, self.bounds.1), |row| {
            Ok((row.get::<_, i64>(0)?, row.get::<_, Option<f64>>(1)?.unwrap_or(0.0)))
        })?;
        let (mut proposed, mut possible) = (0, None);
        let visit: Visitor = &mut |id| {
            proposed += 1;
            if proposed == MAX_UNSIFTED {
                possible = plan::inner_words(self.conn, self.query)?
                    .map(|words| self.with_words(&words))
                    .transpose()?;
            }
            if possible.as_ref().is_none_or(|ids| ids.contains(&id)) { visit(id) } else { Ok(true) }
        };
        loop {
            let mut batch = rows.by_ref().take(together).collect::<Result<Vec<_>, _>>()?;
            let last = batch.len() < together;
            batch.sort_unstable_by(|left, right| {
                left.1.total_cmp(&right.1).then(left.0.cmp(&right.0))
            });
            let wants_more = feed(batch.into_iter().map(|(id, _)| id), visit)?;
            if last || !wants_more {
                return Ok(wants_more);
            }
        }
    }

    fn with_words(&self, expression: &str) -> Result<HashSet<i64>> {
        let mut statement = self.conn.prepare_cached(&format!("SELECT rowid FROM {WORDS}(?)"))?;
        Ok(statement.query_map([expression], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn scan(&self, visit: Visitor) -> Result<bool> {
        let mut statement = self.conn.prepare_cached(&format!(
            "SELECT {COLUMNS}, m.id FROM messages AS m
             WHERE m.id BETWEEN ? AND ? AND {} ORDER BY m.id DESC",
            self.condition.sql
        ))?;
        let bounds = [Value::from(self.bounds.0), Value::from(self.bounds.1)];
        let mut rows =
            statement.query(params_from_iter(bounds.iter().chain(&self.condition.values)))?;
        let mut buffer = String::new();
        while let Some(row) = rows.next()? {
            if self.query.matches(Text::read(row).fold(&mut buffer)) && !visit(row.get(4)?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Messages with an unreadable time come last.
    fn by_time(&self, ids: &HashSet<i64>, newest_first: bool) -> Result<Vec<i64>> {
        let mut statement;
        let mut rows = if ids.len() <= MAX_TIME_LOOKUPS {
            let sql =
                "SELECT id, timestamp FROM messages WHERE id IN (SELECT value FROM json_each(?))";
            statement = self.conn.prepare_cached(sql)?;
            statement.query([serde_json::to_string(ids)?])?
        } else {
            statement = self.conn.prepare_cached("SELECT id, timestamp FROM messages")?;
            statement.query([])?
        };
        let sign: i32 = if newest_first { -1 } else { 1 };
        let mut timed = Vec::with_capacity(ids.len());
        while let Some(row) = rows.next()? {
            let id: i64 = row.get(0)?;
            if ids.contains(&id) {
                timed.push((
                    cell::time(row.get_ref(1)?)
                        .map_or(f64::INFINITY, |time| time * f64::from(sign)),
                    id,
                ));
            }
        }
        timed.sort_unstable_by(|left, right| {
            left.0.total_cmp(&right.0).then(if newest_first {
                right.1.cmp(&left.1)
            } else {
                left.1.cmp(&right.1)
            })
        });
        Ok(timed.into_iter().map(|(_, id)| id).collect())
    }
}

fn feed(ids: impl IntoIterator<Item = i64>, visit: Visitor) -> Result<bool> {
    for id in ids {
        if !visit(id)? {
            return Ok(false);
        }
    }
    Ok(true)
}
