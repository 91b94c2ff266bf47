//! How many sessions and messages a store holds.

use std::collections::{BTreeMap, HashMap, HashSet};

use base::Result;
use base::watch::{Change, Op, Topic};
use format::cell;
use format::schema::Schema;
use rusqlite::{Connection, OptionalExtension, Row, params_from_iter};

use crate::session::VISIBLE;
use crate::source;

/// With more changed sessions than this, all are read again.
const MAX_CHANGED: usize = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub sessions: i64,
    pub archived: i64,
    pub messages: i64,
    /// Sessions that are not archived.
    pub by_source: BTreeMap<String, i64>,
}

/// The two counts that take a scan, kept up to date from the change feed.
#[derive(Default)]
pub struct Counter {
    /// How many messages have an id up to the second number.
    messages: Option<(i64, i64)>,
    /// The sessions that are archived or pending. Session rows are wide, and no index finds these.
    uncounted: Option<HashMap<String, Uncounted>>,
    /// The sessions that have changed since `uncounted` was read.
    changed: HashSet<String>,
}

struct Uncounted {
    source: String,
    pending: bool,
}

impl Counter {
    pub fn note(&mut self, change: &Change) {
        let is_new = |&(_, last): &(i64, i64)| change.id.parse().is_ok_and(|id: i64| id > last);
        match (change.topic, change.op) {
            (Topic::Session, _) if self.uncounted.is_some() => {
                self.changed.insert(change.id.clone());
                self.uncounted.take_if(|_| self.changed.len() > MAX_CHANGED);
            }
            (Topic::Message, Op::Created | Op::Deleted) => {
                self.messages = self.messages.filter(is_new)
            }
            _ => {}
        }
    }

    /// Counts whole indexes and then takes away the few rows that do not belong.
    pub fn count(&mut self, conn: &Connection) -> Result<Stats> {
        let mut stats = Stats { messages: self.messages(conn)?, ..Stats::default() };
        let mut by_source = conn.prepare_cached(&format!(
            "SELECT source, count(*) FROM sessions WHERE source IS NOT 'local' GROUP BY source
             UNION ALL SELECT {}, count(*) FROM sessions AS s WHERE source = 'local' GROUP BY 1",
            source::shown(&*Schema::of(conn)?)
        ))?;
        let mut rows = by_source.query([])?;
        while let Some(row) = rows.next()? {
            *stats.by_source.entry(cell::text(row.get_ref(0)?).into_owned()).or_default() +=
                row.get::<_, i64>(1)?;
        }
        stats.sessions = stats.by_source.values().sum();

        for (id, Uncounted { source, pending }) in self.uncounted(conn)? {
            *stats.by_source.entry(source.clone()).or_default() -= 1;
            if *pending {
                stats.sessions -= 1;
                stats.messages -= conn
                    .prepare_cached("SELECT count(*) FROM messages WHERE session_id = ?1")?
                    .query_one([id], |row| row.get::<_, i64>(0))?;
            } else {
                stats.archived += 1;
            }
        }
        stats.by_source.retain(|_, count| *count > 0);
        Ok(stats)
    }

    fn messages(&mut self, conn: &Connection) -> Result<i64> {
        let number = |sql: &str, after: &[i64]| {
            conn.prepare_cached(sql)?.query_one(params_from_iter(after), |row| row.get::<_, i64>(0))
        };
        let count = match self.messages {
            Some((count, last)) => {
                count + number("SELECT count(*) FROM messages WHERE id > ?1", &[last])?
            }
            None => number("SELECT count(*) FROM messages", &[])?,
        };
        // Never lower: the feed may have yet to tell of a deletion that this snapshot already shows.
        let last = number("SELECT coalesce(max(id), 0) FROM messages", &[])?;
        self.messages = Some((count, self.messages.map_or(last, |(_, known)| known.max(last))));
        Ok(count)
    }

    fn uncounted(&mut self, conn: &Connection) -> Result<&HashMap<String, Uncounted>> {
        let schema = Schema::of(conn)?;
        let source = source::shown(&schema);
        let archived = if schema.has_column("sessions", "archived") { "archived = 1" } else { "0" };
        let select = format!(
            "SELECT id, {source}, NOT {VISIBLE} FROM sessions AS s WHERE ({archived} OR NOT {VISIBLE})"
        );
        let read = |row: &Row<'_>| {
            let text = |index| row.get_ref(index).map(|value| cell::text(value).into_owned());
            Ok((text(0)?, Uncounted { source: text(1)?, pending: row.get(2)? }))
        };
        let changed = std::mem::take(&mut self.changed);
        let uncounted = match self.uncounted.take() {
            Some(mut uncounted) => {
                let mut one = conn.prepare_cached(&format!("{select} AND id = ?1"))?;
                for id in changed {
                    uncounted.remove(&id);
                    uncounted.extend(one.query_row([id], read).optional()?);
                }
                uncounted
            }
            None => conn.prepare_cached(&select)?.query_map([], read)?.collect::<Result<_, _>>()?,
        };
        Ok(self.uncounted.insert(uncounted))
    }
}

/// The size of the database once its WAL is checkpointed.
pub fn size(conn: &Connection) -> Result<i64> {
    let pragma = |name| conn.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    Ok(pragma("page_count")? * pragma("page_size")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deletion_that_is_seen_before_it_is_announced_still_counts() {
        let (conn, mut counter) = (Connection::open_in_memory().unwrap(), Counter::default());
        conn.execute_batch("CREATE TABLE messages (id); INSERT INTO messages VALUES (1), (2)")
            .unwrap();
        assert_eq!(counter.messages(&conn).unwrap(), 2);
        conn.execute_batch("DELETE FROM messages WHERE id = 2").unwrap();
        counter.messages(&conn).unwrap();
        counter.note(&Change::new(Topic::Message, Op::Deleted, "2"));
        assert_eq!(counter.messages(&conn).unwrap(), 1);
    }
}
