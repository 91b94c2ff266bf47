//! What users do to a job: create, change, pause and resume it.

use std::path::{Component, Path, PathBuf};

use base::{Error, Reason, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::job::{Record, set};
use super::{Document, Job};
use crate::schedule::text::{self, BareDuration};
use crate::schedule::{Schedule, own_zone};
use crate::time;

const MAX_PROMPT_BYTES: usize = 256 << 10;
const MAX_FIELD_BYTES: usize = 4096;
const MAX_SKILLS: usize = 256;

/// The fields to set. `None` leaves one as it is, and an empty text clears it.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    pub schedule: Option<String>,
    pub prompt: Option<String>,
    pub name: Option<String>,
    pub deliver: Option<String>,
    pub repeat: Option<u32>,
    pub script: Option<String>,
    pub no_agent: Option<bool>,
    pub workdir: Option<String>,
    pub model: Option<String>,
    pub provider: Option<String>,
    pub time_zone: Option<String>,
    pub clear_skills: bool,
    pub remove_skills: Vec<String>,
    pub add_skills: Vec<String>,
}

pub struct Editor<'a> {
    pub home: &'a Path,
    pub zone: &'a TimeZone,
    pub now: Timestamp,
    pub bare: BareDuration,
}

impl Editor<'_> {
    pub fn create(&self, id: &str, fields: &Fields) -> Result<Job> {
        if fields.schedule.is_none() {
            return Err(Error::invalid("a job needs a schedule"));
        }
        let blank = Job::new(json!({
            "id": id, "name": "", "prompt": "", "skills": [], "skill": null,
            "model": null, "provider": null, "base_url": null,
            "script": null, "no_agent": false, "context_from": null,
            "schedule": null, "schedule_display": null, "repeat": {"times": null, "completed": 0},
            "enabled": true, "state": "scheduled", "paused_at": null, "paused_reason": null,
            "created_at": time::iso(self.now, self.zone), "next_run_at": null,
            "last_run_at": null, "last_status": null, "last_error": null, "last_delivery_error": null,
            "deliver": "local", "origin": null, "enabled_toolsets": null, "workdir": null,
        }));
        let job = self.update(&blank, fields)?;
        Ok(job.with(|record| set(record, "name", job.name())))
    }

    pub fn update(&self, job: &Job, fields: &Fields) -> Result<Job> {
        let mut record = identified(job)?;
        self.set_texts(&mut record, fields)?;
        set_skills(&mut record, job, fields)?;
        if let Some(no_agent) = fields.no_agent {
            set(&mut record, "no_agent", no_agent);
        }
        if let Some(name) = &fields.time_zone {
            bounded("the time zone", name, MAX_FIELD_BYTES)?;
            match own_zone(&json!({ "timezone": name })).map_err(Error::invalid)? {
                Some(zone) => set(&mut record, "timezone", time::zone_name(&zone)),
                None => _ = record.shift_remove("timezone"),
            }
        }
        let zone = &Job::new(record.clone().into()).zone(self.zone);
        let (mut times, mut completed) = job.repeat();
        if let Some(typed) = &fields.schedule {
            let schedule = text::parse(typed, self.bare, self.now, zone).map_err(Error::invalid)?;
            let once = schedule["kind"] == "once";
            if once || job.state() == "completed" {
                completed = 0;
            }
            // A limit of one run comes with being a one-shot, and goes with it.
            if once {
                times = Some(1);
            } else if matches!(job.schedule(), Some(Schedule::Once(_))) && times == Some(1) {
                times = None;
            }
            set(&mut record, "schedule_display", schedule["display"].clone());
            set(&mut record, "schedule", schedule);
        }
        if let Some(repeat) = fields.repeat {
            times = Some(repeat).filter(|times| *times > 0);
        }
        if fields.repeat.is_some() || fields.schedule.is_some() {
            let mut repeat = job.value()["repeat"].as_object().cloned().unwrap_or_default();
            set(&mut repeat, "times", times);
            set(&mut repeat, "completed", completed);
            set(&mut record, "repeat", repeat);
        }
        let mut updated = Job::new(record.into());
        has_work(&updated)?;
        if fields.schedule.is_some() {
            // Checked for a paused job too, which would otherwise fail only when it is resumed.
            let scheduled = self.resume(&updated)?;
            if updated.state() != "paused" {
                updated = scheduled;
            }
        } else if fields.time_zone.is_some()
            && updated.enabled()
            && let Some(schedule @ Schedule::Cron(..)) = updated.schedule()
        {
            updated = updated.with_next_run(schedule.first(self.now, zone), zone);
        } else if fields.time_zone.is_some()
            && let Some(&Schedule::Once(at)) = updated.schedule()
        {
            // Its moment stays, so its time of day changes.
            let display = zone.to_datetime(at).strftime("once at %Y-%m-%d %H:%M").to_string();
            updated = updated.with(|record| {
                set(record, "schedule_display", display.as_str());
                record["schedule"]["display"] = display.into();
            });
        }
        Ok(updated)
    }

    pub fn pause(&self, job: &Job, reason: &str) -> Result<Job> {
        bounded("the reason", reason, MAX_FIELD_BYTES)?;
        let mut record = identified(job)?;
        if job.enabled() || job.value()["enabled"].is_string() {
            set(&mut record, "enabled", false);
            set(&mut record, "state", "paused");
            set(&mut record, "paused_at", time::iso(self.now, self.zone));
            set(&mut record, "paused_reason", Some(reason).filter(|reason| !reason.is_empty()));
        }
        Ok(Job::new(record.into()))
    }

    /// Schedules the job from now.
    pub fn resume(&self, job: &Job) -> Result<Job> {
        const NEW_SCHEDULE: &str = "Give a schedule that has a due time to come.";
        let schedule = Schedule::of_job(job.value())
            .map_err(|why| Error::invalid(why).remedy(NEW_SCHEDULE))?;
        let next = schedule.first(self.now, self.zone).ok_or_else(|| {
            let why = if schedule.recurs() {
                "never comes"
            } else {
                "is more than two minutes in the past"
            };
            Error::invalid(format!("the schedule `{}` {why}", job.schedule_display()))
                .remedy(NEW_SCHEDULE)
        })?;
        if !job.has_runs_left() {
            return Err(Error::new(Reason::Conflict, "the job has had all its runs")
                .remedy("Raise its limit with `--repeat`."));
        }
        let mut record = identified(job)?;
        set(&mut record, "enabled", true);
        set(&mut record, "state", "scheduled");
        set(&mut record, "paused_at", Value::Null);
        set(&mut record, "paused_reason", Value::Null);
        set(&mut record, "next_run_at", time::iso(next, &job.zone(self.zone)));
        record.shift_remove("pending_slot");
        Ok(Job::new(record.into()))
    }

    fn set_texts(&self, record: &mut Record, fields: &Fields) -> Result<()> {
        if let Some(prompt) = &fields.prompt {
            bounded("the prompt", prompt, MAX_PROMPT_BYTES)?;
            set(record, "prompt", prompt.as_str());
        }
        let texts = [
            ("name", &fields.name),
            ("deliver", &fields.deliver),
            ("script", &fields.script),
            ("workdir", &fields.workdir),
            ("model", &fields.model),
            ("provider", &fields.provider),
        ];
        for (name, given) in texts {
            let Some(given) = given.as_deref().map(str::trim) else { continue };
            bounded(name, given, MAX_FIELD_BYTES)?;
            let value = match (name, given) {
                ("name", _) => given.into(),
                ("deliver", "") => "local".into(),
                (_, "") => Value::Null,
                ("script", _) => self.script(given).map(|_| given)?.into(),
                ("workdir", _) => workdir(given)?.into(),
                _ => given.into(),
            };
            set(record, name, value);
        }
        Ok(())
    }

    /// Where a job's script is. It need not exist yet.
    pub fn script(&self, name: &str) -> Result<PathBuf> {
        let folder = self.home.join("scripts");
        let path = folder.join(name);
        let plain = Path::new(name)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        let links_out = matches!((path.canonicalize(), folder.canonicalize()), (Ok(path), Ok(folder)) if !path.starts_with(&folder));
        if !plain || links_out || name.starts_with('~') {
            return Err(Error::invalid(format!(
                "the script `{name}` is not inside {}",
                folder.display()
            ))
            .remedy("Put the script in that folder and give its name."));
        }
        Ok(path)
    }
}

/// Finds a job by its id, or else by a name that only it has.
pub fn find(document: &Document, wanted: &str) -> Result<usize> {
    if let Some(at) = document.position(wanted) {
        return Ok(at);
    }
    let lower = wanted.trim().to_lowercase();
    let named: Vec<_> = (0..document.jobs.len())
        .filter(|at| document.jobs[*at].name().to_lowercase() == lower)
        .collect();
    match named[..] {
        [at] => Ok(at),
        [] => Err(Error::new(Reason::NotFound, format!("there is no job `{wanted}`"))
            .remedy("See `hermesctl cron list --all`.")),
        _ => {
            let ids: Vec<_> = named
                .iter()
                .take(20)
                .map(|at| document.jobs[*at].id().unwrap_or("one without an id"))
                .collect();
            Err(Error::new(
                Reason::Ambiguous,
                format!("{} jobs are named `{wanted}`: {}", named.len(), ids.join(", ")),
            )
            .remedy("Give the job's id."))
        }
    }
}

pub fn new_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()[..12].to_owned()
}

/// The job's record, with a fresh id if its own is missing, unusable or taken.
fn identified(job: &Job) -> Result<Record> {
    if !job.value().is_object() {
        return Err(
            Error::invalid("that entry of jobs.json is not an object").remedy("Fix or remove it.")
        );
    }
    let mut record = job.record();
    if job.id().is_none() {
        set(&mut record, "id", new_id());
    }
    Ok(record)
}

fn bounded(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() > limit {
        return Err(Error::new(Reason::TooLarge, format!("{what} is longer than {limit} bytes")));
    }
    Ok(())
}

fn has_work(job: &Job) -> Result<()> {
    let script = !job.field("script").is_empty();
    if job.flag("no_agent") && !script {
        return Err(Error::invalid("a job without an agent needs a script"));
    }
    if !script && job.field("prompt").trim().is_empty() && job.skills().is_empty() {
        return Err(Error::invalid("a job needs a prompt, a skill or a script"));
    }
    Ok(())
}

fn set_skills(record: &mut Record, job: &Job, fields: &Fields) -> Result<()> {
    if !fields.clear_skills && fields.remove_skills.is_empty() && fields.add_skills.is_empty() {
        return Ok(());
    }
    let mut skills = if fields.clear_skills { Vec::new() } else { job.skills() };
    skills.retain(|skill| !fields.remove_skills.iter().any(|removed| removed.trim() == skill));
    for skill in fields.add_skills.iter().map(|skill| skill.trim().to_owned()) {
        bounded("a skill's name", &skill, MAX_FIELD_BYTES)?;
        if !skill.is_empty() && !skills.contains(&skill) {
            skills.push(skill);
        }
        if skills.len() > MAX_SKILLS {
            return Err(Error::new(
                Reason::TooLarge,
                format!("a job has at most {MAX_SKILLS} skills"),
            ));
        }
    }
    set(record, "skill", skills.first().cloned());
    set(record, "skills", skills);
    Ok(())
}

fn workdir(given: &str) -> Result<String> {
    let path = match (Path::new(given).strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => given.into(),
    };
    if !path.is_absolute() {
        return Err(Error::invalid(format!(
            "the working folder `{given}` is not an absolute path"
        )));
    }
    let folder = path.canonicalize().ok().filter(|path| path.is_dir());
    let folder = folder.ok_or_else(|| Error::invalid(format!("there is no folder `{given}`")))?;
    Ok(folder.to_string_lossy().into_owned())
}
