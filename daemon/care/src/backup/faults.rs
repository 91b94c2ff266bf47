//! What follows from a backup that met damage: the live stores are checked, and the user is told.

use base::Result;
use base::findings::{Finding, Severity, hermesctl};
use format::integrity::Depth;
use store::checks;
use store::profiles::Profile;

use super::area::AreaLock;
use super::create::Outcome;
use super::{BackupTask, Backups, Kind, dbfile};

const HAD_FAULTS: &str = "backup_had_faults";

pub fn follow_up(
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
    let notes = backup.description.as_ref().map(|it| it.manifest.notes.join(" "));
    let message = notes
        .filter(|notes| !notes.is_empty())
        .map(|notes| format!("backup {} of profile {name} had faults: {notes}", backup.id));
    match &message {
        Some(message) => {
            backups.services.findings.raise(finding(name, message));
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
pub fn recall(backups: &Backups) {
    let faults = backups.area.memory().faults;
    for profile in backups.profiles.all() {
        if let Some(message) = faults.get(&profile.name) {
            backups.services.findings.raise(finding(&profile.name, message));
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
        _ = task.step(&format!("Checking the live {}", store.kind.file()), 0, 0);
        if let Err(error) = checks::check_for_damage(store, depth, task.cancel()) {
            tracing::warn!(store = store.name, %error, "the check after a backup did not pass");
        }
    }
}

fn finding(profile: &str, message: &str) -> Finding {
    let hermesctl = hermesctl(profile);
    let remedy = format!(
        "Mend what `{hermesctl} doctor --deep` reports, then run `{hermesctl} backup create`. The last backup without faults is kept."
    );
    Finding::new(HAD_FAULTS, Severity::Warning, message.trim_end_matches('.'))
        .subject(profile)
        .profile(profile)
        .remedy(remedy)
}
