//! Names the cron jobs that setup is about to wake, and those that are going to rest.

use std::path::Path;

use anyhow::Result;
use hermesd_proto::layout::Root;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{daemon, program, report::Report};

/// Of each kind, this many are named in words. The JSON has them all.
const NAMED: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct Job {
    profile: String,
    id: String,
    name: String,
    schedule: String,
    /// `overdue`, `scheduled`, or `resting` for a job of another home.
    state: String,
}

/// Call it before the daemon starts. One that is running has woken the jobs already.
pub async fn name(root: &Root, report: &mut Report) {
    // Without the program, the daemon is another container's, or setup is about to fail.
    let Some(hermesd) = program::hermesd() else { return };
    let is_running = daemon::running(root).await.is_some();
    let mut jobs = match list(root, &hermesd).await {
        Ok(jobs) => jobs,
        Err(error) => return report.warn(format!("the cron jobs could not be listed: {error:#}")),
    };
    jobs.retain(|job| !is_running || job.state == "resting");
    let will = if report.dry_run { "would" } else { "will" };
    let headings = [
        (
            "overdue",
            format!(
                "Nothing has been running these cron jobs. They are overdue, and {will} fire at once:"
            ),
        ),
        (
            "scheduled",
            format!(
                "Nothing is running these cron jobs now. The daemon {will}, on their schedules:"
            ),
        ),
        (
            "resting",
            format!(
                "These cron jobs came from another home, and {will} not run here until you adopt them:"
            ),
        ),
    ];
    for (state, heading) in headings {
        let these: Vec<_> = jobs.iter().filter(|job| job.state == state).collect();
        if these.is_empty() {
            continue;
        }
        report.note(heading);
        for Job { profile, id, name, schedule, .. } in these.iter().take(NAMED) {
            report.note(format!("  {name} ({id}), {schedule}, in the profile {profile}"));
        }
        if these.len() > NAMED {
            report.note(format!("  and {} more", these.len() - NAMED));
        }
    }
    if jobs.iter().any(|job| job.state == "resting") {
        report.note("If the home has moved here, run `hermesctl cron adopt --all-profiles`");
    }
    if jobs.iter().any(|job| job.state != "resting") {
        let program = if report.dry_run { "hermes" } else { "hermesctl" };
        report.note(format!("`{program} -p PROFILE cron pause ID` keeps a job from running"));
    }
    report.cron_jobs = jobs;
}

async fn list(root: &Root, hermesd: &Path) -> Result<Vec<Job>> {
    let mut command = Command::new(hermesd);
    command.arg("--dormant-jobs").arg("--home").arg(root.path());
    Ok(serde_json::from_str(&program::output(&mut command).await?)?)
}
