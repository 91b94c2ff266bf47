//! `hermesctl cron`: scheduled jobs, with the flags of `hermes cron`.

mod adopt;
mod edit;
mod jobs;
mod runs;
mod status;
mod typos;
mod view;

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, cron_client::CronClient},
};
use tonic::{Status, transport::Channel};

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List jobs (the default)
    List(jobs::List),
    /// Show one job, its cost and its next three runs
    Show(Job),
    /// Create a job
    #[command(visible_alias = "add")]
    Create(edit::Create),
    /// Change a job
    Edit(edit::Edit),
    /// Stop a job from running until it is resumed
    Pause(edit::Pause),
    /// Schedule a paused job again, from now
    Resume(Job),
    /// Let jobs that came from another home or machine run here
    Adopt(adopt::Adopt),
    /// Run a job now and print its output
    Run(runs::Run),
    /// Remove a job and its saved outputs
    #[command(visible_aliases = ["rm", "delete"])]
    Remove(edit::Remove),
    /// List past runs, skipped ones included, newest first
    #[command(visible_alias = "runs")]
    History(runs::History),
    /// Say whether jobs are running on time, and which need attention
    Status,
    /// Run what is due now, even if the daemon's clock is turned off
    Tick(runs::Hooks),
}

#[derive(clap::Args)]
struct Job {
    /// The job's id, or a name that only it has
    job: String,
}

/// The `Cron` service, for one profile.
struct Cron {
    client: CronClient<Channel>,
    profile: String,
    json: bool,
}

impl Cron {
    /// The job with this id or name.
    async fn find(&mut self, job: &str) -> Result<v1::CronJob, Status> {
        let request = v1::GetJobRequest { profile: self.profile.clone(), job: job.to_owned() };
        Ok(self.client.get_job(request).await?.into_inner().job.unwrap_or_default())
    }
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let cron = Cron {
        client: stub!(CronClient, client),
        profile: context.profile.clone(),
        json: context.json,
    };
    match args.command.unwrap_or(Command::List(jobs::List::default())) {
        Command::List(args) => jobs::list(args, cron, context, &client).await,
        Command::Show(Job { job }) => jobs::show(job, cron, &client).await,
        Command::Create(args) => edit::create(args, cron, context).await,
        Command::Edit(args) => edit::edit(args, cron, context).await,
        Command::Pause(args) => edit::pause(args, cron).await,
        Command::Resume(Job { job }) => edit::resume(job, cron).await,
        Command::Adopt(args) => adopt::adopt(args, cron, &client).await,
        Command::Run(args) => runs::run(args, cron).await,
        Command::Remove(args) => edit::remove(args, cron).await,
        Command::History(args) => runs::history(args, cron, context).await,
        Command::Status => status::status(cron).await,
        Command::Tick(args) => runs::tick(args, cron, context).await,
    }
}
