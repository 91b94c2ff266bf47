//! Conversions for the messages of `cron.proto`.

use std::collections::HashMap;

use base::{Error, Result};
use cron::jobs::edit::Fields;
use cron::jobs::merge::RecordChange;
use cron::jobs::{Document, Job, failures, python_json};
use cron::runs::Run;
use cron::scheduler::{Listed, Overdue};
use cron::{Scheduler, Status, time};
use hermesd_proto::v1 as pb;
use jiff::Timestamp;

use crate::rpc::common::ConvertFrom;

/// The longest list in a status.
pub const LISTED: usize = 100;

pub fn job(job: &Job) -> pb::CronJob {
    let text = |name| job.field(name).to_owned();
    let at = |name| job.time(name).map(time::unix);
    let (repeat_times, repeat_completed) = job.repeat();
    pb::CronJob {
        id: text("id"),
        name: job.name(),
        prompt: text("prompt"),
        skills: job.skills(),
        script: text("script"),
        no_agent: job.flag("no_agent"),
        workdir: text("workdir"),
        deliver: text("deliver"),
        model: text("model"),
        provider: text("provider"),
        schedule_kind: job.value()["schedule"]["kind"].as_str().unwrap_or_default().to_owned(),
        schedule_display: job.schedule_display(),
        repeat_times,
        repeat_completed,
        enabled: job.enabled(),
        state: job.state().to_owned(),
        paused_reason: text("paused_reason"),
        created_at: at("created_at"),
        next_run_at: job.due().map(time::unix),
        last_run_at: at("last_run_at"),
        last_status: text("last_status"),
        last_error: text("last_error"),
        last_delivery_error: text("last_delivery_error"),
        problem: String::new(),
        latest_run: None,
        record_json: job.record_json(),
        failures_in_a_row: failures::in_a_row(job),
        status: String::new(),
        overdue: None,
        runs_left: job.runs_left(),
        time_zone: text("timezone"),
    }
}

pub fn summary(job: &Job) -> pb::CronJobSummary {
    pb::CronJobSummary {
        id: job.field("id").to_owned(),
        name: job.name(),
        next_run_at: job.due().map(time::unix),
    }
}

pub fn listed(listed: Listed, late: Option<&Overdue>) -> pb::CronJob {
    let (job, status) = (job(&listed.job), listed.status(late.is_some()).to_owned());
    let latest_run = listed.latest_run.map(|latest| run(latest, job.name.clone()));
    let problem = listed.problem.unwrap_or_default();
    pb::CronJob { problem, latest_run, status, overdue: late.map(overdue), ..job }
}

pub fn page(jobs: Vec<Listed>, status: &Status) -> Vec<pb::CronJob> {
    let by_id: HashMap<_, _> = status.overdue.iter().map(|late| (late.job.id(), late)).collect();
    let convert = |one: Listed| {
        let late = by_id.get(&one.job.id()).copied();
        listed(one, late)
    };
    jobs.into_iter().map(convert).collect()
}

fn overdue(late: &Overdue) -> pb::OverdueJob {
    pb::OverdueJob {
        job_id: late.job.field("id").to_owned(),
        job_name: late.job.name(),
        due_at: time::unix(late.due),
        cause: late.cause.clone(),
    }
}

/// A job, its next three due times, and whether they are going to be served.
pub fn outlook(cron: &Scheduler, found: Listed) -> pb::GetJobResponse {
    let status = cron.status();
    let next_runs = times(found.job.next_runs(3, &status.zone));
    let job = page(vec![found], &status).pop();
    pb::GetJobResponse { job, next_runs, health: Some(health(&status)) }
}

pub fn times(times: Vec<Timestamp>) -> Vec<f64> {
    times.into_iter().map(time::unix).collect()
}

fn run(run: Run, job_name: String) -> pb::CronRun {
    pb::CronRun {
        status: run.status.name().to_owned(),
        id: run.id,
        job_id: run.job_id,
        job_name,
        source: run.source,
        scheduled_at: run.scheduled_at.map(time::unix),
        claimed_at: time::unix(run.claimed_at),
        started_at: run.started_at.map(time::unix),
        finished_at: run.finished_at.map(time::unix),
        error: run.error,
        pid: run.owner.pid,
        process_id: run.owner.name,
        process_started_at: run.owner.started,
    }
}

pub fn runs(runs: impl IntoIterator<Item = Run>, document: &Document) -> Vec<pb::CronRun> {
    let jobs: HashMap<_, _> = document.by_id().collect();
    let named = |one: Run| {
        let name = jobs.get(one.job_id.as_str()).map(|job| job.name()).unwrap_or_default();
        run(one, name)
    };
    runs.into_iter().map(named).collect()
}

pub fn health(status: &Status) -> pb::CronHealth {
    let (cause, remedy) =
        status.blocker.clone().map(|blocker| (blocker.cause, blocker.remedy)).unwrap_or_default();
    pb::CronHealth {
        firing: status.blocker.is_none(),
        cause,
        remedy,
        overdue_since: status.overdue.first().map(|overdue| time::unix(overdue.due)),
        time_zone: time::zone_name(&status.zone),
        file_error: status.file_error.clone().unwrap_or_default(),
        failing_count: status.failing.len() as u32,
        resting_count: status.resting.len() as u32,
        adopt_command: status.adopt_command(),
    }
}

impl ConvertFrom<Status> for pb::GetCronStatusResponse {
    fn convert_from(status: Status) -> Self {
        let overdue = status.overdue.iter().take(LISTED).map(overdue);
        let failing = status.failing.iter().take(LISTED).map(|failing| pb::FailingJob {
            job_id: failing.job.field("id").to_owned(),
            job_name: failing.job.name(),
            failures_in_a_row: failing.in_a_row,
            error: failing.error.clone(),
        });
        Self {
            health: Some(health(&status)),
            failing: failing.collect(),
            resting: status.resting.iter().take(LISTED).map(|job| summary(job)).collect(),
            clock_on: status.clock_on,
            gateway_pid: status.gateway_pid,
            runner_python: status
                .hermes
                .map(|hermes| hermes.python.display().to_string())
                .unwrap_or_default(),
            jobs: status.document.jobs.len() as u32,
            active_jobs: status.active as u32,
            next_jobs: status.next.iter().map(|next| job(next)).collect(),
            overdue: overdue.collect(),
            overdue_count: status.overdue.len() as u32,
            running_count: status.running.len() as u32,
            problem_count: status.problems.len() as u32,
            running: runs(status.running.into_iter().take(LISTED), &status.document),
            problems: status.problems.into_iter().take(LISTED).collect(),
        }
    }
}

pub fn fields(fields: Option<pb::CronJobFields>) -> Fields {
    let fields = fields.unwrap_or_default();
    Fields {
        schedule: fields.schedule,
        prompt: fields.prompt,
        name: fields.name,
        deliver: fields.deliver,
        repeat: fields.repeat,
        script: fields.script,
        no_agent: fields.no_agent,
        workdir: fields.workdir,
        model: fields.model,
        provider: fields.provider,
        time_zone: fields.time_zone,
        clear_skills: fields.clear_skills,
        remove_skills: fields.remove_skills,
        add_skills: fields.add_skills,
    }
}

pub fn change(change: &pb::JobRecordChange) -> Result<RecordChange> {
    let record = |json: &str| match json {
        "" => Ok(None),
        _ => python_json(json)
            .map(|value| Some(Job::new(value)))
            .map_err(|why| Error::invalid(format!("a job record is not JSON: {why}"))),
    };
    Ok(RecordChange { before: record(&change.before_json)?, after: record(&change.after_json)? })
}

/// `None` for the first page.
pub fn cursor<T: serde::de::DeserializeOwned>(text: &str) -> Result<Option<T>> {
    let cursor = (!text.is_empty()).then(|| serde_json::from_str(text)).transpose();
    cursor.map_err(|_| Error::invalid("the cursor is not one that this call returned"))
}

pub fn limit(asked: u32, default: u32, most: u32) -> u32 {
    if asked == 0 { default } else { asked.min(most) }
}
