//! Runs a plan's passes and proposes message ids, newest first or by time. Ranking is for `score`.

use std::collections::HashSet;

use base::Result;
use format::cell;
use format::fts::usable::WORDS;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use super::filter::{Condition, Filter};
use super::plan::{self, Pass};
use super::query::Query;
use super::request::Order;
use super::text::{COLUMNS, Text};

/// Above this many candidates, one pass over an index reads their times faster than lookups do.
const MAX_TIME_LOOKUPS: usize = 5000;

/// Once this many messages have been proposed in vain, it pays to ask an index which of the rest can match.
pub const MAX_UNSIFTED: usize = 200;

/// Takes an id, and says whether it wants more.
pub type Visitor<'a> = &'a mut dyn FnMut(i64) -> Result<bool>;

#[derive(Clone, Copy)]
pub struct Candidates<'a> {
    pub conn: &'a Connection,
    pub filter: &'a Filter,
    pub condition: &'a Condition,
    /// The least and the greatest id to propose.
    pub bounds: (i64, i64),
}

impl Candidates<'_> {
    /// One pass after another. Proposes each id at most once.
    pub fn newest_first(&self, query: &Query, passes: &[Pass], visit: Visitor) -> Result<()> {
        let mut seen = HashSet::new();
        for pass in passes {
            if !self
                .run(query, pass, &mut |id| if seen.insert(id) { visit(id) } else { Ok(true) })?
            {
                break;
            }
        }
        Ok(())
    }

    /// Proposes what the passes find, and `ids` too, each once.
    pub fn by_time(
        &self,
        query: &Query,
        passes: &[Pass],
        mut ids: Vec<i64>,
        order: Order,
        visit: Visitor,
    ) -> Result<()> {
        let passes = if let [.., Pass::Scan] = passes { &[Pass::Scan] } else { passes };
        for pass in passes {
            self.run(query, pass, &mut |id| {
                ids.push(id);
                Ok(true)
            })?;
        }
        for id in self.sorted_by_time(&HashSet::from_iter(ids), order == Order::Newest)? {
            if !visit(id)? {
                break;
            }
        }
        Ok(())
    }

    /// The rows of an index that match an expression, in order.
    pub fn matching(&self, table: &str, expression: &str) -> Result<Vec<i64>> {
        let mut statement = self.conn.prepare_cached(&format!("SELECT rowid FROM {table}(?)"))?;
        Ok(statement.query_map([expression], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    fn run(&self, query: &Query, pass: &Pass, visit: Visitor) -> Result<bool> {
        let Pass::Index { table, expression, .. } = pass else { return self.scan(query, visit) };
        let mut statement = self.conn.prepare_cached(&format!(
            "SELECT rowid FROM {table}(?) WHERE rowid BETWEEN ? AND ? ORDER BY rowid DESC"
        ))?;
        let ids =
            statement.query_map((expression, self.bounds.0, self.bounds.1), |row| row.get(0))?;
        let mut possible = None;
        for (proposed, id) in ids.enumerate() {
            if proposed == MAX_UNSIFTED {
                let words = plan::inner_words(self.conn, query)?;
                possible = words.map(|words| self.matching(WORDS, &words)).transpose()?;
            }
            let id: i64 = id?;
            if possible.as_ref().is_none_or(|ids| ids.binary_search(&id).is_ok()) && !visit(id)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn scan(&self, query: &Query, visit: Visitor) -> Result<bool> {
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
            if query.matches(Text::read(row).fold(&mut buffer)) && !visit(row.get(4)?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Messages with an unreadable time come last.
    fn sorted_by_time(&self, ids: &HashSet<i64>, newest_first: bool) -> Result<Vec<i64>> {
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
