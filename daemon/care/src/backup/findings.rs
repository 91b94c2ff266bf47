//! How a profile's backups stand, and the findings about those that fail, are late or met damage.

use std::time::{SystemTime, UNIX_EPOCH};

use base::findings::{Finding, Severity, hermesctl};
use base::{Reason, Result, clock, files};
use format::integrity::Depth;
use store::checks;
use store::profiles::Profile;

use super::area::{AreaLock, Summary};
use super::create::Outcome;
use super::owner::Owner;
use super::{BackupTask, Backups, Kind, dbfile, survey};

const HAD_FAULTS: &str = "backup_had_faults";
const FAILED: &str = "backup_failed";
const OVERDUE: &str = "backup_overdue";
const SHRANK: &str = "backup_shrank";

/// Sums up the profile's backups in the configured target. A bucket is not read: the answer is what
/// the last backup saw there.
pub fn summary(backups: &Backups, profile: &Profile) -> Result<Summary> {
    let (address, owner) = (backups.target(), Owner::of(&backups.area, &profile.name));
    if !address.is_remote() {
        return owner.summary(&address, &backups.settings());
    }
    let target = address.to_string();
    let remembered = backups.area.memory().buckets.remove(&profile.name);
    let remembered =
        remembered.filter(|it| it.target == target && it.profile_id == owner.profile.name.id);
    Ok(remembered.unwrap_or(Summary { target, ..Summary::default() }))
}

/// The finding for a profile whose changes have gone without a backup for two intervals.
pub fn overdue(backups: &Backups, profile: &Profile, summary: &Summary) -> Option<Finding> {
    let store = profile.stores().into_iter().next()?;
    let file = store.path.metadata().ok()?;
    let seconds =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    // Finding nothing changed is as good as a backup.
    let latest = summary.latest.as_ref().map_or(0.0, |latest| latest.1);
    let saved_at = latest.max(backups.checked_at(&profile.name));
    let settings = backups.settings();
    let allowance = 2.0 * settings.interval_hours.0.as_secs_f64();
    let is_old = |time: f64| clock::now() - time > allowance;

    let (severity, why) = if !is_old(saved_at) {
        return None;
    } else if settings.enabled && backups.services.findings.has(FAILED, &profile.name) {
        (Severity::Error, "backups fail")
    } else {
        let unchanged = file.modified().is_ok_and(|time| seconds(time) < saved_at)
            && files::size(&store.sidecar("-wal")) == 0;
        if unchanged || file.created().is_ok_and(|time| !is_old(seconds(time))) {
            return None;
        }
        match (settings.enabled, is_old(backups.services.started_at)) {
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

/// Raises or clears the findings that follow from a backup to the configured target.
pub fn record(backups: &Backups, profile: &Profile, outcome: &Result<Outcome>) {
    let (name, findings) = (&profile.name, &backups.services.findings);
    let hermesctl = hermesctl(name);
    match outcome {
        Err(error) if matches!(error.reason, Reason::Cancelled | Reason::ProfileNotFound) => return,
        Err(error) => {
            let remedy = format!("{} Then run `{hermesctl} backup create`.", error.what_to_do());
            let message = format!("the backup of profile {name} failed: {error}");
            findings.raise(warning(FAILED, name, message).remedy(remedy));
            // A target that cannot be listed holds no backup that the user could get at.
            let overdue = overdue(backups, profile, &summary(backups, profile).unwrap_or_default());
            if let Some(finding) = overdue.filter(|it| it.severity == Severity::Error) {
                findings.raise(finding);
            }
            return;
        }
        Ok(Outcome::Created { fuller: Some(fuller), .. }) => {
            let message = format!(
                "a backup found profile {name} with less than half the messages that it had at backup {fuller}"
            );
            let remedy = format!("If that is a loss, run `{hermesctl} backup restore {fuller}`.");
            findings.raise(warning(SHRANK, name, message).remedy(remedy).until_dismissed());
        }
        Ok(Outcome::Created { .. }) => findings.clear(SHRANK, name),
        Ok(Outcome::Unchanged(_) | Outcome::Empty) => {}
    }
    findings.clear(FAILED, name);
    findings.clear(OVERDUE, name);
    backups.checked_at.lock().insert(name.clone(), clock::now());
}

/// If the backup met damage, has the live stores checked and tells the user.
pub fn record_faults(
    backups: &Backups,
    profile: &Profile,
    lock: &AreaLock,
    kind: Kind,
    outcome: &Result<Outcome>,
    task: &BackupTask,
) {
    let backup = match outcome {
        Ok(Outcome::Created { backup, .. } | Outcome::Unchanged(backup)) => backup,
        Err(error) if dbfile::is_damage(error) => return check_stores(profile, kind, task),
        Ok(Outcome::Empty) | Err(_) => return,
    };
    let name = &profile.name;
    let notes = backup.manifest().map(|it| it.notes.join(" "));
    let message = notes
        .filter(|notes| !notes.is_empty())
        .map(|notes| format!("backup {} of profile {name} had faults: {notes}", backup.id));
    match &message {
        Some(message) => {
            backups.services.findings.raise(had_faults(name, message));
            check_stores(profile, kind, task);
        }
        None => backups.services.findings.clear(HAD_FAULTS, name),
    }
    if lock.area.memory().faults.get(name) != message.as_ref() {
        let remembered = lock.remember(|memory| match message {
            Some(message) => _ = memory.faults.insert(name.clone(), message),
            None => _ = memory.faults.remove(name),
        });
        _ = remembered
            .inspect_err(|error| tracing::warn!(%error, "cannot record a backup's faults"));
    }
}

/// The finding outlasts restarts, until a backup has no faults.
pub fn raise_remembered(backups: &Backups) {
    let faults = backups.area.memory().faults;
    for profile in backups.profiles.all() {
        if let Some(message) = faults.get(&profile.name) {
            backups.services.findings.raise(had_faults(&profile.name, message));
        }
    }
}

/// What was checked is a copy, which a failing scratch disk may have hurt. Only damage in the store
/// itself stops writes.
fn check_stores(profile: &Profile, kind: Kind, task: &BackupTask) {
    // The client that waits for a safety copy may hold the write slot, which replacing a search
    // index needs. The next backup sees to that.
    let depth = match kind {
        Kind::PreMigration | Kind::PreDelete => Depth::Tables,
        _ => Depth::Trees,
    };
    for store in profile.stores().iter().filter(|store| store.info().problem.is_none()) {
        _ = task.step(&format!("Checking the live {}", store.id.path()), 0, 0);
        if let Err(error) = checks::check_for_damage(store, depth, task.cancel()) {
            tracing::warn!(store = store.name, %error, "the check after a backup did not pass");
        }
    }
    survey::damaged(profile, true, task);
}

fn had_faults(profile: &str, message: &str) -> Finding {
    let hermesctl = hermesctl(profile);
    let remedy = format!(
        "Fix what `{hermesctl} doctor --deep` reports, then run `{hermesctl} backup create`. The last backup without faults is kept."
    );
    warning(HAD_FAULTS, profile, message.trim_end_matches('.')).remedy(remedy)
}

fn warning(id: &'static str, profile: &str, message: impl Into<String>) -> Finding {
    Finding::new(id, Severity::Warning, message).subject(profile).profile(profile)
}
