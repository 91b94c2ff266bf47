//! Backups that are deleted on request, and those that a deleted profile leaves.
//!
//! The latter never go unasked: a profile's folder can also be lost by accident.

use base::findings::{Finding, Severity, hermesctl};
use base::{Error, Result};

use super::catalog::Catalog;
use super::names::Names;
use super::owner::Owner;
use super::settings::Address;
use super::{BackupTask, Backups};

const ORPHANED: &str = "backups_orphaned";

pub struct Request {
    pub target: Option<Address>,
    /// Ids or their prefixes.
    pub ids: Vec<String>,
    /// Also every backup of a deleted profile of this name.
    pub orphaned: bool,
    pub dry_run: bool,
}

/// Returns a catalog of the deleted backups. If an id names none, nothing is deleted.
pub fn run(
    backups: &Backups,
    profile: &str,
    request: &Request,
    task: &BackupTask,
) -> Result<Catalog> {
    if request.ids.iter().any(String::is_empty) || request.ids.is_empty() && !request.orphaned {
        return Err(Error::invalid("no backup was named")
            .remedy("Give an id from `hermesctl backup list`."));
    }
    let lock = backups.area.lock(task)?;
    let mut catalog = Catalog::read(&lock.area, profile, request.target.as_ref(), &task.settings)?
        .with_own_latest();
    if let Some(error) = catalog.target_error.as_ref().filter(|_| request.orphaned) {
        return Err(error.clone());
    }
    let named = request.ids.iter().map(|id| Ok(&catalog.choose(id)?.id));
    let named: Vec<_> = named.collect::<Result<_>>()?;
    let (chosen, left): (Vec<_>, Vec<_>) = catalog.backups.iter().cloned().partition(|backup| {
        named.contains(&&backup.id) || request.orphaned && catalog.is_orphaned(backup)
    });
    catalog.backups = chosen;
    if request.dry_run {
        return Ok(catalog);
    }
    for backup in &catalog.backups {
        backup.remove(&task.settings)?;
        tracing::info!(profile, id = backup.id, "deleted a backup on request");
    }
    // The schedule may have relied on one of them.
    backups.checked_at.lock().remove(profile);
    backups.alarm.wake();
    if catalog.backups.iter().any(|backup| backup.address == backups.target()) {
        catalog.owner.remember_bucket(&lock, &backups.target(), &task.settings)?;
    }
    if request.target.is_none() && !left.iter().any(|backup| catalog.is_orphaned(backup)) {
        end_finding(backups, profile)?;
    }
    Ok(catalog)
}

/// For a profile whose folder has gone. If it was not renamed, says that its backups are still there.
pub fn profile_removed(backups: &Backups, profile: &str) {
    backups.checked_at.lock().remove(profile);
    if let Err(error) = Names::save(&backups.area) {
        tracing::warn!(profile, %error, "cannot record that the profile has gone");
    }
    // Another target is not read here, since it could hang.
    let (owner, settings) = (Owner::of(&backups.area, profile), backups.settings());
    let local = owner.list(&backups.area.address(), &settings).unwrap_or_default();
    let elsewhere = settings.target.is_some() && owner.profile.deleted;
    if elsewhere || local.iter().any(|backup| owner.is_orphaned(backup) && owner.owns(backup)) {
        let hermesctl = hermesctl(profile);
        let message =
            format!("profile {profile} is gone; any backups of it are kept, with its sessions");
        let remedy = format!(
            "Run `{hermesctl} backup delete --orphaned` if they should go too. To bring the profile back, restore one from `{hermesctl} backup list`."
        );
        let finding = Finding::new(ORPHANED, Severity::Info, message).subject(profile);
        backups.services.findings.raise(finding.remedy(remedy).until_dismissed());
    }
}

/// Makes the folder of a profile that is being restored.
pub(crate) fn recreate_profile(backups: &Backups, profile: &str) -> Result<()> {
    Names::recreate(&backups.area, profile)?;
    end_finding(backups, profile)
}

fn end_finding(backups: &Backups, profile: &str) -> Result<()> {
    let is_it = |finding: &Finding| finding.id == ORPHANED && finding.subject == profile;
    backups.services.findings.dismiss(None, is_it).map(drop)
}
