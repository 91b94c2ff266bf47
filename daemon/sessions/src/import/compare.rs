//! Tells whether skipping a session that the store already has would leave messages out.

use std::collections::HashMap;
use std::fs::File;

use base::Result;
use rusqlite::Connection;
use sha2::{Digest, Sha256};

use super::lines;
use super::rows::Rows;
use super::survey::Entry;
use crate::record::Value;
use crate::tables::Tables;

/// How many of the line's messages have a content that the stored session lacks. Ids and times are not
/// compared, since an import may have changed them.
pub fn missing_messages(
    conn: &Connection,
    tables: &Tables,
    file: &File,
    entry: &Entry,
) -> Result<usize> {
    let mut stored: HashMap<[u8; 32], usize> = HashMap::new();
    let mut statement =
        conn.prepare_cached("SELECT content FROM messages WHERE session_id = ?1")?;
    let mut found = statement.query([&entry.id])?;
    while let Some(row) = found.next()? {
        *stored.entry(digest(row.get_ref(0)?.as_bytes().unwrap_or_default())).or_default() += 1;
    }
    let (mut rows, mut missing) = (Rows::new(tables, entry.line.number), 0);
    lines::read(file, &entry.line, &mut |fields| {
        let Some(message) = rows.message(fields, &entry.id)? else { return Ok(()) };
        let content = match message.get(&tables.messages, "content") {
            Some(Value::Text(text)) => digest(text.as_bytes()),
            Some(Value::BrokenText(bytes) | Value::Blob(bytes)) => digest(bytes),
            // SQLite chooses how a number is spelled in a column of text.
            Some(Value::Integer(_) | Value::Real(_)) => return Ok(()),
            _ => digest(b""),
        };
        match stored.get_mut(&content) {
            Some(left) if *left > 0 => *left -= 1,
            _ => missing += 1,
        }
        Ok(())
    })?;
    Ok(missing)
}

fn digest(content: &[u8]) -> [u8; 32] {
    Sha256::digest(content).into()
}
