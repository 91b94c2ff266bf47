//! `cron run`, `tick` and `history`.

use anyhow::Result;
use hermesd_client::{request_id, v1};
use serde_json::{Value, json};

use super::{Cron, view::View};
use crate::{
    context::Context,
    exit,
    output::{self, Table, plain, plain_lines, say},
};

#[derive(clap::Args)]
pub struct Run {
    /// The job's id, or a name that only it has
    job: String,
    /// Return once the run is claimed
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    hooks: Hooks,
}

#[derive(clap::Args)]
pub struct Hooks {
    /// Accepted as by hermes, but approves nothing: the job runs in another process
    #[arg(long)]
    accept_hooks: bool,
}

#[derive(clap::Args)]
pub struct History {
    /// Only this job's runs
    job: Option<String>,
    /// How many runs
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print each run's output too
    #[arg(long)]
    output: bool,
}

impl Hooks {
    fn warn(&self) {
        if self.accept_hooks {
            output::warn(
                "--accept-hooks has no effect here. Approve hooks in Hermes, or set `hooks_auto_accept: true` in config.yaml.",
            );
        }
    }
}

impl Cron {
    async fn view(&mut self) -> Result<View> {
        let status = self
            .client
            .get_cron_status(v1::GetCronStatusRequest { profile: self.profile.clone() })
            .await?;
        Ok(View::new(status.into_inner().health))
    }

    /// A run and its output; with `wait`, once it has ended.
    async fn fetch(&mut self, run_id: &str, wait: bool) -> Result<(v1::CronRun, Option<String>)> {
        let request = v1::GetRunRequest {
            profile: self.profile.clone(),
            run_id: run_id.to_owned(),
            wait_seconds: if wait { 30.0 } else { 0.0 },
        };
        let mut told = false;
        loop {
            let reply = self.client.get_run(request.clone()).await?.into_inner();
            let run = reply.run.unwrap_or_default();
            if reply.output_truncated {
                output::warn(&format!(
                    "the output is cut at 1 MB; all of it is in {}",
                    reply.output_path
                ));
            }
            if !(wait && matches!(run.status.as_str(), "claimed" | "running")) {
                return Ok((run, reply.output));
            }
            if !told && let Some(cause) = self.why_late(&run.job_id).await? {
                output::warn(&format!("the run has not started, and waits: {}", plain(&cause)));
                told = true;
            }
        }
    }

    async fn why_late(&mut self, job_id: &str) -> Result<Option<String>> {
        let request = v1::GetCronStatusRequest { profile: self.profile.clone() };
        let overdue = self.client.get_cron_status(request).await?.into_inner().overdue;
        Ok(overdue.into_iter().find(|late| late.job_id == job_id).map(|late| late.cause))
    }
}

pub async fn run(args: Run, mut cron: Cron) -> Result<()> {
    args.hooks.warn();
    let request = v1::RunJobRequest {
        profile: cron.profile.clone(),
        request_id: request_id(),
        job: args.job,
    };
    let claimed = cron.client.run_job(request).await?.into_inner().run.unwrap_or_default();
    if !args.no_wait && !cron.json {
        output::note(&format!("Running {}. Ctrl-C stops waiting, not the run.", claimed.job_name));
    }
    let (run, text) = cron.fetch(&claimed.id, !args.no_wait).await?;
    let view = cron.view().await?;
    if cron.json {
        output::json(&with_output(&view, &run, text))?;
    } else {
        print_in_full(&view, &run, text)?;
    }
    if args.no_wait || run.status == "completed" { Ok(()) } else { Err(exit::quietly(1)) }
}

pub async fn tick(hooks: Hooks, mut cron: Cron, context: &Context) -> Result<()> {
    hooks.warn();
    let ids = cron
        .client
        .run_due_jobs(v1::RunDueJobsRequest { profile: cron.profile.clone() })
        .await?
        .into_inner()
        .run_ids;
    let mut runs = Vec::new();
    for id in ids {
        runs.push(cron.fetch(&id, true).await?.0);
    }
    if runs.is_empty() && !cron.json {
        return context.say_none("No jobs are due.");
    }
    print_runs(&cron.view().await?, &runs, cron.json)
}

pub async fn history(args: History, mut cron: Cron, context: &Context) -> Result<()> {
    let mut request = v1::ListRunsRequest {
        profile: cron.profile.clone(),
        job: args.job.unwrap_or_default(),
        ..Default::default()
    };
    let mut runs = Vec::new();
    loop {
        request.limit = args.limit - runs.len() as u32;
        let page = cron.client.list_runs(request.clone()).await?.into_inner();
        runs.extend(page.runs);
        if page.next_cursor.is_empty() || runs.len() >= args.limit as usize {
            break;
        }
        request.cursor = page.next_cursor;
    }
    if runs.is_empty() && !cron.json {
        return context.say_none("No runs yet.");
    }
    let view = cron.view().await?;
    if !args.output {
        return print_runs(&view, &runs, cron.json);
    }
    let mut rows = Vec::new();
    for run in &runs {
        let (run, text) = cron.fetch(&run.id, false).await?;
        if cron.json {
            rows.push(with_output(&view, &run, text));
        } else {
            print_in_full(&view, &run, text)?;
            say!();
        }
    }
    if cron.json { output::json(&rows) } else { Ok(()) }
}

fn with_output(view: &View, run: &v1::CronRun, text: Option<String>) -> Value {
    let mut row = view.run_json(run);
    row["output"] = json!(text);
    row
}

fn print_in_full(view: &View, run: &v1::CronRun, text: Option<String>) -> Result<()> {
    say!(
        "Run {} of {} at {}: {}",
        plain(&run.id),
        plain(job_of(run)),
        view.time(run.claimed_at),
        run.status
    );
    for text in
        [Some(run.error.clone()), text].into_iter().flatten().filter(|text| !text.is_empty())
    {
        say!("\n{}", plain_lines(text.trim_end()));
    }
    Ok(())
}

fn print_runs(view: &View, runs: &[v1::CronRun], json: bool) -> Result<()> {
    if json {
        return output::json(&runs.iter().map(|run| view.run_json(run)).collect::<Vec<_>>());
    }
    let due = format!("Due ({})", view.health.time_zone);
    let mut table = Table::new([&due, "Job", "Status", "Late", "Took", "Source", "Detail"])
        .numbers([3, 4])
        .whole([0, 2]);
    for run in runs {
        let late = run
            .scheduled_at
            .map(|due| run.claimed_at - due)
            .filter(|late| *late >= 1.0 && !matches!(&*run.status, "skipped" | "missed"));
        let took =
            run.started_at.zip(run.finished_at).map(|(started, finished)| finished - started);
        table.row([
            &view.time(run.scheduled_at.unwrap_or(run.claimed_at)),
            job_of(run),
            &run.status,
            &late.map(output::duration).unwrap_or_default(),
            &took.map(output::duration).unwrap_or_default(),
            &run.source,
            &output::fit(&plain(&run.error), 200),
        ]);
    }
    Ok(table.print()?)
}

pub fn job_of(run: &v1::CronRun) -> &str {
    if run.job_name.is_empty() { &run.job_id } else { &run.job_name }
}
