//! Carries out a journal's plan, for a restore or after a crash.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::area::Turn;
use super::dbfile::{self, Counts, Header};
use super::journal::Journal;
use super::manifest::Part;
use super::{Job, replace, store_of, stream};
use crate::cron;
use crate::daemon::Daemon;
use crate::error::{At, Error, Reason, Result};
use crate::findings::{Finding, Severity};
use crate::profiles::Profile;
use crate::repair::{self, kept};
use crate::store::{Store, Who};

const INTERRUPTED: &str = "restore_interrupted";
/// After this many starts have failed to finish a plan, it waits for the user.
const MAX_RESUMES: u32 = 3;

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
    daemon: &Arc<Daemon>,
    profile: &Arc<Profile>,
    turn: &Turn,
    mut journal: Journal,
    job: &Job,
) -> Result<Installed> {
    let mut installed = Installed::default();
    let replaced = replace_all(daemon, profile, turn, &mut journal, &mut installed, job);
    installed.kept_backup = conclude(daemon, profile, turn, journal, replaced, job)?;
    Ok(installed)
}

/// Closes a journal whose work is done or never began, and returns the id of the old files' backup.
pub fn conclude(
    daemon: &Daemon,
    profile: &Profile,
    turn: &Turn,
    journal: Journal,
    work: Result<()>,
    job: &Job,
) -> Result<Option<String>> {
    let purpose = journal.plan.purpose.clone();
    let unsure = |error: &Error| error.reason == Reason::OutcomeUnknown;
    let touched = journal.plan.begun || journal.plan.under_way.is_some_and(|step| step.in_place);
    job.pass_point_of_no_return();
    let closed = match work {
        Ok(()) => journal.close(turn, job).map_err(|error| {
            error.context("the files were replaced, but packing the old ones failed")
        }),
        Err(error) if touched || unsure(&error) => Err(error.context("only part of it was done")),
        Err(error) => return journal.discard().and(Err(error)),
    };
    match &closed {
        Ok(_) => daemon.findings.clear(INTERRUPTED, &profile.name),
        Err(error) => daemon.findings.raise(interrupted(profile, turn, &purpose, &error.message)),
    }
    closed
}

fn replace_all(
    daemon: &Arc<Daemon>,
    profile: &Arc<Profile>,
    turn: &Turn,
    journal: &mut Journal,
    installed: &mut Installed,
    job: &Job,
) -> Result<()> {
    while let Some(&part) = journal.plan.to_do.first() {
        let Some(kind) = part.kind() else {
            replace_jobs(daemon, profile, journal, job)?;
            continue;
        };
        let store = profile.store(kind)?;
        match replace::in_transaction(&store, part, journal, job) {
            Ok(replaced) if part == Part::State => installed.replaced = Some(replaced),
            Ok(_) => {}
            Err(error) if dbfile::is_damage(&error) => {
                store.mark_damaged(error);
                replace::inherit_from_damaged(&store, &journal.new_file(part), job)?;
                offline(&store, || {
                    installed.kept_damaged.extend(kept::keep(turn, &store, job)?);
                    replace::in_place(&store, part, journal, job)
                })?;
            }
            Err(error) => return Err(error),
        }
        repair::acquit(daemon, turn, &store)?;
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

fn replace_jobs(
    daemon: &Arc<Daemon>,
    profile: &Arc<Profile>,
    journal: &mut Journal,
    job: &Job,
) -> Result<()> {
    job.step("Restoring cron jobs", 0, 0)?;
    let (live, new) = (profile.home.join(Part::Jobs.path()), journal.new_file(Part::Jobs));
    if live.exists() {
        stream::copy(&live, &journal.draft(), "Restoring cron jobs", job)?;
        journal.keep(Part::Jobs)?;
    }
    cron::restore_jobs(daemon, profile, &fs::read(&new).at(&new)?)?;
    job.pass_point_of_no_return();
    journal.advance()
}

/// Finishes a restore or repair that a crash cut short, or undoes it if it had changed nothing.
pub fn resume(
    daemon: &Arc<Daemon>,
    profile: &Arc<Profile>,
    turn: &Turn,
    asked: bool,
    job: &Job,
) -> Result<()> {
    let report =
        |purpose: &str, why: &str| daemon.findings.raise(interrupted(profile, turn, purpose, why));
    let found = Journal::find(turn, &profile.name)
        .inspect_err(|error| report("a restore or repair", &error.message))?;
    let Some(mut journal) = found else { return Ok(()) };
    let job = &job.part();
    if journal.plan.resumed >= MAX_RESUMES && !asked {
        let why = format!("{MAX_RESUMES} starts have failed to finish it");
        report(&journal.plan.purpose, &why);
        return Ok(());
    }
    let purpose = journal.plan.purpose.clone();
    let settled = journal
        .update(|plan| plan.resumed += 1)
        .and_then(|()| settle_step(daemon, profile, turn, &mut journal, job));
    // The copies are shelved first, since finishing makes new ones under the same names.
    let result = settled.and_then(|()| journal.shelve_old(turn, job)).and_then(|_| {
        match journal.plan.begun {
            true => run(daemon, profile, turn, journal, job).map(|_| "finished"),
            false => conclude(daemon, profile, turn, journal, Ok(()), job).map(|_| "undid"),
        }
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
    daemon: &Daemon,
    profile: &Profile,
    turn: &Turn,
    journal: &mut Journal,
    job: &Job,
) -> Result<()> {
    let (Some(step), Some(&part)) = (journal.plan.under_way, journal.plan.to_do.first()) else {
        return Ok(());
    };
    let Some(store) = store_of(profile, part)? else { return Ok(()) };
    if !step.in_place {
        return match store.read(&job.cancel(), |conn| replace::number(conn, "schema_version")) {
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
            kept::keep(turn, &store, job)?;
        }
        replace::in_place(&store, part, journal, job)
    })?;
    repair::acquit(daemon, turn, &store)
}

fn starts_zeroed(path: &Path) -> bool {
    let mut start = [1; dbfile::HEADER_LEN];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == [0; dbfile::HEADER_LEN]
}

fn interrupted(profile: &Profile, turn: &Turn, purpose: &str, why: &str) -> Finding {
    let folder = turn.area.pending().join(&profile.name);
    let message = format!("{purpose} is unfinished: {why}. Its files are in {}", folder.display());
    let remedy = format!(
        "Remove the cause, then run `{} sessions repair`.",
        super::hermesctl(&profile.name)
    );
    Finding::new(INTERRUPTED, Severity::Error, message)
        .subject(&profile.name)
        .profile(&profile.name)
        .remedy(remedy)
}
