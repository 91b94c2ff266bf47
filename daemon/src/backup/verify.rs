//! Checks that a backup could be restored, by doing all that a restore does before it changes anything.

use base::Result;

use super::area::Area;
use super::source::{Checked, Source};
use super::{Job, manifest, restore};
use crate::Daemon;
use crate::doctor::integrity::Depth;

/// Returns the backup's name, and what it holds or why it cannot be restored.
pub fn run(
    daemon: &Daemon,
    profile: &str,
    source: &Source,
    job: &Job,
) -> Result<(String, Result<Checked, String>)> {
    restore::refuse_live_files(daemon, source)?;
    let turn = Area::of(&daemon.services.root).take_turn(job)?;
    let mut name = String::new();
    let checked = source
        .unpack(&turn, profile, job, |chosen| chosen.clone_into(&mut name))
        .and_then(|unpacked| unpacked.check(Depth::Full, job));
    match checked {
        Err(error) if error.name() != manifest::DAMAGED => Err(error),
        checked => Ok((name, checked.map_err(|error| error.message))),
    }
}
