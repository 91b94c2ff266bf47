//! `cron status`.

use anyhow::Result;
use hermesd_client::v1;
use serde_json::{Value, json};

use super::{Cron, runs::job_of, view::View};
use crate::{
    exit,
    output::{self, Style, paint, plain, say},
};

pub async fn status(mut cron: Cron) -> Result<()> {
    let status = cron
        .client
        .get_cron_status(v1::GetCronStatusRequest { profile: cron.profile })
        .await?
        .into_inner();
    let view = View::new(status.health.clone());
    if cron.json {
        output::json(&as_json(&view, &status))?;
    } else {
        print(&view, &status)?;
    }
    let stalled = !view.health.firing && status.active_jobs > 0;
    let unhealthy = stalled
        || status.overdue_count + status.problem_count > 0
        || view.health.failing_count + view.health.resting_count > 0
        || !view.health.file_error.is_empty();
    if unhealthy { Err(exit::quietly(1)) } else { Ok(()) }
}

fn as_json(view: &View, status: &v1::GetCronStatusResponse) -> Value {
    let health = &view.health;
    let text = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let overdue = status.overdue.iter().map(|job| json!({ "id": job.job_id, "name": job.job_name, "due_at": view.iso(job.due_at), "cause": job.cause }));
    let next = status.next_jobs.iter().map(|job| json!({ "id": job.id, "name": job.name, "next_run_at": job.next_run_at.map(|at| view.iso(at)) }));
    let failing = status.failing.iter().map(|job| json!({ "id": job.job_id, "name": job.job_name, "failures_in_a_row": job.failures_in_a_row, "error": job.error }));
    let resting = status.resting.iter().map(|job| json!({ "id": job.id, "name": job.name }));
    json!({
        "firing": health.firing, "cause": text(&health.cause), "remedy": text(&health.remedy),
        "overdue_since": health.overdue_since.map(|at| view.iso(at)), "file_error": text(&health.file_error),
        "time_zone": health.time_zone, "clock_on": status.clock_on,
        "gateway_pid": status.gateway_pid, "runner_python": text(&status.runner_python),
        "jobs": status.jobs, "active_jobs": status.active_jobs, "next_jobs": next.collect::<Value>(),
        "overdue_count": status.overdue_count, "overdue": overdue.collect::<Value>(),
        "running_count": status.running_count, "running": status.running.iter().map(|run| view.run_json(run)).collect::<Value>(),
        "problem_count": status.problem_count, "problems": status.problems,
        "failing_count": health.failing_count, "failing": failing.collect::<Value>(),
        "resting_count": health.resting_count, "resting": resting.collect::<Value>(),
    })
}

fn print(view: &View, status: &v1::GetCronStatusResponse) -> Result<()> {
    let health = &view.health;
    if health.failing_count > 0 {
        say!("{}", paint(&format!("Jobs keep failing: {}.", health.failing_count), Style::Red));
    }
    if health.resting_count > 0 {
        let resting = format!("Jobs from another home do not run here: {}.", health.resting_count);
        let command = plain(&health.adopt_command);
        say!("{} To run them here, run `{command}`.", paint(&resting, Style::Yellow));
    }
    if health.firing && health.failing_count + health.resting_count == 0 {
        say!("{}", paint("Jobs are firing.", Style::Green));
    } else if !health.firing {
        let since = health
            .overdue_since
            .map(|at| format!(" (overdue since {})", view.time(at)))
            .unwrap_or_default();
        say!(
            "{}: {}.\n{}",
            paint(&format!("Jobs are not firing{since}"), Style::Red),
            plain(&health.cause),
            plain(&health.remedy)
        );
    }
    if !health.file_error.is_empty() {
        say!(
            "{}: {}.\nThe jobs that can be read keep running. Fix the file.",
            paint("cron/jobs.json is broken", Style::Red),
            plain(&health.file_error)
        );
    }
    let runs_in = match (status.gateway_pid, status.runner_python.as_str()) {
        (Some(pid), _) => format!("the gateway (pid {pid})"),
        (None, "") => "nothing: no Hermes was found".to_owned(),
        (None, python) => format!("runner processes ({})", plain(python)),
    };
    say!(
        "\nClock:    {}, {}",
        if status.clock_on { "hermesd" } else { "left to Hermes" },
        plain(&health.time_zone)
    );
    say!("Runs in:  {runs_in}");
    say!("Jobs:     {} active of {}", status.active_jobs, status.jobs);

    section("Cannot run", status.problem_count, status.problems.iter().cloned())?;
    let failing = status.failing.iter().map(|job| {
        let v1::FailingJob { job_name, job_id, failures_in_a_row, error } = job;
        format!("{job_name} ({job_id}), {failures_in_a_row} times running: {error}")
    });
    section("Failing", health.failing_count, failing)?;
    let resting = status.resting.iter().map(|job| format!("{} ({})", job.name, job.id));
    section("Resting", health.resting_count, resting)?;
    let overdue = status.overdue.iter().map(|job| {
        let cause = if job.cause == health.cause { "see above" } else { &job.cause };
        format!("{}  {} ({}): {cause}", view.long_time(job.due_at), job.job_name, job.job_id)
    });
    section("Overdue", status.overdue_count, overdue)?;
    let running = status.running.iter().map(|run| {
        format!(
            "{}  {}: {} in pid {}",
            view.long_time(run.claimed_at),
            job_of(run),
            run.status,
            run.pid
        )
    });
    section("Running", status.running_count, running)?;
    let next = status.next_jobs.iter().filter_map(|job| {
        Some(format!("{}  {} ({})", view.long_time(job.next_run_at?), job.name, job.id))
    });
    section("Next", status.next_jobs.len() as u32, next)
}

fn section(title: &str, count: u32, lines: impl Iterator<Item = String>) -> Result<()> {
    const SHOWN: u32 = 20;
    if count > 0 {
        say!("\n{}", paint(title, Style::Bold));
    }
    for line in lines.take(SHOWN as usize) {
        say!("  {}", plain(&line));
    }
    if count > SHOWN {
        say!("  and {} more", count - SHOWN);
    }
    Ok(())
}
