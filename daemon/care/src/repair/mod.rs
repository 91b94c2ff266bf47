//! `sessions repair`: checks a profile's databases and applies the lightest cure that works.
//!
//! Nothing here runs unasked, so a store that cannot be mended is never tried in a loop.

mod rebuild;

use std::path::PathBuf;
use std::sync::Arc;

use base::{Error, Reason, Result};
use format::integrity::{Depth, Problem, Provenance};
use format::salvage::Tally;
use store::profiles::Profile;
use store::{Store, Who, checks};

use self::rebuild::Rebuilt;
use crate::backup::area::AreaLock;
use crate::backup::dbfile::{self, Counts};
use crate::backup::{BackupTask, Part, examine};
use crate::restore::salvage::UNMENDABLE;
use crate::restore::{Context, Recovery, resume, unrepairable};

const MAX_PROBLEMS: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    None,
    Reopened,
    RebuiltIndex,
    Salvaged,
    Failed,
}

#[derive(Default)]
pub struct Report {
    pub database: String,
    pub healthy: bool,
    pub action: Action,
    pub problems: Vec<String>,
    pub tally: Tally,
    pub backup: Option<String>,
    pub kept: Option<PathBuf>,
    pub notes: Vec<String>,
    pub remedy: String,
}

/// Calls `each` with the report on every database that the profile has.
pub fn run(
    recovery: &Recovery,
    profile: &Profile,
    check_only: bool,
    task: &BackupTask,
    each: &dyn Fn(Report) -> Result<()>,
) -> Result<()> {
    let lock = (!check_only).then(|| recovery.backups.area.lock(task)).transpose()?;
    let context = lock.as_ref().map(|lock| Context { recovery, profile, lock, task });
    context.map_or(Ok(()), |context| resume::run(context, true))?;
    for part in &Part::of(&recovery.services.root, &profile.name) {
        let Some(store) = part.store(profile)? else { continue };
        let mut report = Report { database: part.path().to_owned(), ..Report::default() };
        let problems = check(&store, part, Depth::Full, task)?;
        let refusal = store.info().problem;
        report.problems.extend(refusal.iter().map(|refusal| refusal.message.clone()));
        report.add(&problems);
        report.healthy = report.problems.is_empty();
        match context {
            Some(context) if report.healthy => unrepairable::clear(context.lock, &store)?,
            Some(context) => cure(context, part, &store, problems, &mut report)?,
            None if report.healthy => {}
            None => {
                _ = checks::stop_writes_if_endangered(&store, &problems);
                report.remedy = format!("Run `{} sessions repair`.", store.hermesctl());
            }
        }
        if *part == Part::Ledger && report.action != Action::None {
            recovery.cron.retry_now();
        }
        if report.healthy && report.action != Action::Salvaged {
            let Counts { sessions, messages } = store.read(task.cancel(), Counts::of)?;
            report.tally = Tally { sessions, messages, exact: true, ..Tally::default() };
        }
        each(report)?;
    }
    Ok(())
}

impl Report {
    fn add(&mut self, problems: &[Problem]) {
        for problem in problems {
            let what = match problem.provenance {
                Provenance::SearchIndex => "search index",
                Provenance::FreeSpace => "free space",
                Provenance::Index => "index",
                Provenance::Table => "table",
                Provenance::Schema => "schema",
                Provenance::Transcript => "transcript",
            };
            let known = self.problems.iter().any(|known| known.ends_with(&problem.detail));
            if !known && self.problems.len() < MAX_PROBLEMS {
                let object = if problem.object.is_empty() {
                    String::new()
                } else {
                    format!(" ({})", problem.object)
                };
                self.problems.push(format!("{what}{object}: {}", problem.detail));
            }
        }
    }
}

/// A full disk or an I/O error is an error here, and so never sets off a repair.
fn check(store: &Arc<Store>, part: &Part, depth: Depth, task: &BackupTask) -> Result<Vec<Problem>> {
    task.step(&format!("Checking {}", part.path()), 0, 0)?;
    let checked = checks::long_read(store, "checking the store", task.cancel(), |conn| {
        // What matters is on disk, not in this connection's cache.
        conn.release_memory()?;
        Ok(examine::problems(conn, part, depth))
    });
    match checked.flatten() {
        Err(error) if dbfile::is_damage(&error) => Ok(vec![Problem {
            provenance: Provenance::Schema,
            object: String::new(),
            detail: error.message,
        }]),
        other => other,
    }
}

fn cure(
    context: Context,
    part: &Part,
    store: &Arc<Store>,
    mut problems: Vec<Problem>,
    report: &mut Report,
) -> Result<()> {
    let Context { recovery, lock, task, .. } = context;
    let derived = |problems: &[Problem]| {
        problems.iter().all(|problem| problem.provenance <= Provenance::FreeSpace)
    };
    let info = store.info();
    if let Some(refusal) = info.problem {
        // Reopening would begin an empty store and call that healthy.
        if !store.path.exists() {
            (report.action, report.remedy) = (Action::Failed, missing_remedy(store, &refusal));
            return Ok(());
        }
        if info.journal_mode.is_none() || derived(&problems) {
            store.offline(&Who::daemon("reopening"), |_| Ok(()))?;
            report.action = Action::Reopened;
            problems = check(store, part, Depth::Full, task)?;
            report.add(&problems);
        }
    }
    if derived(&problems)
        && problems.iter().any(|problem| problem.provenance == Provenance::SearchIndex)
    {
        match recovery.upkeep.rebuild_index(store, task) {
            Err(error) if !dbfile::is_damage(&error) && error.reason != Reason::Internal => {
                return Err(error);
            }
            Err(error) => {
                report.notes.push(format!("The index could not be rebuilt online: {error}."))
            }
            Ok(()) => {}
        }
        report.action = Action::RebuiltIndex;
        problems = check(store, part, Depth::Full, task)?;
    }
    if let Some(cause) = problems
        .first()
        .map(|worst| worst.detail.clone())
        .or(store.damage().map(|damage| damage.message))
    {
        // Where only derived data is hurt, a salvage that fails must not stop writes for good.
        if !derived(&problems) {
            store.mark_damaged(Error::new(Reason::StoreDamaged, cause));
        }
        let mut rebuilt = Rebuilt::default();
        let outcome = rebuild::run(context, part, store, &mut rebuilt);
        report.notes.append(&mut rebuilt.salvaged.notes);
        report.kept = rebuilt.kept;
        match outcome {
            Err(error) if error.name() == UNMENDABLE => {
                return give_up(lock, store, error.message, report);
            }
            other => other?,
        }
        (report.action, report.tally) = (Action::Salvaged, rebuilt.salvaged.tally);
        report.backup = rebuilt.backup.filter(|_| rebuilt.salvaged.used_backup);
        // The new file passed a full check. This one is of what reached the disk.
        if let Some(problem) = check(store, part, Depth::Trees, task)?.first() {
            store.mark_damaged(Error::new(Reason::StoreDamaged, &problem.detail));
            return give_up(
                lock,
                store,
                format!("the new file reads back damaged: {}", problem.detail),
                report,
            );
        }
    }
    report.healthy = true;
    unrepairable::clear(lock, store)
}

fn missing_remedy(store: &Store, refusal: &Error) -> String {
    let saved =
        refusal.what_to_do().split_once(" To use the file").map(|(first, _)| first.to_owned());
    let restore = saved.unwrap_or_else(|| format!("Run `{} backup restore`.", store.hermesctl()));
    format!("There is no file to repair. {restore}")
}

fn give_up(lock: &AreaLock, store: &Store, why: String, report: &mut Report) -> Result<()> {
    report.action = Action::Failed;
    report.notes.push(format!("It cannot be repaired: {why}."));
    report.remedy =
        unrepairable::record(lock, store, why, report.kept.clone().unwrap_or_default())?;
    Ok(())
}
