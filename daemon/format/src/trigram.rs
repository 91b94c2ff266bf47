//! Tells a trigram index that an older SQLite wrote from a damaged one.
//!
//! Older versions stop indexing a text at a NUL, which starts every multimodal message. This one
//! reads on, so its own check calls such an index malformed although it answers searches as before.

use rusqlite::{Connection, Result};

use crate::varint;

/// What `integrity_check` says of such an index, and of some damaged ones.
pub const COMPLAINT: &str = "malformed inverted index for FTS5 table main.messages_fts_trigram";

/// Whether some text was indexed only up to its NUL, and the index agrees with itself: every page
/// of it can be read, and it holds as many trigrams as it recorded for its rows.
pub fn stops_at_nul(conn: &Connection) -> Result<bool> {
    let tokens = |row: &rusqlite::Row<'_>| -> Result<u64> {
        Ok(varint(&row.get::<_, Vec<u8>>(0)?).map_or(0, |(count, _)| count))
    };
    // `length` counts the characters before the first NUL.
    let cut_short: Vec<bool> = conn
        .prepare(
            "SELECT d.sz, length(c.c0) FROM messages_fts_trigram_content AS c
             JOIN messages_fts_trigram_docsize AS d USING (id) WHERE instr(CAST(c.c0 AS BLOB), x'00')",
        )?
        .query_map([], |row| Ok(tokens(row)? <= row.get::<_, u32>(1)?.into()))?
        .collect::<Result<_>>()?;
    if !cut_short.contains(&true) {
        return Ok(false);
    }
    let recorded = conn
        .prepare("SELECT sz FROM messages_fts_trigram_docsize")?
        .query_map([], tokens)?
        .try_fold(0, |sum: u64, tokens| tokens.map(|tokens| sum.saturating_add(tokens)))?;
    conn.execute_batch(
        "CREATE VIRTUAL TABLE IF NOT EXISTS temp.hermesd_trigrams
         USING fts5vocab(main, messages_fts_trigram, row)",
    )?;
    let held: i64 =
        conn.query_row("SELECT coalesce(sum(cnt), 0) FROM temp.hermesd_trigrams", [], |row| {
            row.get(0)
        })?;
    Ok(held.unsigned_abs() == recorded)
}
