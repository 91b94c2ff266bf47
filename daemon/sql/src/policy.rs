//! Which statements a client may run, and which pragmas the daemon answers instead of running.
//!
//! Many pragmas act while they are compiled, so this is enforced by SQLite's authorizer.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base::Result;
use format::fts::Family;
use format::fts::gap::Deferrable;
use parking_lot::Mutex;
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

/// Setting these would weaken durability, take locks, or change the whole daemon. They report the
/// value that stays in force.
const REPORTED: [&str; 8] = [
    "hard_heap_limit",
    "journal_mode",
    "journal_size_limit",
    "locking_mode",
    "mmap_size",
    "soft_heap_limit",
    "threads",
    "wal_autocheckpoint",
];

/// The same, for pragmas that return no row when set.
const IGNORED: [&str; 5] = [
    "checkpoint_fullfsync",
    "data_store_directory",
    "fullfsync",
    "synchronous",
    "temp_store_directory",
];

/// These belong to the connection, so the client sets them again after a restart of the daemon.
const SETTINGS: [&str; 17] = [
    "analysis_limit",
    "automatic_index",
    "busy_timeout",
    "cache_size",
    "cache_spill",
    "case_sensitive_like",
    "cell_size_check",
    "foreign_keys",
    "ignore_check_constraints",
    "legacy_alter_table",
    "max_page_count",
    "query_only",
    "recursive_triggers",
    "reverse_unordered_selects",
    "secure_delete",
    "temp_store",
    "trusted_schema",
];

/// What the daemon does in place of a pragma.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Nothing,
    /// Runs the pragma of this name without a value.
    Report(&'static str),
    Synchronous,
    BusyTimeout(Option<u32>),
    Checkpoint,
}

/// What a statement does that marks a migration or a prune.
#[derive(Debug, Default)]
pub enum Effect {
    #[default]
    None,
    /// Alters or drops a table, or sets Hermes's schema version.
    Migrates,
    /// Creates this table, unless it exists.
    Creates(String),
    Deletes(Table),
    /// Adds sessions or messages.
    Appends,
}

#[derive(Clone, Copy, Debug)]
pub enum Table {
    Sessions,
    Messages,
}

/// What came up while a statement was compiled.
#[derive(Default)]
pub struct Seen {
    pub changes_rows: bool,
    /// It names a search index, or `state_meta`, which has the indexes' markers.
    pub names_index: bool,
    pub effect: Effect,
    pub setting: Option<&'static str>,
    pub answer: Option<Answer>,
    pub refusal: Option<&'static str>,
}

pub struct Policy {
    seen: Arc<Mutex<Seen>>,
    /// While it is set, a statement is compiled without what its triggers add to the search indexes.
    pub defers_indexing: Arc<AtomicBool>,
}

impl Policy {
    pub fn attach(conn: &mut Connection) -> Result<Self> {
        let policy = Self { seen: Arc::default(), defers_indexing: Arc::default() };
        let (seen, defers) = (Arc::clone(&policy.seen), Arc::clone(&policy.defers_indexing));
        conn.authorizer(Some(move |context: AuthContext<'_>| {
            match (context.action, context.accessor) {
                (AuthAction::Insert { table_name }, Some(trigger))
                    if defers.load(Relaxed) && Deferrable::is_indexing(trigger, table_name) =>
                {
                    Authorization::Ignore
                }
                _ => judge(&context, &mut seen.lock()),
            }
        }))?;
        Ok(policy)
    }

    pub fn watch<T>(&self, compile: impl FnOnce() -> T) -> (T, Seen) {
        *self.seen.lock() = Seen::default();
        let compiled = compile();
        (compiled, std::mem::take(&mut *self.seen.lock()))
    }
}

fn effect(context: &AuthContext<'_>) -> Effect {
    match context.action {
        AuthAction::AlterTable { database_name: "main", .. } => Effect::Migrates,
        // What a trigger does is not the statement's purpose.
        _ if context.database_name != Some("main") || context.accessor.is_some() => Effect::None,
        AuthAction::DropTable { .. }
        | AuthAction::DropVtable { .. }
        | AuthAction::Insert { table_name: "schema_version" }
        | AuthAction::Update { table_name: "schema_version", .. }
        | AuthAction::Delete { table_name: "schema_version" } => Effect::Migrates,
        AuthAction::CreateTable { table_name } => Effect::Creates(table_name.to_owned()),
        AuthAction::Delete { table_name: "sessions" } => Effect::Deletes(Table::Sessions),
        AuthAction::Delete { table_name: "messages" } => Effect::Deletes(Table::Messages),
        AuthAction::Insert { table_name: "sessions" | "messages" } => Effect::Appends,
        _ => Effect::None,
    }
}

fn judge(context: &AuthContext<'_>, seen: &mut Seen) -> Authorization {
    if matches!(seen.effect, Effect::None) {
        seen.effect = effect(context);
    }
    if let AuthAction::Read { table_name, .. }
    | AuthAction::Insert { table_name }
    | AuthAction::Update { table_name, .. }
    | AuthAction::Delete { table_name } = context.action
    {
        // The accessor is a trigger, a view or a common table expression.
        let is_trigger = context.accessor.is_some_and(|name| name.starts_with("messages_"));
        seen.names_index |= !is_trigger
            && (table_name == "state_meta" || table_name.starts_with(Family::Words.table()));
    }
    match context.action {
        AuthAction::Insert { .. } | AuthAction::Update { .. } | AuthAction::Delete { .. } => {
            seen.changes_rows |= context.database_name == Some("main");
        }
        // The file name is missing when it is an expression, and rusqlite then calls the action unknown.
        AuthAction::Attach { .. }
        | AuthAction::Unknown { code: rusqlite::ffi::SQLITE_ATTACH, .. } => {
            seen.refusal =
                Some("hermesd does not allow ATTACH; open the other database separately");
            return Authorization::Deny;
        }
        AuthAction::Pragma { pragma_name, pragma_value } => {
            return pragma(pragma_name, pragma_value, seen);
        }
        _ => {}
    }
    Authorization::Allow
}

fn pragma(name: &str, value: Option<&str>, seen: &mut Seen) -> Authorization {
    let name = name.to_ascii_lowercase();
    let listed = |names: &[&'static str]| names.iter().copied().find(|listed| *listed == name);
    let is = |words: &[&str]| {
        value.is_some_and(|value| words.iter().any(|word| value.eq_ignore_ascii_case(word)))
    };
    seen.setting = seen.setting.or(value.and(listed(&SETTINGS)));
    let answer = match (name.as_str(), value) {
        ("writable_schema", Some(_)) if is(&["0", "off", "no", "false", "reset"]) => None,
        ("writable_schema" | "schema_version", Some(_)) => {
            seen.refusal = Some(
                "hermesd does not allow editing the schema table; \
                 use `hermesctl sessions optimize-storage` or `hermesctl sessions repair`",
            );
            return Authorization::Deny;
        }
        ("wal_checkpoint", _) => (!is(&["noop"])).then_some(Answer::Checkpoint),
        ("busy_timeout", _) => {
            Some(Answer::BusyTimeout(value.map(|value| value.parse().unwrap_or(0))))
        }
        ("synchronous", None) => Some(Answer::Synchronous),
        (_, Some(_)) => {
            listed(&REPORTED).map(Answer::Report).or(listed(&IGNORED).map(|_| Answer::Nothing))
        }
        (_, None) => None,
    };
    match answer {
        Some(answer) => {
            seen.answer = Some(answer);
            Authorization::Ignore
        }
        None => Authorization::Allow,
    }
}
