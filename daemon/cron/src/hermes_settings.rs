//! What a profile's own Hermes settings say about its jobs.

use std::fs;
use std::path::Path;

use base::files::Stamp;
use base::hermes_config::whole_number;
use jiff::tz::TimeZone;
use serde_json::Value;
use store::profiles::Profile;

#[derive(Clone)]
pub struct HermesSettings {
    /// `None` for the host's.
    zone: Option<TimeZone>,
    /// Why the configured zone is not the one in use.
    pub zone_problem: Option<String>,
    /// An outside scheduler that fires this profile's jobs.
    pub provider: Option<String>,
    pub catch_up: bool,
    pub max_parallel: Option<usize>,
    sources: Option<[Option<Stamp>; 2]>,
}

impl Default for HermesSettings {
    fn default() -> Self {
        Self {
            zone: None,
            zone_problem: None,
            provider: None,
            catch_up: true,
            max_parallel: None,
            sources: None,
        }
    }
}

impl HermesSettings {
    pub fn zone(&self) -> TimeZone {
        self.zone.clone().unwrap_or_else(TimeZone::system)
    }

    fn set_zone(&mut self, name: Option<String>) {
        self.zone = name.as_deref().and_then(|name| TimeZone::get(name).ok());
        self.zone_problem = name
            .filter(|_| self.zone.is_none())
            .map(|name| format!("`{name}` is not a known time zone"));
    }

    /// Reads the settings again if their files have changed.
    pub fn refresh(&mut self, profile: &Profile) {
        let dotenv = profile.home.join(".env");
        let sources = Some([Stamp::of(&profile.home.join("config.yaml")), Stamp::of(&dotenv)]);
        if std::mem::replace(&mut self.sources, sources) == sources {
            return;
        }
        let named = variable(&dotenv, "HERMES_TIMEZONE");
        let Ok(config) = profile.hermes_config() else {
            // A slip in an unrelated line must not move every job to another zone.
            match named {
                Some(_) => self.set_zone(named),
                None => self.zone_problem = Some("config.yaml cannot be read".into()),
            }
            return;
        };
        let text = |value: &Value| {
            value.as_str().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        self.set_zone(named.or_else(|| text(&config["timezone"])));
        let cron = &config["cron"];
        self.provider = provider(&config);
        self.catch_up = cron["catch_up_missed"] != false;
        let limit =
            variable(&dotenv, "HERMES_CRON_MAX_PARALLEL").and_then(|limit| limit.parse().ok());
        self.max_parallel = limit
            .or(whole_number(&cron["max_parallel_jobs"]))
            .filter(|limit| *limit > 0)
            .map(|limit| limit as usize);
    }
}

/// The outside scheduler that `config.yaml` names, if any.
pub fn provider(config: &Value) -> Option<String> {
    let name = config["cron"]["provider"].as_str()?.trim();
    (!matches!(name, "" | "builtin" | "in-process" | "inprocess")).then(|| name.to_owned())
}

/// A variable as Hermes would see it: the home's `.env` overrides the environment.
fn variable(dotenv: &Path, name: &str) -> Option<String> {
    let bytes = fs::read(dotenv).unwrap_or_default();
    let assigned = String::from_utf8_lossy(&bytes).lines().rev().find_map(|line| {
        let (key, value) = line.trim_start_matches('\u{feff}').split_once('=')?;
        let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
        (key.trim().trim_start_matches("export ").trim() == name).then(|| value.to_owned())
    });
    assigned
        .or_else(|| std::env::var(name).ok())
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty())
}
