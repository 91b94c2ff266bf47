//! Records in a job which model and provider were the defaults when it was made, as Hermes 0.18 to
//! 0.21.3 do. They then skip the job, or keep it on those, after the defaults change.
//!
//! Only Hermes can tell its default provider, which depends on keys and logins, so it is asked.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::child;
use base::files::FileVersion;
use parking_lot::Mutex;
use serde_json::Value;
use store::profiles::Profile;

use crate::hermes::Hermes;
use crate::jobs::edit::Fields;
use crate::jobs::{Job, set};

/// Prints `[provider, model]`, as its last line, and exits without waiting for Hermes's threads.
const QUESTION: &str = r#"
import json, os, sys
answer = open(os.dup(1), "w")
os.dup2(2, 1)
from cron import jobs
resolve = getattr(jobs, "_compute_provider_model_snapshots", lambda **job: (None, None))
defaults = resolve(provider=None, model=None, base_url=sys.argv[1] or None, no_agent=False)
print("\n" + json.dumps(defaults), file=answer, flush=True)
os._exit(0)
"#;
const PATIENCE: Duration = Duration::from_secs(30);
/// An answer serves a burst of new jobs, unless one of these files of the home changes.
const KEPT: Duration = Duration::from_secs(60);
const SOURCES: [&str; 3] = ["config.yaml", ".env", "auth.json"];

/// What to record in a job that is being created or edited.
#[derive(Clone)]
pub enum Defaults {
    /// The edit does not touch how the job gets its model.
    Unchanged,
    Known {
        provider: Option<String>,
        model: Option<String>,
    },
    /// Hermes gave no answer.
    Unknown,
}

#[derive(Default)]
pub struct ModelGuard {
    last: Mutex<Option<Answer>>,
}

struct Answer {
    at: Instant,
    hermes: Arc<Hermes>,
    base_url: String,
    sources: [Option<FileVersion>; 3],
    defaults: Defaults,
}

/// How a job gets its model. An empty text follows the default.
#[derive(PartialEq)]
struct Choice<'a> {
    provider: &'a str,
    model: &'a str,
    no_agent: bool,
}

impl<'a> Choice<'a> {
    fn of(job: Option<&'a Job>) -> Self {
        let text = |name| job.map_or("", |job| job.field(name).trim());
        let no_agent = job.is_some_and(|job| job.flag("no_agent"));
        Self { provider: text("provider"), model: text("model"), no_agent }
    }

    fn with(&self, fields: &'a Fields) -> Self {
        Self {
            provider: fields.provider.as_deref().map_or(self.provider, str::trim),
            model: fields.model.as_deref().map_or(self.model, str::trim),
            no_agent: fields.no_agent.unwrap_or(self.no_agent),
        }
    }
}

impl ModelGuard {
    /// The defaults for `job` once it has `fields`. Without a job, for a new one.
    pub fn defaults(
        &self,
        profile: &Profile,
        hermes: impl FnOnce() -> Option<Arc<Hermes>>,
        job: Option<&Job>,
        fields: &Fields,
    ) -> Defaults {
        let before = Choice::of(job);
        let after = before.with(fields);
        if job.is_some() && before == after {
            return Defaults::Unchanged;
        }
        if after.no_agent || !(after.provider.is_empty() || after.model.is_empty()) {
            return Defaults::Known { provider: None, model: None };
        }
        let Some(hermes) = hermes() else {
            return Defaults::Known { provider: None, model: configured_model(profile) };
        };
        let base_url = job.map_or("", |job| job.field("base_url")).to_owned();
        let sources = SOURCES.map(|name| FileVersion::of(&profile.home.join(name)));
        let mut last = self.last.lock();
        let holds = |last: &&Answer| {
            last.at.elapsed() < KEPT
                && Arc::ptr_eq(&last.hermes, &hermes)
                && (&last.base_url, last.sources) == (&base_url, sources)
        };
        if let Some(last) = last.as_ref().filter(holds) {
            return last.defaults.clone();
        }
        let defaults = ask(&hermes, profile, &base_url).unwrap_or(Defaults::Unknown);
        let at = Instant::now();
        *last = Some(Answer { at, hermes, base_url, sources, defaults: defaults.clone() });
        defaults
    }
}

impl Defaults {
    /// The job with a snapshot of each default that it follows, and of no other.
    pub fn record_in(&self, job: Job) -> Job {
        let (provider, model) = match self {
            Self::Unchanged => return job,
            Self::Known { provider, model } => (provider.as_deref(), model.as_deref()),
            Self::Unknown => (None, None),
        };
        job.with(|record| {
            for (choice, default) in [("provider", provider), ("model", model)] {
                let follows = !job.flag("no_agent") && job.field(choice).trim().is_empty();
                let (name, default) = (format!("{choice}_snapshot"), default.filter(|_| follows));
                if default.is_some() || record.contains_key(&name) {
                    set(record, &name, default);
                }
            }
        })
    }

    pub fn warning(&self) -> Option<String> {
        let warning = "Hermes did not say which model is its default, so this job follows any \
                       change of it. Give `--model` and `--provider` to prevent that.";
        matches!(self, Self::Unknown).then(|| warning.to_owned())
    }
}

fn ask(hermes: &Hermes, profile: &Profile, base_url: &str) -> Option<Defaults> {
    let mut command = hermes.command(&profile.home, QUESTION);
    let output =
        child::run(command.arg(base_url), "", PATIENCE, &profile.services.shutdown).ok()?;
    let (provider, model) = serde_json::from_str(child::last_line(&output.stdout)?).ok()?;
    Some(Defaults::Known { provider, model })
}

/// For a daemon that has no Hermes to ask, as in a container of its own. A variable that is left in
/// the name is set only in Hermes's environment.
fn configured_model(profile: &Profile) -> Option<String> {
    let config = profile.hermes_config().ok()?;
    let model = &config["model"];
    let names = [model, &model["default"], &model["model"]].into_iter().filter_map(Value::as_str);
    let name = names.map(str::trim).find(|name| !name.is_empty())?;
    (!name.contains("${")).then(|| name.to_owned())
}
