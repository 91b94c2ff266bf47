//! The names of the jobs in a report, which has only their ids.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, cron_client::CronClient},
};

/// By profile and id.
pub struct JobNames(HashMap<(String, String), String>);

impl JobNames {
    pub async fn of(client: &Client, jobs: &[v1::JobInsight]) -> Result<Self> {
        let mut names = HashMap::new();
        for profile in BTreeSet::from_iter(jobs.iter().map(|job| &job.profile)) {
            let mut request = v1::ListJobsRequest {
                profile: profile.clone(),
                include_disabled: true,
                limit: 1000,
                ..Default::default()
            };
            loop {
                let page = stub!(CronClient, client).list_jobs(request.clone()).await?.into_inner();
                names
                    .extend(page.jobs.into_iter().map(|job| ((profile.clone(), job.id), job.name)));
                if page.next_cursor.is_empty() {
                    break;
                }
                request.cursor = page.next_cursor;
            }
        }
        Ok(Self(names))
    }

    /// None if the job has been removed.
    pub fn get(&self, job: &v1::JobInsight) -> Option<&str> {
        self.0.get(&(job.profile.clone(), job.job_id.clone())).map(String::as_str)
    }
}
