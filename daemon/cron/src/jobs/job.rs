//! One entry of `jobs.json`: the record as it was written, and what it means.

use std::sync::OnceLock;

use base::hermes_config::{is_off, truthy, whole_number};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use crate::schedule::{Schedule, own_zone};
use crate::time;

pub type Record = Map<String, Value>;

#[derive(Debug)]
pub struct Job {
    value: Value,
    id: Result<String, &'static str>,
    schedule: Result<Schedule, String>,
    next_run: Result<Option<Timestamp>, &'static str>,
    enabled: bool,
    problem: Option<String>,
    created: Option<Timestamp>,
    /// Whether it has another home's stamp. That depends on where it is, so it is never saved.
    foreign: bool,
    /// Rendered once, so that saving thousands of jobs formats only those that changed.
    text: OnceLock<String>,
}

impl Job {
    pub fn new(value: Value) -> Self {
        let id = match &value["id"] {
            _ if !value.is_object() => Err("it is not an object"),
            Value::String(id) if is_folder_name(id) => Ok(id.clone()),
            id if truthy(id) => Err("its `id` is not text that can name a folder"),
            _ => Err("it has no `id`"),
        };
        let next_run = match &value["next_run_at"] {
            at if !truthy(at) => Ok(None),
            at => at
                .as_str()
                .and_then(time::stored)
                .map(Some)
                .ok_or("`next_run_at` is not an ISO time"),
        };
        let schedule = Schedule::of_job(&value);
        // Any one of Hermes's pause markers is enough to stop a job.
        let enabled = value.get("enabled").is_none_or(|it| truthy(it) && !is_off(it))
            && !matches!(value["state"].as_str().map(str::trim), Some("paused" | "completed"))
            && !truthy(&value["paused_at"]);
        let created = value["created_at"].as_str().and_then(time::stored);
        let (problem, foreign, text) = Default::default();
        let job = Self { value, id, schedule, next_run, enabled, problem, created, foreign, text };
        Self { problem: job.find_problem().map(str::to_owned), ..job }
    }

    pub(super) fn into_duplicate(self) -> Self {
        Self { id: Err("an earlier entry has the same `id`"), ..self }
    }

    pub(super) fn foreign(self, foreign: bool) -> Self {
        Self { foreign, ..self }
    }

    pub fn is_foreign(&self) -> bool {
        self.foreign
    }

    /// Whether it would run here if it were adopted.
    pub fn rests(&self) -> bool {
        self.foreign && self.enabled() && self.problem().is_none()
    }

    /// A copy with changes.
    pub fn with(&self, change: impl FnOnce(&mut Record)) -> Self {
        let mut record = self.record();
        change(&mut record);
        Self::new(record.into()).foreign(self.foreign)
    }

    /// Its own zone, or else the profile's.
    pub fn zone(&self, of_profile: &TimeZone) -> TimeZone {
        own_zone(&self.value).ok().flatten().unwrap_or_else(|| of_profile.clone())
    }

    pub fn with_next_run(&self, at: Option<Timestamp>, zone: &TimeZone) -> Self {
        let zone = &self.zone(zone);
        self.with(|record| set(record, "next_run_at", at.map(|at| time::iso(at, zone))))
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn record(&self) -> Record {
        self.value.as_object().cloned().unwrap_or_default()
    }

    /// An object, even if the entry is none.
    pub fn record_json(&self) -> String {
        let json = self.value.as_object().and_then(|record| serde_json::to_string(record).ok());
        json.unwrap_or_else(|| "{}".into())
    }

    /// The entry as it appears in the file, indented for its place there.
    pub fn text(&self) -> &str {
        self.text.get_or_init(|| {
            serde_json::to_string_pretty(&self.value).unwrap_or_default().replace('\n', "\n    ")
        })
    }

    /// The id, if it is usable and this is the first entry to have it.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref().ok()
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        self.schedule.as_ref().ok()
    }

    pub fn recurs(&self) -> bool {
        self.schedule().is_some_and(Schedule::recurs)
    }

    /// A text field; empty if it is missing or of another type.
    pub fn field(&self, name: &str) -> &str {
        self.value[name].as_str().unwrap_or_default()
    }

    pub fn time(&self, name: &str) -> Option<Timestamp> {
        self.value[name].as_str().and_then(time::stored)
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.created
    }

    pub fn flag(&self, name: &str) -> bool {
        truthy(&self.value[name])
    }

    pub fn name(&self) -> String {
        let skills = self.skills();
        let skill = skills.first().map_or("", String::as_str);
        let sources = [self.field("prompt"), skill, self.field("script"), self.field("id")];
        match self.field("name").trim() {
            "" => {
                let source = sources.into_iter().find(|text| !text.trim().is_empty());
                source.unwrap_or("cron job").chars().take(50).collect::<String>().trim().to_owned()
            }
            name => name.to_owned(),
        }
    }

    /// How findings refer to the job. They reach the log, so a name taken from the prompt is left out.
    pub fn label(&self) -> String {
        let short = |name| self.field(name).chars().take(60).collect::<String>();
        let from_prompt = self.field("prompt").trim_start().starts_with(self.field("name"));
        match (if from_prompt { String::new() } else { short("name") }, short("id")) {
            (name, id) if name.is_empty() && id.is_empty() => "unnamed".into(),
            (name, id) if name.is_empty() || id.is_empty() => name + &id,
            (name, id) => format!("{name}, {id}"),
        }
    }

    pub fn skills(&self) -> Vec<String> {
        let listed = match &self.value["skills"] {
            Value::Array(skills) => skills.as_slice(),
            Value::Null => std::slice::from_ref(&self.value["skill"]),
            one => std::slice::from_ref(one),
        };
        let names = listed.iter().filter_map(Value::as_str).map(str::trim);
        names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
    }

    pub fn schedule_display(&self) -> String {
        let schedule = &self.value["schedule"];
        let sources = [
            &self.value["schedule_display"],
            &schedule["display"],
            &schedule["expr"],
            &schedule["run_at"],
            schedule,
        ];
        match sources.into_iter().filter_map(Value::as_str).find(|text| !text.is_empty()) {
            Some(display) => display.to_owned(),
            None if schedule["minutes"].is_number() => format!("every {}m", schedule["minutes"]),
            None => "?".into(),
        }
    }

    /// The limit on runs, if any, and how many there have been.
    pub fn repeat(&self) -> (Option<u32>, u32) {
        let count = |name| {
            let count = &self.value["repeat"][name];
            count.as_f64().or_else(|| Some(whole_number(count)? as f64)).map_or(0, |it| it as u32)
        };
        (Some(count("times")).filter(|times| *times > 0), count("completed"))
    }

    pub fn has_runs_left(&self) -> bool {
        let (times, completed) = self.repeat();
        times.is_none_or(|times| completed < times)
    }

    /// `None` if there is no limit. A one-shot ends with its next run, whatever its `repeat` says.
    pub fn runs_left(&self) -> Option<u32> {
        let (times, completed) = self.repeat();
        let left = times.map(|times| times.saturating_sub(completed));
        match self.schedule() {
            Some(Schedule::Once(_)) => Some(left.unwrap_or(1).min(1)),
            _ => left,
        }
    }

    pub fn enabled(&self) -> bool {
        self.enabled
    }

    pub fn state(&self) -> &str {
        match self.field("state") {
            _ if self.problem().is_some() => "error",
            "completed" => "completed",
            _ if !self.enabled() => "paused",
            _ if self.foreign => "resting",
            _ => "scheduled",
        }
    }

    /// Why the job cannot run although it is meant to.
    pub fn problem(&self) -> Option<&str> {
        self.id.as_ref().err().copied().or(self.problem.as_deref())
    }

    fn find_problem(&self) -> Option<&str> {
        let (repeat, enabled) = (&self.value["repeat"], &self.value["enabled"]);
        let is_count = |count: &Value| count.is_null() || count.is_number();
        let has_counts = is_count(&repeat["times"])
            && (is_count(&repeat["completed"]) || whole_number(&repeat["completed"]).is_some());
        if enabled.is_string() && is_off(enabled) {
            Some(
                "`enabled` is in quotes, so Hermes's own ticker would take it as true; write false without them",
            )
        } else if !self.enabled {
            None
        } else if let Err(why) = &self.schedule {
            Some(why)
        } else if let Err(why) = self.next_run {
            Some(why)
        } else if truthy(repeat) && !(repeat.is_object() && has_counts) {
            Some("`repeat` is not an object with the numbers `times` and `completed`")
        } else if self.field("state") == "error" && self.next_run == Ok(None) {
            Some("its schedule has no further due time")
        } else {
            None
        }
    }

    /// Whether its due time is a "run now" of newer Hermes, which no rule for missed runs applies to.
    pub fn is_triggered(&self) -> bool {
        self.flag("manual_run_at") && self.value["manual_run_at"] == self.value["next_run_at"]
    }

    /// Whether the job is meant to run but nobody has worked out when.
    pub fn lacks_next_run(&self) -> bool {
        self.next_run == Ok(None) && self.id.is_ok() && self.enabled()
    }

    /// When the job falls due, if it is going to.
    pub fn due(&self) -> Option<Timestamp> {
        self.due_in_its_home().filter(|_| !self.foreign)
    }

    pub fn due_in_its_home(&self) -> Option<Timestamp> {
        self.next_run.ok().flatten().filter(|_| self.enabled() && self.problem().is_none())
    }

    /// Up to `count` coming due times.
    pub fn next_runs(&self, count: usize, zone: &TimeZone) -> Vec<Timestamp> {
        let (times, completed) = self.repeat();
        let count =
            times.map_or(count, |times| count.min(times.saturating_sub(completed) as usize));
        self.schedule().map_or_else(Vec::new, |s| s.from(self.due(), zone).take(count).collect())
    }
}

pub fn set(record: &mut Record, name: &str, value: impl Into<Value>) {
    record.insert(name.to_owned(), value.into());
}

/// Marks a job as having had its last run.
pub fn complete(record: &mut Record) {
    set(record, "enabled", false);
    set(record, "state", "completed");
    set(record, "next_run_at", Value::Null);
}

/// An id names the job's output folder, which is deleted with the job.
pub fn is_folder_name(id: &str) -> bool {
    !matches!(id.trim(), "" | "." | "..") && id.len() <= 255 && !id.contains(['/', '\\', '\0'])
}
