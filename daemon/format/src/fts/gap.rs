//! The newest messages, which an append has left to be indexed just after its commit.
//!
//! The gap is kept in the markers of a rebuild, which Hermes's own triggers respect. So a store that is left
//! with one is sound, and stock Hermes can write it.

use std::time::Duration;

use rusqlite::{Connection, Result};

use super::catalog::{Family, Index, Markers, STALE};
use super::{backfill, ddl};
use crate::{meta, schema};

/// In `state_meta`. While it equals the high water mark, the markers are of a gap and not of a rebuild.
pub(super) const GAP: &str = "hermesd.fts_gap";

/// Once a gap is this wide, appends index their own messages again.
const MAX_IDS: i64 = 256;

/// The last schema whose triggers are known.
const NEWEST_SCHEMA: i64 = 31;

/// The ids above `after` and up to `last` are not indexed yet.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub after: i64,
    pub last: i64,
    pub(super) markers: Markers,
}

impl Gap {
    pub fn of(conn: &Connection) -> Result<Option<Self>> {
        let Some(last) = meta::number(conn, GAP)? else { return Ok(None) };
        for markers in [Markers::INLINE, Markers::EXTERNAL] {
            if meta::number(conn, markers.high_water)? == Some(last) {
                let after = meta::number(conn, markers.progress)?.unwrap_or(0);
                return Ok((last.saturating_sub(after) <= 2 * MAX_IDS).then_some(Self {
                    after,
                    last,
                    markers,
                }));
            }
        }
        Ok(None)
    }
}

/// A store's indexes, if they can be filled later exactly as their triggers would have.
#[derive(Clone, Copy)]
pub struct Deferrable(Markers);

impl Deferrable {
    /// It holds until the schema changes.
    pub fn of(conn: &Connection) -> Result<Option<Self>> {
        let mut indexes = Index::all(conn)?;
        indexes.retain(|index| index.family != Family::Cjk);
        let Some(markers) = indexes.first().map(Index::markers) else { return Ok(None) };
        let mut is_known = meta::has_table(conn)? && schema::version(conn)? <= NEWEST_SCHEMA;
        for index in &indexes {
            is_known &= index.markers() == markers && ddl::has_known_triggers(conn, index)?;
        }
        Ok(is_known.then_some(Self(markers)))
    }

    /// Whether a trigger's insert into a table is what an append may leave out.
    pub fn is_indexing(trigger: &str, table: &str) -> bool {
        [Family::Words, Family::Trigram].iter().any(|family| family.table() == table)
            && trigger.strip_prefix(table) == Some("_insert")
    }

    /// Whether the next messages can join the gap, or open one. If so, it returns the highest id so far.
    pub fn has_room(self, conn: &Connection) -> Result<Option<i64>> {
        let (progress, high_water) =
            (meta::number_sql(self.0.progress), meta::number_sql(self.0.high_water));
        let (gap, stale) = (meta::number_sql(GAP), meta::number_sql(STALE));
        conn.prepare_cached(&format!(
            "SELECT iif({stale} = -1 AND (high = -1 OR high = last AND high = {gap} AND high - {progress} < {MAX_IDS}), last, NULL)
             FROM (SELECT {high_water} AS high, (SELECT coalesce(max(id), 0) FROM messages) AS last)"
        ))?
        .query_one([], |row| row.get(0))
    }

    /// Notes that the message with this id was not indexed. It is the highest.
    pub fn add(self, conn: &Connection, id: i64) -> Result<()> {
        conn.prepare_cached(
            "INSERT INTO state_meta (key, value) VALUES (?1, ?4 - 1), (?2, ?4), (?3, ?4)
             ON CONFLICT (key) DO UPDATE SET value = excluded.value WHERE key <> ?1",
        )?
        .execute((self.0.progress, self.0.high_water, GAP, id))
        .map(drop)
    }
}

/// Indexes the start of the gap, for about `budget`, and returns what is left. The caller supplies the transaction.
pub fn close_some(conn: &Connection, budget: Duration) -> Result<Option<Gap>> {
    let Some(gap) = Gap::of(conn)? else { return Ok(None) };
    let reached = backfill::step_for(conn, gap.markers, budget)?.map(|(reached, _)| reached);
    // Stock Hermes has changed the layout meanwhile, and has indexed everything afresh.
    if reached.is_none() && gap.markers == Markers::INLINE {
        meta::remove(conn, gap.markers.progress)?;
        meta::remove(conn, gap.markers.high_water)?;
    }
    let rest = reached.filter(|reached| *reached < gap.last).map(|after| Gap { after, ..gap });
    if rest.is_none() {
        meta::remove(conn, GAP)?;
    }
    Ok(rest)
}
