//! Turns a profile's cron status into findings, and works out when they could next change.

use std::collections::{HashMap, HashSet};

use base::findings::{Finding, Severity};
use base::ownership;
use jiff::Timestamp;

use super::status::{Status, slack};
use super::{MAX_NAMED, NextPass, RETRY, Scheduler};
use crate::jobs::MAKE_READABLE;
use crate::runs::Run;
use crate::time;

/// A run is a warning once it lasts this long or makes its job miss a due time, and an error once it
/// has done both. A run that has waited this long to start is an error too.
const LONG_RUN_SECONDS: i64 = 2 * 3600;
/// A run that lasts this long is an error whatever its job's schedule.
const HUNG_RUN_SECONDS: i64 = 86_400;

impl Scheduler {
    /// `began` is when the pass that has just ended looked at the clock.
    pub(super) fn report(&self, began: Timestamp, next: &mut NextPass) {
        // A pass that the stop cut short says nothing about the jobs.
        if self.is_stopped() {
            return;
        }
        let status = self.collect_status(false);
        let mut findings = self.file_findings(&status, next);
        findings.extend(self.firing_findings(&status));
        findings.extend(self.stuck_runs(&status, next));
        findings.extend(self.failing_findings(&status));
        findings.extend(self.resting_finding(&status));
        self.set_findings(findings);

        let now = time::now();
        let busy: HashSet<_> = status.running.iter().map(|run| run.job_id.as_str()).collect();
        let scheduled = status
            .document
            .jobs
            .iter()
            .filter(|job| job.recurs() || !busy.contains(job.field("id")));
        for due in scheduled.filter_map(|job| job.due()) {
            match time::plus(due, slack(status.clock_on)) {
                _ if status.clock_on && due > began => next.at(due),
                overdue if overdue > now => next.at(overdue),
                _ => next.within(RETRY),
            }
        }
        if status.blocker.is_some() {
            // Installing Hermes, or a tick of Hermes's own ticker, changes no file that is watched.
            next.within(4 * RETRY);
        }
        if status.running.iter().any(Run::is_waiting) {
            next.within(RETRY / 3);
        }
    }

    pub(super) fn set_findings(&self, findings: Vec<Finding>) {
        let is_own = |old: &Finding| {
            (old.id.starts_with("cron_") || old.id == ownership::UNWRITABLE)
                && old.profile == self.profile.name
        };
        self.cron.services.findings.replace(is_own, findings);
    }

    pub(super) fn finding(
        &self,
        id: &'static str,
        severity: Severity,
        message: String,
        remedy: &str,
    ) -> Finding {
        Finding::new(id, severity, message)
            .profile(&self.profile.name)
            .subject(&self.profile.name)
            .remedy(remedy)
    }

    fn file_findings(&self, status: &Status, next: &mut NextPass) -> Vec<Finding> {
        let path = self.file.path().display();
        let unwritable = ownership::finding(&self.profile.name, &self.folder, 2, &[]);
        let is_unreadable = self.file.snapshot().unreadable;
        if unwritable.is_some() || is_unreadable {
            // No event tells when a folder gets another owner, or when an I/O error ends.
            next.within(RETRY);
        }
        let broken = status.file_error.as_ref().map(|why| {
            let (state, remedy) = match &unwritable {
                _ if !is_unreadable => ("is broken", "Fix the file. Until then it is left alone, the jobs that can be read keep running, and edits are refused."),
                Some(unwritable) => ("cannot be read", unwritable.remedy.as_str()),
                None => ("cannot be read", MAKE_READABLE),
            };
            self.finding("cron_file_broken", Severity::Error, format!("{path} {state}: {why}"), remedy)
        });
        let mut findings: Vec<_> = broken.into_iter().chain(unwritable).collect();
        if let Some(why) = self.file.snapshot().unsaved {
            let remedy =
                "Free some space or make the folder writable. Jobs keep running meanwhile.";
            findings.push(self.finding(
                "cron_file_unsaved",
                Severity::Error,
                format!("{path} cannot be written: {why}"),
                remedy,
            ));
            next.within(RETRY);
        }
        let jobs = status.document.jobs.iter().enumerate();
        let invalid = jobs.filter_map(|(at, job)| Some((job, status.document.problem_at(at)?)));
        for (index, (job, problem)) in invalid.take(MAX_NAMED).enumerate() {
            let remedy = "Fix the entry, or run `hermesctl cron resume JOB` or `hermesctl cron edit JOB --schedule …`.";
            let finding = self.finding(
                "cron_job_invalid",
                error_if(job.enabled()),
                format!("a job cannot run: {problem}"),
                remedy,
            );
            findings.push(finding.subject(format!("{}/{}", self.profile.name, index + 1)));
        }
        if let Some(why) = self.hermes_settings().zone_problem.filter(|_| status.active > 0) {
            let message =
                format!("{why}, so schedules are read in {}", time::zone_name(&status.zone));
            let remedy = "Set `timezone` in config.yaml to a name such as Europe/Berlin; the host needs the tzdata package.";
            findings.push(self.finding("cron_zone_unknown", Severity::Warning, message, remedy));
        }
        findings
    }

    fn firing_findings(&self, status: &Status) -> Vec<Finding> {
        let held = self.held_runs(status);
        let oldest = status.overdue.first().filter(|_| held.is_none());
        let oldest = oldest.map(|first| (first, time::readable(first.due, &status.zone)));
        let mut findings = Vec::from_iter(held);
        match (&status.blocker, oldest) {
            (Some(blocker), Some((first, since))) => {
                let (count, label) = (status.overdue.len(), first.job.label());
                let message = format!(
                    "cron jobs are not firing: {}; {count} overdue, the first ({label}) since {since}",
                    blocker.cause
                );
                findings.push(self.finding(
                    "cron_not_firing",
                    Severity::Error,
                    message,
                    &blocker.remedy,
                ));
            }
            (Some(blocker), None) => {
                let message = format!("cron jobs are not firing: {}", blocker.cause);
                // Hermes's own ticker may only be starting up.
                let severity = error_if(status.clock_on);
                findings.push(self.finding("cron_not_firing", severity, message, &blocker.remedy));
            }
            (None, Some((first, since))) => {
                let message = format!("cron jobs are overdue since {since}: {}", first.cause);
                // Not by the due time, which is long past for every run after a sleep.
                let long_ago = time::plus(time::now(), -LONG_RUN_SECONDS);
                let mut queued = status.running.iter().filter(|run| run.is_waiting());
                findings.push(self.finding(
                    "cron_overdue",
                    error_if(queued.any(|run| run.claimed_at <= long_ago)),
                    message,
                    "See `hermesctl cron status`.",
                ));
            }
            (None, None) => {}
        }
        let dispatch = self.dispatch.lock();
        if let Some(gateway) = dispatch.gateway().filter(|gateway| gateway.silent) {
            let message = format!(
                "the gateway (pid {}) did not answer when it was offered a run",
                gateway.pid
            );
            let remedy =
                "Restart the gateway if this lasts. Runner processes take its jobs meanwhile.";
            findings.push(self.finding("cron_gateway_silent", Severity::Warning, message, remedy));
        }
        if let Some(why) = &dispatch.confined {
            let message = format!("cron jobs run inside the daemon's sandbox, because {why}");
            let remedy = "Give the user a systemd manager: `sudo loginctl enable-linger $USER`.";
            findings.push(self.finding("cron_runner_confined", Severity::Warning, message, remedy));
        }
        let has_agent_job =
            || status.document.jobs.iter().any(|job| job.due().is_some() && !job.flag("no_agent"));
        if let Some(hermes) = status
            .hermes
            .as_ref()
            .filter(|hermes| !hermes.bridged && dispatch.gateway().is_none() && has_agent_job())
        {
            let message = format!(
                "{} lacks the bridge, so agent jobs run but their sessions are not saved",
                hermes.python.display()
            );
            findings.push(self.finding(
                "cron_runner_unbridged",
                Severity::Warning,
                message,
                "Run `hermesctl setup`.",
            ));
        }
        findings
    }

    /// Runs that wait because no runner can start them, although other jobs fire.
    fn held_runs(&self, status: &Status) -> Option<Finding> {
        let (jobs, dispatch): (HashMap<_, _>, _) =
            (status.document.by_id().collect(), self.dispatch.lock());
        let waiting = status.running.iter().filter(|run| run.is_waiting());
        let mut held = waiting.filter(|run| !dispatch.is_offered(run)).filter_map(|run| {
            let job = jobs.get(run.job_id.as_str())?;
            Some((job, dispatch.refusal_for(job)?))
        });
        let (job, refusal) = held.next().filter(|_| status.blocker.is_none())?;
        let others = match held.count() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let message = format!(
            "the cron job ({}){others} cannot start, and will be tried again: {}",
            job.label(),
            refusal.cause
        );
        Some(self.finding("cron_run_waiting", Severity::Error, message, &refusal.remedy))
    }

    fn stuck_runs(&self, status: &Status, next: &mut NextPass) -> Vec<Finding> {
        let (jobs, now): (HashMap<_, _>, _) = (status.document.by_id().collect(), time::now());
        let mut findings = Vec::new();
        for run in status.running.iter().filter(|run| !run.is_waiting()) {
            let job = jobs.get(run.job_id.as_str());
            // The run may have waited for long before it could start.
            let began = run.started_at.unwrap_or(run.claimed_at);
            let following = job
                .filter(|job| job.enabled())
                .and_then(|job| job.schedule()?.after(began, &status.zone));
            let [long, day] = [LONG_RUN_SECONDS, HUNG_RUN_SECONDS].map(|it| time::plus(began, it));
            let stuck_at = following.map_or(long, |following| following.min(long));
            let hung_at = following.map_or(day, |following| following.max(long).min(day));
            if hung_at > now {
                next.at(hung_at);
            }
            if stuck_at > now {
                next.at(stuck_at);
            } else if findings.len() < MAX_NAMED {
                let label = job.map_or_else(|| run.job_id.clone(), |job| job.label());
                let (since, pid) = (time::readable(began, &status.zone), run.owner.pid);
                let message = format!(
                    "the cron job ({label}) has been running since {since} in pid {pid}; its due times are skipped meanwhile"
                );
                let remedy = "If it hangs, end that process: the run is then recorded as unknown and the job runs again.";
                let finding =
                    self.finding("cron_run_stuck", error_if(hung_at <= now), message, remedy);
                findings.push(finding.subject(format!("{}/{}", self.profile.name, run.job_id)));
            }
        }
        findings
    }
}

fn error_if(is_grave: bool) -> Severity {
    if is_grave { Severity::Error } else { Severity::Warning }
}
