//! Grants a session lease by Hermes's rules: one holder for a session, and a limit on all of them.

use base::hermes_config::whole_number;
use base::sys::process;
use base::{Cancel, Error, Reason, Result, clock};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use store::Kind;
use store::profiles::Profile;
use store::receipts::{check_request_id, reused};

use super::lease::{Entry, Lease};
use super::registry::{Held, Registry};
use super::stored;
use crate::holder::{Caller, NOTE};

const MAX_NAME_BYTES: usize = 1024;
const MAX_METADATA_BYTES: usize = 64 << 10;
pub const MAX_LEASES: usize = 2000;
const NOT_OWNED: &str = "SESSION_NOT_OWNED";

pub struct Request {
    pub session_id: String,
    pub surface: String,
    /// As the caller sees it; `None` for the caller itself.
    pub pid: Option<u32>,
    pub metadata_json: String,
    pub request_id: String,
    pub caller: Caller,
}

pub fn acquire(registry: &Registry, cancel: &Cancel, request: &Request) -> Result<Lease> {
    let entry = entry(request)?;
    let limit = limit(&registry.context.profile)?;
    registry.edit(|held| {
        let lease = Lease::of(&entry, &[]).ok_or_else(|| {
            Error::invalid(format!("process {} is not running", entry["pid"]))
                .remedy("Name a running process.")
        })?;
        if let Some((_, earlier)) = held.iter().find(|(_, earlier)| earlier.id == lease.id) {
            let asked = |it: &Lease| {
                (
                    it.session_id.clone(),
                    it.surface.clone(),
                    it.holder.map(|it| it.pid),
                    it.metadata.clone(),
                )
            };
            return if asked(earlier) == asked(&lease) {
                Ok(earlier.clone())
            } else {
                Err(reused())
            };
        }
        refuse_if_held(held, &lease.session_id, limit)?;
        refuse_if_continued(&registry.context.profile, cancel, &lease.session_id)?;
        // A caller that gave up waiting for the lock must not be left holding the session.
        if cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        held.push((entry, lease.clone()));
        Ok(lease)
    })
}

fn entry(request: &Request) -> Result<Entry> {
    let Request { session_id, surface, metadata_json, request_id, caller, .. } = request;
    if session_id.trim().is_empty() || session_id.len().max(surface.len()) > MAX_NAME_BYTES {
        return Err(Error::invalid(format!(
            "a lease needs a session id; it and the surface take up to {MAX_NAME_BYTES} bytes"
        )));
    }
    check_request_id(request_id)?;
    let pid = request.pid.or(caller.own_pid).or(caller.seen_pid).ok_or_else(|| {
        Error::invalid("the daemon cannot see which process is calling")
            .remedy("Send `caller_pid`.")
    })?;
    let mut note = caller.note(pid);
    let start = note.seen_pid.and_then(process::start);
    note.start_ticks = start.map(|start| start.ticks);
    note.process_start_time = start.map(|start| start.epoch);
    let id = match request_id.as_str() {
        "" => uuid::Uuid::new_v4().simple().to_string(),
        _ => hex::encode(&Sha256::digest(request_id)[..16]),
    };
    let now = clock::now();
    let mut entry = json!({
        "lease_id": id, "session_id": session_id, "surface": if surface.is_empty() { "api" } else { surface },
        "pid": pid, "process_start_time": note.process_start_time, "started_at": now, "updated_at": now,
        NOTE: note,
    });
    if !metadata_json.is_empty() {
        let fitting = Some(metadata_json).filter(|json| json.len() <= MAX_METADATA_BYTES);
        let metadata =
            fitting.and_then(|json| serde_json::from_str(json).ok()).filter(Value::is_object);
        entry["metadata"] = metadata.ok_or_else(|| {
            Error::invalid("the metadata must be a JSON object of at most 64 KiB")
        })?;
    }
    Ok(serde_json::from_value(entry)?)
}

fn refuse_if_held(held: &Held, session_id: &str, limit: Option<u32>) -> Result<()> {
    if let Some((entry, owner)) = held.iter().find(|(_, lease)| lease.session_id == session_id) {
        let message =
            format!("session {session_id} is held by {} (pid {})", owner.surface, entry["pid"]);
        let remedy = format!(
            "Use it there. If that process is stuck, run `hermesctl leases release {}`.",
            layout::text::shell_word(&owner.id)
        );
        return Err(Error::new(Reason::Conflict, message).named(NOT_OWNED).remedy(remedy));
    }
    let limit = limit.map_or(MAX_LEASES, |limit| MAX_LEASES.min(limit as usize));
    if held.len() >= limit {
        let message = format!("Hermes is at the active session limit ({}/{limit})", held.len());
        let remedy = "Close a chat that `hermesctl leases` lists, or raise max_concurrent_sessions in config.yaml.";
        return Err(Error::new(Reason::Conflict, message)
            .named("MAX_CONCURRENT_SESSIONS")
            .remedy(remedy));
    }
    Ok(())
}

/// Whoever turns up after a compression would otherwise start a second continuation.
fn refuse_if_continued(profile: &Profile, cancel: &Cancel, session_id: &str) -> Result<()> {
    let Some(store) = profile.existing(Kind::State) else { return Ok(()) };
    match store.read(cancel, |conn| stored::continuation(conn, session_id))? {
        None => Ok(()),
        Some(next) => {
            Err(Error::new(Reason::Conflict, format!("session {session_id} goes on as {next}"))
                .named(NOT_OWNED)
                .remedy(format!("Take the lease on {next}.")))
        }
    }
}

/// `max_concurrent_sessions`. As in Hermes, anything but a positive whole number means no limit.
pub fn limit(profile: &Profile) -> Result<Option<u32>> {
    const KEY: &str = "max_concurrent_sessions";
    let config = profile.hermes_config()?;
    let setting = config.get(KEY).unwrap_or(&config["gateway"][KEY]);
    Ok(whole_number(setting)
        .filter(|limit| *limit > 0)
        .map(|limit| limit.try_into().unwrap_or(u32::MAX)))
}
