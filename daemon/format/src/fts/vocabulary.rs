//! The words of an index, read from its pages.
//!
//! SQLite's `fts5vocab` counts every occurrence of each word that it lists, which takes as long as a
//! search for them all. This reads only the pages on which a word begins. Their format is described at
//! the top of SQLite's `fts5_index.c`.

use rusqlite::{Connection, Result};

use crate::varint;

/// About 80 MB of words that start alike. More than that are encoded data and no language.
const MAX_PAGES: usize = 20_000;

/// Visits the words that start with `prefix`, in no order and perhaps more than once. A word whose
/// rows were all deleted is among them until the index has been merged.
pub fn starting_with(
    conn: &Connection,
    table: &str,
    prefix: &str,
    mut visit: impl FnMut(&str),
) -> Result<()> {
    // A key is a word behind the number of its index, which is 0 for the main one.
    let first = [b"0", prefix.as_bytes()].concat();
    let end = [first.as_slice(), &[0xff]].concat();
    let mut next_segment =
        conn.prepare_cached(&format!("SELECT min(segid) FROM {table}_idx WHERE segid > ?"))?;
    let mut pages = conn.prepare_cached(&format!(
        "SELECT block FROM {table}_idx CROSS JOIN {table}_data ON id = (segid << 37) + (pgno >> 1)
         WHERE segid = ?1 AND term < ?3 AND term >= coalesce(
             (SELECT max(term) FROM {table}_idx WHERE segid = ?1 AND term <= ?2), x'')"
    ))?;
    let (mut segment, mut pages_left) = (0_i64, MAX_PAGES);
    while let Some(next) = next_segment.query_row([segment], |row| row.get::<_, Option<i64>>(0))? {
        segment = next;
        let mut rows = pages.query((segment, &first, &end))?;
        while pages_left > 0
            && let Some(row) = rows.next()?
        {
            pages_left -= 1;
            each_key(row.get_ref(0)?.as_blob().unwrap_or_default(), |key| {
                if key.starts_with(&first)
                    && let Ok(word) = str::from_utf8(&key[1..])
                {
                    visit(word);
                }
            });
        }
    }
    Ok(())
}

/// Stops where the page makes no sense.
fn each_key(page: &[u8], mut visit: impl FnMut(&[u8])) -> Option<()> {
    let footer_start = u16::from_be_bytes([*page.get(2)?, *page.get(3)?]);
    let (body, mut footer) = page.split_at_checked(footer_start.into())?;
    let (mut key, mut start) = (Vec::new(), 0_usize);
    while !footer.is_empty() {
        let is_first = start == 0;
        start = start.checked_add(take_number(&mut footer)?)?;
        let mut entry = body.get(start..)?;
        // Each key but the page's first says how much it shares with the one before.
        key.truncate(if is_first { 0 } else { take_number(&mut entry)? });
        let length = take_number(&mut entry)?;
        key.extend(entry.get(..length)?);
        visit(&key);
    }
    Some(())
}

fn take_number(bytes: &mut &[u8]) -> Option<usize> {
    let (number, size) = varint(bytes)?;
    *bytes = &bytes[size..];
    number.try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Small pages and short merges leave many segments, some of them half merged.
    #[test]
    fn it_lists_what_sqlite_lists() {
        let conn = Connection::open_in_memory().unwrap();
        conn.execute_batch(
            "CREATE VIRTUAL TABLE t USING fts5(text); CREATE VIRTUAL TABLE v USING fts5vocab(t, row);
             INSERT INTO t (t, rank) VALUES ('pgsz', 64)",
        )
        .unwrap();
        for row in 0..600_u32 {
            let words = (0..8).map(|place| format!("{:x} ж{row}", (row * 8 + place) * 7919 % 5003));
            let text = Vec::from_iter(words).join(" common ");
            conn.execute("INSERT INTO t VALUES (?)", [text]).unwrap();
            if row % 50 != 49 {
                continue;
            }
            conn.execute("INSERT INTO t (t, rank) VALUES ('merge', 3)", []).unwrap();
            for prefix in ["", "1", "a", "c", "co", "common", "ff", "ж", "ж2", "zz"] {
                let mut ours = BTreeSet::new();
                starting_with(&conn, "t", prefix, |word| _ = ours.insert(word.to_owned())).unwrap();
                let mut theirs =
                    conn.prepare("SELECT term FROM v WHERE term GLOB ? || '*'").unwrap();
                let theirs = theirs.query_map([prefix], |row| row.get(0)).unwrap();
                assert_eq!(ours, theirs.collect::<Result<_>>().unwrap(), "{prefix:?} at {row}");
            }
        }
    }
}
