//! Checks that a backup could be restored, by doing all that a restore does before it changes anything.

use base::Result;
use format::integrity::Depth;

use super::{Recovery, run};
use crate::backup::source::{Checked, Source};
use crate::backup::{BackupTask, manifest};

/// Returns the backup's name, and what it holds or why it cannot be restored.
pub fn run(
    recovery: &Recovery,
    profile: &str,
    source: &Source,
    task: &BackupTask,
) -> Result<(String, Result<Checked, String>)> {
    run::refuse_live_files(recovery, source)?;
    let lock = recovery.backups.area.lock(task)?;
    let mut name = String::new();
    let checked = source
        .unpack(&lock, profile, task, |chosen| chosen.clone_into(&mut name))
        .and_then(|unpacked| unpacked.check(Depth::Full, task));
    match checked {
        Err(error) if error.name() != manifest::DAMAGED => Err(error),
        checked => Ok((name, checked.map_err(|error| error.message))),
    }
}
