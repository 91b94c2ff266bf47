//! The last stage of a rebuild: indexes the messages that were there when it began.

use std::time::{Duration, Instant};

use rusqlite::{Connection, Result};

use super::automerge;
use super::catalog::{Index, Markers};
use super::ddl::Selection;
use crate::meta;

/// Text that one slice indexes for each millisecond of its budget, at most. FTS5 does most of its
/// work when the slice ends, so the clock alone would stop too late.
const BYTES_PER_MILLISECOND: u128 = 4 << 10;

/// What a row costs beyond its text.
const ROW_BYTES: i64 = 64;

/// Indexes the next messages, for about `budget`. Returns the id reached and the last id to
/// index, or `None` once nothing is left. The caller supplies the transaction.
pub fn step(conn: &Connection, budget: Duration) -> Result<Option<(i64, i64)>> {
    for markers in [Markers::INLINE, Markers::EXTERNAL, Markers::CJK] {
        if let Some(progress) = step_for(conn, markers, budget)? {
            return Ok(Some(progress));
        }
    }
    Ok(None)
}

/// [`step`], for the indexes that have these markers.
pub(super) fn step_for(
    conn: &Connection,
    markers: Markers,
    budget: Duration,
) -> Result<Option<(i64, i64)>> {
    let Some(high_water) = meta::number(conn, markers.high_water)? else { return Ok(None) };
    let mut indexes = Index::attached(conn)?;
    indexes.retain(|index| index.markers() == markers);
    if indexes.is_empty() {
        return Ok(None);
    }
    let progress = meta::number(conn, markers.progress)?.unwrap_or(0);
    let reached = end_of_slice(conn, progress, high_water, budget)?;
    // Merging is left to slices of its own.
    automerge::paused_during(conn, || {
        indexes.iter().try_for_each(|index| fill(conn, index, progress, reached))
    })?;
    if reached < high_water {
        meta::set_number(conn, markers.progress, reached)?;
    } else {
        meta::remove(conn, markers.progress)?;
        meta::remove(conn, markers.high_water)?;
    }
    Ok(Some((reached, high_water)))
}

fn end_of_slice(conn: &Connection, after: i64, high_water: i64, budget: Duration) -> Result<i64> {
    let started = Instant::now();
    let mut room =
        i64::try_from(budget.as_micros() * BYTES_PER_MILLISECOND / 1000).unwrap_or(i64::MAX);
    let mut sizes = conn.prepare_cached(
        "SELECT id, coalesce(octet_length(content), 0) + coalesce(octet_length(tool_calls), 0)
         FROM messages WHERE id > ?1 AND id <= ?2 ORDER BY id",
    )?;
    let mut rows = sizes.query([after, high_water])?;
    while let Some(row) = rows.next()? {
        room -= row.get::<_, i64>(1)? + ROW_BYTES;
        if room <= 0 || started.elapsed() >= budget {
            return row.get(0);
        }
    }
    Ok(high_water)
}

fn fill(conn: &Connection, index: &Index, after: i64, last: i64) -> Result<()> {
    let table = index.table();
    let columns = index.columns.join(", ");
    let (source, values, filter) = match &index.source {
        Some(source) => (source.as_str(), columns.clone(), "1".to_owned()),
        None => {
            let selection = Selection::current(conn, index)?;
            ("messages", selection.inline_text("m"), selection.filter("m"))
        }
    };
    // An edit, or a rebuild by Hermes, may have indexed some of these rows already.
    conn.prepare_cached(&format!(
        "INSERT INTO {table} (rowid, {columns}) SELECT m.id, {values} FROM {source} AS m
         WHERE m.id > ?1 AND m.id <= ?2
           AND NOT EXISTS (SELECT 1 FROM {table}_docsize AS d WHERE d.id = m.id) AND {filter}
         ORDER BY m.id"
    ))?
    .execute([after, last])
    .map(drop)
}
