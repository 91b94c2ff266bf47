//! Works with a trigram index that an older SQLite wrote.
//!
//! Older versions stop indexing a text at a NUL, which starts every multimodal message. This one
//! reads on. So its own check calls such an index malformed although it answers searches as before,
//! and to remove such a message it would subtract trigrams that were never added.

#![allow(unsafe_code)]

use rusqlite::functions::FunctionFlags;
use rusqlite::{Connection, OptionalExtension, Result};

use crate::fts::{Family, Index};
use crate::schema::{self, Schema};
use crate::varint;

/// What `integrity_check` says of such an index, and of some damaged ones.
pub(crate) const COMPLAINT: &str =
    "malformed inverted index for FTS5 table main.messages_fts_trigram";

/// Whether some text was indexed only up to its NUL, and the index agrees with itself: every page
/// of it can be read, and it holds as many trigrams as it recorded for its rows.
pub(crate) fn stops_at_nul(conn: &Connection) -> Result<bool> {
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

/// From a row that starts with a `docsize` record: how many trigrams the message's content gave.
fn tokens(row: &rusqlite::Row<'_>) -> Result<u64> {
    Ok(varint(&row.get::<_, Vec<u8>>(0)?).map_or(0, |(count, _)| count))
}

/// Adds the function that the triggers of [`install_triggers`] call.
pub fn register(conn: &Connection) -> Result<()> {
    conn.create_scalar_function(
        "hermesd_before_unindexing",
        2,
        FunctionFlags::SQLITE_UTF8,
        |call| {
            // SAFETY: the connection is used only within this call, on the thread that runs its statement.
            let conn = unsafe { call.get_connection() }?;
            before_unindexing(&conn, call.get(0)?, call.get(1)?).map(|()| 0)
        },
    )
}

/// Temporary triggers that let this connection delete or change any message. They name no table of the
/// index, because a migration can drop those in the middle of a transaction.
pub fn install_triggers(conn: &Connection) -> base::Result<()> {
    let schema = Schema::of(conn)?;
    if !schema.has(Family::Trigram.table()) || !schema.has_column("messages", "content") {
        return Ok(());
    }
    for (verb, text_goes) in [("DELETE", "1"), ("UPDATE", "old.content IS NOT new.content")] {
        conn.execute_batch(&format!(
            "CREATE TEMP TRIGGER IF NOT EXISTS hermesd_trigram_{verb} BEFORE {verb} ON main.messages
             WHEN instr(CAST(old.content AS BLOB), x'00')
             BEGIN SELECT hermesd_before_unindexing(old.rowid, {text_goes}); END"
        ))?;
    }
    Ok(())
}

/// If the message was indexed only up to its NUL, makes the index agree with the text that this SQLite
/// is about to remove from it.
fn before_unindexing(conn: &Connection, id: i64, text_goes: bool) -> Result<()> {
    let Some(index) = Index::find(conn, Family::Trigram)? else { return Ok(()) };
    let table = index.table();
    let inline_copy = format!("{table}_content");
    let (source, text) =
        index.source.as_ref().map_or((&inline_copy, "c0"), |source| (source, "content"));
    // Hermes's older triggers index a message again at any update; those on a source only at a change.
    if !(text_goes || index.is_inline())
        || !schema::exists(conn, source)?
        || !schema::exists(conn, &format!("{table}_docsize"))?
    {
        return Ok(());
    }
    // `length` counts the characters before the first NUL.
    let sizes = format!(
        "SELECT sz, max(length({text}) - 2, 0) FROM {table}_docsize JOIN {source} USING (id)
         WHERE id = ?1 AND {text} NOT NULL"
    );
    let was_cut = |row: &rusqlite::Row<'_>| Ok(tokens(row)? == u64::from(row.get::<_, u32>(1)?));
    if conn.query_row(&sizes, [id], was_cut).optional()? != Some(true) {
        return Ok(());
    }
    let cut = format!("substr({text}, 1, length({text}))");
    if index.is_inline() {
        return conn
            .execute(&format!("UPDATE {source} SET c0 = {cut} WHERE id = ?1"), [id])
            .map(drop);
    }
    let columns = index.columns.join(", ");
    let as_indexed = columns.replacen(text, &cut, 1);
    conn.execute_batch(&format!(
        "INSERT INTO {table} ({table}, rowid, {columns}) SELECT 'delete', id, {as_indexed} FROM {source} WHERE id = {id};
         INSERT INTO {table} (rowid, {columns}) SELECT id, {columns} FROM {source} WHERE id = {id}"
    ))
}
