//! `cron create`, `edit`, `pause`, `resume` and `remove`.

use anyhow::Result;
use hermesd_client::{request_id, v1};

use super::{Cron, typos, view::View};
use crate::{
    context::Context,
    exit,
    output::{self, plain, say},
};

#[derive(clap::Args)]
pub struct Create {
    /// 'every 30m', 'in 2h', 'weekdays at 9am', a cron expression such as '0 9 * * 1-5', or an ISO time
    schedule: String,
    /// What the agent is asked to do
    prompt: Option<String>,
    #[command(flatten)]
    common: Common,
    /// Create it paused
    #[arg(long)]
    paused: bool,
}

#[derive(clap::Args)]
pub struct Edit {
    /// The job's id, or a name that only it has
    job: String,
    /// A new schedule, counted from now
    #[arg(long)]
    schedule: Option<String>,
    /// A new prompt
    #[arg(long)]
    prompt: Option<String>,
    #[command(flatten)]
    common: Common,
    /// Add a skill to those it has; can be repeated
    #[arg(long, value_name = "SKILL")]
    add_skill: Vec<String>,
    /// Remove a skill; can be repeated
    #[arg(long, value_name = "SKILL")]
    remove_skill: Vec<String>,
    /// Remove all skills
    #[arg(long)]
    clear_skills: bool,
    /// Undo --no-agent
    #[arg(long, conflicts_with = "no_agent")]
    agent: bool,
}

#[derive(clap::Args)]
struct Common {
    /// A name to call it by
    #[arg(long)]
    name: Option<String>,
    /// Where results go: local, origin, a platform, or platform:chat_id
    #[arg(long, value_name = "TARGET")]
    deliver: Option<String>,
    /// How many runs in all; 0 for no limit
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    repeat: Option<i32>,
    /// The skills to load; can be repeated
    #[arg(long)]
    skill: Vec<String>,
    /// A script in the home's scripts/, whose output is added to the prompt; '' for none
    #[arg(long, value_name = "FILE")]
    script: Option<String>,
    /// Run no agent: the script's output is the result
    #[arg(long)]
    no_agent: bool,
    /// The absolute path of the folder to work in; '' for none
    #[arg(long, value_name = "DIR")]
    workdir: Option<String>,
    /// The model to use instead of the configured one; '' for none
    #[arg(long)]
    model: Option<String>,
    /// That model's provider; '' for none
    #[arg(long)]
    provider: Option<String>,
    /// The zone that the schedule is read in, such as Asia/Tokyo; '' for the profile's
    #[arg(long, value_name = "ZONE", visible_aliases = ["timezone", "tz"])]
    time_zone: Option<String>,
    /// Accept a name that another job has, and a target or a skill that is not known here
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct Remove {
    /// The job's id, or a name that only it has
    job: String,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

#[derive(clap::Args)]
pub struct Pause {
    /// The job's id, or a name that only it has
    job: String,
    /// A note on why
    #[arg(long)]
    reason: Option<String>,
}

impl Common {
    fn fields(self, schedule: Option<String>, prompt: Option<String>) -> v1::CronJobFields {
        let Self {
            name,
            deliver,
            repeat,
            skill,
            script,
            no_agent,
            workdir,
            model,
            provider,
            time_zone,
            ..
        } = self;
        v1::CronJobFields {
            schedule,
            prompt,
            name,
            deliver,
            repeat: repeat.map(|times| times.max(0).unsigned_abs()),
            script,
            no_agent: no_agent.then_some(true),
            workdir,
            model,
            provider,
            time_zone,
            clear_skills: !skill.is_empty(),
            remove_skills: Vec::new(),
            add_skills: skill,
        }
    }
}

pub async fn create(args: Create, mut cron: Cron, context: &Context) -> Result<()> {
    let force = args.common.force;
    let fields = args.common.fields(Some(args.schedule), args.prompt);
    if !force {
        typos::refuse(&fields, &v1::CronJob::default(), &mut cron, context).await?;
    }
    let request = v1::CreateJobRequest {
        profile: cron.profile,
        request_id: request_id(),
        fields: Some(fields),
        paused: args.paused,
    };
    let reply = cron.client.create_job(request).await?.into_inner();
    View::new(reply.health).print_job(
        "Created job",
        reply.job,
        &reply.next_runs,
        None,
        cron.json,
    )?;
    reply.notes.iter().for_each(|note| output::note(note));
    Ok(())
}

pub async fn edit(args: Edit, mut cron: Cron, context: &Context) -> Result<()> {
    let force = args.common.force;
    let mut fields = args.common.fields(args.schedule, args.prompt);
    fields.clear_skills |= args.clear_skills;
    fields.add_skills.extend(args.add_skill);
    fields.remove_skills = args.remove_skill;
    fields.no_agent = fields.no_agent.or(args.agent.then_some(false));
    if fields == v1::CronJobFields::default() {
        return Err(exit::usage("there is nothing to change", "See `hermesctl cron edit --help`."));
    }
    if !force {
        let job = cron.find(&args.job).await?;
        typos::refuse(&fields, &job, &mut cron, context).await?;
    }
    let request = v1::UpdateJobRequest {
        profile: cron.profile,
        request_id: request_id(),
        job: args.job,
        fields: Some(fields),
    };
    let reply = cron.client.update_job(request).await?.into_inner();
    View::new(reply.health).print_job(
        "Updated job",
        reply.job,
        &reply.next_runs,
        None,
        cron.json,
    )?;
    reply.notes.iter().for_each(|note| output::note(note));
    Ok(())
}

pub async fn pause(Pause { job, reason }: Pause, mut cron: Cron) -> Result<()> {
    let request = v1::PauseJobRequest {
        profile: cron.profile,
        request_id: request_id(),
        job,
        reason: reason.unwrap_or_default(),
    };
    done("Paused", cron.client.pause_job(request).await?.into_inner().job, cron.json)
}

pub async fn resume(job: String, mut cron: Cron) -> Result<()> {
    let request = v1::ResumeJobRequest { profile: cron.profile, request_id: request_id(), job };
    let reply = cron.client.resume_job(request).await?.into_inner();
    View::new(reply.health).print_job("Resumed job", reply.job, &reply.next_runs, None, cron.json)
}

pub async fn remove(Remove { mut job, yes }: Remove, mut cron: Cron) -> Result<()> {
    if !yes {
        let v1::CronJob { id, name, schedule_display, problem, .. } = cron.find(&job).await?;
        let question = format!(
            "Remove the job {name} ({id}, {schedule_display}) of profile {}, and its saved outputs?",
            cron.profile
        );
        output::confirm(&question, false)?;
        // The name can pass to another job while the user thinks. A faulty entry may share its id.
        if problem.is_empty() {
            job = id;
        }
    }
    let request = v1::RemoveJobRequest { profile: cron.profile, request_id: request_id(), job };
    done("Removed", cron.client.remove_job(request).await?.into_inner().job, cron.json)
}

fn done(verb: &str, job: Option<v1::CronJob>, json: bool) -> Result<()> {
    let job = job.unwrap_or_default();
    if json {
        return output::json(&View::new(None).job_json(&job));
    }
    say!("{verb} job: {} ({})", plain(&job.name), plain(&job.id));
    Ok(())
}
