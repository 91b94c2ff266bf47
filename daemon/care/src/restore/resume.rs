//! Step 4: finishes a restore or repair that a crash or a failure cut short.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base::findings::hermesctl;
use base::{Error, Reason, Result};
use format::header::{self, Header};
use format::schema;

use super::journal::Journal;
use super::swap::{self, database};
use super::{Context, Scope, copy, unrepairable};
use crate::backup::BackupTask;

/// After this many starts have failed to finish a plan, it waits for the user.
const MAX_RESUMES: u32 = 3;

/// Finishes the profile's open journal, if it has one, or drops it if it had changed nothing.
pub fn run(context: Context, asked: bool) -> Result<()> {
    let Context { profile, lock, task, .. } = context;
    let report = |purpose: &str, why: &str| swap::report_unfinished(context, purpose, why);
    let found = Journal::find(lock, &profile.name)
        .inspect_err(|error| report("a restore or repair", &error.message))?;
    let Some(journal) = found else { return Ok(()) };
    let purpose = journal.plan.purpose.clone();
    if journal.plan.resumed >= MAX_RESUMES && !asked {
        report(&purpose, &format!("{MAX_RESUMES} starts have failed to finish it"));
        return Ok(());
    }
    // Its point of no return must not be that of the caller's own work.
    let task = &BackupTask::new(&task.settings, task);
    let what = finish(Context { task, ..context }, journal)
        .inspect_err(|error| report(&purpose, &error.message))?;
    tracing::warn!(profile = profile.name, "{what} the interrupted work: {purpose}");
    Ok(())
}

/// For a new restore. An earlier one that cannot be finished gives way to a restore of all the files
/// that it had left to do, and to no other. Returns a note if it did.
pub fn make_way(context: Context, scope: &Scope) -> Result<Option<String>> {
    let Context { profile, lock, task, .. } = context;
    let Err(cause) = run(context, true) else { return Ok(None) };
    let Some(journal) = Journal::find(lock, &profile.name)? else { return Ok(None) };
    let plan = &journal.plan;
    if !plan.to_do.iter().all(|part| scope.replaces(part)) {
        let message = format!("{} is unfinished: {}", plan.purpose, cause.message);
        return Err(Error::new(Reason::Conflict, message).remedy(format!(
            "Remove the cause, then run `{} sessions repair`. Or restore a whole backup in its place.",
            hermesctl(&profile.name)
        )));
    }
    let note = (!plan.to_do.is_empty())
        .then(|| format!("This takes the place of unfinished work: {}.", plan.purpose));
    task.step("Closing an unfinished restore", 0, 0)?;
    journal.close(lock, task)?;
    Ok(note)
}

fn finish(context: Context, mut journal: Journal) -> Result<&'static str> {
    journal.update(|plan| plan.resumed += 1)?;
    settle_step(context, &mut journal)?;
    // The copies are packed first, since finishing makes new ones under the same names.
    journal.pack_old(context.lock, context.task)?;
    match journal.plan.begun {
        true => swap::run(context, journal).map(|_| "finished"),
        false => swap::close(context, journal, Ok(())).map(|_| "undid"),
    }
}

/// Finds out whether the replacement that was under way took place, and completes a torn one.
fn settle_step(Context { profile, lock, task, .. }: Context, journal: &mut Journal) -> Result<()> {
    let (Some(step), Some(part)) = (journal.plan.under_way, journal.plan.to_do.first().cloned())
    else {
        return Ok(());
    };
    let Some(store) = part.store(profile)? else { return Ok(()) };
    if !step.in_place {
        return match store.read(task.cancel(), |conn| Ok(schema::cookie(conn)?)) {
            Ok(cookie) if cookie == i64::from(step.cookie) => journal.advance(),
            _ => journal.update(|plan| plan.under_way = None),
        };
    }
    database::offline(&store, || {
        if Header::read(&store.path).is_some_and(|header| header.schema_cookie == step.cookie) {
            return journal.advance();
        }
        // A torn file holds nothing of its own. Any other may have been written since it was copied.
        if !starts_zeroed(&store.path) {
            copy::damaged(lock, &store, task)?;
        }
        database::in_place(&store, &part, journal, task)
    })?;
    unrepairable::clear(lock, &store)
}

fn starts_zeroed(path: &Path) -> bool {
    let mut start = [1; header::HEADER_LEN];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == [0; header::HEADER_LEN]
}
