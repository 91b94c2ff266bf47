//! Jobs and runs as words and as JSON, with times in the zone that the schedules are read in.

use anyhow::Result;
use hermesd_client::v1::{CronHealth, CronJob, CronRun, JobInsight};
use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Map, Value, json};

use crate::output::{self, plain, plain_lines, say};

/// How far back `cron show` adds up what a job has cost.
pub const COST_DAYS: u32 = 30;

pub struct View {
    pub health: CronHealth,
    zone: TimeZone,
}

impl View {
    pub fn new(health: Option<CronHealth>) -> Self {
        let health = health.unwrap_or_default();
        Self {
            zone: TimeZone::get(&health.time_zone).unwrap_or_else(|_| TimeZone::system()),
            health,
        }
    }

    fn format(&self, seconds: f64, format: &str) -> String {
        let time = Timestamp::from_microsecond((seconds * 1e6).round() as i64);
        time.map_or("?".to_owned(), |time| {
            time.to_zoned_datetime(self.zone.clone()).strftime(format).to_string()
        })
    }

    pub fn time(&self, seconds: f64) -> String {
        self.format(seconds, "%Y-%m-%d %H:%M:%S")
    }

    pub fn long_time(&self, seconds: f64) -> String {
        let distance = seconds - output::now();
        let (time, span) = (
            self.format(seconds, "%a %Y-%m-%d %H:%M:%S %Z"),
            output::duration(distance.abs().round()),
        );
        if distance < 0.0 { format!("{time} ({span} ago)") } else { format!("{time} (in {span})") }
    }

    /// As Hermes writes times.
    pub fn iso(&self, seconds: f64) -> String {
        self.format(
            seconds,
            if seconds.fract() == 0.0 {
                "%Y-%m-%dT%H:%M:%S%:z"
            } else {
                "%Y-%m-%dT%H:%M:%S%.6f%:z"
            },
        )
    }

    /// Says, on standard error, whatever keeps jobs from firing.
    pub fn warn(&self) {
        let CronHealth { firing, cause, remedy, overdue_since, file_error, .. } = &self.health;
        if !firing {
            let since = overdue_since
                .map(|since| format!(" (overdue since {})", self.time(since)))
                .unwrap_or_default();
            output::warn(&format!("jobs are not firing{since}: {cause}. {remedy}"));
        }
        let CronHealth { failing_count, resting_count, adopt_command, .. } = &self.health;
        if *resting_count > 0 {
            output::warn(&format!(
                "jobs from another home do not run here ({resting_count}). To run them, run `{adopt_command}`."
            ));
        }
        if *failing_count > 0 {
            output::warn(&format!(
                "jobs keep failing ({failing_count}). `cron status` names them."
            ));
        }
        if !file_error.is_empty() {
            output::warn(&format!(
                "cron/jobs.json is broken: {file_error}. These are the jobs that could be read; fix the file."
            ));
        }
    }

    /// The record as Hermes lists it, with `problem` added where there is one.
    pub fn job_json(&self, job: &CronJob) -> Value {
        let mut record: Map<String, Value> =
            serde_json::from_str(&job.record_json).unwrap_or_default();
        let read = [
            ("name", json!(job.name)),
            ("prompt", json!(job.prompt)),
            ("skills", json!(job.skills)),
            ("skill", json!(job.skills.first())),
            ("schedule_display", json!(job.schedule_display)),
            ("state", json!(job.state)),
            ("latest_execution", json!(job.latest_run.as_ref().map(|run| self.run_json(run)))),
        ];
        let problem = (!job.problem.is_empty()).then(|| ("problem", json!(job.problem)));
        record
            .extend(read.into_iter().chain(problem).map(|(name, value)| (name.to_owned(), value)));
        record.into()
    }

    pub fn run_json(&self, run: &CronRun) -> Value {
        let iso = |seconds: Option<f64>| seconds.map(|seconds| self.iso(seconds));
        json!({
            "id": run.id, "job_id": run.job_id, "job_name": run.job_name, "source": run.source,
            "process_id": run.process_id, "pid": run.pid, "process_started_at": run.process_started_at,
            "status": run.status, "scheduled_at": iso(run.scheduled_at), "claimed_at": self.iso(run.claimed_at),
            "started_at": iso(run.started_at), "finished_at": iso(run.finished_at),
            "error": Some(&run.error).filter(|error| !error.is_empty()),
        })
    }

    /// Prints a job in full under `heading`, with times in its own zone.
    pub fn print_job(
        mut self,
        heading: &str,
        job: Option<CronJob>,
        next_runs: &[f64],
        cost: Option<JobInsight>,
        as_json: bool,
    ) -> Result<()> {
        let job = job.unwrap_or_default();
        self.zone = TimeZone::get(&job.time_zone).unwrap_or(self.zone);
        if as_json {
            let mut record = self.job_json(&job);
            record["next_runs"] = next_runs.iter().map(|at| self.iso(*at)).collect();
            if let Some(JobInsight { runs, total_tokens, cost_usd, .. }) = cost {
                record["usage"] = json!({ "days": COST_DAYS, "runs": runs, "total_tokens": total_tokens, "cost_usd": cost_usd });
            }
            output::json(&record)?;
        } else {
            say!("{heading}: {}", plain(&job.id));
            for (label, text) in
                self.details(&job, next_runs, cost).iter().filter(|(_, text)| !text.is_empty())
            {
                say!(
                    "  {:<11}{}",
                    format!("{label}:"),
                    plain_lines(text.trim_end()).replace('\n', "\n             ")
                );
            }
        }
        self.warn();
        Ok(())
    }

    fn details(
        &self,
        job: &CronJob,
        next_runs: &[f64],
        cost: Option<JobInsight>,
    ) -> Vec<(&'static str, String)> {
        let when = |condition: bool, text: String| if condition { text } else { String::new() };
        let open = job.latest_run.as_ref().filter(|_| job.status == "running");
        vec![
            ("Name", job.name.clone()),
            (
                "State",
                job.status.clone()
                    + &when(!job.paused_reason.is_empty(), format!(" ({})", job.paused_reason))
                    + &when(job.state == "resting", " (it belongs to another home)".to_owned()),
            ),
            ("Problem", job.problem.clone()),
            (
                "Overdue",
                job.overdue
                    .as_ref()
                    .map(|late| format!("since {}: {}", self.long_time(late.due_at), late.cause))
                    .unwrap_or_default(),
            ),
            ("Schedule", job.schedule_display.clone()),
            ("Time zone", job.time_zone.clone()),
            (
                "Repeat",
                job.repeat_times.map_or("forever".to_owned(), |times| {
                    format!("{}/{times}", job.repeat_completed)
                }),
            ),
            ("Deliver", job.deliver.clone()),
            ("Skills", job.skills.join(", ")),
            ("Script", job.script.clone() + &when(job.no_agent, " (no agent)".to_owned())),
            ("Workdir", job.workdir.clone()),
            ("Model", job.model.clone()),
            ("Provider", job.provider.clone()),
            ("Prompt", job.prompt.clone()),
            (
                "Running",
                open.map(|run| {
                    format!("since {}, in pid {}", self.long_time(run.claimed_at), run.pid)
                })
                .unwrap_or_default(),
            ),
            (
                "Last run",
                job.last_run_at
                    .map(|at| format!("{}: {}", self.long_time(at), job.last_status))
                    .unwrap_or_default(),
            ),
            (
                "Failures",
                when(job.failures_in_a_row > 1, format!("{} in a row", job.failures_in_a_row)),
            ),
            ("Cost", cost.filter(|it| it.runs > 0).map(describe_cost).unwrap_or_default()),
            ("Error", job.last_error.clone()),
            ("Delivery", job.last_delivery_error.clone()),
            ("Next runs", next_runs.iter().map(|at| self.long_time(*at) + "\n").collect()),
        ]
    }
}

fn describe_cost(JobInsight { runs, total_tokens, cost_usd, .. }: JobInsight) -> String {
    format!(
        "{} in the last {COST_DAYS} days ({}, {}, {} a run)",
        output::dollars(cost_usd),
        output::counted(runs, "run"),
        output::counted(total_tokens, "token"),
        output::dollars(cost_usd / runs as f64),
    )
}
