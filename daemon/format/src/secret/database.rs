//! Finds and masks a secret in the cells of any SQLite database, and in its full-text indexes.

use base::{Error, Result};
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use sha2::{Digest, Sha256};

use super::Secret;
use crate::schema::{Schema, quoted};

/// Columns that tie rows together, or that Hermes reads as keywords. A mask there would break the store.
const STRUCTURE: [(&str, &str); 5] = [
    ("sessions", "id"),
    ("sessions", "source"),
    ("sessions", "end_reason"),
    ("messages", "session_id"),
    ("messages", "role"),
];

/// A column with cells that hold the secret.
pub struct Found {
    pub table: String,
    pub column: String,
    pub cells: usize,
    /// The table belongs to a full-text index.
    pub in_index: bool,
    /// None in a table without them.
    rowids: Option<Vec<i64>>,
}

/// Reads every cell, and every word of each full-text index. Bytes alone would miss a text that spans two pages.
pub fn find(conn: &Connection, secret: &Secret) -> Result<Vec<Found>> {
    let tables: Vec<(String, bool, bool)> = conn
        .prepare(
            "SELECT name, type = 'shadow', NOT wr FROM pragma_table_list
             WHERE schema = 'main' AND type IN ('table', 'shadow') AND name <> 'sqlite_schema' ORDER BY name",
        )?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let mut found = Vec::new();
    for (table, in_index, has_rowids) in tables {
        found.extend(find_in_table(conn, secret, &table, in_index, has_rowids)?);
    }
    for table in indexes(conn)?.into_iter().filter(|index| !index.1).map(|index| index.0) {
        let cells = count_words(conn, secret, &table)?;
        found.extend((cells > 0).then(|| Found {
            table,
            column: "words".to_owned(),
            cells,
            in_index: true,
            rowids: None,
        }));
    }
    Ok(found)
}

fn find_in_table(
    conn: &Connection,
    secret: &Secret,
    table: &str,
    in_index: bool,
    has_rowids: bool,
) -> Result<Vec<Found>> {
    let mut columns: Vec<Found> = conn
        .prepare("SELECT name FROM pragma_table_info(?1, 'main')")?
        .query_map([table], |row| {
            let (table, rowids) = (table.to_owned(), has_rowids.then(Vec::new));
            Ok(Found { table, column: row.get(0)?, cells: 0, in_index, rowids })
        })?
        .collect::<Result<_, _>>()?;
    let names: Vec<_> = columns.iter().map(|found| quoted(&found.column)).collect();
    let key = if has_rowids { "_rowid_" } else { "0" };
    let mut select =
        conn.prepare(&format!("SELECT {key}, {} FROM main.{}", names.join(", "), quoted(table)))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        for (index, found) in columns.iter_mut().enumerate() {
            if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = row.get_ref(index + 1)?
                && secret.is_in(bytes)
            {
                found.cells += 1;
                if let Some(rowids) = &mut found.rowids {
                    rowids.push(row.get(0)?);
                }
            }
        }
    }
    columns.retain(|found| found.cells > 0);
    Ok(columns)
}

/// The full-text indexes, each with whether its words are trigrams.
fn indexes(conn: &Connection) -> Result<Vec<(String, bool)>> {
    let mut select = conn.prepare(
        "SELECT name, sql LIKE '%tokenize%trigram%' FROM main.sqlite_master
         WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING fts5%' AND sql NOT LIKE '%USING fts5vocab%'",
    )?;
    Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
}

fn count_words(conn: &Connection, secret: &Secret, index: &str) -> Result<usize> {
    conn.execute_batch(&format!(
        "CREATE VIRTUAL TABLE temp.hermesd_erased_words USING fts5vocab(main, {}, row)",
        quoted(index)
    ))?;
    let count = || -> Result<usize> {
        let mut select = conn.prepare("SELECT term FROM temp.hermesd_erased_words")?;
        let (mut rows, mut count) = (select.query([])?, 0);
        while let Some(row) = rows.next()? {
            count += usize::from(secret.is_in(row.get_ref(0)?.as_bytes().unwrap_or_default()));
        }
        Ok(count)
    };
    let count = count();
    conn.execute_batch("DROP TABLE IF EXISTS temp.hermesd_erased_words")?;
    count
}

/// Fails if the text is a part of the database itself, and so cannot be a secret that someone pasted.
pub fn check_is_content(conn: &Connection, secret: &Secret, found: &[Found]) -> Result<()> {
    let schema: String = conn.query_one(
        "SELECT coalesce(group_concat(sql), '') FROM main.sqlite_master",
        [],
        |row| row.get(0),
    )?;
    let column =
        found.iter().find(|it| STRUCTURE.contains(&(it.table.as_str(), it.column.as_str())));
    let place = match column {
        Some(Found { table, column, .. }) => format!("the column {table}.{column}"),
        None if secret.is_in(schema.as_bytes()) => "the definitions of the tables".to_owned(),
        None => return Ok(()),
    };
    Err(Error::invalid(format!("the text is in {place}, where a mask would break the store"))
        .remedy("Nothing was changed in that store. Give a longer text, or use `hermesctl sessions delete --forever`."))
}

/// Masks what [`find`] found outside the indexes, whose triggers follow. The caller supplies the
/// transaction, with foreign keys off.
pub fn mask(conn: &Connection, secret: &Secret, found: &[Found]) -> Result<()> {
    for found in found.iter().filter(|found| !found.in_index) {
        mask_column(conn, secret, found)?;
        if let ("system_prompts", "prompt", Some(rowids)) =
            (&*found.table, &*found.column, &found.rowids)
        {
            rowids.iter().try_for_each(|&rowid| rehash_prompt(conn, rowid))?;
        }
    }
    Ok(())
}

fn mask_column(conn: &Connection, secret: &Secret, found: &Found) -> Result<()> {
    let (table, column) = (format!("main.{}", quoted(&found.table)), quoted(&found.column));
    let (key, which) = match &found.rowids {
        Some(rowids) => {
            ("_rowid_", format!("_rowid_ IN (SELECT value FROM json_each('{rowids:?}'))"))
        }
        None => (column.as_str(), "true".to_owned()),
    };
    let mut select = conn.prepare(&format!("SELECT {key}, {column} FROM {table} WHERE {which}"))?;
    let (mut rows, mut cells) = (select.query([])?, Vec::new());
    while let Some(row) = rows.next()? {
        let (bytes, is_text) = match row.get_ref(1)? {
            ValueRef::Text(bytes) => (bytes, true),
            // A mask has another length, which binary data would not survive.
            ValueRef::Blob(bytes) if str::from_utf8(bytes).is_ok() => (bytes, false),
            _ => continue,
        };
        if let Some(masked) = secret.mask(bytes) {
            let rowid: Option<i64> = found.rowids.as_ref().map(|_| row.get(0)).transpose()?;
            cells.push((rowid.ok_or_else(|| bytes.to_vec()), masked, is_text));
        }
    }
    let mut update =
        conn.prepare(&format!("UPDATE OR IGNORE {table} SET {column} = ?1 WHERE {key} = ?2"))?;
    for (key, mut masked, is_text) in cells {
        let key =
            key.as_ref().map_or_else(|old| value(old, is_text), |&rowid| ValueRef::Integer(rowid));
        if update.execute([value(&masked, is_text), key])? == 0 {
            // Two titles can differ in nothing but their secrets.
            masked.extend(format!(" {:04x}", uuid::Uuid::new_v4().as_fields().1).bytes());
            update.execute([value(&masked, is_text), key])?;
        }
    }
    Ok(())
}

fn value(bytes: &[u8], is_text: bool) -> ValueRef<'_> {
    if is_text { ValueRef::Text(bytes) } else { ValueRef::Blob(bytes) }
}

/// Hermes keeps each prompt under its hash, which would confirm a guess at the secret.
fn rehash_prompt(conn: &Connection, rowid: i64) -> Result<()> {
    let select = "SELECT hash, CAST(prompt AS BLOB) FROM system_prompts WHERE _rowid_ = ?1";
    let mut select = conn.prepare_cached(select)?;
    let row: Option<(String, Vec<u8>)> =
        select.query_map([rowid], |row| row.try_into())?.next().transpose()?;
    let Some((old, prompt)) = row else { return Ok(()) };
    let (new, schema) = (hex::encode(Sha256::digest(prompt)), Schema::of(conn)?);
    conn.execute("UPDATE OR REPLACE system_prompts SET hash = ?2 WHERE hash = ?1", [&old, &new])?;
    for column in
        ["system_prompt_hash", "tool_names"].iter().filter(|it| schema.has_column("sessions", it))
    {
        conn.execute(
            &format!("UPDATE sessions SET {column} = ?2 WHERE {column} = ?1"),
            [&old, &new],
        )?;
    }
    Ok(())
}

/// After [`mask`], merges each index whole, which drops the words that are no longer in use. One that still
/// has the secret then is rebuilt. It runs in one go, so it is for a small database or one that is not live.
pub fn clean_indexes(conn: &Connection, secret: &Secret) -> Result<()> {
    let command = |index: &str, command: &str| {
        let index = quoted(index);
        conn.execute(&format!("INSERT INTO {index} ({index}) VALUES (?1)"), [command]).map(drop)
    };
    let indexes = indexes(conn)?;
    indexes.iter().try_for_each(|(index, _)| command(index, "optimize"))?;
    let left = if indexes.is_empty() { Vec::new() } else { find(conn, secret)? };
    for (index, _) in &indexes {
        let is_own = |found: &&Found| {
            let suffix = found.table.strip_prefix(index.as_str());
            found.in_index && matches!(suffix, Some("" | "_content" | "_data" | "_idx"))
        };
        let own: Vec<_> = left.iter().filter(is_own).collect();
        for found in own.iter().filter(|found| found.table.ends_with("_content")) {
            mask_column(conn, secret, found)?;
        }
        if !own.is_empty() {
            command(index, "rebuild")?;
        }
    }
    Ok(())
}
