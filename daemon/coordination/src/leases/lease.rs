//! A lease, and the entry of `active_sessions.json` that records one.

use base::watch::{Change, Op, Topic};
use format::cell::TIMES;
use serde_json::{Map, Value};

use crate::holder::{Holder, Liveness, Started};

/// Fields that the daemon does not know are kept.
pub type Entry = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Session,
    Turn,
    Compression,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub id: String,
    pub session_id: String,
    pub kind: Kind,
    pub surface: String,
    pub holder: Option<Holder>,
    pub liveness: Liveness,
    pub started_at: Option<f64>,
    pub updated_at: Option<f64>,
    pub expires_at: Option<f64>,
    pub metadata: Option<Value>,
}

impl Lease {
    /// `None` once it has ended. `earlier` is how the daemon last saw the leases of this file.
    pub fn of(entry: &Entry, earlier: &[Self]) -> Option<Self> {
        let number = |key| {
            entry.get(key).and_then(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()))
        };
        let time = |key| number(key).filter(|time| TIMES.contains(time));
        let id = text(entry, "lease_id").to_owned();
        let recorded = Holder::of(
            entry,
            number("process_start_time").map_or(Started::Unrecorded, Started::Epoch),
        )?;
        // Once recognised, a process is followed by its ticks, so that setting the clock ends no lease.
        let known = earlier.iter().filter(|lease| lease.id == id).find_map(|lease| lease.holder);
        let same = |known: &Holder| Holder { started: recorded.started, ..*known } == recorded;
        let mut holder = known.filter(same).unwrap_or(recorded);
        let mut liveness = Liveness::Unknown;
        if holder.seen_pid.is_some() {
            (holder.started, liveness) = (Started::Ticks(holder.running()?.ticks), Liveness::Alive);
        }
        Some(Self {
            id,
            session_id: text(entry, "session_id").to_owned(),
            kind: Kind::Session,
            surface: text(entry, "surface").to_owned(),
            holder: Some(holder),
            liveness,
            started_at: time("started_at"),
            updated_at: time("updated_at"),
            expires_at: None,
            metadata: entry.get("metadata").filter(|metadata| metadata.is_object()).cloned(),
        })
    }

    pub fn change(&self, op: Op) -> Change {
        Change::new(Topic::Lease, op, &self.id).within(&self.session_id)
    }
}

fn text<'a>(entry: &'a Entry, key: &str) -> &'a str {
    entry.get(key).and_then(Value::as_str).unwrap_or_default()
}
