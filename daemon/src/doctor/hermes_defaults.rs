//! What an installed Hermes assumes when config.yaml says nothing. That differs between releases.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base::files::FileVersion;
use base::{Cancel, child};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

const PROGRAM: &str = include_str!("hermes_defaults.py");
const TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Deserialize)]
pub struct Defaults {
    /// The version to which it migrates a store.
    pub schema: i64,
    pub sessions: Value,
    /// The files that these were read from.
    sources: Vec<PathBuf>,
    #[serde(skip)]
    versions: Vec<Option<FileVersion>>,
}

/// Keeps each Python's answer until one of its sources changes.
#[derive(Default)]
pub struct Cache(Mutex<HashMap<PathBuf, Defaults>>);

impl Cache {
    /// `None` if that Python has no Hermes, or one whose source is not understood.
    pub fn get(&self, python: &Path, cancel: &Cancel) -> Option<Defaults> {
        let versions =
            |of: &Defaults| Vec::from_iter(of.sources.iter().map(|file| FileVersion::of(file)));
        let known = self.0.lock().get(python).cloned();
        known.filter(|known| known.versions == versions(known)).or_else(|| {
            let mut command = Command::new(python);
            let output =
                child::run(command.args(["-I", "-B", "-c", PROGRAM]), "", TIME_LIMIT, cancel);
            let mut defaults: Defaults =
                serde_json::from_str(child::last_line(&output.ok()?.stdout)?).ok()?;
            defaults.versions = versions(&defaults);
            self.0.lock().insert(python.to_owned(), defaults.clone());
            Some(defaults)
        })
    }
}
