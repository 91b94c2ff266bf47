//! Tells the platforms that a gateway reported from those that an earlier one left in the record.
//!
//! Hermes starts from the record that it finds, and never takes a platform out of it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::file::{Record, time};
use crate::holder::START_TOLERANCE;

/// The key of the [`Note`] in a record.
pub const NOTE: &str = "hermesd_inherited";

/// What a record held when a bridged gateway first published to it.
#[derive(Serialize, Deserialize)]
pub struct Note {
    /// That gateway's `pid` and `start_time`.
    gateway: [Value; 2],
    /// Each platform's `updated_at`.
    platforms: Record,
}

fn gateway_of(record: &Record) -> [Value; 2] {
    ["pid", "start_time"].map(|key| record.get(key).cloned().unwrap_or_default())
}

pub fn platforms(record: &Record) -> impl Iterator<Item = (&String, &Value)> {
    record.get("platforms").and_then(Value::as_object).into_iter().flatten()
}

impl Note {
    /// `None` unless `fields` come from another gateway than `record` did.
    pub fn for_update(record: &Record, fields: &Record) -> Option<Self> {
        let gateway = gateway_of(fields);
        let is_new = gateway[0].is_number()
            && fields.contains_key("start_time")
            && gateway != gateway_of(record);
        let dated = platforms(record).filter_map(|(name, platform)| {
            Some((name.clone(), platform.get("updated_at")?.clone()))
        });
        is_new.then(|| Self { gateway, platforms: dated.collect() })
    }
}

/// The platforms of the record's own gateway. `started` is when its process started, if known.
pub fn reported(record: &Record, started: Option<f64>) -> impl Iterator<Item = (&String, &Value)> {
    let gateway = gateway_of(record);
    let note = record.get(NOTE).and_then(|note| Note::deserialize(note).ok());
    let note = note.filter(|note| note.gateway == gateway);
    platforms(record).filter(move |(name, platform)| {
        let updated = platform.get("updated_at");
        if let Some(note) = &note {
            return updated.is_none() || note.platforms.get(*name) != updated;
        }
        // Newer Hermes signs each platform.
        if !platform["writer_pid"].is_null() {
            return [&platform["writer_pid"], &platform["writer_start_time"]] == gateway.each_ref();
        }
        // Last, because a process's start moves when the clock is set.
        time(updated).zip(started).is_none_or(|(at, started)| at > started - START_TOLERANCE)
    })
}
