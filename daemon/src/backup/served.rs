//! Backups of the profiles that the daemon serves, and the findings about them.

use std::path::Path;

use super::area::{Area, Summary, Turn};
use super::create::{self, Outcome, Request, Subject};
use super::manifest::Part;
use super::target::{Address, Shelf};
use super::{Job, dbfile, hermesctl, store_of};
use crate::findings::{Finding, Severity};
use crate::profiles::Profile;
use crate::{Daemon, Reason, Result, clock, upkeep};

const FAILED: &str = "backup_failed";
const SHRANK: &str = "backup_shrank";

/// How a profile's backups stand.
pub struct State {
    /// Whether they are taken on a schedule.
    pub enabled: bool,
    pub target: String,
    /// The id and time of the newest.
    pub latest: Option<(String, f64)>,
    pub count: u64,
    pub bytes: u64,
    /// The schedule has had time to take one, and the newest is two intervals old or there is none.
    pub overdue: bool,
}

pub fn configured_target(daemon: &Daemon) -> Address {
    daemon.settings().backup.target.clone().unwrap_or_else(|| Area::of(&daemon.root).address())
}

/// Reads no bucket: for one, it tells what the last backup saw there.
pub fn state(daemon: &Daemon, profile: &Profile) -> Result<State> {
    let settings = daemon.settings();
    let address = configured_target(daemon);
    let Summary { latest, count, bytes, .. } = match &address {
        Address::Folder(_) => {
            Summary::of(&address, &Shelf::open(&address, &profile.name, &settings.backup)?.list()?)
        }
        Address::Bucket { .. } => {
            let remembered = Area::of(&daemon.root).memory().buckets.remove(&profile.name);
            remembered.filter(|summary| summary.target == address.to_string()).unwrap_or_default()
        }
    };
    let allowance = 2.0 * settings.backup.interval_hours.0.as_secs_f64();
    // Finding nothing changed is as good as a backup.
    let covered = latest
        .as_ref()
        .map_or(0.0, |latest| latest.1)
        .max(daemon.backups.last_covered(&profile.name));
    let enabled = settings.backup.enabled;
    let overdue = enabled && daemon.backups.has_looked() && clock::now() - covered > allowance;
    Ok(State { enabled, target: address.to_string(), latest, count, bytes, overdue })
}

pub fn back_up(
    daemon: &Daemon,
    profile: &Profile,
    turn: &Turn,
    request: &Request,
    job: &Job,
) -> Result<Outcome> {
    let snapshot = |part: Part, to: &Path| {
        let Some(store) = store_of(profile, part)? else { return Ok(()) };
        store.damage().map_or(Ok(()), Err)?;
        upkeep::long_read(&store, "taking a backup", &job.cancel(), |conn| {
            Ok(dbfile::snapshot(conn, to, job))
        })?
    };
    let subject = Subject { profile: &profile.name, home: &profile.home, snapshot: &snapshot };
    let outcome = create::run(turn, &subject, request, job);
    super::faults::follow_up(daemon, profile, turn, request.kind, &outcome, job);
    // A backup to somewhere else says nothing about the regular ones.
    if request.target == configured_target(daemon) {
        record(daemon, profile, &outcome);
    }
    outcome
}

pub fn record(daemon: &Daemon, profile: &Profile, outcome: &Result<Outcome>) {
    let (name, hermesctl) = (&profile.name, hermesctl(&profile.name));
    let raise = |id, message: String, remedy: String| {
        daemon.findings.raise(
            Finding::new(id, Severity::Warning, message).subject(name).profile(name).remedy(remedy),
        );
    };
    match outcome {
        Err(error) if matches!(error.reason, Reason::Cancelled | Reason::ProfileNotFound) => return,
        Err(error) => {
            let remedy = format!("{} Then run `{hermesctl} backup create`.", error.what_to_do());
            return raise(FAILED, format!("the backup of profile {name} failed: {error}"), remedy);
        }
        Ok(Outcome::Created { fuller: Some(fuller), .. }) => raise(
            SHRANK,
            format!(
                "profile {name} has less than half the messages that it had at backup {fuller}, which is kept"
            ),
            format!(
                "If that is a loss, run `{hermesctl} backup restore {fuller}`. If not, `{hermesctl} backup create` clears this."
            ),
        ),
        Ok(Outcome::Created { .. }) => daemon.findings.clear(SHRANK, name),
        Ok(Outcome::Unchanged(_) | Outcome::Empty) => {}
    }
    daemon.findings.clear(FAILED, name);
    daemon.backups.covered(name);
}
