//! One row of `sessions`, read the same way on every schema.

use base::{Error, Reason, Result};
use format::cell::{self, Cells};
use format::python_json;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Params, Row};
use serde_json::Value;

use crate::source;
use crate::tables::Tables;

/// The end reason of a session that Hermes compressed.
pub const COMPRESSION: &str = "compression";

/// End reasons after which a chat starts afresh.
const RESETS: [&str; 6] =
    ["session_reset", "session_switch", "idle", "daily", "suspended", "resume_pending_expired"];

#[rustfmt::skip]
const COLUMNS: [&str; 27] = [
    "id", "source", "title", "model", "model_config", "user_id", "chat_id", "chat_type",
    "session_key", "parent_session_id", "started_at", "ended_at", "end_reason", "last_activity_at",
    "message_count", "tool_call_count", "input_tokens", "output_tokens", "actual_cost_usd",
    "estimated_cost_usd", "billing_provider", "cwd", "git_branch", "git_repo_root", "archived",
    "pinned", "hidden",
];

/// True unless the session `s` is half deleted or half imported, as `pending` describes.
pub const VISIBLE: &str = "(s.parent_session_id IS NOT s.id \
    OR NOT EXISTS (SELECT 1 FROM state_meta WHERE key = 'hermesd.pending.' || s.id))";

/// The newest trustworthy message time of the session `s`.
pub const NEWEST_MESSAGE: &str = "(SELECT max(timestamp) FROM messages WHERE session_id = s.id AND timestamp BETWEEN 0 AND 4.2e9)";

/// Text and blobs sort after every number, so two index probes find any untrustworthy time.
const HAS_BAD_MESSAGE_TIME: &str = "\
    EXISTS (SELECT 1 FROM messages WHERE session_id = s.id AND timestamp > 4.2e9) \
    OR EXISTS (SELECT 1 FROM messages WHERE session_id = s.id AND timestamp < 0)";

/// How a session relates to its parent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Root,
    Continuation,
    Branch,
    Reset,
    Delegate,
    Child,
}

/// A row of Hermes's table `sessions`: one stretch of a conversation.
///
/// Text that the store lacks is empty; a time that is missing or unreadable is `None`.
#[derive(Clone, Debug)]
pub struct Session {
    pub rowid: i64,
    pub id: String,
    /// As `source::shown` gives it.
    pub source: String,
    pub stored_source: String,
    pub title: String,
    pub model: String,
    pub user_id: String,
    pub chat_id: String,
    pub chat_type: String,
    pub parent_id: String,
    pub kind: Kind,
    /// The session that its `_delegate_from` marker names.
    pub delegate_of: String,
    /// It carries on a compressed parent. Unlike `kind`, this overlooks a marker that the session
    /// merely inherited with its parent's settings.
    pub carries_on: bool,
    pub started_at: Option<f64>,
    pub ended_at: Option<f64>,
    pub ended: bool,
    pub end_reason: String,
    pub last_active: Option<f64>,
    pub message_count: i64,
    pub tool_call_count: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cost_usd: Option<f64>,
    pub provider: String,
    pub cwd: String,
    pub git_branch: String,
    pub git_repo_root: String,
    pub archived: bool,
    pub pinned: bool,
    pub hidden: bool,
    pub unreadable: Vec<&'static str>,
}

/// The statement that [`each`] completes with a condition on `s`.
fn select(Tables { sessions, schema, .. }: &Tables) -> String {
    let own = COLUMNS.map(|name| sessions.or_null("s", name)).join(", ");
    format!(
        "SELECT {own}, s.rowid, {NEWEST_MESSAGE}, {HAS_BAD_MESSAGE_TIME}, \
         p.end_reason, p.ended_at, {parent_key}, {shown_source} \
         FROM sessions s LEFT JOIN sessions p ON p.id = s.parent_session_id WHERE {VISIBLE}",
        parent_key = sessions.or_null("p", "session_key"),
        shown_source = source::shown(schema),
    )
}

/// Visits the sessions that `tail` (a condition, perhaps with an order) selects, until `visit` says false.
pub fn each(
    conn: &Connection,
    tables: &Tables,
    tail: &str,
    params: impl Params,
    mut visit: impl FnMut(Session) -> Result<bool>,
) -> Result<()> {
    let select = tables.select_session.get_or_init(|| select(tables));
    let mut statement = conn.prepare_cached(&format!("{select} AND {tail}"))?;
    let mut rows = statement.query(params)?;
    while let Some(row) = rows.next()? {
        if !visit(Session::read(row, tables)?)? {
            break;
        }
    }
    Ok(())
}

pub fn all(
    conn: &Connection,
    tables: &Tables,
    tail: &str,
    params: impl Params,
) -> Result<Vec<Session>> {
    let mut sessions = Vec::new();
    each(conn, tables, tail, params, |session| {
        sessions.push(session);
        Ok(true)
    })?;
    Ok(sessions)
}

pub fn find(conn: &Connection, tables: &Tables, id: &str) -> Result<Option<Session>> {
    Ok(all(conn, tables, "s.id = ?1", [id])?.pop())
}

pub fn get(conn: &Connection, tables: &Tables, id: &str) -> Result<Session> {
    find(conn, tables, id)?.ok_or_else(|| not_found(id))
}

pub fn children(conn: &Connection, tables: &Tables, id: &str) -> Result<Vec<Session>> {
    all(conn, tables, "s.parent_session_id = ?1", [id])
}

pub fn not_found(reference: &str) -> Error {
    let shown: String = reference.chars().take(200).collect();
    Error::new(Reason::NotFound, format!("no session '{shown}' in this profile")).remedy(
        "Run `hermesctl sessions list`. For a session of another profile, pass `-p PROFILE` or \
         write `@session:PROFILE/ID`.",
    )
}

/// The later of a session's newest message and its recorded activity; failing both, its start.
pub fn last_active(
    newest: Option<f64>,
    recorded: Option<f64>,
    started: Option<f64>,
) -> Option<f64> {
    newest.into_iter().chain(recorded).reduce(f64::max).or(started)
}

/// The lineage markers in `model_config`.
#[derive(Default)]
pub struct Markers {
    pub branched_from: Option<String>,
    pub delegate_from: Option<String>,
    pub reset_from: Option<String>,
}

impl Markers {
    /// `None` if the settings are not JSON.
    pub fn parse(model_config: &str) -> Option<Self> {
        if model_config.is_empty() {
            return Some(Self::default());
        }
        let config: Value = python_json::parse(model_config)?;
        let marker = |name| match &config[name] {
            Value::Null => None,
            value => Some(value.as_str().unwrap_or_default().to_owned()),
        };
        Some(Self {
            branched_from: marker("_branched_from"),
            delegate_from: marker("_delegate_from"),
            reset_from: marker("_reset_from"),
        })
    }

    fn name(&self, id: &str) -> bool {
        [&self.branched_from, &self.delegate_from, &self.reset_from]
            .iter()
            .any(|marker| marker.as_deref() == Some(id))
    }
}

impl Session {
    fn read(row: &Row<'_>, tables: &Tables) -> Result<Self> {
        let mut cells = Cells::new(|name| {
            let index = COLUMNS.iter().position(|column| *column == name);
            index.and_then(|index| row.get_ref(index).ok()).unwrap_or(ValueRef::Null)
        });
        let extra = |offset: usize| row.get_ref(COLUMNS.len() + offset);
        let markers = Markers::parse(&cells.text("model_config")).unwrap_or_else(|| {
            cells.unreadable.push("model_config");
            Markers::default()
        });
        if row.get(COLUMNS.len() + 2)? {
            cells.unreadable.push("messages.timestamp");
        }
        let (source, parent_id) = (cells.string("source"), cells.string("parent_session_id"));
        let started_at = cells.time("started_at");

        let parent_ended = cell::text(extra(3)?);
        let after_parent =
            started_at.zip(cell::time(extra(4)?)).is_some_and(|(start, end)| start >= end);
        let key = cells.text("session_key");
        let same_chat = tables.is_modern() && !key.is_empty() && key == cell::text(extra(5)?);
        let follows_compression = parent_ended == COMPRESSION && source != "tool";
        let kind = if markers.delegate_from.is_some() {
            Kind::Delegate
        } else if cells.is_null("parent_session_id") {
            Kind::Root
        } else if markers.branched_from.is_some() || (parent_ended == "branched" && after_parent) {
            Kind::Branch
        } else if markers.reset_from.is_some() || (same_chat && RESETS.contains(&&*parent_ended)) {
            Kind::Reset
        } else if follows_compression {
            Kind::Continuation
        } else {
            Kind::Child
        };

        let mut session = Self {
            rowid: row.get(COLUMNS.len())?,
            id: cells.string("id"),
            title: cells.string("title"),
            model: cells.string("model"),
            user_id: cells.string("user_id"),
            chat_id: cells.string("chat_id"),
            chat_type: cells.string("chat_type"),
            kind,
            carries_on: follows_compression && !markers.name(&parent_id),
            delegate_of: markers.delegate_from.unwrap_or_default(),
            source: cell::text(extra(6)?).into_owned(),
            stored_source: source,
            parent_id,
            started_at,
            ended_at: cells.time("ended_at"),
            ended: !cells.is_null("ended_at"),
            end_reason: cells.string("end_reason"),
            last_active: last_active(
                cell::time(extra(1)?),
                cells.time("last_activity_at"),
                started_at,
            ),
            message_count: cells.count("message_count"),
            tool_call_count: cells.count("tool_call_count"),
            input_tokens: cells.count("input_tokens"),
            output_tokens: cells.count("output_tokens"),
            cost_usd: cells.number("actual_cost_usd").or(cells.number("estimated_cost_usd")),
            provider: cells.string("billing_provider"),
            cwd: cells.string("cwd"),
            git_branch: cells.string("git_branch"),
            git_repo_root: cells.string("git_repo_root"),
            archived: cells.flag("archived"),
            pinned: cells.flag("pinned"),
            hidden: cells.flag("hidden"),
            unreadable: cells.unreadable,
        };
        session.unreadable.dedup();
        Ok(session)
    }

    /// The same test as `source::is_among`.
    pub fn is_from(&self, source: &str) -> bool {
        source == self.source || source == self.stored_source
    }

    pub fn was_compressed(&self) -> bool {
        self.end_reason == COMPRESSION
    }

    /// The Git repository's root, else the working directory.
    pub fn workspace(&self) -> &str {
        match self.git_repo_root.trim() {
            "" => self.cwd.trim(),
            root => root,
        }
    }

    /// Whether it ran in `directory` or below it.
    pub fn ran_under(&self, directory: &str) -> bool {
        let rest = self.cwd.strip_prefix(directory.trim_end_matches(['/', '\\']));
        !self.cwd.is_empty()
            && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '\\']))
    }

    pub fn has_unreadable_date(&self) -> bool {
        self.unreadable
            .iter()
            .any(|column| column.ends_with("_at") || column.ends_with("timestamp"))
    }
}
