//! Removes the files that Hermes keeps for a session in the home's `sessions/` folder.
//!
//! The write that takes sessions lists them in a row of `state_meta`, which stays until their files have
//! gone. So the files go even if the daemon is killed in between.

use std::collections::HashSet;
use std::fs;
use std::sync::Arc;

use base::{Cancel, Result};
use format::meta;
use rusqlite::Connection;
use store::{Store, Who};

/// A key goes on with the bulk write's token, a dot, and a number.
const KEY_PREFIX: &str = "hermesd.transcripts.";

/// The gateway's routing table, whatever a session may be called.
const ROUTING: &str = "sessions.json";

/// Sessions whose files are still to be removed.
pub struct Leftover {
    key: String,
    pub token: String,
    ids: Vec<String>,
}

/// Lists sessions that the bulk write with this token has just taken. `number` differs for each of its writes.
pub fn note(conn: &Connection, token: &str, number: usize, ids: &[String]) -> Result<()> {
    if !ids.is_empty() {
        meta::set(conn, &format!("{KEY_PREFIX}{token}.{number}"), &serde_json::to_string(ids)?)?;
    }
    Ok(())
}

pub fn leftovers(conn: &Connection) -> Result<Vec<Leftover>> {
    let rows = meta::with_prefix(conn, KEY_PREFIX)?.into_iter().map(|(name, ids)| Leftover {
        key: format!("{KEY_PREFIX}{name}"),
        token: name.split('.').next().unwrap_or_default().to_owned(),
        ids: serde_json::from_str(&ids).unwrap_or_default(),
    });
    Ok(rows.collect())
}

/// Removes the files, and then the rows that list them.
pub fn remove_all(store: &Arc<Store>, who: Who, leftovers: &[Leftover]) -> Result<()> {
    remove(store, leftovers.iter().flat_map(|row| &row.ids).map(String::as_str).collect())?;
    let keys: Vec<_> = leftovers.iter().map(|row| row.key.clone()).collect();
    store.write(who, move |conn| Ok(keys.iter().try_for_each(|key| meta::remove(conn, key))?))
}

fn remove(store: &Arc<Store>, deleted: HashSet<&str>) -> Result<()> {
    let folder = store.home.join("sessions");
    if !folder.is_dir() {
        return Ok(());
    }
    // Names come from the folder, never from an id, which can hold `../`.
    for entry in fs::read_dir(&folder)? {
        let name = entry?.file_name();
        let owners = name.to_str().filter(|name| *name != ROUTING).map(owners).unwrap_or_default();
        if !owners.iter().any(|id| deleted.contains(id)) {
            continue;
        }
        let wanted = store.read(&Cancel::new(), |conn| {
            let sql = "SELECT 1 FROM sessions s WHERE id IN (SELECT value FROM json_each(?1)) AND parent_session_id IS NOT id";
            Ok(conn.prepare_cached(sql)?.exists([serde_json::to_string(&owners)?])?)
        })?;
        if !wanted && let Err(error) = fs::remove_file(folder.join(&name)) {
            tracing::warn!(store = store.name, ?name, %error, "could not remove a deleted session's file");
        }
    }
    Ok(())
}

/// The ids that a file of this name could belong to.
fn owners(name: &str) -> Vec<&str> {
    let mut ids: Vec<&str> = name.strip_suffix(".jsonl").into_iter().collect();
    if let Some(stem) = name.strip_suffix(".json") {
        ids.push(stem);
        ids.extend(stem.strip_prefix("session_"));
        if let Some(rest) = stem.strip_prefix("request_dump_") {
            ids.extend(rest.match_indices('_').map(|(at, _)| &rest[..at]));
        }
    }
    ids
}
