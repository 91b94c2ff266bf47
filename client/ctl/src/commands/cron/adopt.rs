//! `cron adopt`.

use anyhow::Result;
use hermesd_client::{Client, stub, v1, v1::profiles_client::ProfilesClient};
use serde_json::json;

use super::{Cron, view::View};
use crate::output::{self, plain, say};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").args(["jobs", "all", "all_profiles"]).required(true))]
pub struct Adopt {
    /// The jobs' ids, or names that only they have
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Every job of this profile that belongs to another home
    #[arg(long)]
    all: bool,
    /// After moving the whole home: every profile's own jobs, but not those that it was cloned with
    #[arg(long)]
    all_profiles: bool,
    /// With sync: take a job from a machine that does not answer
    #[arg(long)]
    force: bool,
}

pub async fn adopt(args: Adopt, mut cron: Cron, client: &Client) -> Result<()> {
    let mut profiles = vec![cron.profile];
    if args.all_profiles {
        let all = stub!(ProfilesClient, client).list_profiles(v1::ListProfilesRequest {}).await?;
        profiles = all.into_inner().profiles.into_iter().map(|profile| profile.name).collect();
    }
    let (mut count, mut rows) = (0, Vec::new());
    for profile in profiles {
        let request = v1::AdoptJobsRequest {
            profile: profile.clone(),
            jobs: args.jobs.clone(),
            all: args.jobs.is_empty(),
            without_clones: args.all_profiles,
            force: args.force,
        };
        let reply = cron.client.adopt_jobs(request).await?.into_inner();
        let view = View::new(reply.health);
        count += reply.count;
        if cron.json {
            rows.extend(reply.jobs.iter().map(|job| {
                let next = job.next_run_at.map(|at| view.iso(at));
                json!({ "profile": profile, "id": job.id, "name": job.name, "next_run_at": next })
            }));
        } else {
            let place = if args.all_profiles { format!(" in {profile}") } else { String::new() };
            for job in &reply.jobs {
                let next = match job.next_run_at {
                    Some(at) if at <= output::now() => "it is due now".to_owned(),
                    Some(at) => format!("next run {}", view.long_time(at)),
                    None => "not scheduled".to_owned(),
                };
                say!("Adopted job{place}: {} ({}); {next}", plain(&job.name), plain(&job.id));
            }
            if let more @ 1.. = reply.count as usize - reply.jobs.len() {
                say!("and {more} more");
            }
        }
        if reply.count > 0 {
            view.warn();
        }
    }
    if cron.json {
        return output::json(&json!({ "count": count, "jobs": rows }));
    }
    match count {
        0 => say!("There was nothing to adopt."),
        _ => output::note(
            "If the home that they came from is still in use and does not sync with this one, pause or remove them there, or they run twice.",
        ),
    }
    Ok(())
}
