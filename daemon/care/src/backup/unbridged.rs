//! The backup for a migration by a Hermes that has no bridge.
//!
//! Its statements do not pass through the daemon, and it cannot be kept waiting. So a snapshot is
//! opened before it is let in, and is backed up if the tables change soon after.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use base::{Result, wakeup};
use format::schema;
use rusqlite::Connection;
use store::{Conn, Store, Who};

use super::Backups;
use super::safety::Safety;

/// Hermes migrates as soon as it has opened a store. The WAL cannot be emptied during this time.
const WATCH_FOR: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// Call it while nobody can write. It returns once it has the snapshot.
pub fn watch(backups: Arc<Backups>, store: &Arc<Store>) -> Result<()> {
    let connect = || store.connect(Who::daemon("watching for a migration"));
    let (snapshot, current) = (connect()?, connect()?);
    snapshot.execute_batch("BEGIN")?;
    let before = layout(&snapshot)?;
    let back_up = move || -> Result<()> {
        if is_migrated_soon(&before, &current)? {
            let (store, cancel) = (snapshot.store(), snapshot.revoked());
            Safety { backups: &backups, store, cancel, holds_slot: false }
                .before_migration(Some(&snapshot))?;
        }
        Ok(())
    };
    let name = store.name.clone();
    wakeup::spawn("unbridged", move || {
        if let Err(error) = back_up() {
            tracing::warn!(store = name, %error, "no backup from before Hermes was let in");
        }
    })
    .map(drop)
}

fn is_migrated_soon(before: &BTreeSet<String>, current: &Conn) -> Result<bool> {
    let deadline = Instant::now() + WATCH_FOR;
    while Instant::now() < deadline {
        thread::sleep(LOOK_EVERY);
        if current.revoked().is_cancelled() {
            break;
        }
        // A table that is only added puts nothing at risk.
        if !before.is_subset(&layout(current)?) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The definition of each table, and Hermes's schema version.
fn layout(conn: &Connection) -> Result<BTreeSet<String>> {
    let mut tables = conn.prepare("SELECT sql FROM main.sqlite_master WHERE type = 'table'")?;
    let mut layout: BTreeSet<String> =
        tables.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
    layout.insert(schema::version(conn).unwrap_or(0).to_string());
    Ok(layout)
}
