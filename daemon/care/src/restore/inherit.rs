//! What a database takes over from the one that it replaces, because running clients rely on it.

use std::path::Path;
use std::sync::Arc;

use base::{Result, clock};
use format::{meta, schema};
use rusqlite::Connection;
use store::Store;

use crate::backup::{BackupTask, dbfile};

/// The rows of `state_meta` that say which store this is.
const IDENTITY_KEYS: [&str; 2] = ["db_file_generation", "store_instance_id"];
const EPOCH_TABLE: &str = "runtime_epoch";

pub fn from_live(new: &Connection, live: &Connection) -> Result<()> {
    Ids::of(live)?.give(new)?;
    Epoch::read(live).give(new)?;
    let page_size = dbfile::pragma(live, "page_size")?;
    if dbfile::pragma(new, "page_size")? != page_size {
        new.execute_batch(&format!("PRAGMA page_size = {page_size}; VACUUM"))?;
    }
    Ok(new.pragma_update(None, "application_id", dbfile::pragma(live, "application_id")?)?)
}

/// Keeps ids from being given out twice. A kanban worker knows its run by one, and a watcher its last event.
pub fn sequences(new: &Connection, live: &Connection) -> Result<()> {
    if !(new.table_exists(None, "sqlite_sequence")?
        && live.table_exists(None, "sqlite_sequence")?)
    {
        return Ok(());
    }
    let mut select = live.prepare("SELECT CAST(name AS TEXT), CAST(seq AS INTEGER) FROM sqlite_sequence WHERE name NOT NULL AND seq NOT NULL")?;
    for row in select.query_map([], |row| <(String, i64)>::try_from(row))? {
        let (name, last) = row?;
        let raise = "UPDATE sqlite_sequence SET seq = max(seq, ?2) WHERE name = ?1";
        if new.execute(raise, (&name, last))? == 0 && new.table_exists(None, name.as_str())? {
            new.execute("INSERT INTO sqlite_sequence VALUES (?1, ?2)", (&name, last))?;
        }
    }
    Ok(())
}

/// Those that waited when the backup was taken have most likely gone out since, and must not go out again.
pub fn end_waiting_deliveries(new: &Connection) -> Result<()> {
    if new.table_exists(None, "deliveries")? {
        new.execute_batch(
            "PRAGMA synchronous = FULL;
             UPDATE deliveries SET status = 'unknown', error = 'restored from a backup',
               finished_at = strftime('%Y-%m-%dT%H:%M:%S+00:00') WHERE status IN ('pending', 'delivering')",
        )?;
    }
    Ok(())
}

/// As much as a damaged store that is still open can tell.
pub fn from_damaged(store: &Arc<Store>, new: &Path, task: &BackupTask) -> Result<()> {
    let new = dbfile::open(new, task)?;
    Epoch::of(store, task).give(&new)?;
    match store.read(task.cancel(), Ids::of) {
        Ok(ids) => ids.give(&new),
        Err(_) => Ok(()),
    }
}

/// The store's own ids, and the last one that it gave to a message.
#[derive(Default)]
struct Ids {
    identity: Vec<(&'static str, String)>,
    last_message_id: i64,
}

impl Ids {
    fn of(live: &Connection) -> Result<Self> {
        let mut ids = Self::default();
        if meta::has_table(live)? {
            for key in IDENTITY_KEYS {
                ids.identity.extend(meta::get(live, key)?.map(|value| (key, value)));
            }
        }
        if live.table_exists(None, "sqlite_sequence")? {
            let select = "SELECT coalesce(max(CAST(seq AS INTEGER)), 0) FROM sqlite_sequence WHERE name = 'messages'";
            ids.last_message_id = live.query_row(select, [], |row| row.get(0))?;
        }
        Ok(ids)
    }

    fn give(self, new: &Connection) -> Result<()> {
        // After a crash the file may be needed again.
        new.execute_batch("PRAGMA synchronous = FULL")?;
        if meta::has_table(new)? {
            self.identity.iter().try_for_each(|(key, value)| meta::set(new, key, value))?;
        }
        schema::reserve_message_ids(new, self.last_message_id)
    }
}

/// Schema 32's `runtime_epoch`. Each start of a gateway raises it, and a worker may write only under
/// the present number. If that went back, a worker from before the restore could write again.
#[derive(Clone, Copy)]
pub enum Epoch {
    /// The schema is older than 32.
    Absent,
    /// Zero before the first gateway.
    At(i64),
    /// The store is too damaged to tell.
    Unreadable,
}

impl Epoch {
    pub fn read(conn: &Connection) -> Self {
        let select = "SELECT coalesce(max(CAST(epoch AS INTEGER)), 0) FROM runtime_epoch";
        match conn.table_exists(None, EPOCH_TABLE) {
            Ok(false) => Self::Absent,
            Ok(true) => {
                conn.query_one(select, [], |row| row.get(0)).map_or(Self::Unreadable, Self::At)
            }
            Err(_) => Self::Unreadable,
        }
    }

    pub fn of(store: &Arc<Store>, task: &BackupTask) -> Self {
        store.read(task.cancel(), |conn| Ok(Self::read(conn))).unwrap_or(Self::Unreadable)
    }

    /// Raises the epoch of `new`, which is to replace the store, to at least this one.
    pub fn give(self, new: &Connection) -> Result<()> {
        let least = match self {
            Self::At(epoch) if epoch > 0 => epoch,
            // Gateways start less than once a second, so the time is above any epoch there has been.
            Self::Unreadable if new.table_exists(None, EPOCH_TABLE)? => {
                (clock::now() as i64).max(1)
            }
            _ => return Ok(()),
        };
        // A backup from before schema 32 gets the table as Hermes declares it.
        new.execute_batch(
            "PRAGMA synchronous = FULL;
             CREATE TABLE IF NOT EXISTS runtime_epoch (singleton INTEGER PRIMARY KEY CHECK (singleton = 1),
               epoch INTEGER NOT NULL CHECK (epoch > 0), instance_id TEXT NOT NULL)",
        )?;
        new.execute(
            "INSERT INTO runtime_epoch (singleton, epoch, instance_id) VALUES (1, ?1, 'offline-restore')
             ON CONFLICT DO UPDATE SET epoch = ?1, instance_id = excluded.instance_id WHERE epoch < ?1",
            [least],
        )?;
        Ok(())
    }
}
