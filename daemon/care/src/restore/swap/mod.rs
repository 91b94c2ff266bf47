//! Step 3: puts a journal's files in the place of the profile's, one at a time.

pub mod database;
mod home_files;
mod kept;

use std::fs;
use std::path::PathBuf;

use base::findings::{Finding, Severity, hermesctl};
use base::{At, Error, Reason, Result, files};
use store::profiles::NOT_OWNED;
use store::{Kind, StoreId};

use super::journal::Journal;
use super::{Context, copy, inherit, unrepairable};
use crate::backup::dbfile::{self, Counts};
use crate::backup::{Part, admissions, rules, survey};

const INTERRUPTED: &str = "restore_interrupted";

/// What was replaced, and where its copies are.
#[derive(Default)]
pub struct Replaced {
    /// What the session store held. None if it was too damaged to count.
    pub counts: Option<Counts>,
    /// The id of the `pre-restore` backup.
    pub backup: Option<String>,
    pub damaged: Vec<PathBuf>,
    pub credentials: Vec<PathBuf>,
    /// Why some databases that the daemon does not own were not replaced.
    pub failures: Vec<String>,
}

/// Replaces the plan's files and closes the journal. A failure before the first is replaced
/// changes nothing; after it, the journal stays for the next start to finish.
pub fn run(context: Context, mut journal: Journal) -> Result<Replaced> {
    let (mut replaced, mut work) = (Replaced::default(), Ok(()));
    while let (Ok(()), Some(part)) = (&work, journal.plan.to_do.first().cloned()) {
        work = match (part.id(), &part) {
            (Some(id), _) => swap_database(context, &part, id, &mut journal, &mut replaced),
            (None, Part::Kept(_)) => swap_kept(context, &part, &mut journal, &mut replaced),
            (None, Part::Files) => {
                home_files::swap(context, &mut journal).and_then(|credentials| {
                    replaced.credentials.extend(credentials);
                    journal.advance()
                })
            }
            (None, Part::Admissions) => swap_admissions(context, &mut journal),
            (None, _) => swap_jobs(context, &mut journal),
        };
    }
    Ok(Replaced { backup: close(context, journal, work)?, ..replaced })
}

/// One that its maker does not let go of is passed over, so that it does not hold up the rest for good.
fn swap_kept(
    context: Context,
    part: &Part,
    journal: &mut Journal,
    replaced: &mut Replaced,
) -> Result<()> {
    match kept::swap(context, part, journal) {
        Ok(old) if rules::is_credential(part.name()) => replaced.credentials.extend(old),
        Ok(old) => replaced.damaged.extend(old),
        Err(error) if matches!(error.reason, Reason::Cancelled | Reason::DiskFull) => {
            return Err(error);
        }
        Err(error) => replaced.failures.push(format!("{} was not restored: {error}", part.name())),
    }
    // After the last of them, for their findings.
    if !matches!(journal.plan.to_do.get(1), Some(Part::Kept(_))) {
        survey::damaged(context.profile, false, context.task);
    }
    journal.advance()
}

fn swap_database(
    context: Context,
    part: &Part,
    id: StoreId,
    journal: &mut Journal,
    replaced: &mut Replaced,
) -> Result<()> {
    let Context { profile, lock, task, .. } = context;
    if id.kind == Kind::Board && !id.is_elsewhere() {
        files::create_dirs(files::parent(&profile.home.join(id.path())))?;
    }
    if id.kind == Kind::Deliveries {
        inherit::end_waiting_deliveries(&dbfile::open(&journal.new_file(part), task)?)?;
    }
    let store = match profile.store(id) {
        Err(error) if error.name() == NOT_OWNED => {
            replaced.failures.push(format!("{} was not restored: {error}", part.name()));
            return journal.advance();
        }
        store => store?,
    };
    match database::in_transaction(&store, part, journal, task) {
        Ok(counts) if *part == Part::State => replaced.counts = Some(counts),
        Ok(_) => {}
        Err(error) if dbfile::is_damage(&error) => {
            store.mark_damaged(error);
            inherit::from_damaged(&store, &journal.new_file(part), task)?;
            database::offline(&store, || {
                replaced.damaged.extend(copy::damaged(lock, &store, task)?);
                database::in_place(&store, part, journal, task)
            })?;
        }
        Err(error) => return Err(error),
    }
    unrepairable::clear(lock, &store)
}

/// Those that the source lacks stay: Hermes settles a run that the restored store does not know.
fn swap_admissions(Context { profile, task, .. }: Context, journal: &mut Journal) -> Result<()> {
    task.step("Restoring cron runs", 0, 0)?;
    copy::admissions(&profile.home, journal, task)?;
    task.pass_point_of_no_return();
    journal.update(|plan| plan.begun = true)?;
    files::create_dirs(&profile.home.join(Part::Admissions.path()))?;
    for path in admissions::list(&journal.new_files())? {
        let new = journal.new_files().join(&path);
        files::replace(&profile.home.join(&path), &fs::read(&new).at(&new)?)?;
    }
    journal.advance()
}

fn swap_jobs(
    Context { recovery, profile, task, .. }: Context,
    journal: &mut Journal,
) -> Result<()> {
    task.step("Restoring cron jobs", 0, 0)?;
    let new = journal.new_file(&Part::Jobs);
    recovery.cron.restore_jobs(profile, &fs::read(&new).at(&new)?, || {
        copy::jobs(&profile.home, journal, task)?;
        task.pass_point_of_no_return();
        journal.update(|plan| plan.begun = true)
    })?;
    journal.advance()
}

/// Closes the journal of `work` that is done or changed nothing, and returns the id of the old files'
/// backup. The journal of work that stopped halfway stays open, with a finding.
pub fn close(context: Context, journal: Journal, work: Result<()>) -> Result<Option<String>> {
    let Context { recovery, profile, lock, task } = context;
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
        Err(error) => report_unfinished(context, &purpose, &error.message),
    }
    closed
}

pub fn report_unfinished(
    Context { recovery, profile, lock, .. }: Context,
    purpose: &str,
    why: &str,
) {
    let name = &profile.name;
    let folder = lock.area.pending().join(name);
    let message = format!("{purpose} is unfinished: {why}. Its files are in {}", folder.display());
    let remedy = format!("Remove the cause, then run `{} sessions repair`.", hermesctl(name));
    let finding = Finding::new(INTERRUPTED, Severity::Error, message).subject(name).profile(name);
    recovery.services.findings.raise(finding.remedy(remedy));
}
