//! The guard for a store that a newer Hermes has migrated past what the daemon knows.
//!
//! Such a Hermes may protect rows, or build its indexes, in ways that the daemon cannot see. So the
//! daemon then removes and rewrites nothing unasked, and refuses the commands that would apply its
//! own rules for good. Clients' writes and backups go on.

use base::{Error, Reason, Result};
use rusqlite::Connection;

use crate::schema;

pub const NEWEST_KNOWN: i64 = 33;

/// The store's schema version, if it is newer than the daemon knows.
pub fn unknown_version(conn: &Connection) -> Result<Option<i64>> {
    if !conn.table_exists(None, "schema_version")? {
        return Ok(None);
    }
    Ok(Some(schema::version(conn)?).filter(|version| *version > NEWEST_KNOWN))
}

pub fn describe(version: i64) -> String {
    format!("the store has schema {version}, and this hermesd knows up to {NEWEST_KNOWN}")
}

/// Fails on such a store. `instead` is what does the same in Hermes.
pub fn refuse(conn: &Connection, instead: &str) -> Result<()> {
    let Some(version) = unknown_version(conn)? else { return Ok(()) };
    Err(Error::new(Reason::Unsupported, describe(version))
        .remedy(format!("Use {instead}, or upgrade hermesd.")))
}
