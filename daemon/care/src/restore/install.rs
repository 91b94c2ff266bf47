//! Carries out a journal's plan, for a restore or after a crash.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use base::findings::{Finding, Severity};
use base::{At, Error, Reason, Result, files};
use store::profiles::Profile;
use store::{Store, Who};

use super::journal::Journal;
use super::{Recovery, kept, replace, verdict};
use crate::backup::area::AreaLock;
use crate::backup::dbfile::{self, Counts};
use crate::backup::manifest::Part;
use crate::backup::{BackupTask, admissions, stream};

const INTERRUPTED: &str = "restore_interrupted";

#[derive(Default)]
pub struct Installed {
    /// What the session store held, if it could be counted.
    pub replaced: Option<Counts>,
    pub kept_backup: Option<String>,
    pub kept_damaged: Vec<PathBuf>,
}

/// Replaces the plan's files and closes the journal. A failure before the first is replaced
/// changes nothing; after it, the journal stays for the next start to finish.
pub fn run(
    recovery: &Arc<Recovery>,
    profile: &Arc<Profile>,
    lock: &AreaLock,
    mut journal: Journal,
    task: &BackupTask,
) -> Result<Installed> {
    let mut installed = Installed::default();
    let replaced = replace_all(recovery, profile, lock, &mut journal, &mut installed, task);
    installed.kept_backup = conclude(recovery, profile, lock, journal, replaced, task)?;
    Ok(installed)
}

/// Closes a journal whose work is done or never began, and returns the id of the old files' backup.
pub fn conclude(
    recovery: &Recovery,
    profile: &Profile,
    lock: &AreaLock,
    journal: Journal,
    work: Result<()>,
    task: &BackupTask,
) -> Result<Option<String>> {
    let purpose = journal.plan.purpose.clone();
    let unsure = |error: &Error| error.reason == Reason::OutcomeUnknown;
    let touched = journal.plan.begun || journal.plan.under_way.is_some_and(|step| step.in_place);
    task.pass_point_of_no_return();
    let closed = match work {
        Ok(()) => journal.close(lock, task).map_err(|error| {
            error.context("the files were replaced, but packing the old ones failed")
        }),
        Err(error) if touched || unsure(&error) => Err(error.context("only part of it was done")),
        Err(error) => return journal.discard().and(Err(error)),
    };
    match &closed {
        Ok(_) => recovery.services.findings.clear(INTERRUPTED, &profile.name),
        Err(error) => {
            recovery.services.findings.raise(interrupted(profile, lock, &purpose, &error.message))
        }
    }
    closed
}

fn replace_all(
    recovery: &Arc<Recovery>,
    profile: &Arc<Profile>,
    lock: &AreaLock,
    journal: &mut Journal,
    installed: &mut Installed,
    task: &BackupTask,
) -> Result<()> {
    while let Some(&part) = journal.plan.to_do.first() {
        let Some(kind) = part.kind() else {
            match part {
                Part::Admissions => replace_admissions(profile, journal, task)?,
                _ => replace_jobs(recovery, profile, journal, task)?,
            }
            continue;
        };
        let store = profile.store(kind)?;
        match replace::in_transaction(&store, part, journal, task) {
            Ok(replaced) if part == Part::State => installed.replaced = Some(replaced),
            Ok(_) => {}
            Err(error) if dbfile::is_damage(&error) => {
                store.mark_damaged(error);
                replace::inherit_from_damaged(&store, &journal.new_file(part), task)?;
                offline(&store, || {
                    installed.kept_damaged.extend(kept::keep(lock, &store, task)?);
                    replace::in_place(&store, part, journal, task)
                })?;
            }
            Err(error) => return Err(error),
        }
        verdict::acquit(lock, &store)?;
    }
    Ok(())
}

/// Runs `work` on a damaged store's files. If it fails, writes stay refused.
pub fn offline<T>(store: &Arc<Store>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let done = store.offline(&Who::daemon("replacing a damaged store"), |_| {
        let _fence = store.hold_off_writers();
        work()
    })?;
    replace::refresh_readers(store)?;
    Ok(done)
}

/// Those that the source lacks stay: Hermes settles a run that the restored store does not know.
fn replace_admissions(profile: &Profile, journal: &mut Journal, task: &BackupTask) -> Result<()> {
    task.step("Restoring cron runs", 0, 0)?;
    let paths = admissions::list(&journal.new_files())?;
    for path in paths.iter().filter(|path| profile.home.join(path).exists()) {
        stream::copy(&profile.home.join(path), &journal.old_files().join(path), "Copying", task)?;
    }
    task.pass_point_of_no_return();
    journal.update(|plan| plan.begun = true)?;
    files::create_dirs(&profile.home.join(Part::Admissions.path()))?;
    for path in paths {
        let new = journal.new_files().join(&path);
        files::replace(&profile.home.join(&path), &fs::read(&new).at(&new)?)?;
    }
    journal.advance()
}

fn replace_jobs(
    recovery: &Arc<Recovery>,
    profile: &Arc<Profile>,
    journal: &mut Journal,
    task: &BackupTask,
) -> Result<()> {
    task.step("Restoring cron jobs", 0, 0)?;
    let (live, new) = (profile.home.join(Part::Jobs.path()), journal.new_file(Part::Jobs));
    if live.exists() {
        stream::copy(&live, &journal.draft(), "Restoring cron jobs", task)?;
        journal.keep(Part::Jobs)?;
    }
    recovery.cron.restore_jobs(profile, &fs::read(&new).at(&new)?)?;
    task.pass_point_of_no_return();
    journal.advance()
}

pub(super) fn interrupted(profile: &Profile, lock: &AreaLock, purpose: &str, why: &str) -> Finding {
    let folder = lock.area.pending().join(&profile.name);
    let message = format!("{purpose} is unfinished: {why}. Its files are in {}", folder.display());
    let remedy = format!(
        "Remove the cause, then run `{} sessions repair`.",
        base::findings::hermesctl(&profile.name)
    );
    Finding::new(INTERRUPTED, Severity::Error, message)
        .subject(&profile.name)
        .profile(&profile.name)
        .remedy(remedy)
}
