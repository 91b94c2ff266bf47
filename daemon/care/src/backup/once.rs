//! `hermesd --backup`: a backup of every profile by a process that owns nothing, taken before setup.

use std::path::Path;
use std::sync::Arc;

use base::{Error, Reason, Result, Task};
use layout::{DEFAULT_PROFILE, Root};
use store::profiles;

use super::area::Area;
use super::create::{self, Outcome, Request, Subject};
use super::manifest::Kind;
use super::part::Part;
use super::{BackupTask, Settings};
use crate::clock::TrustedClock;

/// Says a line for each profile, and fails at the end if one could not be backed up.
/// The backups are local and plain whatever the settings say, so that they need no network or key.
pub fn once(
    root: &Root,
    settings: &Arc<Settings>,
    task: &Task,
    say: impl Fn(&str) -> Result<()>,
) -> Result<()> {
    if !root.path().is_dir() {
        return Err(Error::new(
            Reason::NotFound,
            format!("{} does not exist", root.path().display()),
        )
        .remedy("Check --home."));
    }
    let task = BackupTask::new(settings, task);
    let (area, clock) = (Area::of(root), TrustedClock::open(root));
    let lock = area.lock(&task)?;
    let request = Request {
        kind: Kind::Setup,
        label: String::new(),
        target: area.address(),
        recipients: Vec::new(),
        if_changed: true,
    };
    let others = profiles::folder_names(root);
    let mut failure = None;
    for profile in [DEFAULT_PROFILE].into_iter().chain(others.iter().map(String::as_str)) {
        let home = root.home_of(profile);
        let snapshot =
            |part: &Part, to: &Path| create::snapshot_unowned(root, profile, part, to, &task);
        let line = match create::run(
            &lock,
            &Subject { profile, home: &home, clock: &clock, snapshot: &snapshot },
            &request,
            &task,
        ) {
            Ok(Outcome::Created { backup, .. }) => format!("backed up to {}", backup.location()),
            Ok(Outcome::Unchanged(backup)) => format!("already backed up in {}", backup.location()),
            Ok(Outcome::Empty) => "nothing to back up".to_owned(),
            Err(error) => {
                let line = error.message.clone();
                failure.get_or_insert(error.context(format!("profile {profile}")));
                line
            }
        };
        say(&format!("{profile}: {line}"))?;
    }
    failure.map_or(Ok(()), Err)
}
