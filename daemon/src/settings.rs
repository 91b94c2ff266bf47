//! The daemon's own settings, from `<root>/hermesd/config.toml`.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use base::{At, Error, Result};
use care::{backup, upkeep};
use serde::Deserialize;

use crate::alerts;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub log: Log,
    /// Variables for the daemon and its jobs. They are read when the daemon starts.
    pub environment: BTreeMap<String, String>,
    pub fence: store::Settings,
    pub cron: cron::Settings,
    pub upkeep: upkeep::Settings,
    pub backup: std::sync::Arc<backup::Settings>,
    pub history: history::Settings,
    pub alerts: alerts::Settings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub level: Level,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Level(pub tracing::Level);

impl Default for Level {
    fn default() -> Self {
        Self(tracing::Level::INFO)
    }
}

impl TryFrom<String> for Level {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        name.parse().map(Self).map_err(|_| "expected error, warn, info or debug")
    }
}

impl Settings {
    /// A missing file means the defaults.
    pub fn load(path: &Path) -> Result<Self> {
        let fix = || format!("Correct {}, then run `hermesctl daemon reload`.", path.display());
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            read => read.at(path).map_err(|error| error.remedy(fix()))?,
        };
        toml::from_str(&text).map_err(|error| {
            // The parser's own message quotes the line, which may hold a secret.
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            let line = before.matches('\n').count() + 1;
            Error::invalid(format!("{}, line {line}: {}", path.display(), error.message()))
                .remedy(fix())
        })
    }
}
