//! How large the search indexes would be if they were built afresh, going by a sample of the messages.

use rusqlite::types::Value;
use rusqlite::{Connection, Result};

use super::catalog::{Family, Index, Layout};
use super::ddl::{self, Selection};

const SAMPLED_MESSAGES: i64 = 4000;

/// A longer text is left out of the sample, which it would outweigh.
const MAX_SAMPLED_BYTES: i64 = 1 << 20;

const SIZE: &str = "coalesce(octet_length(m.content), 0) + coalesce(octet_length(m.tool_calls), 0)";

/// Whether `layout` would make the indexes any smaller.
pub fn would_change(conn: &Connection, layout: Layout) -> Result<bool> {
    let indexes = Index::attached(conn)?;
    match (layout, indexes.iter().find(|index| index.family == Family::Trigram)) {
        (Layout::Compact, _) => Ok(!indexes.iter().all(Index::is_compact)),
        (Layout::TrigramsForCjk, Some(index)) if index.is_inline() => {
            Ok(!Selection::current(conn, index)?.only_cjk)
        }
        _ => Ok(false),
    }
}

/// The bytes that all indexes would take in this layout.
pub fn bytes(conn: &Connection, layout: Layout) -> Result<u64> {
    let (messages, text): (i64, f64) =
        conn.query_one(&format!("SELECT count(*), total({SIZE}) FROM messages AS m"), [], |row| {
            row.try_into()
        })?;
    let mut total = 0.0;
    for mut index in Index::attached(conn)? {
        let mut selection = Selection::current(conn, &index)?;
        match layout {
            Layout::Same => {}
            Layout::AllTrigrams => selection.only_cjk = false,
            Layout::Compact => {
                (selection, index) = (Selection::compact(index.family), ddl::compact(index.family))
            }
            Layout::TrigramsForCjk => selection.only_cjk = index.family == Family::Trigram,
        }
        total +=
            text * bytes_for_each_byte(conn, &index, selection, messages / SAMPLED_MESSAGES + 1)?;
    }
    Ok(total as u64)
}

/// Indexes about one message in `step`, in memory.
fn bytes_for_each_byte(
    conn: &Connection,
    index: &Index,
    selection: Selection,
    step: i64,
) -> Result<f64> {
    let sample = Connection::open_in_memory()?;
    crate::cjk::register(&sample)?;
    let table = index.table();
    sample.execute_batch(&format!("{}; BEGIN", ddl::inline(index.family).declaration))?;
    let text = match index.is_inline() {
        true => selection.inline_text("m"),
        false => format!("concat_ws(' ', {})", selection.values(index, "m").join(", ")),
    };
    // A multiplier scatters the ids, since turns repeat their pattern of roles.
    let mut select = conn.prepare(&format!(
        "SELECT {SIZE}, iif({}, {text}, NULL) FROM messages AS m
         WHERE (m.id % 1000003 * 2654435761 >> 12) % ?1 = 0 AND {SIZE} <= {MAX_SAMPLED_BYTES}",
        selection.filter("m")
    ))?;
    let (mut rows, mut read) = (select.query([step])?, 1.0);
    let mut insert =
        sample.prepare(&format!("INSERT INTO {table} (content) VALUES (CAST(?1 AS TEXT))"))?;
    while let Some(row) = rows.next()? {
        read += row.get::<_, f64>(0)?;
        if let Ok(Some(text)) = row.get_ref(1)?.as_bytes_or_null() {
            insert.execute([Value::Blob(text.to_vec())])?;
        }
    }
    sample.execute_batch(&format!("INSERT INTO {table} ({table}) VALUES ('optimize')"))?;
    let sum = "SELECT total(pgsize) FROM dbstat WHERE ?1 OR name NOT LIKE '%content'";
    Ok(sample.query_one(sum, [index.is_inline()], |row| row.get::<_, f64>(0))? / read)
}
