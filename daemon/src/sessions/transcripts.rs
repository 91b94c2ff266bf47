//! Removes the files that Hermes keeps for a session in the home's `sessions/` folder.

use std::{collections::HashSet, fs, sync::Arc};

use crate::{
    Result,
    store::{Cancel, Store},
};

/// The gateway's routing table, whatever a session may be called.
const ROUTING: &str = "sessions.json";

/// Best effort, as in Hermes: the sessions are gone either way.
pub fn remove(store: &Arc<Store>, ids: &[String]) {
    if !ids.is_empty()
        && let Err(error) = try_remove(store, ids.iter().map(String::as_str).collect())
    {
        tracing::warn!(store = store.name, %error, "could not remove the transcript files of deleted sessions");
    }
}

fn try_remove(store: &Arc<Store>, deleted: HashSet<&str>) -> Result<()> {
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
        if !wanted {
            fs::remove_file(folder.join(&name))?;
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
