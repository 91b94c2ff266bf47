//! `cron list` and `cron show`.

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, profiles_client::ProfilesClient, sessions_client::SessionsClient},
};

use super::{
    Cron,
    view::{COST_DAYS, View},
};
use crate::{
    context::Context,
    output::{self, Table, plain, say},
};

#[derive(clap::Args, Default)]
pub struct List {
    /// Also paused and completed jobs
    #[arg(long)]
    all: bool,
}

pub async fn list(args: List, mut cron: Cron, context: &Context, client: &Client) -> Result<()> {
    let mut request = v1::ListJobsRequest {
        profile: cron.profile.clone(),
        include_disabled: args.all,
        limit: 1000,
        ..Default::default()
    };
    let mut jobs = Vec::new();
    let view = loop {
        let page = cron.client.list_jobs(request.clone()).await?.into_inner();
        jobs.extend(page.jobs);
        if page.next_cursor.is_empty() {
            break View::new(page.health);
        }
        request.cursor = page.next_cursor;
    };
    if cron.json {
        output::json(&jobs.iter().map(|job| view.job_json(job)).collect::<Vec<_>>())?;
    } else if jobs.is_empty() {
        say_none(args.all, &mut cron, context, client).await?;
    } else {
        let next = format!("Next run ({})", view.health.time_zone);
        let mut table =
            Table::new(["ID", "Name", "Schedule", "State", &next, "Last run"]).whole([0, 3]);
        for job in &jobs {
            table.row([
                job.id.as_str(),
                &job.name,
                &match job.time_zone.as_str() {
                    "" => job.schedule_display.clone(),
                    zone => format!("{} ({zone})", job.schedule_display),
                },
                &job.status,
                &job.next_run_at.map(|at| view.time(at)).unwrap_or_default(),
                &job.last_run_at
                    .map(|at| format!("{}, {}", job.last_status, output::ago(at)))
                    .unwrap_or_default(),
            ]);
        }
        table.print()?;
    }
    jobs.iter().filter(|job| !job.problem.is_empty()).for_each(|job| output::warn(&job.problem));
    if !jobs.is_empty() || !view.health.file_error.is_empty() {
        view.warn();
    }
    Ok(())
}

/// Says that the profile has no jobs to list, and where there are some.
async fn say_none(all: bool, cron: &mut Cron, context: &Context, client: &Client) -> Result<()> {
    let active = if all { "" } else { "active " };
    let create = context.aim("Create one with `hermesctl cron create`.");
    say!("No {active}jobs in profile {}. {create}", plain(&cron.profile));
    let profiles = stub!(ProfilesClient, client).list_profiles(v1::ListProfilesRequest {}).await?;
    for v1::Profile { name, .. } in profiles.into_inner().profiles {
        let request = v1::GetCronStatusRequest { profile: name.clone() };
        // A profile that was deleted meanwhile has nothing to add.
        let Ok(status) = cron.client.get_cron_status(request).await else { continue };
        let v1::GetCronStatusResponse { jobs, active_jobs, .. } = status.into_inner();
        if jobs > 0 {
            let flag = if active_jobs < jobs { " --all" } else { "" };
            let list = context.aim_at(&name, &format!("`hermesctl cron list{flag}`"));
            say!("Profile {name} has {jobs}, {active_jobs} of them active: see {list}.");
        }
    }
    Ok(())
}

pub async fn show(job: String, mut cron: Cron, client: &Client) -> Result<()> {
    let request = v1::GetJobRequest { profile: cron.profile.clone(), job };
    let reply = cron.client.get_job(request).await?.into_inner();
    let job_id = reply.job.as_ref().map(|job| job.id.clone()).unwrap_or_default();
    let request = v1::GetInsightsRequest {
        profile: cron.profile,
        days: COST_DAYS,
        job_id: job_id.clone(),
        ..Default::default()
    };
    // A job is shown even while the store of conversations cannot be read.
    let report = stub!(SessionsClient, client).get_insights(request).await.ok();
    let cost = report.map(|it| {
        it.into_inner().jobs.into_iter().find(|it| it.job_id == job_id).unwrap_or_default()
    });
    View::new(reply.health).print_job("Job", reply.job, &reply.next_runs, cost, cron.json)
}
