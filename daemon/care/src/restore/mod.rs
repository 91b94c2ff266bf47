//! Puts a backup in the place of a profile's files. [`run`] goes through the steps:
//!
//! 1. [`check`] unpacks the backup, and refuses it if it is damaged or the profile cannot take it.
//!    [`scope`] and [`select`] decide how much of it is wanted, and [`changes`] tells the user what it is going to change.
//! 2. [`copy`] keeps each file that is about to be replaced.
//! 3. [`swap`] replaces it. It asks for each copy itself, once it has stopped writes to that file,
//!    so that no write falls between the two.
//! 4. [`resume`] finishes what a crash cut short, from the plan in the [`journal`].
//!
//! A repair puts its salvaged file in place by the same steps.

mod changes;
pub(crate) mod check;
pub(crate) mod copy;
pub(crate) mod inherit;
pub(crate) mod journal;
pub(crate) mod resume;
pub(crate) mod salvage;
mod scope;
mod select;
mod session;
pub(crate) mod swap;
pub(crate) mod unrepairable;

use std::path::PathBuf;
use std::sync::Arc;

use base::{Error, Reason, Result, Services, Task};
use coordination::status::Gateways;
use cron::Cron;
use store::profiles::{Profile, Profiles};

use self::changes::JobChange;
pub use self::check::verify;
use self::journal::Journal;
pub use self::scope::Scope;
use self::session::RestoredSession;
use self::swap::Replaced;
use crate::backup::area::AreaLock;
use crate::backup::dbfile::Counts;
use crate::backup::{BackupTask, Backups, Part, Source, delete};
use crate::upkeep::Upkeep;

/// `name` is that of a profile, which is created if there is none.
pub fn run(
    recovery: &Recovery,
    name: &str,
    request: &Request,
    task: &BackupTask,
) -> Result<Restored> {
    check::refuse_live_files(recovery, &request.source)?;
    let lock = &recovery.backups.area.lock(task)?;
    if let Scope::Sessions { wanted, or_older } = &request.scope {
        let profile = &*recovery.profiles.get(name)?;
        return session::run(Context { recovery, profile, lock, task }, request, wanted, *or_older);
    }

    // Check.
    let existing = recovery.profiles.get(name).ok();
    let (scope, source) =
        scope::settle(lock, name, existing.as_deref(), &request.scope, &request.source, task)?;
    let request = &Request { source, scope, dry_run: request.dry_run };
    let (unpacked, mut report) =
        check::source(recovery, lock, name, &request.source, request, task)?;
    let (root, origin) = (&recovery.services.root, lock.area.memory().origin);
    report.files =
        select::by_home(&unpacked, root, name, &request.scope, &origin, &mut report.notes, task)?;
    if report.files.is_empty() {
        report.notes.push("Nothing has to be replaced.".to_owned());
        return Ok(report);
    }
    let profile = &*match recovery.profiles.get(name) {
        Err(error) if error.reason == Reason::ProfileNotFound => {
            report.creates_profile = true;
            if request.dry_run {
                return Ok(report);
            }
            delete::recreate_profile(&recovery.backups, name)?;
            recovery.profiles.get(name)?
        }
        profile => profile?,
    };
    let context = Context { recovery, profile, lock, task };
    report.notes.extend(check::profile(context, &unpacked, request.dry_run)?);
    if !request.dry_run {
        report.notes.extend(resume::make_way(context, &request.scope)?);
    }
    changes::describe(context, &unpacked, &mut report)?;
    if request.dry_run {
        return Ok(report);
    }

    // Copy and swap. From here on, a crash leaves a journal that the next start resumes.
    let purpose = format!("restoring {}", unpacked.name);
    let journal = Journal::begin(lock, name, purpose, Some(unpacked.folder.path()))?;
    let replaced = swap::run(context, journal)?;
    if !replaced.failures.is_empty() {
        let kept = replaced.backup.map(|id| format!(", and what it replaced is in backup {id}"));
        let message = format!(
            "{}. Everything else was restored{}",
            replaced.failures.join("; "),
            kept.unwrap_or_default()
        );
        return Err(Error::new(Reason::Conflict, message)
            .remedy("Stop what uses it, and restore it with `--only PATH`."));
    }
    let aside = |folder: &PathBuf| {
        format!("The credentials that were replaced are in {}.", folder.display())
    };
    report.notes.extend(replaced.credentials.iter().map(aside));
    report.replaced = Replaced { counts: replaced.counts.or(report.replaced.counts), ..replaced };
    report.notes.extend(report.cron_jobs.and_then(|_| recovery.cron.resting_note(profile)));
    Ok(report)
}

pub struct Request {
    pub source: Source,
    pub scope: Scope,
    pub dry_run: bool,
}

#[derive(Default)]
pub struct Restored {
    pub source: String,
    pub parts: Vec<Part>,
    /// What is replaced, by its path below the home.
    pub files: Vec<String>,
    pub restored: Counts,
    pub replaced: Replaced,
    pub cron_jobs: Option<u64>,
    pub job_changes: Vec<JobChange>,
    /// Only for [`Scope::Sessions`].
    pub sessions: Vec<RestoredSession>,
    pub creates_profile: bool,
    pub notes: Vec<String>,
}

/// One restore or repair of one profile.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub recovery: &'a Recovery,
    pub profile: &'a Profile,
    pub lock: &'a AreaLock,
    pub task: &'a BackupTask<'a>,
}

/// The parts that a restore or a repair works with.
pub struct Recovery {
    pub services: Arc<Services>,
    pub profiles: Arc<Profiles>,
    pub backups: Arc<Backups>,
    pub(crate) upkeep: Arc<Upkeep>,
    pub cron: Arc<Cron>,
    gateways: Arc<Gateways>,
}

impl Recovery {
    pub fn new(upkeep: &Arc<Upkeep>, cron: &Arc<Cron>, gateways: &Arc<Gateways>) -> Arc<Self> {
        Arc::new(Self {
            services: Arc::clone(&upkeep.services),
            profiles: Arc::clone(&upkeep.profiles),
            backups: Arc::clone(&upkeep.backups),
            upkeep: Arc::clone(upkeep),
            cron: Arc::clone(cron),
            gateways: Arc::clone(gateways),
        })
    }

    /// Resumes what a crash cut short. Call it before any client is served.
    pub fn start(&self) {
        unrepairable::raise_remembered(self);
        if !self.backups.area.has_leftovers() {
            return;
        }
        let task = &self.backups.task(&Task::quiet(&self.services.shutdown));
        match &self.backups.area.lock(task) {
            Ok(lock) => {
                for profile in &self.profiles.all() {
                    // A failure is a finding, and no reason to leave the other profiles unserved.
                    _ = resume::run(Context { recovery: self, profile, lock, task }, false);
                }
            }
            Err(error) => {
                tracing::error!(%error, "cannot clear what an interrupted backup or restore left")
            }
        }
    }
}
