//! One profile's session leases.
//!
//! The file is the truth, since a Hermes without the bridge may write it too. Every change is made
//! under Hermes's own lock on it, which is what makes a limit hold across all writers.

use std::sync::Arc;
use std::time::Duration;

use base::watch::Op;
use base::{Error, Reason, Result};
use parking_lot::{Mutex, MutexGuard};
use store::profiles::Profile;

use super::file::{Contents, LeaseFile, WAIT};
use super::lease::{Entry, Lease};
use crate::Worker;
use crate::context::ProfileContext;
use crate::holder::Liveness;

pub struct Registry {
    pub(super) context: ProfileContext,
    file: LeaseFile,
    /// Held over each use of the file, and taken after the file's lock.
    in_use: Mutex<()>,
    /// The leases when the file was last looked at. Never held over I/O.
    seen: Mutex<Vec<Lease>>,
}

/// The entries of the file that have not ended, each with its lease.
pub type Held = Vec<(Entry, Lease)>;

impl Worker for Registry {
    fn profile(&self) -> &Arc<Profile> {
        &self.context.profile
    }

    fn stop(&self) {
        self.context.stopped.cancel();
    }
}

impl Registry {
    pub(super) fn new(profile: &Arc<Profile>) -> Self {
        let (context, file) = (ProfileContext::new(profile), LeaseFile::of(&profile.home));
        Self { context, file, in_use: Mutex::default(), seen: Mutex::default() }
    }

    /// Answers from memory.
    pub fn leases(&self) -> Vec<Lease> {
        self.seen.lock().clone()
    }

    /// Looks at the file and the processes again. Returns whether the file lists a lease that has ended.
    pub fn refresh(&self) -> Result<bool> {
        let _in_use = self.use_file()?;
        let entries = self.read()?.entries;
        Ok(self.observe(&entries) < entries.len())
    }

    /// Applies `change` to the leases that have not ended. The file is on disk when this returns.
    pub fn edit<T>(&self, change: impl FnOnce(&mut Held) -> Result<T>) -> Result<T> {
        let _lock = self.file.lock()?;
        let _in_use = self.use_file()?;
        let Contents { entries: before, rest } = self.read()?;
        let earlier = self.leases();
        let mut held = before
            .iter()
            .filter_map(|entry| Some((entry.clone(), Lease::of(entry, &earlier)?)))
            .collect();
        let outcome = change(&mut held)?;
        let contents =
            Contents { entries: held.into_iter().map(|(entry, _)| entry).collect(), rest };
        if contents.entries != before {
            self.file.write(&contents)?;
        }
        self.observe(&contents.entries);
        Ok(outcome)
    }

    /// Stores `entries` for a caller that holds the file's lock.
    pub fn replace(&self, entries: Vec<Entry>) -> Result<()> {
        let _lock_if_free = self.file.lock_within(Duration::ZERO)?;
        let _in_use = self.use_file()?;
        // Hermes 0.19 writes over a file that it cannot parse.
        let before = self.file.read().ok();
        let unchanged = before.as_ref().is_some_and(|before| before.entries == entries);
        let contents = Contents { entries, ..before.unwrap_or_default() };
        if !unchanged {
            self.file.write(&contents)?;
        }
        self.observe(&contents.entries);
        Ok(())
    }

    fn use_file(&self) -> Result<MutexGuard<'_, ()>> {
        self.in_use.try_lock_for(WAIT).ok_or_else(|| {
            Error::new(
                Reason::Busy,
                format!("the disk is slow to answer for {}", self.file.path.display()),
            )
            .remedy("Check the disk, then try again.")
        })
    }

    fn read(&self) -> Result<Contents> {
        let read = self.file.read();
        self.context.warn(
            "leases_unreadable",
            read.as_ref().err().map(|error| (error.to_string(), error.what_to_do())),
        );
        read
    }

    /// Takes in the file's entries, tells watchers what changed, and counts the leases that last.
    fn observe(&self, entries: &[Entry]) -> usize {
        let before = self.leases();
        let now: Vec<_> = entries.iter().filter_map(|entry| Lease::of(entry, &before)).collect();
        let count = now.len();
        if now == before {
            return count;
        }
        let ended = before
            .iter()
            .filter(|old| !now.iter().any(|lease| lease.id == old.id))
            .map(|old| (Op::Deleted, old));
        let begun =
            now.iter().filter_map(|lease| match before.iter().find(|old| old.id == lease.id) {
                None => Some((Op::Created, lease)),
                Some(old) => (old != lease).then_some((Op::Updated, lease)),
            });
        let changes: Vec<_> = ended.chain(begun).map(|(op, lease)| lease.change(op)).collect();
        let unseen = now.iter().filter(|lease| lease.liveness == Liveness::Unknown).count();
        *self.seen.lock() = now;
        self.context.publish(changes);
        self.context.changed.notify_one();

        let message = format!(
            "{unseen} of the session leases belong to processes in another pid namespace, whose exit the daemon cannot see"
        );
        let remedy = "Run hermesd in Hermes's pid namespace. Free a lease that was left behind with `hermesctl leases release`.";
        self.context.warn("lease_holder_unseen", (unseen > 0).then_some((message, remedy)));
        count
    }
}
