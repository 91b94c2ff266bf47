//! `gateway_state.json`, which other programs write too, with no lock.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use base::{At, Result, files};
use format::cell::TIMES;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

/// The content of `gateway_state.json`. Fields that the daemon does not know are kept.
pub type Record = Map<String, Value>;

pub const NAME: &str = "gateway_state.json";
/// How often a write starts over because the file changed meanwhile, before it goes ahead anyway.
const ATTEMPTS: usize = 3;

#[derive(Debug, PartialEq)]
pub enum Stored {
    Missing,
    /// Why it is not a record. Hermes takes such a file for a missing one.
    Garbled(String),
    Record(Record),
}

pub fn read(path: &Path) -> Result<Stored> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Stored::Missing),
        read => read.at(path)?,
    };
    Ok(serde_json::from_slice(files::without_bom(&bytes))
        .map_or_else(|error| Stored::Garbled(error.to_string()), Stored::Record))
}

/// Lays `fields` over the file's record, or over `remembered` if it has none, and returns the result.
pub fn merge(path: &Path, fields: &Record, remembered: &Record) -> Result<Record> {
    let mut stored = read(path)?;
    let mut attempt = 1;
    loop {
        let mut record =
            if let Stored::Record(record) = &stored { record.clone() } else { remembered.clone() };
        record.extend(fields.clone());
        let mut staged = files::stage(path)?;
        staged
            .write_all(&serde_json::to_vec(&record)?)
            .and_then(|()| staged.as_file().sync_all())
            .at(path)?;
        // On a slow disk that took long enough for someone else to write.
        let latest = read(path)?;
        if latest == stored || attempt == ATTEMPTS {
            return files::commit(staged, path).map(|()| record);
        }
        (stored, attempt) = (latest, attempt + 1);
    }
}

/// Gateways write ISO 8601, in UTC if it has no offset; supervisors write Unix seconds.
pub fn time(value: Option<&Value>) -> Option<f64> {
    let seconds = match value? {
        Value::String(text) => {
            let naive = || {
                Some(
                    text.parse::<DateTime>()
                        .ok()?
                        .to_zoned_datetime(TimeZone::UTC)
                        .ok()?
                        .timestamp(),
                )
            };
            text.parse::<Timestamp>().ok().or_else(naive)?.as_duration().as_secs_f64()
        }
        other => other.as_f64()?,
    };
    TIMES.contains(&seconds).then_some(seconds)
}
