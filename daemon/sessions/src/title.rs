//! Titles: what they may hold, and who may have each.

use base::{Error, Reason, Result};
use rusqlite::{Connection, OptionalExtension};

use crate::lineage::{self, CARRIED_ON};
use crate::record::{self, Record, Value};
use crate::session::{self, Session};
use crate::tables::Tables;

pub const MAX_CHARS: usize = 100;

/// Hermes finds a bot's own hidden conversation by this title.
const BOT_CHAT: &str = "Bot Chat";

/// Drops control, zero-width and direction characters and collapses whitespace, as Hermes does.
pub fn clean(title: &str) -> Result<String> {
    let visible = |c: &char| {
        !matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\x7f' | '\u{200b}'..='\u{200f}'
            | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{fff9}'..='\u{fffc}')
    };
    let title: String = title.chars().filter(visible).collect();
    let title = title.split_whitespace().collect::<Vec<_>>().join(" ");
    match title.chars().count() {
        ..=MAX_CHARS => Ok(title),
        count => Err(Error::invalid(format!(
            "the title has {count} characters, and the limit is {MAX_CHARS}"
        ))
        .remedy("Choose a shorter title.")),
    }
}

/// The id of the session that has this title. Only other programs store an empty one.
pub fn holder(conn: &Connection, title: &str) -> Result<Option<String>> {
    let mut statement = conn.prepare_cached("SELECT id FROM sessions WHERE title = ?1")?;
    Ok(statement
        .query_row([title], |row| Ok(format::cell::text(row.get_ref(0)?).into_owned()))
        .optional()?)
}

/// `TITLE (word)`, or another that nobody has. Not `TITLE #2`: Hermes would resume that one when asked
/// for `TITLE`.
pub fn with_suffix(conn: &Connection, wanted: &str, word: &str) -> Result<String> {
    let mut suffix = format!(" ({word})");
    loop {
        let title: String =
            wanted.chars().take(MAX_CHARS - suffix.len()).chain(suffix.chars()).collect();
        if holder(conn, &title)?.is_none() {
            return Ok(title);
        }
        suffix = format!(" ({word}) {}", hex::encode(&uuid::Uuid::new_v4().as_bytes()[..3]));
    }
}

/// Gives `session` a title; an empty one clears it.
pub fn set(conn: &Connection, tables: &Tables, session: &Session, title: &str) -> Result<()> {
    let title = clean(title)?;
    if is_bot_chat(session) && title != BOT_CHAT {
        return Err(Error::new(Reason::Conflict, "Hermes finds this bot's session by its title")
            .remedy("Keep the title, or create a new bot in Hermes."));
    }
    if let Some(holder) =
        holder(conn, &title)?.filter(|holder| !title.is_empty() && *holder != session.id)
    {
        if !may_take(conn, tables, session, &holder)? {
            let message = format!("the title '{title}' is already in use by session {holder}");
            return Err(Error::new(Reason::AlreadyExists, message)
                .remedy("Choose another title, or rename that session first."));
        }
        store(conn, tables, &holder, String::new())?;
    }
    store(conn, tables, &session.id, title)
}

pub fn is_bot_chat(session: &Session) -> bool {
    session.hidden && session.title == BOT_CHAT
}

/// A title moves forward along its chain. Newer Hermes also frees one that an empty, ended session holds.
fn may_take(conn: &Connection, tables: &Tables, session: &Session, holder: &str) -> Result<bool> {
    if lineage::ancestors(conn, tables, session, CARRIED_ON)?
        .iter()
        .any(|earlier| earlier.id == holder)
    {
        return Ok(true);
    }
    let spent = |holder: Session| {
        holder.ended && holder.message_count == 0 && !holder.archived && !holder.hidden
    };
    Ok(tables.is_modern()
        && session::find(conn, tables, holder)?.is_some_and(spent)
        && !conn
            .prepare_cached("SELECT 1 FROM messages WHERE session_id = ?1")?
            .exists([holder])?)
}

fn store(conn: &Connection, tables: &Tables, id: &str, title: String) -> Result<()> {
    let table = &tables.sessions;
    let mut row = Record::new(table);
    // A title from the user is never replaced by an automatic one.
    row.set(
        table,
        "title_source",
        if title.is_empty() { Value::Null } else { Value::text("user") },
    );
    row.set(table, "title", Value::nonempty(title));
    row.update(conn, table, id)?;
    record::raise_revision(conn, tables, "id = ?1", id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invisible_characters_go_and_length_counts_characters() {
        assert_eq!(clean(" a\x1b[1m\u{202e}\n\t b\u{200b} ").unwrap(), "a[1m b");
        assert!(clean(&"語".repeat(100)).is_ok());
        assert!(clean(&"語".repeat(101)).is_err());
    }
}
