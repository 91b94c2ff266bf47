//! `runtime/active_sessions.json`, and the lock that Hermes takes to change it.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base::{At, Error, Reason, Result, files};
use serde_json::{Map, Value};

use super::lease::Entry;

pub const FOLDER: &str = "runtime";
pub const NAME: &str = "active_sessions.json";
/// The longest wait for the file or its lock.
pub const WAIT: Duration = Duration::from_secs(5);

pub struct LeaseFile {
    pub path: PathBuf,
}

#[derive(Default)]
pub struct Contents {
    pub entries: Vec<Entry>,
    /// The keys beside `entries`.
    pub rest: Map<String, Value>,
}

impl LeaseFile {
    pub fn of(home: &Path) -> Self {
        Self { path: home.join(FOLDER).join(NAME) }
    }

    /// A file that is missing or blank, as a power cut can leave it, has no leases.
    pub fn read(&self) -> Result<Contents> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read.at(&self.path)?,
        };
        let json = files::without_bom(&bytes).trim_ascii();
        if json.is_empty() {
            return Ok(Contents::default());
        }
        let (entries, rest) =
            match serde_json::from_slice(json).map_err(|error| self.unreadable(error))? {
                Value::Object(mut rest) => (rest.remove("entries").unwrap_or_default(), rest),
                bare => (bare, Map::new()),
            };
        let entries = serde_json::from_value(entries)
            .map_err(|_| self.unreadable("it has no list of entries"))?;
        Ok(Contents { entries, rest })
    }

    fn unreadable(&self, why: impl std::fmt::Display) -> Error {
        Error::new(Reason::Conflict, format!("{} cannot be read: {why}", self.path.display()))
            .named("SESSION_COORDINATION_UNAVAILABLE")
            .remedy("Fix or remove that file. Removing it forgets which chats are open, and loses no history.")
    }

    pub fn write(&self, contents: &Contents) -> Result<()> {
        let mut document = Value::Object(contents.rest.clone());
        document["entries"] = contents.entries.clone().into();
        document.sort_all_objects();
        files::replace(&self.path, &serde_json::to_vec(&document)?)
    }

    /// Takes the lock until the returned file is dropped; `None` if someone else keeps it that long.
    pub fn lock_within(&self, patience: Duration) -> Result<Option<File>> {
        files::create_dir(files::parent(&self.path))?;
        files::lock(&self.path.with_extension("lock"), patience)
    }

    pub fn lock(&self) -> Result<File> {
        self.lock_within(WAIT)?.ok_or_else(|| {
            let path = self.path.with_extension("lock");
            let message =
                format!("another process has held {} for {} s", path.display(), WAIT.as_secs());
            Error::new(Reason::Busy, message)
                .remedy("Try again. If it lasts, find the stuck process with `lsof` and stop it.")
        })
    }
}
