//! Puts a backup in the place of a profile's files. [`run`] goes through the steps:
//!
//! 1. [`check`] unpacks the backup, and refuses it if it is damaged or the profile cannot take it.
//! 2. [`copy`] keeps each file that is about to be replaced.
//! 3. [`swap`] replaces it. It asks for each copy itself, once it has stopped writes to that file,
//!    so that no write falls between the two.
//! 4. [`resume`] finishes what a crash cut short, from the plan in the [`journal`].
//!
//! A repair puts its salvaged file in place by the same steps.

pub(crate) mod check;
pub(crate) mod copy;
pub(crate) mod inherit;
pub(crate) mod journal;
pub(crate) mod resume;
pub(crate) mod salvage;
mod session;
pub(crate) mod swap;
pub(crate) mod unrepairable;

use std::sync::Arc;

use base::{Result, Services, Task};
use coordination::status::Gateways;
use cron::Cron;
use store::profiles::{Profile, Profiles};

pub use self::check::verify;
use self::journal::Journal;
use self::swap::Replaced;
use crate::backup::area::AreaLock;
use crate::backup::dbfile::Counts;
use crate::backup::{BackupTask, Backups, Part, Source};
use crate::upkeep::Upkeep;

pub fn run(
    recovery: &Recovery,
    profile: &Profile,
    request: &Request,
    task: &BackupTask,
) -> Result<Restored> {
    let lock = &recovery.backups.area.lock(task)?;
    let context = Context { recovery, profile, lock, task };

    let (unpacked, mut report) = check::source(context, request)?;
    if !request.dry_run {
        report.notes.extend(resume::make_way(context, &request.scope)?);
    }
    if let Scope::Session(id) = &request.scope {
        session::run(context, &unpacked, id, request.dry_run, &mut report)?;
        return Ok(report);
    }
    check::compare(context, &unpacked, &mut report)?;
    if request.dry_run {
        return Ok(report);
    }

    // From here on, a crash leaves a journal that the next start resumes.
    let purpose = format!("restoring {}", unpacked.name);
    let journal = Journal::begin(lock, &profile.name, purpose, Some(unpacked.folder.path()))?;
    let replaced = swap::run(context, journal)?;
    report.replaced = Replaced { counts: replaced.counts.or(report.replaced.counts), ..replaced };
    report.notes.extend(report.cron_jobs.and_then(|_| recovery.cron.resting_note(profile)));
    Ok(report)
}

pub struct Request {
    pub source: Source,
    pub scope: Scope,
    pub dry_run: bool,
}

pub enum Scope {
    Everything,
    Sessions,
    Cron,
    /// An id or its prefix.
    Session(String),
}

impl Scope {
    fn reads(&self, part: Part) -> bool {
        match self {
            Self::Everything => true,
            Self::Sessions | Self::Session(_) => part == Part::State,
            Self::Cron => part.is_cron(),
        }
    }

    fn replaces(&self, part: Part) -> bool {
        self.reads(part) && !matches!(self, Self::Session(_))
    }
}

#[derive(Default)]
pub struct Restored {
    pub source: String,
    pub parts: Vec<Part>,
    pub restored: Counts,
    pub replaced: Replaced,
    pub cron_jobs: Option<u64>,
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
    pub(crate) cron: Arc<Cron>,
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
