//! Checks that a backup could be restored, by doing all that a restore does before it changes anything.

use base::Result;
use format::integrity::Depth;

use super::area::Area;
use super::source::{Checked, Source};
use super::{BackupTask, manifest, restore};
use crate::Daemon;

/// Returns the backup's name, and what it holds or why it cannot be restored.
pub fn run(
    daemon: &Daemon,
    profile: &str,
    source: &Source,
    task: &BackupTask,
) -> Result<(String, Result<Checked, String>)> {
    restore::refuse_live_files(daemon, source)?;
    let turn = Area::of(&daemon.services.root).take_turn(task)?;
    let mut name = String::new();
    let checked = source
        .unpack(&turn, profile, task, |chosen| chosen.clone_into(&mut name))
        .and_then(|unpacked| unpacked.check(Depth::Full, task));
    match checked {
        Err(error) if error.name() != manifest::DAMAGED => Err(error),
        checked => Ok((name, checked.map_err(|error| error.message))),
    }
}
