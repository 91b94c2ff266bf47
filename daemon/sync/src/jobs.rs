//! Keeps a cron job that is in several homes from running in more than one. Jobs themselves are not synced.
//!
//! The first machine to name a job on the server owns it. It goes on running it while offline, so no other takes
//! over by itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Error, Reason, Result};
use cron::Scheduler;
use cron::jobs::Job;

use crate::connection::column;
use crate::server::{NOTIFY, Server};

/// The owner heeds a request for 6 seconds, so it never lets go of a job that nobody waits for any more.
const HANDOVER_WAIT: Duration = Duration::from_secs(9);

/// What was last told to the server: each job's key, and whether it runs here.
pub type Claims = Vec<(Vec<u8>, bool)>;

/// Two hand-written jobs can have one id.
fn key_of(server: &Server, job: &Job) -> Vec<u8> {
    server.link.key.hide(&format!("job {} {}", job.field("id"), job.field("created_at")))
}

pub fn claims(server: &Server, scheduler: &Scheduler) -> Claims {
    scheduler.jobs().jobs.iter().map(|job| (key_of(server, job), !job.is_foreign())).collect()
}

/// Claims this home's jobs, and lets go of those that another machine has or asks for.
pub fn settle(server: &Server, scheduler: &Scheduler, claims: &Claims) -> Result<()> {
    let all: Vec<&[u8]> = claims.iter().map(|(key, _)| &key[..]).collect();
    let own: Vec<&[u8]> =
        claims.iter().filter(|(_, is_own)| *is_own).map(|(key, _)| &key[..]).collect();
    let claim = "WITH removed AS (DELETE FROM hermesd.jobs WHERE profile = $1 AND owner = $2 AND job <> ALL($3))
         INSERT INTO hermesd.jobs SELECT $1, unnest($4), $2 ON CONFLICT DO NOTHING";
    server.query(claim, &[&all, &own])?;
    let lost = "SELECT job FROM hermesd.jobs WHERE profile = $1
         AND CASE WHEN owner = $2 THEN wanted_until > now() ELSE job = ANY($3) END";
    let lost = server
        .query(lost, &[&own])?
        .iter()
        .map(|row| column(row, 0))
        .collect::<Result<Vec<Vec<u8>>>>()?;
    if lost.is_empty() {
        return Ok(());
    }
    scheduler.give_away(|job| lost.contains(&key_of(server, job)))?;
    let hand_over =
        "UPDATE hermesd.jobs SET owner = wanted_by, wanted_by = NULL, wanted_until = NULL
         WHERE profile = $1 AND owner = $2 AND wanted_by IS NOT NULL AND job = ANY($3)";
    server.query(hand_over, &[&lost.iter().map(Vec::as_slice).collect::<Vec<_>>()]).map(drop)
}

/// Returns once this machine owns the jobs. With `force` it does not wait for their owners to let go.
pub fn take(server: &Server, jobs: &[Arc<Job>], force: bool) -> Result<()> {
    server.standing()?;
    let keys: Vec<_> = jobs.iter().map(|job| key_of(server, job)).collect();
    let keys: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
    let ask = format!(
        "WITH asked AS (INSERT INTO hermesd.jobs AS j SELECT DISTINCT $1, unnest($3), $2 ON CONFLICT (profile, job) DO UPDATE
             SET owner = CASE WHEN $4 THEN $2 ELSE j.owner END, wanted_by = $2,
                 wanted_until = CASE WHEN NOT $4 AND j.owner <> $2 THEN now() + interval '6 seconds' END)
         UPDATE hermesd.profiles SET job_requests = job_requests + 1 WHERE profile = $1 RETURNING {NOTIFY}"
    );
    server.query(&ask, &[&keys, &force])?;
    let owner = "SELECT coalesce(name, owner) FROM hermesd.jobs j LEFT JOIN hermesd.machines m
         ON m.profile = j.profile AND machine = owner WHERE j.profile = $1 AND job = ANY($3) AND owner <> $2";
    let began = Instant::now();
    while let Some(row) = server.query(owner, &[&keys])?.first() {
        if began.elapsed() > HANDOVER_WAIT {
            let message =
                format!("machine {} runs the job, and does not answer", column::<String>(row, 0)?);
            return Err(Error::new(Reason::Conflict, message).named("JOB_OWNED").remedy(
                "Start that machine and try again. Or pass --force: until that machine reconnects, the job can then run on both.",
            ));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
