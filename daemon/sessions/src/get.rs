//! Finds the session that a person means, and describes it with its lineage.

use base::{Error, Reason, Result};
use rusqlite::Connection;
use serde_json::{Map, Value};

use crate::insights::{self, Usage};
use crate::session::{self, Kind, Session};
use crate::tables::Tables;
use crate::{compaction, encode, lineage, preview, title};

const MAX_CHILDREN: usize = 1000;
const MAX_REFERENCE_BYTES: usize = 4096;

/// A session with what the API adds to its row. `Session` in `sessions.proto` describes the fields.
#[derive(Clone, Debug)]
pub struct SessionDetails {
    pub session: Session,
    pub preview: String,
    /// For a row that stands for a chain: its sessions from root to tip.
    pub lineage_ids: Vec<String>,
    pub row_json: String,
    pub conversation_name: String,
    pub totals: Option<Totals>,
}

/// `ConversationTotals` in `sessions.proto` describes the fields.
#[derive(Clone, Debug)]
pub struct Totals {
    pub messages: i64,
    pub compactions: i64,
    pub usage: Usage,
}

impl SessionDetails {
    pub fn of(conn: &Connection, tables: &Tables, session: Session) -> Result<Self> {
        let preview = preview::of(conn, tables, &session.id)?;
        let (lineage_ids, row_json, conversation_name, totals) = Default::default();
        Ok(Self { session, preview, lineage_ids, row_json, conversation_name, totals })
    }

    /// `chain` is its conversation from root to tip.
    pub fn add_totals(
        &mut self,
        conn: &Connection,
        tables: &Tables,
        chain: &[Session],
    ) -> Result<()> {
        let ids: Vec<&str> = chain.iter().map(|session| session.id.as_str()).collect();
        let (messages, compactions) = compaction::count(conn, tables, &ids)?;
        self.totals =
            Some(Totals { messages, compactions, usage: insights::usage_of(conn, &ids)? });
        self.conversation_name = lineage::name(conn, tables, chain)?;
        Ok(())
    }

    /// Sets `row_json` to `row`, with the fields that Hermes's lists add.
    pub fn add_row(&mut self, mut row: Map<String, Value>) {
        let last_active = self.session.last_active;
        row.insert("last_active".into(), last_active.into());
        row.insert("preview".into(), self.preview.as_str().into());
        if let Some(read) = row.get("last_read_at") {
            let unread = read.as_f64().zip(last_active).is_some_and(|(read, active)| read < active);
            row.insert("unread".into(), unread.into());
        }
        self.row_json = Value::Object(row).to_string();
    }

    pub fn by_id(conn: &Connection, id: &str) -> Result<Self> {
        let tables = &*Tables::of(conn)?;
        Self::of(conn, tables, session::get(conn, tables, id)?)
    }
}

pub struct Found {
    pub session: SessionDetails,
    pub lineage: Vec<SessionDetails>,
    pub children: Vec<SessionDetails>,
    pub resume_id: String,
}

/// Splits `@session:PROFILE/ID` into its profile and id. Any other reference names no profile.
pub fn split_reference(reference: &str) -> (Option<&str>, &str) {
    match reference.strip_prefix("@session:") {
        Some(rest) => {
            rest.split_once('/').map_or((None, rest), |(profile, id)| (Some(profile), id))
        }
        None => (None, reference),
    }
}

pub fn get(conn: &Connection, reference: &str, with_row: bool, with_totals: bool) -> Result<Found> {
    let tables = &*Tables::of(conn)?;
    let session = resolve(conn, tables, reference)?;
    let chain = lineage::chain_through(conn, tables, session.clone())?;
    let resume_id = lineage::resume_id(conn, tables, chain.last().unwrap_or(&session))?;

    let mut children = Vec::new();
    for member in &chain {
        children.extend(session::children(conn, tables, &member.id)?);
    }
    children.retain(|child| child.kind != Kind::Continuation);
    children.sort_by(|a, b| b.started_at.unwrap_or(-1.0).total_cmp(&a.started_at.unwrap_or(-1.0)));
    children.truncate(MAX_CHILDREN);

    let detailed = |sessions: Vec<Session>| -> Result<Vec<SessionDetails>> {
        sessions.into_iter().map(|session| SessionDetails::of(conn, tables, session)).collect()
    };
    let mut session = SessionDetails::of(conn, tables, session)?;
    if with_row {
        let row = encode::session_object(conn, tables, session.session.rowid)?;
        session.add_row(row);
    }
    if with_totals {
        session.add_totals(conn, tables, &chain)?;
    }
    Ok(Found { session, lineage: detailed(chain)?, children: detailed(children)?, resume_id })
}

/// A full id, else a title, else a unique id prefix, else the newest `TITLE #N`.
pub fn resolve(conn: &Connection, tables: &Tables, reference: &str) -> Result<Session> {
    if let Some(session) = session::find(conn, tables, reference)? {
        return Ok(session);
    }
    if reference.trim().is_empty()
        || reference.len() > MAX_REFERENCE_BYTES
        || reference.contains('\0')
    {
        return Err(session::not_found(reference));
    }
    if let Some(holder) = title::holder(conn, reference)?
        && let Some(titled) = session::find(conn, tables, &holder)?
    {
        // Hermes numbers the later parts of a conversation. Another conversation's number does not count.
        let mut chain = lineage::chain_through(conn, tables, titled.clone())?;
        chain.retain(|part| part.id == titled.id || is_numbered(&part.title, reference));
        return Ok(chain.pop().unwrap_or(titled));
    }
    let literal = reference.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
    // Each subquery reads only an index, never the wide rows.
    let mut by_prefix = session::all(
        conn,
        tables,
        r"s.rowid IN (SELECT rowid FROM sessions WHERE id LIKE ?1 ESCAPE '\') LIMIT 6",
        [format!("{literal}%")],
    )?;
    if by_prefix.len() == 1 {
        return Ok(by_prefix.remove(0));
    }
    let numbered = session::all(
        conn,
        tables,
        r"s.rowid IN (SELECT rowid FROM sessions WHERE title IS NOT NULL AND title LIKE ?1 ESCAPE '\')
          ORDER BY s.started_at DESC",
        [format!("{literal} #%")],
    )?;
    match numbered.into_iter().find(|session| is_numbered(&session.title, reference)) {
        Some(session) => Ok(session),
        None if by_prefix.is_empty() => Err(session::not_found(reference)),
        None => {
            let mut ids: Vec<&str> = by_prefix.iter().map(|session| session.id.as_str()).collect();
            if let Some(last) = ids.get_mut(5) {
                *last = "and more";
            }
            let message =
                format!("'{reference}' is ambiguous: it starts the ids {}", ids.join(", "));
            Err(Error::new(Reason::Ambiguous, message).remedy("Give more of the id."))
        }
    }
}

/// Whether `title` is `BASE #N`.
fn is_numbered(title: &str, base: &str) -> bool {
    title.rsplit_once(" #").is_some_and(|(start, number)| {
        start.eq_ignore_ascii_case(base)
            && !number.is_empty()
            && number.bytes().all(|byte| byte.is_ascii_digit())
    })
}
