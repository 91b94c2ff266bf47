//! Backups of a profile's databases, cron jobs and files.
//!
//! `create` takes one, for `schedule`, `safety`, `once` or a user, and stores it in a `target`.
//! `catalog` finds backups again, and `source` unpacks and checks one for a restore. `inventory` finds
//! what a home has beside the owned databases, by `rules`. `changes` keeps the newest backup up to date.

pub(crate) mod admissions;
pub(crate) mod archive;
pub(crate) mod area;
pub(crate) mod catalog;
pub(crate) mod changes;
pub(crate) mod contents;
pub mod create;
pub(crate) mod dbfile;
pub mod delete;
pub(crate) mod examine;
mod findings;
pub(crate) mod foreign;
pub(crate) mod home_files;
mod inventory;
pub(crate) mod kept;
pub(crate) mod keys;
pub(crate) mod manifest;
pub(crate) mod masking;
mod names;
mod once;
pub(crate) mod owner;
pub(crate) mod part;
mod rotation;
pub(crate) mod rules;
pub mod safety;
mod schedule;
mod settings;
pub(crate) mod source;
pub(crate) mod stream;
pub mod survey;
pub(crate) mod target;
mod task;
pub mod unbridged;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use base::sys::Alarm;
use base::{Result, Services, Task};
use parking_lot::Mutex;
use rusqlite::Connection;
use store::checks;
use store::profiles::{Profile, Profiles};

use self::area::{Area, AreaLock};
pub use self::catalog::Catalog;
use self::create::{Outcome, Request, Subject};
pub use self::findings::{overdue, summary};
pub use self::keys::Recipient;
pub use self::manifest::Kind;
pub use self::once::once;
pub use self::part::Part;
pub use self::settings::{Address, Settings};
pub use self::source::Source;
pub use self::target::Stored;
pub use self::task::BackupTask;
use crate::clock::TrustedClock;

/// The backups of a running daemon.
pub struct Backups {
    pub services: Arc<Services>,
    pub profiles: Arc<Profiles>,
    pub area: Area,
    /// Retention and rotation go by this.
    pub(crate) clock: TrustedClock,
    settings: Mutex<Arc<Settings>>,
    /// Wakes the schedule's thread. It goes by the wall clock, which keeps running while a laptop sleeps.
    alarm: Alarm,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// By profile, when it was last backed up or found unchanged.
    checked_at: Mutex<HashMap<String, f64>>,
    /// Held while a safety copy is looked for and taken.
    safety: Mutex<()>,
    pub(crate) changes: changes::Sender,
}

impl Backups {
    pub fn new(profiles: &Arc<Profiles>, settings: &Arc<Settings>) -> Result<Arc<Self>> {
        let (thread, checked_at, safety) = Default::default();
        Ok(Arc::new(Self {
            services: Arc::clone(&profiles.services),
            profiles: Arc::clone(profiles),
            area: Area::of(&profiles.services.root),
            clock: TrustedClock::open(&profiles.services.root),
            settings: Mutex::new(Arc::clone(settings)),
            alarm: Alarm::new()?,
            thread,
            checked_at,
            safety,
            changes: changes::Sender::default(),
        }))
    }

    pub fn settings(&self) -> Arc<Settings> {
        Arc::clone(&self.settings.lock())
    }

    pub fn reload(&self, settings: &Arc<Settings>) {
        *self.settings.lock() = Arc::clone(settings);
        self.alarm.wake();
        self.changes.wake();
    }

    /// The time by which things are deleted for their age.
    pub fn trusted_now(&self) -> f64 {
        self.clock.now()
    }

    pub fn task<'a>(&self, task: &Task<'a>) -> BackupTask<'a> {
        BackupTask::new(&self.settings(), task)
    }

    /// The configured target, which is the local folder unless the settings name another.
    pub fn target(&self) -> Address {
        self.settings().target.clone().unwrap_or_else(|| self.area.address())
    }

    /// Backs a profile up. The sessions come from `state`, if that is given: a connection with an open snapshot.
    pub fn back_up(
        &self,
        profile: &Profile,
        state: Option<&Connection>,
        lock: &AreaLock,
        request: &Request,
        task: &BackupTask,
    ) -> Result<Outcome> {
        let snapshot = |part: &Part, to: &Path| {
            if let (Part::State, Some(conn)) = (part, state) {
                return dbfile::snapshot(conn, to, task);
            }
            // One that lies where the daemon may not own it can still be read.
            let Some(store) = part.store(profile)? else {
                return create::snapshot_unowned(
                    &self.services.root,
                    &profile.name,
                    part,
                    to,
                    task,
                );
            };
            store.damage().map_or(Ok(()), Err)?;
            let copy = || -> Result<()> {
                checks::long_read(&store, "taking a backup", task.cancel(), |conn| {
                    Ok(dbfile::snapshot(conn, to, task))
                })?
            };
            // A copy is cut short when the store is reopened.
            copy().or_else(|error| match error.reason {
                base::Reason::Unavailable => copy(),
                _ => Err(error),
            })
        };
        let subject = Subject {
            profile: &profile.name,
            home: &profile.home,
            clock: &self.clock,
            snapshot: &snapshot,
        };
        let is_followed = state.is_none() && task.settings.target.as_ref() == Some(&request.target);
        let position = is_followed.then(|| self.changes.position(&profile.name));
        let outcome = create::run(lock, &subject, request, task);
        position.inspect(|&position| self.changes.follow(&profile.name, &outcome, position));
        findings::record_faults(self, profile, lock, request.kind, &outcome, task);
        // A backup to somewhere else says nothing about the regular ones.
        if request.target == self.target() {
            findings::record(self, profile, &outcome);
        }
        outcome
    }

    fn checked_at(&self, profile: &str) -> f64 {
        self.checked_at.lock().get(profile).copied().unwrap_or(0.0)
    }
}
