//! Settles a journal that a crash or a failure left open.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use base::Result;
use format::header::{self, Header};
use store::profiles::Profile;

use super::install::{self, conclude, interrupted, offline};
use super::journal::Journal;
use super::{Recovery, kept, replace, verdict};
use crate::backup::area::AreaLock;
use crate::backup::{BackupTask, store_of};

/// After this many starts have failed to finish a plan, it waits for the user.
const MAX_RESUMES: u32 = 3;

/// Finishes a restore or repair that a crash cut short, or undoes it if it had changed nothing.
pub fn resume(
    recovery: &Arc<Recovery>,
    profile: &Arc<Profile>,
    lock: &AreaLock,
    asked: bool,
    task: &BackupTask,
) -> Result<()> {
    let report = |purpose: &str, why: &str| {
        recovery.services.findings.raise(interrupted(profile, lock, purpose, why))
    };
    let found = Journal::find(lock, &profile.name)
        .inspect_err(|error| report("a restore or repair", &error.message))?;
    let Some(mut journal) = found else { return Ok(()) };
    let task = &BackupTask::new(&task.settings, task);
    if journal.plan.resumed >= MAX_RESUMES && !asked {
        let why = format!("{MAX_RESUMES} starts have failed to finish it");
        report(&journal.plan.purpose, &why);
        return Ok(());
    }
    let purpose = journal.plan.purpose.clone();
    let settled = journal
        .update(|plan| plan.resumed += 1)
        .and_then(|()| settle_step(profile, lock, &mut journal, task));
    // The copies are shelved first, since finishing makes new ones under the same names.
    let result = settled.and_then(|()| journal.shelve_old(lock, task)).and_then(|_| match journal
        .plan
        .begun
    {
        true => install::run(recovery, profile, lock, journal, task).map(|_| "finished"),
        false => conclude(recovery, profile, lock, journal, Ok(()), task).map(|_| "undid"),
    });
    match &result {
        Ok(what) => {
            tracing::warn!(profile = profile.name, "{what} the interrupted work: {purpose}")
        }
        Err(error) => report(&purpose, &error.message),
    }
    result.map(drop)
}

/// Finds out whether the replacement that was under way took place, and completes a torn one.
fn settle_step(
    profile: &Profile,
    lock: &AreaLock,
    journal: &mut Journal,
    task: &BackupTask,
) -> Result<()> {
    let (Some(step), Some(&part)) = (journal.plan.under_way, journal.plan.to_do.first()) else {
        return Ok(());
    };
    let Some(store) = store_of(profile, part)? else { return Ok(()) };
    if !step.in_place {
        return match store.read(task.cancel(), |conn| replace::number(conn, "schema_version")) {
            Ok(cookie) if cookie == step.cookie => journal.advance(),
            _ => journal.update(|plan| plan.under_way = None),
        };
    }
    offline(&store, || {
        if Header::read(&store.path).is_some_and(|header| header.schema_cookie == step.cookie) {
            return journal.advance();
        }
        // A torn file holds nothing of its own. Any other may have been written since it was copied.
        if !starts_zeroed(&store.path) {
            kept::keep(lock, &store, task)?;
        }
        replace::in_place(&store, part, journal, task)
    })?;
    verdict::acquit(lock, &store)
}

fn starts_zeroed(path: &Path) -> bool {
    let mut start = [1; header::HEADER_LEN];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == [0; header::HEADER_LEN]
}
