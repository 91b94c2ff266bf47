//! The messages of `common.proto`, as JSON and as words.

use hermesd_client::v1;
use serde_json::{Value, json};

/// A proto enum value without its prefix: `SEVERITY_WARNING` becomes `warning`.
pub fn enum_word(name: &str, prefix: &str) -> String {
    name.trim_start_matches(prefix).to_lowercase()
}

pub fn severity(finding: &v1::Finding) -> String {
    enum_word(finding.severity().as_str_name(), "SEVERITY_")
}

/// A finding's message. One that outlasts its cause also says when that began.
pub fn message(finding: &v1::Finding) -> String {
    match finding.until_dismissed {
        true => format!("{} ({})", finding.message, super::ago(finding.since)),
        false => finding.message.clone(),
    }
}

pub fn store_state(store: &v1::StoreInfo) -> String {
    enum_word(store.state().as_str_name(), "STORE_STATE_")
}

pub fn finding(finding: &v1::Finding) -> Value {
    let v1::Finding { id, message, remedy, profile, subject, since, until_dismissed, .. } = finding;
    json!({
        "id": id, "severity": severity(finding), "message": message, "remedy": remedy,
        "profile": profile, "subject": subject, "since": since, "until_dismissed": until_dismissed,
    })
}

pub fn store(store: &v1::StoreInfo) -> Value {
    let v1::StoreInfo {
        profile,
        name,
        path,
        journal_mode,
        size_bytes,
        wal_bytes,
        filesystem,
        queue_depth,
        problem,
        ..
    } = store;
    json!({
        "profile": profile, "name": name, "path": path, "state": store_state(store), "journal_mode": journal_mode,
        "size_bytes": size_bytes, "wal_bytes": wal_bytes, "filesystem": filesystem, "queue_depth": queue_depth,
        "problem": problem,
    })
}

pub fn daemon(daemon: &v1::DaemonInfo) -> Value {
    let v1::DaemonInfo { version, pid, root, socket, started_at, sqlite_version } = daemon;
    json!({
        "version": version, "pid": pid, "root": root, "socket": socket, "started_at": started_at,
        "sqlite_version": sqlite_version,
    })
}

/// These fields of a message as a JSON object: `object!(lease; lease_id, pid)`.
macro_rules! object {
    ($message:expr; $($field:ident),+) => {{
        let message = &$message;
        serde_json::Value::from_iter([$((stringify!($field), serde_json::json!(message.$field))),+])
    }};
}
pub(crate) use object;

/// As [`object`], for each of a list of messages.
macro_rules! array {
    ($messages:expr; $($field:ident),+) => {
        serde_json::Value::from_iter($messages.iter().map(|item| $crate::output::wire::object!(item; $($field),+)))
    };
}
pub(crate) use array;
