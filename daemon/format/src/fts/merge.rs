//! Merges the segments of the search indexes a few pages at a time.

use std::time::{Duration, Instant};

use rusqlite::{Connection, OptionalExtension, Result};

use super::catalog::Index;
use super::{automerge, option_of, set_option};
use crate::varint;

/// Pages that one `merge` command writes. FTS5 stops only between terms, so it may write more.
const PAGES_PER_COMMAND: i64 = 32;

/// The row of an index's `_data` table that lists its segments.
const STRUCTURE_ROW: i64 = 10;

/// FTS5 merges a level by itself, inside an ordinary write, once it has this many segments.
const AUTOMERGE_SEGMENTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Does the merging that FTS5 would otherwise do inside later writes.
    Tidy,
    /// Finishes what [`begin_full`] started.
    Full,
}

/// Starts merging all segments of each index into one. Call it once for the whole merge: each call
/// adds a level to the index, and the merging that FTS5 does inside a write grows with the levels.
pub fn begin_full(conn: &Connection) -> Result<()> {
    Index::attached(conn)?.iter().try_for_each(|index| command(conn, index.table(), -1).map(drop))
}

/// Merges for about `budget`. Returns whether work is left. The caller supplies the transaction.
pub fn step(conn: &Connection, goal: Goal, budget: Duration) -> Result<bool> {
    let started = Instant::now();
    for index in Index::attached(conn)? {
        let table = index.table();
        let structure = Structure::read(conn, &index)?;
        if structure.is_some_and(|structure| !structure.has_work(goal)) {
            continue;
        }
        let work = || -> Result<bool> {
            while command(conn, table, PAGES_PER_COMMAND)? {
                if started.elapsed() >= budget {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        // By default a merge in progress pauses while a lower level has two or three segments.
        let more = match goal {
            Goal::Tidy => work()?,
            Goal::Full => {
                // The option is stored in the database, so it is put back in the same transaction.
                let previous = option_of(conn, table, "usermerge")?;
                set_option(conn, table, "usermerge", 2)?;
                let more = work()?;
                set_option(conn, table, "usermerge", previous)?;
                more
            }
        };
        if more {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Runs a slice of work that adds or removes many messages, then merges for about `budget` in place
/// of FTS5, which knows no budget. The caller supplies the transaction.
pub fn after<T>(
    conn: &Connection,
    budget: Duration,
    work: impl FnOnce() -> base::Result<T>,
) -> base::Result<T> {
    automerge::paused_during(conn, || {
        let done = work()?;
        step(conn, Goal::Tidy, budget)?;
        Ok(done)
    })
}

/// Returns whether the command found work.
fn command(conn: &Connection, table: &str, pages: i64) -> Result<bool> {
    let before = conn.total_changes();
    conn.prepare_cached(&format!("INSERT INTO {table} ({table}, rank) VALUES ('merge', ?1)"))?
        .execute([pages])?;
    Ok(conn.total_changes() - before >= 2)
}

/// The segments of an index, by level.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Structure {
    levels: Vec<Level>,
}

#[derive(Debug, PartialEq, Eq)]
struct Level {
    /// How many of its segments are inputs of a merge in progress.
    merging: usize,
    /// Pages of each segment.
    segments: Vec<u64>,
}

impl Structure {
    /// `None` if the record is missing or garbled.
    pub fn read(conn: &Connection, index: &Index) -> Result<Option<Self>> {
        let sql = format!(
            "SELECT CAST(coalesce(block, '') AS BLOB) FROM {}_data WHERE id = ?1",
            index.table()
        );
        let record: Option<Vec<u8>> =
            conn.prepare_cached(&sql)?.query_row([STRUCTURE_ROW], |row| row.get(0)).optional()?;
        Ok(record.and_then(|record| Self::parse(&record)))
    }

    /// The levels of all indexes together.
    pub fn of_all(conn: &Connection) -> Result<Self> {
        let mut levels = Vec::new();
        for index in Index::attached(conn)? {
            levels.extend(Self::read(conn, &index)?.unwrap_or_default().levels);
        }
        Ok(Self { levels })
    }

    fn parse(record: &[u8]) -> Option<Self> {
        // A four-byte cookie comes first. Hermes uses no option that needs the record's second form.
        let mut bytes = record.get(4..)?;
        let mut next = || {
            let (number, length) = varint(bytes)?;
            bytes = &bytes[length..];
            Some(number)
        };
        let (level_count, segment_count, _writes) = (next()?, next()?, next()?);
        let mut structure = Self::default();
        for _ in 0..level_count {
            let mut level = Level { merging: next()?.try_into().ok()?, segments: Vec::new() };
            for _ in 0..next()? {
                let (_id, first, last) = (next()?, next()?, next()?);
                level.segments.push(last.saturating_add(1).saturating_sub(first));
            }
            structure.levels.push(level);
        }
        (u64::from(structure.segments()) == segment_count).then_some(structure)
    }

    pub fn segments(&self) -> u32 {
        let count: usize = self.levels.iter().map(|level| level.segments.len()).sum();
        count.try_into().unwrap_or(u32::MAX)
    }

    /// Pages that merges in progress have yet to read.
    pub fn pages_to_merge(&self) -> u64 {
        let inputs = self.levels.iter().flat_map(|level| level.segments.iter().take(level.merging));
        inputs.fold(0, |sum, &pages| sum.saturating_add(pages))
    }

    pub fn has_work(&self, goal: Goal) -> bool {
        let enough = if goal == Goal::Full { 2 } else { AUTOMERGE_SEGMENTS };
        self.levels.iter().any(|level| level.merging > 0 || level.segments.len() >= enough)
    }
}
