//! Tells of runs that fail: each one in the log and a metric, and in a finding when a job keeps
//! failing or has no further run.

use std::sync::Arc;

use base::findings::{Finding, Severity, hermesctl};

use super::status::Failing;
use super::{MAX_NAMED, Scheduler, Status};
use crate::jobs::failures::{self, Failure};
use crate::jobs::{Document, Job};
use crate::runs::ledger;
use crate::{Cron, time};

/// A job is failing once this many of its runs in a row have failed.
pub(super) const TOO_MANY: u32 = 3;
/// A failure that is older when the daemon first sees it, as at setup, is counted but not reported.
const NEWS_SECONDS: i64 = 7 * 86_400;

/// Counts the runs that the jobs have recorded since they were last seen, and reports the failures.
pub(super) fn count(cron: &Cron, profile: &str, document: &mut Document) {
    let now = time::now();
    for job in document.jobs.iter_mut().filter(|job| job.problem().is_none()) {
        let Some(counted) = failures::counted(job) else { continue };
        *job = Arc::new(counted);
        let is_news = job.time("last_run_at").is_some_and(|at| time::plus(at, NEWS_SECONDS) > now);
        if let Some(failure) = Failure::of(job).filter(|_| is_news) {
            let runs_again = job.state() != "completed"
                && job.has_runs_left()
                && (job.recurs() || job.time("next_run_at").is_some_and(|next| next > now));
            report(cron, profile, job, &failure, !runs_again);
        }
    }
}

pub(super) fn report(cron: &Cron, profile: &str, job: &Job, failure: &Failure, is_last: bool) {
    let step = if failure.error.is_empty() { "delivery" } else { "run" };
    tracing::warn!(profile, job = job.label(), step, "a cron job failed");
    cron.failures_of(profile).inc();
    if is_last {
        report_lost(cron, profile, job, &failure.summary());
    }
}

/// No later run can make up for this one, or clear the finding.
pub(super) fn report_lost(cron: &Cron, profile: &str, job: &Job, why: &str) {
    let message =
        format!("the cron job ({}) did not succeed and will not run again: {why}", job.label());
    let remedy = format!(
        "See `{} cron history --output {}`, and schedule the job again if it is still needed.",
        hermesctl(profile),
        as_argument(job)
    );
    let finding = Finding::new("cron_job_lost", Severity::Error, message).remedy(remedy);
    let subject = format!("{profile}/{}", job.field("id"));
    cron.services.findings.raise(finding.profile(profile).subject(subject).until_dismissed());
}

/// A job's id in a command to paste. One that a shell would not take as a plain word is left for
/// the user to quote.
fn as_argument(job: &Job) -> &str {
    let is_plain = |id: &&str| {
        !id.starts_with('-') && id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
    };
    job.id().filter(is_plain).unwrap_or("JOB")
}

impl Scheduler {
    pub(super) fn failing(&self, document: &Document) -> Vec<Failing> {
        // The ledger also has the runs from before the daemon was there to count, and those that
        // died under Hermes's own ticker, which leave no trace in the job.
        let streaks = self.read(|conn| ledger::failure_streaks(conn, TOO_MANY)).unwrap_or_default();
        let failing = |job: &Arc<Job>| {
            let streak = if streaks.is_empty() { None } else { streaks.get(job.field("id")) };
            let in_a_row = failures::in_a_row(job).max(streak.map_or(0, |(count, _)| *count));
            if in_a_row < TOO_MANY {
                return None;
            }
            let failure = match streak {
                Some((_, latest)) if job.time("last_run_at") < Some(latest.claimed_at) => {
                    Failure::new(&latest.error, "").unwrap_or(Failure::UNEXPLAINED)
                }
                _ => Failure::of(job)?,
            };
            let error = failure.summary();
            Some(Failing { job: Arc::clone(job), in_a_row, error })
        };
        document.jobs.iter().filter(|job| job.due().is_some()).filter_map(failing).collect()
    }

    pub(super) fn failing_findings(&self, status: &Status) -> Vec<Finding> {
        let finding = |failing: &Failing| {
            let (Failing { job, in_a_row, error }, hermesctl) = (failing, &status.hermesctl);
            let (label, id) = (job.label(), as_argument(job));
            let message =
                format!("the cron job ({label}) has failed {in_a_row} times running: {error}");
            let remedy = format!(
                "See `{hermesctl} cron show {id}` and remove the cause, then try `{hermesctl} cron run {id}`. Or pause the job."
            );
            self.finding("cron_job_failing", Severity::Error, message, &remedy).subject(format!(
                "{}/{}",
                self.profile.name,
                job.field("id")
            ))
        };
        status.failing.iter().take(MAX_NAMED).map(finding).collect()
    }
}
