//! Backups of the profiles that the daemon serves, and the findings about them.

use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use base::findings::{Finding, Severity, hermesctl};
use base::{Reason, Result, clock, files};
use rusqlite::Connection;
use store::checks;
use store::profiles::Profile;

use super::area::{AreaLock, Summary};
use super::create::{self, Outcome, Request, Subject};
use super::manifest::Part;
use super::owner::Owner;
use super::target::{Address, Shelf};
use super::{BackupTask, Backups, dbfile, store_of};

const FAILED: &str = "backup_failed";
const OVERDUE: &str = "backup_overdue";
const SHRANK: &str = "backup_shrank";

/// How a profile's backups stand.
#[derive(Default)]
pub struct State {
    /// Whether they are taken on a schedule.
    pub enabled: bool,
    pub target: String,
    /// The id and time of the newest.
    pub latest: Option<(String, f64)>,
    pub count: u64,
    pub bytes: u64,
}

pub fn configured_target(backups: &Backups) -> Address {
    backups.settings().target.clone().unwrap_or_else(|| backups.area.address())
}

/// Reads no bucket: for one, it tells what the last backup saw there.
pub fn state(backups: &Backups, profile: &Profile) -> Result<State> {
    let settings = backups.settings();
    let (area, address) = (&backups.area, configured_target(backups));
    let owner = Owner::of(&area, &profile.name);
    let Summary { latest, count, bytes, .. } = match &address {
        Address::Folder(_) => {
            let shelf = Shelf::open(&address, &profile.name, &settings)?;
            Summary::of(&owner, &address, shelf.list()?)
        }
        Address::Bucket { .. } => {
            let remembered = area.memory().buckets.remove(&profile.name);
            remembered
                .filter(|it| it.target == address.to_string() && it.profile_id == owner.profile_id)
                .unwrap_or_default()
        }
    };
    let enabled = settings.enabled;
    Ok(State { enabled, target: address.to_string(), latest, count, bytes })
}

/// The finding for a profile whose changes have gone without a backup for two intervals.
pub fn overdue(backups: &Backups, profile: &Profile, state: &State) -> Option<Finding> {
    let store = profile.stores().into_iter().next()?;
    let file = store.path.metadata().ok()?;
    let seconds =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    // Finding nothing changed is as good as a backup.
    let latest = state.latest.as_ref().map_or(0.0, |latest| latest.1);
    let covered = latest.max(backups.last_covered(&profile.name));
    let allowance = 2.0 * backups.settings().interval_hours.0.as_secs_f64();
    let is_old = |time: f64| clock::now() - time > allowance;

    let (severity, why) = if !is_old(covered) {
        return None;
    } else if state.enabled && backups.services.findings.has(FAILED, &profile.name) {
        (Severity::Error, "backups fail")
    } else {
        let unchanged = file.modified().is_ok_and(|time| seconds(time) < covered)
            && files::size(&store.sidecar("-wal")) == 0;
        if unchanged || file.created().is_ok_and(|time| !is_old(seconds(time))) {
            return None;
        }
        match (state.enabled, is_old(backups.services.started_at)) {
            (true, true) => (Severity::Error, "the one that is due has not finished"),
            (true, false) => (Severity::Warning, "the next is due soon"),
            (false, _) => (Severity::Warning, "the schedule is off"),
        }
    };
    let message = format!("profile {} has no recent backup, and {why}", profile.name);
    let finding =
        Finding::new(OVERDUE, severity, message).subject(&profile.name).profile(&profile.name);
    Some(finding.remedy(format!("Run `{} backup create`.", hermesctl(&profile.name))))
}

pub fn back_up(
    backups: &Backups,
    profile: &Profile,
    lock: &AreaLock,
    request: &Request,
    task: &BackupTask,
) -> Result<Outcome> {
    back_up_from(backups, profile, None, lock, request, task)
}

/// Takes the sessions from `state`, if that is given: a connection with an open snapshot.
pub fn back_up_from(
    backups: &Backups,
    profile: &Profile,
    state: Option<&Connection>,
    lock: &AreaLock,
    request: &Request,
    task: &BackupTask,
) -> Result<Outcome> {
    let snapshot = |part: Part, to: &Path| {
        if let (Part::State, Some(conn)) = (part, state) {
            return dbfile::snapshot(conn, to, task);
        }
        let Some(store) = store_of(profile, part)? else { return Ok(()) };
        store.damage().map_or(Ok(()), Err)?;
        checks::long_read(&store, "taking a backup", task.cancel(), |conn| {
            Ok(dbfile::snapshot(conn, to, task))
        })?
    };
    let subject = Subject { profile: &profile.name, home: &profile.home, snapshot: &snapshot };
    let outcome = create::run(lock, &subject, request, task);
    super::faults::follow_up(backups, profile, lock, request.kind, &outcome, task);
    // A backup to somewhere else says nothing about the regular ones.
    if request.target == configured_target(backups) {
        record(backups, profile, &outcome);
    }
    outcome
}

pub fn record(backups: &Backups, profile: &Profile, outcome: &Result<Outcome>) {
    let (name, hermesctl) = (&profile.name, hermesctl(&profile.name));
    let finding = |id, message: String, remedy: String| {
        Finding::new(id, Severity::Warning, message).subject(name).profile(name).remedy(remedy)
    };
    match outcome {
        Err(error) if matches!(error.reason, Reason::Cancelled | Reason::ProfileNotFound) => return,
        Err(error) => {
            let remedy = format!("{} Then run `{hermesctl} backup create`.", error.what_to_do());
            let message = format!("the backup of profile {name} failed: {error}");
            backups.services.findings.raise(finding(FAILED, message, remedy));
            // A target that cannot be listed holds no backup that the user could get at.
            let state = state(backups, profile).unwrap_or(State { enabled: backups.settings().enabled, ..State::default() });
            let overdue = overdue(backups, profile, &state).filter(|it| it.severity == Severity::Error);
            return overdue.into_iter().for_each(|finding| backups.services.findings.raise(finding));
        }
        Ok(Outcome::Created { fuller: Some(fuller), .. }) => backups.services.findings.raise(finding(
            SHRANK,
            format!(
                "a backup found profile {name} with less than half the messages that it had at backup {fuller}"
            ),
            format!(
                "If that is a loss, run `{hermesctl} backup restore {fuller}`."
            ),
        ).until_dismissed()),
        Ok(Outcome::Created { .. }) => backups.services.findings.clear(SHRANK, name),
        Ok(Outcome::Unchanged(_) | Outcome::Empty) => {}
    }
    backups.services.findings.clear(FAILED, name);
    backups.services.findings.clear(OVERDUE, name);
    backups.covered(name);
}
