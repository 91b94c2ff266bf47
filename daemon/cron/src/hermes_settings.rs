//! What a profile's own Hermes settings say about its jobs.

use base::Reason;
use base::files::FileVersion;
use base::hermes_config::{Variables, is_off, whole_number};
use jiff::tz::TimeZone;
use serde_json::Value;
use store::profiles::Profile;

/// The files of the home that they come from.
pub const SOURCES: [&str; 2] = ["config.yaml", ".env"];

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
    sources: Option<[Option<FileVersion>; 2]>,
    /// The cause may pass without a change to the files.
    read_failed: bool,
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
            read_failed: false,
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

    /// Reads the settings again if need be. Returns whether their files have changed.
    pub fn refresh(&mut self, profile: &Profile) -> bool {
        let sources = Some(SOURCES.map(|name| FileVersion::of(&profile.home.join(name))));
        let changed = std::mem::replace(&mut self.sources, sources) != sources;
        if changed || self.read_failed {
            self.read(profile);
        }
        changed
    }

    fn read(&mut self, profile: &Profile) {
        let (variables, config) = (Variables::of(&profile.home), profile.hermes_config());
        self.read_failed = config.as_ref().is_err_and(|error| error.reason == Reason::Io);
        let named = variables.get("HERMES_TIMEZONE");
        let Ok(config) = config else {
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
        self.catch_up = !is_off(&cron["catch_up_missed"]);
        let limit = variables.get("HERMES_CRON_MAX_PARALLEL").and_then(|limit| limit.parse().ok());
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
