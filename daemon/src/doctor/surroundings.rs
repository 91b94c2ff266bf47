//! Examines what stands around a profile's stores: backups, the bridge, the service and cron.
//! Those parts raise their own findings; this adds what only an examination can say.

use std::collections::BTreeSet;

use base::files::size_text;
use base::{Result, clock, ownership};
use care::backup;
use store::profiles::Profile;

use super::{Diagnosis, Doctor};
use crate::install;

/// Entries of a home that may well be another user's: Hermes's programs, the workspaces of its
/// sandboxes, and the filesystem's own. Other profiles have their own examination.
const NOT_STATE: [&str; 7] =
    ["hermes-agent", "installs", "node", "bin", "sandboxes", "lost+found", "profiles"];

pub fn examine(doctor: &Doctor, profile: &Profile, diagnosis: &mut Diagnosis) -> Result<()> {
    diagnosis.attempt("backups", |diagnosis| backups(doctor, profile, diagnosis))?;
    installation(doctor, diagnosis);
    match ownership::finding(&profile.name, &profile.home, 4, &NOT_STATE) {
        Some(finding) => diagnosis.findings.push(finding),
        // Cron looks again only every few seconds.
        None => doctor.services.findings.clear(ownership::UNWRITABLE, &profile.name),
    }
    diagnosis.attempt("cron", |diagnosis| cron(doctor, profile, diagnosis))
}

fn backups(doctor: &Doctor, profile: &Profile, diagnosis: &mut Diagnosis) -> Result<()> {
    let state = backup::summary(&doctor.upkeep.backups, profile)?;
    let schedule =
        if doctor.upkeep.backups.settings().enabled { "" } else { "; the schedule is off" };
    let held = match &state.latest {
        None => "none yet".to_owned(),
        Some((id, time)) => {
            let hours = ((clock::now() - time) / 3600.0).max(0.0).floor();
            format!("{} ({}), the newest {id}, {hours} h old,", state.count, size_text(state.bytes))
        }
    };
    diagnosis.checked("backups", format!("{held} in {}{schedule}", state.target));
    diagnosis.findings.extend(backup::overdue(&doctor.upkeep.backups, profile, &state));
    Ok(())
}

fn installation(doctor: &Doctor, diagnosis: &mut Diagnosis) {
    let problems = doctor.install.check();
    let users = doctor.sql.streams().iter().map(|stream| stream.pid).collect::<BTreeSet<_>>().len();
    let in_use = format!("processes with a SQL connection: {users}");
    let Some(setup) = doctor.services.root.setup() else {
        diagnosis.checked("bridge", format!("not installed by setup; {in_use}"));
        diagnosis
            .checked("service", "none; `hermesctl setup` installs one, and the bridge".to_owned());
        return;
    };
    let has = |id| problems.iter().any(|problem| problem.id == id);
    let bridge = match install::unbridged_homes(&doctor.services.root).len() {
        0 => "every profile has the loader".to_owned(),
        lacking => format!("profiles without the loader: {lacking}"),
    };
    diagnosis.checked("bridge", format!("{bridge}; {in_use}"));
    diagnosis.checked(
        "service",
        format!("{}{}", setup.service, if has("service_stale") { ", stale" } else { "" }),
    );
}

fn cron(doctor: &Doctor, profile: &Profile, diagnosis: &mut Diagnosis) -> Result<()> {
    let status = doctor.cron.status(profile)?;
    let mut summary = format!(
        "{} active, {} running, {} overdue",
        status.active,
        status.running.len(),
        status.overdue.len()
    );
    for (count, state) in [(status.failing.len(), "failing"), (status.resting.len(), "resting")] {
        if count > 0 {
            summary += &format!(", {count} {state}");
        }
    }
    if let Some(blocker) = status.blocker.filter(|_| status.active > 0) {
        summary += &format!("; not firing: {}", blocker.cause);
    }
    diagnosis.checked("cron", summary);
    Ok(())
}
