//! Creates, ends, renames, archives and pins sessions. Each function is the body of one write.

use std::collections::HashSet;

use base::{Error, Reason, Result, clock};
use format::{cell, python_json};
use rusqlite::Connection;

use crate::later_columns::LaterColumns;
use crate::lineage::{self, Conversation};
use crate::record::{self, Record, Value};
use crate::session::{self, Kind};
use crate::tables::Tables;
use crate::{title, tombstones};

const MAX_ID_BYTES: usize = 256;

/// One call changes its conversations in one write, which this keeps short.
pub const MAX_FLAGGED: usize = 1000;

/// What a child takes from its parent, and what a continuation takes as well: without the chat's
/// identity, a gateway would not find the conversation again.
const INHERITED: [&str; 3] = ["cwd", "git_repo_root", "git_branch"];
const CHAT_IDENTITY: [&str; 7] =
    ["user_id", "session_key", "chat_id", "chat_type", "thread_id", "display_name", "origin_json"];

/// `CreateSessionRequest` in `sessions.proto` describes the fields.
#[derive(Clone, Default)]
pub struct NewSession {
    pub id: String,
    pub source: String,
    pub title: String,
    pub model: String,
    pub model_config_json: String,
    pub system_prompt: String,
    pub user_id: String,
    pub parent_id: String,
    pub cwd: String,
    pub started_at: Option<f64>,
}

/// Returns the new session's id.
pub fn create(conn: &Connection, profile: &str, new: NewSession) -> Result<String> {
    let tables = &*Tables::of(conn)?;
    let table = &tables.sessions;
    let id = if new.id.is_empty() { new_id() } else { new.id };
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) || id.trim() != id {
        return Err(Error::invalid(format!(
            "a session id has at most {MAX_ID_BYTES} bytes, no control characters and no spaces at its ends"
        )));
    }
    if conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1")?.exists([&id])? {
        return Err(Error::new(Reason::AlreadyExists, format!("session '{id}' already exists"))
            .remedy("Choose another id, or give none to have one made."));
    }
    if tombstones::is_marked(conn, &id)? {
        let message = format!("session '{id}' was deleted, and the gateway refuses its id");
        return Err(Error::new(Reason::AlreadyExists, message)
            .remedy("Choose another id, or give none to have one made."));
    }
    let config = new.model_config_json.trim();
    if !(config.is_empty() || config.starts_with('{') && python_json::is_valid(config)) {
        return Err(Error::invalid("the model settings must be a JSON object"));
    }
    if !new.parent_id.is_empty() {
        session::get(conn, tables, &new.parent_id)?;
    }

    if !new.cwd.is_empty() {
        table.require("cwd", "record a working directory")?;
    }

    let source = if new.source.is_empty() { "cli".to_owned() } else { new.source };
    let mut row = Record::new(table);
    row.set(table, "started_at", Value::Real(cell::time_or_now(new.started_at)));
    for (column, text) in [
        ("id", id.clone()),
        ("created_source", source.clone()),
        ("source", source),
        ("model", new.model),
        ("model_config", python_json::ascii(config).into_owned()),
        ("system_prompt", new.system_prompt),
        ("user_id", new.user_id),
        ("parent_session_id", new.parent_id),
        ("profile_name", profile.to_owned()),
        ("cwd", new.cwd),
    ] {
        row.set(table, column, Value::nonempty(text));
    }
    row.check(table)?;
    row.share_prompts(conn, tables)?;
    record::insert_some(conn, table, &[row])?;

    let session = session::get(conn, tables, &id)?;
    if session.kind == Kind::Continuation {
        let siblings = session::children(conn, tables, &session.parent_id)?;
        if let Some(first) =
            siblings.iter().find(|other| other.kind == Kind::Continuation && other.id != id)
        {
            return Err(continued(&session.parent_id, &first.id));
        }
    }
    let carried = CHAT_IDENTITY.iter().filter(|_| session.kind == Kind::Continuation);
    for column in INHERITED
        .iter()
        .chain(carried)
        .filter(|column| session.kind != Kind::Root && table.has(column))
    {
        let sql = format!(
            "UPDATE sessions SET {column} = (SELECT {column} FROM sessions WHERE id = ?2) WHERE id = ?1 AND {column} IS NULL"
        );
        conn.execute(&sql, [&id, &session.parent_id])?;
    }
    if !new.title.is_empty() {
        title::set(conn, tables, &session, &new.title)?;
    }
    Ok(id)
}

fn new_id() -> String {
    let random = uuid::Uuid::new_v4();
    // Hermes takes six digits. Eight keep thousands of sessions in one second from colliding.
    format!(
        "{}_{}",
        jiff::ZonedDateTime::now().strftime("%Y%m%d_%H%M%S"),
        hex::encode(&random.as_bytes()[..4])
    )
}

/// The refusal to write behind a conversation's tip.
pub fn continued(id: &str, tip: &str) -> Error {
    Error::new(Reason::Conflict, format!("session '{id}' was compressed, and continues in '{tip}'"))
        .named("SESSION_CONTINUED")
        .remedy(format!("Use session '{tip}'."))
}

pub fn end(conn: &Connection, id: &str, reason: &str) -> Result<()> {
    session::get(conn, &*Tables::of(conn)?, id)?;
    record::check_size(reason.len())?;
    let reason = if reason.is_empty() { "user_exit" } else { reason };
    let sql =
        "UPDATE sessions SET ended_at = ?2, end_reason = ?3 WHERE id = ?1 AND ended_at IS NULL";
    conn.prepare_cached(sql)?.execute((id, clock::now(), reason))?;
    Ok(())
}

pub fn rename(conn: &Connection, id: &str, title: &str) -> Result<()> {
    let tables = &*Tables::of(conn)?;
    title::set(conn, tables, &session::get(conn, tables, id)?, title)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flag {
    Archived,
    Pinned,
}

/// Sets or clears a flag on whole conversations. Returns how many changed.
pub fn flag(conn: &Connection, ids: &[String], flag: Flag, on: bool) -> Result<u32> {
    if flag == Flag::Pinned && on {
        LaterColumns::for_pins().add(conn)?;
    }
    let tables = &*Tables::of(conn)?;
    let table = &tables.sessions;
    let column = match flag {
        // The column would not help: a Hermes that lacks it goes on listing the session.
        Flag::Archived => table.require("archived", "archive sessions").map(|()| "archived")?,
        Flag::Pinned => "pinned",
    };
    if ids.len() > MAX_FLAGGED {
        return Err(Error::new(
            Reason::TooLarge,
            format!("one call takes at most {MAX_FLAGGED} sessions"),
        ));
    }
    let (mut changed, mut seen) = (0, HashSet::new());
    for id in ids {
        let conversation = Conversation::containing(
            conn,
            tables,
            session::get(conn, tables, id)?,
            lineage::CARRIED_ON,
        )?;
        if !seen.insert(conversation.root().rowid) {
            continue;
        }
        let mut row = Record::new(table);
        row.set(table, column, Value::Integer(on.into()));
        match flag {
            // Hermes undoes only its own archiving when a session is resumed.
            Flag::Archived => row.set(table, "auto_archived", Value::Integer(0)),
            Flag::Pinned if on && !conversation.members.iter().any(title::is_bot_chat) => {
                row.set(table, "hidden", Value::Integer(0));
            }
            Flag::Pinned => {}
        }
        for member in conversation.members.iter().filter(|_| table.has(column)) {
            row.update(conn, table, &member.id)?;
            record::raise_revision(conn, tables, "id = ?1", &member.id)?;
        }
        let differs = |member: &session::Session| {
            on != if flag == Flag::Pinned { member.pinned } else { member.archived }
        };
        changed += u32::from(conversation.members.iter().any(differs));
    }
    Ok(changed)
}
