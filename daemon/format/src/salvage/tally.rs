//! Makes the recovered sessions and messages consistent with each other, and counts the outcome.

use base::Result;
use rusqlite::Connection;

use super::table::Table;
use crate::schema;

/// What a salvage recovered and lost. All zero for a database without sessions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub sessions: u64,
    pub messages: u64,
    pub sessions_lost: u64,
    pub messages_lost: u64,
    /// False if no index survived to say what was there: the losses are then minimums.
    pub exact: bool,
    pub sessions_from_backup: u64,
    pub messages_from_backup: u64,
    pub messages_partial: u64,
    /// Sessions whose own row is lost, recreated to hold their messages.
    pub placeholders: u64,
}

pub fn settle(output: &Connection, sessions: &Table, messages: &Table) -> Result<Tally> {
    let number =
        |sql: &str| output.query_row(sql, [], |row| row.get::<_, i64>(0).map(i64::unsigned_abs));
    let exact = |table: &Table| table.witness.complete || table.holes.is_empty();
    let mut tally = Tally {
        sessions: number("SELECT count(*) FROM sessions")?,
        messages: number("SELECT count(*) FROM messages")?,
        sessions_lost: sessions.missing().count() as u64,
        messages_lost: messages.missing().count() as u64,
        exact: exact(sessions) && exact(messages),
        sessions_from_backup: sessions.from_backup,
        messages_from_backup: messages.from_backup,
        messages_partial: messages.partial(),
        placeholders: 0,
    };
    let counted = sessions.shape.position("message_count").is_some();
    if messages.has_gaps() && counted {
        const HELD: &str = "(SELECT count(*) FROM messages WHERE session_id = sessions.id)";
        if !exact(messages) {
            let short = number(&format!(
                "SELECT coalesce(sum(message_count - {HELD}), 0) FROM sessions
                 WHERE typeof(message_count) = 'integer' AND message_count - {HELD} BETWEEN 1 AND 1000000"
            ))?;
            tally.messages_lost = tally.messages_lost.max(short);
        }
        output.execute(
            &format!("UPDATE sessions SET message_count = {HELD} WHERE message_count > {HELD}"),
            [],
        )?;
    }
    if sessions.has_gaps() {
        // Without a session row, messages appear in no list.
        let (column, value) = if counted { (", message_count", ", count(*)") } else { ("", "") };
        tally.placeholders = output.execute(
            &format!(
                "INSERT OR IGNORE INTO sessions(id, source, started_at{column})
                 SELECT session_id, 'recovered', min(timestamp){value} FROM messages
                 WHERE session_id NOT IN (SELECT id FROM sessions) GROUP BY session_id"
            ),
            [],
        )? as u64;
        tally.sessions_lost = tally.sessions_lost.max(tally.placeholders);
        unlink(output, sessions, "parent_session_id", "SELECT id FROM sessions")?;
    }
    if output.table_exists(None, "system_prompts")? {
        unlink(output, sessions, "system_prompt_hash", "SELECT hash FROM system_prompts")?;
    }
    // New messages must not take the ids of lost ones, which a later restore could bring back.
    let last = messages.witness.rowids().max().filter(|_| messages.witness.complete);
    schema::reserve_message_ids(output, last.unwrap_or(0))?;
    Ok(tally)
}

/// Clears a foreign key whose target is lost.
fn unlink(output: &Connection, sessions: &Table, column: &str, targets: &str) -> Result<()> {
    if sessions.shape.position(column).is_some() {
        output.execute(
            &format!("UPDATE sessions SET {column} = NULL WHERE {column} NOT IN ({targets})"),
            [],
        )?;
    }
    Ok(())
}
