//! The guard for a store that a newer Hermes has migrated past what the daemon knows.
//!
//! Such a Hermes may protect rows, or build its indexes, in ways that the daemon cannot see. So the
//! daemon then removes and rewrites nothing unasked, and refuses the commands that would apply its
//! own rules for good. Clients' writes and backups go on.

use std::sync::Arc;

use base::findings::Severity;
use base::{Error, Reason, Result};
use rusqlite::Connection;

use crate::Daemon;
use crate::store::Store;
use crate::upkeep::hermes::schema_version;

pub const NEWEST_KNOWN: i64 = 33;

const FINDING: &str = "schema_newer";

/// The store's schema version, if it is newer than the daemon knows.
pub fn unknown_version(conn: &Connection) -> Result<Option<i64>> {
    if !conn.table_exists(None, "schema_version")? {
        return Ok(None);
    }
    Ok(Some(schema_version(conn)?).filter(|version| *version > NEWEST_KNOWN))
}

fn describe(version: i64) -> String {
    format!("the store has schema {version}, and this hermesd knows up to {NEWEST_KNOWN}")
}

/// Whether the daemon must leave the store as it is. Keeps the finding up to date.
pub fn holds_back(daemon: &Daemon, store: &Arc<Store>) -> Result<bool> {
    let Some(version) = store.read(&daemon.services.shutdown, unknown_version)? else {
        daemon.services.findings.clear(FINDING, &store.name);
        return Ok(false);
    };
    let message = format!(
        "{}. Turns are saved and backups taken, but its retention, clean-up and index upkeep are off",
        describe(version)
    );
    let remedy = "Upgrade hermesd. Until then, delete and prune with `hermes sessions`.";
    daemon
        .services
        .findings
        .raise(store.finding(FINDING, Severity::Warning, message).remedy(remedy));
    Ok(true)
}

/// Fails on such a store. `instead` is what does the same in Hermes.
pub fn refuse(conn: &Connection, instead: &str) -> Result<()> {
    let Some(version) = unknown_version(conn)? else { return Ok(()) };
    Err(Error::new(Reason::Unsupported, describe(version))
        .remedy(format!("Use {instead}, or upgrade hermesd.")))
}
