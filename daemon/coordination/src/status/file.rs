//! `gateway_state.json`, which other programs write too, with no lock.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use base::{At, Result, files};

use super::gateway::Record;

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
    let json = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
    Ok(serde_json::from_slice(json)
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
