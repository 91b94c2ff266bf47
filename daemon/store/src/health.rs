//! When a store counts as damaged, and what its errors tell the user.

use std::cell::Cell;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use base::findings::Severity;
use base::{Error, Reason, Result};
use format::newer_schema;
use rusqlite::OpenFlags;

use crate::markers::Marker;
use crate::opener::open_plain;
use crate::rescue::is_sound;
use crate::stamp::Stamp;
use crate::{Store, temporary, vfs};

pub const DAMAGED: &str = "store_damaged";
const NEWER_SCHEMA: &str = "schema_newer";
const DISK_FULL: &str = "disk_full";
const WRITES_FAILED: &str = "writes_failed";

thread_local! {
    /// Triage reads the store, and must not be started again by what it finds.
    static IN_TRIAGE: Cell<bool> = const { Cell::new(false) };
}

/// For reads by a thread that holds the write slot, for which triage would wait without end.
pub fn without_triage<T>(read: impl FnOnce() -> T) -> T {
    let outer = IN_TRIAGE.replace(true);
    let outcome = read();
    IN_TRIAGE.set(outer);
    outcome
}

impl Store {
    /// The error that writes get while the store is damaged.
    pub fn damage(&self) -> Option<Error> {
        self.damage.lock().clone()
    }

    /// Stops writes until the store is reopened, which a restart of the daemon does not count as.
    /// The first cause stands.
    pub fn mark_damaged(&self, cause: Error) {
        let record = format!("{:?}\n{}", Stamp::at(&self.path), cause.message);
        if self.stop_writes(cause)
            && let Err(error) = self.mark_with(Marker::Damaged, &record)
        {
            tracing::warn!(store = self.name, %error, "cannot record the damage");
        }
    }

    /// Returns false if they were stopped already.
    fn stop_writes(&self, cause: Error) -> bool {
        let cause = self.explain(cause);
        let mut damage = self.damage.lock();
        let first = damage.is_none();
        if first {
            self.report_damage(&cause);
            *damage = Some(cause);
        }
        first
    }

    pub(super) fn clear_damage(&self) {
        *self.damage.lock() = None;
        self.unmark(Marker::Damaged);
        self.services.findings.clear(DAMAGED, &self.name);
    }

    /// While the store is not open: the damage that was found earlier, perhaps by another run of the
    /// daemon, unless the file has changed since and now passes a check.
    pub(super) fn recall_damage(&self) -> Option<Error> {
        let record = fs::read_to_string(self.marker(Marker::Damaged)).ok()?;
        let (then, message) = record.split_once('\n')?;
        let now = Stamp::at(&self.path);
        let mended = || {
            open_plain(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)
                .is_ok_and(|conn| is_sound(&conn))
        };
        (now.is_some() && (then == format!("{now:?}") || !mended()))
            .then(|| Error::new(Reason::StoreDamaged, message))
    }

    pub(super) fn report_damage(&self, cause: &Error) {
        let what =
            cause.message.strip_prefix(&format!("{}: ", self.name)).unwrap_or(&cause.message);
        let finding = self.finding(DAMAGED, Severity::Error, format!("{what}; writes are refused"));
        self.services.findings.raise(finding.remedy(cause.what_to_do()));
    }

    pub(super) fn sync_failed(&self, cause: &Error) {
        tracing::error!(store = self.name, %cause, "a sync failed");
        let remedy = "Check the storage device and free space, then restart the daemon.";
        self.stop_writes(
            Error::new(Reason::StoreDamaged, "a sync to storage failed").remedy(remedy),
        );
    }

    /// Draws the consequences of an error from this store. Call it without the write slot.
    /// Returns true if the cause has been removed and the write is worth another try.
    pub fn observe(self: &Arc<Self>, error: &Error) -> bool {
        if error.sqlite_code.is_none() {
            return false;
        }
        match error.reason {
            Reason::StoreDamaged | Reason::IndexDamaged | Reason::NotADatabase => {
                return self.triage();
            }
            Reason::OutcomeUnknown => self.sync_failed(error),
            Reason::DiskFull => self.report_full_disk(error),
            _ => {}
        }
        false
    }

    /// Records that a client's write failed through no fault of its own. Hermes logs that and goes
    /// on, so its user may not know that a turn is missing. A full disk has its own finding.
    pub fn report_refusal(&self, error: &Error) {
        let (severity, why) = match error.reason {
            Reason::StoreDamaged | Reason::NotADatabase => {
                (Severity::Warning, "the store was damaged")
            }
            Reason::Busy => (Severity::Warning, "another writer kept them waiting too long"),
            Reason::Io | Reason::ReadOnly => (Severity::Error, "its files could not be written"),
            _ => return,
        };
        let finding = self.finding(WRITES_FAILED, severity, format!("writes failed because {why}"));
        let remedy = "Turns from that time may be missing; Hermes's `logs/errors.log` names them.";
        self.services.findings.raise(finding.remedy(remedy).until_dismissed());
        self.keeper.after_next_write_clear(WRITES_FAILED);
    }

    fn report_full_disk(&self, error: &Error) {
        let (message, remedy) = match vfs::recently_full() {
            None if error.sqlite_code == Some(rusqlite::ffi::SQLITE_FULL) => return,
            Some(vfs::Role::Temporary) => (
                format!(
                    "a statement failed because the folder for temporary files, {}, is full",
                    temporary::folder().display()
                ),
                temporary::REMEDY.to_owned(),
            ),
            _ => ("a write failed because the disk is full".to_owned(), error.what_to_do().into()),
        };
        let finding = self.finding(DISK_FULL, Severity::Error, message);
        self.services.findings.raise(finding.remedy(remedy).until_dismissed());
        self.keeper.after_next_write_clear(DISK_FULL);
        // That lets the WAL be reused, which may be all that is needed.
        self.keeper.checkpoint_now();
    }

    /// For a reader that met corruption and does not want to wait for the verdict. Returns at once.
    pub fn request_triage(self: &Arc<Self>) {
        self.env.hooks.get().inspect(|hooks| hooks.request_triage(self));
    }

    fn triage(self: &Arc<Self>) -> bool {
        if self.damage().is_some() || IN_TRIAGE.replace(true) {
            return false;
        }
        let cured = self.env.hooks.get().is_some_and(|hooks| hooks.triage(self));
        IN_TRIAGE.set(false);
        cured
    }

    /// Names the store in an error about its files, and makes the remedy fit its profile.
    pub(super) fn explain(&self, error: Error) -> Error {
        use Reason::{Busy, DiskFull, IndexDamaged, Io, NotADatabase, ReadOnly, StoreDamaged};
        let about_files = matches!(
            error.reason,
            DiskFull | IndexDamaged | Io | NotADatabase | ReadOnly | StoreDamaged
        );
        let mut error = match error.reason {
            Busy if error.sqlite_code.is_some() => {
                error.context("another writer, outside the daemon, has the store")
            }
            // The check that this error set off knows what is damaged.
            StoreDamaged
                if error.sqlite_code.is_some()
                    && let Some(damage) = self.damage() =>
            {
                damage
            }
            _ if about_files && !error.message.contains(&self.name) => error.context(&self.name),
            _ => error,
        };
        if about_files && !error.what_to_do().contains("hermesctl -p ") {
            let remedy =
                error.what_to_do().replace("`hermesctl", &format!("`{}", self.hermesctl()));
            error = error.remedy(remedy);
        }
        error
    }

    /// For how long the writer or its sync has been stuck. A busy writer is not stuck.
    pub fn stalled_for(&self) -> Duration {
        let syncer = self.lifecycle.peek(|live| Arc::clone(&live.syncer));
        self.gate.stalled_for().max(syncer.map_or(Duration::ZERO, |syncer| syncer.stalled_for()))
    }

    /// Whether Hermes has migrated the store past what the daemon knows, so that the daemon must leave it
    /// as it is. Keeps the finding up to date.
    pub fn has_newer_schema(self: &Arc<Self>) -> Result<bool> {
        let Some(version) = self.read(&self.services.shutdown, newer_schema::unknown_version)?
        else {
            self.services.findings.clear(NEWER_SCHEMA, &self.name);
            return Ok(false);
        };
        let message = format!(
            "{}. Turns are saved and backups taken, but its retention, clean-up and index upkeep are off",
            newer_schema::describe(version)
        );
        let remedy = "Upgrade hermesd. Until then, delete and prune with `hermes sessions`.";
        self.services
            .findings
            .raise(self.finding(NEWER_SCHEMA, Severity::Warning, message).remedy(remedy));
        Ok(true)
    }
}
