//! Schema 32's rules for replacing a store.
//!
//! A gateway owns such a store, and keeps its queue of requests in memory as well, so Hermes restores
//! nothing under one. Each start of a gateway raises `runtime_epoch`, and a worker may write only
//! under the present number. If that went back, a worker from before the restore could write again.

use std::fs;
use std::sync::Arc;

use base::{Error, Reason, Result, clock};
use coordination::holder::Liveness;
use coordination::status::Gateway;
use rusqlite::Connection;
use store::Store;
use store::profiles::Profile;

use super::Recovery;
use crate::backup::BackupTask;

const TABLE: &str = "runtime_epoch";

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
        match conn.table_exists(None, TABLE) {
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
            Self::Unreadable if new.table_exists(None, TABLE)? => (clock::now() as i64).max(1),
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

    /// Fails if a gateway owns the store. Where the store cannot tell its schema, `new` does.
    pub fn refuse_under_gateway(
        self,
        recovery: &Recovery,
        profile: &Profile,
        new: Option<&Connection>,
    ) -> Result<()> {
        let judged = match (self, new) {
            (Self::Unreadable, Some(new)) => Self::read(new),
            _ => self,
        };
        if !matches!(judged, Self::At(_)) {
            return Ok(());
        }
        let Some(owner) = gateway_serving(recovery, profile)? else { return Ok(()) };
        let message = format!(
            "a gateway is serving profile {}, and this Hermes's store cannot be replaced under one",
            profile.name
        );
        Err(Error::new(Reason::Conflict, message).named("GATEWAY_RUNNING").remedy(format!(
            "Close your chats, run `hermes -p {owner} gateway stop`, and try again."
        )))
    }
}

/// The profile whose running gateway serves this one. Hermes asks `gateway.lock`, but to try that lock
/// could keep a gateway from starting.
fn gateway_serving(recovery: &Recovery, profile: &Profile) -> Result<Option<String>> {
    // A gateway writes this file before its first status.
    let starting = fs::read(profile.home.join("gateway.pid")).unwrap_or_default();
    let starting = Gateway::of(serde_json::from_slice(&starting).ok().as_ref());
    if starting.liveness == Some(Liveness::Alive) {
        return Ok(Some(profile.name.clone()));
    }
    for owner in recovery.profiles.all() {
        let gateway = Gateway::of(recovery.gateways.get(&owner.name)?.record().as_ref());
        if gateway.runs()
            && (owner.name == profile.name || gateway.served_profiles.contains(&profile.name))
        {
            return Ok(Some(owner.name.clone()));
        }
    }
    Ok(None)
}
