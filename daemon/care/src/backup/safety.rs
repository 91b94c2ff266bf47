//! Backups that nobody asked for, taken before a migration and before a rule deletes conversations.
//!
//! They are local whatever the target is, so that they need no network.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::findings::Severity;
use base::{Cancel, Error, Reason, Result, Task, clock, files};
use format::schema;
use rusqlite::Connection;
use store::{JournalMode, Store};

use super::create::{Outcome, Request};
use super::manifest::{Kind, LastMessage, Manifest};
use super::owner::Owner;
use super::settings::Address;
use super::{BackupTask, Backups};

/// The bridge shows its message to the user of a Hermes that waits.
const UNDER_WAY: &str = "backing_up_first";
const MIGRATED_WITHOUT: &str = "migrated_without_backup";

/// Changes that start from one schema version within this many seconds are one migration.
const ONE_MIGRATION: f64 = 3600.0;
/// No backup older than this many seconds is relied on.
const RECENT: f64 = 7.0 * 86400.0;

/// How long a backup, restore or repair that is already running may hold this one up. It may hang on a remote target.
const LOCK_WAIT: Duration = Duration::from_secs(600);
const CANCEL_CHECK: Duration = Duration::from_millis(100);

/// The id of the backup to go back to, or None if `backup.safety_copies` is off.
pub type SafetyCopy = Result<Option<String>>;

/// The store that is about to be changed, and the caller that waits to change it.
pub struct Safety<'a> {
    pub backups: &'a Backups,
    pub store: &'a Arc<Store>,
    pub cancel: &'a Cancel,
    pub holds_slot: bool,
}

/// What a backup is wanted for.
struct Need<'a> {
    kind: Kind,
    /// Such as "before a migration".
    label: String,
    /// Whether a backup that exists will do.
    is_met_by: &'a dyn Fn(&Manifest) -> Result<bool>,
    /// Whether one in the configured target can.
    in_target_too: bool,
    /// The store as it was, if the change could not be held up.
    snapshot: Option<&'a Connection>,
}

impl Safety<'_> {
    /// Returns whether the store holds anything. The migration goes on without a backup if none can
    /// be taken: until it is over, the new Hermes saves nothing. One that has begun already
    /// comes with a `snapshot` of the sessions from before it.
    pub fn before_migration(&self, snapshot: Option<&Connection>) -> Result<bool> {
        let kind = self.store.kind;
        let look = |conn: &Connection| -> Result<(bool, i64)> {
            Ok((has_data(conn, kind)?, schema::version(conn).unwrap_or(0)))
        };
        let (has_data, version) = match snapshot {
            Some(conn) => look(conn),
            None => self.store.read(self.cancel, look),
        }?;
        if !has_data {
            return Ok(false);
        }
        let is_met_by = |manifest: &Manifest| -> Result<bool> {
            // The lesser databases are not worth a copy of the sessions of their own.
            Ok(kind != store::Kind::State
                || manifest.is(Kind::PreMigration)
                    && manifest.schema_version == version
                    && clock::now() - manifest.created_at < ONE_MIGRATION)
        };
        let label = match kind {
            store::Kind::State => format!("before a migration from schema {version}"),
            _ => format!("before a migration of {}", self.store.name),
        };
        let need = Need {
            kind: Kind::PreMigration,
            label,
            is_met_by: &is_met_by,
            in_target_too: false,
            snapshot,
        };
        let why = match self.find_or_take(&need) {
            Ok(Some(_)) => return Ok(true),
            Err(error) if error.reason == Reason::Cancelled => return Err(error),
            copy => why_not(&copy),
        };
        let hermesctl = self.store.hermesctl();
        let message = format!("a client migrated it without a backup first, because {why}");
        let remedy = format!(
            "Nothing is known to be lost, but only an earlier backup (`{hermesctl} backup list`) can undo \
             the migration. Remove the cause, then run `{hermesctl} backup create`."
        );
        let finding = self.store.finding(MIGRATED_WITHOUT, Severity::Warning, message);
        self.backups.services.findings.raise(finding.remedy(remedy).until_dismissed());
        Ok(true)
    }

    /// Finds or takes a backup that has every message up to `last_id`. If it has to be `lasting`,
    /// it is one that rotation leaves alone for weeks.
    pub fn before_deletion(&self, rule: &str, last_id: i64, lasting: bool) -> SafetyCopy {
        let is_met_by = |manifest: &Manifest| -> Result<bool> {
            if lasting && !manifest.is_safety_copy() {
                return Ok(false);
            }
            // Ids only rise. The store that has the backup's last message is the one it was taken of.
            let Some(last) = manifest.last_message else { return Ok(last_id == 0) };
            let same_store =
                || self.store.read(self.cancel, |conn| LastMessage::up_to(conn, last.id));
            Ok(last.id >= last_id && same_store()? == Some(last))
        };
        let label = format!("before {rule} deletes sessions");
        self.find_or_take(&Need {
            kind: Kind::PreDelete,
            label,
            is_met_by: &is_met_by,
            in_target_too: !lasting,
            snapshot: None,
        })
    }

    fn find_or_take(&self, need: &Need) -> SafetyCopy {
        let (backups, store, settings) = (self.backups, self.store, self.backups.settings());
        if !settings.safety_copies {
            return Ok(None);
        }
        let task = BackupTask::new(&settings, &Task::quiet(self.cancel));
        // With a rollback journal, a backup needs the write slot for itself.
        if self.holds_slot && store.info().journal_mode == Some(JournalMode::Delete) {
            let refusal = "the change came in the middle of a transaction, with a rollback journal";
            return self.find(need, &task)?.map(Some).ok_or(Error::new(Reason::Busy, refusal));
        }
        // Of several clients that start together, the first takes the backup and the others find it.
        let since = Instant::now();
        let _alone = loop {
            match backups.safety.try_lock_for(CANCEL_CHECK) {
                Some(guard) => break guard,
                None if self.cancel.is_cancelled() => return Err(Error::cancelled()),
                // That one may be waiting for the slot.
                None if self.holds_slot && since.elapsed() >= LOCK_WAIT => return Err(held_up()),
                None => {}
            }
        };
        if let Some(id) = self.find(need, &task)? {
            return Ok(Some(id));
        }
        // Nobody waits for this one.
        if need.snapshot.is_some() {
            return self.take(need, &task);
        }
        let message = format!(
            "taking a backup ({}) {}; that goes on when the backup is done",
            files::size_text(store.info().size_bytes),
            need.label
        );
        backups
            .services
            .findings
            .raise(store.finding(UNDER_WAY, Severity::Info, message).remedy("Wait."));
        let copy = self.take(need, &task);
        backups.services.findings.clear(UNDER_WAY, &store.name);
        copy
    }

    fn find(&self, need: &Need, task: &BackupTask) -> SafetyCopy {
        let area = &self.backups.area;
        let owner = Owner::of(area, &self.store.profile);
        let look_in = |address: &Address| -> SafetyCopy {
            for stored in owner.list(address, &task.settings)? {
                if let Some(manifest) = stored.manifest()
                    && owner.took(&stored)
                    && (0.0..RECENT).contains(&(clock::now() - manifest.created_at))
                    // A ledger or shared state that the backup lacks is newer than it, and holds little.
                    && (matches!(self.store.kind, store::Kind::Ledger | store::Kind::Shared)
                        || manifest.files.iter().any(|file| file.path == self.store.id.path()))
                    && (need.is_met_by)(manifest)?
                    && stored.is_whole(task)?
                {
                    return Ok(Some(stored.id));
                }
            }
            Ok(None)
        };
        // A target that cannot be read has no backup to rely on.
        let target = task.settings.target.as_ref().filter(|_| need.in_target_too);
        Ok(look_in(&area.address())?.or_else(|| look_in(target?).ok()?))
    }

    fn take(&self, need: &Need, task: &BackupTask) -> SafetyCopy {
        let (area, waiting, since) =
            (&self.backups.area, self.cancel.child_token(), Instant::now());
        let give_up = |_: &str, _, _| {
            if since.elapsed() >= LOCK_WAIT {
                waiting.cancel();
            }
        };
        let lock = match area.lock(&BackupTask::new(&task.settings, &Task::new(&waiting, &give_up)))
        {
            Err(_) if waiting.is_cancelled() && !self.cancel.is_cancelled() => Err(held_up()),
            lock => lock,
        }?;
        let request = Request {
            kind: need.kind,
            label: need.label.clone(),
            target: area.address(),
            recipients: task.settings.recipients.clone(),
            if_changed: false,
        };
        let profile = self.backups.profiles.get(&self.store.profile)?;
        match self.backups.back_up(&profile, need.snapshot, &lock, &request, task)? {
            Outcome::Created { backup, .. } | Outcome::Unchanged(backup) => {
                tracing::info!(store = self.store.name, id = backup.id, "backed up {}", need.label);
                Ok(Some(backup.id))
            }
            Outcome::Empty => Err(Error::new(Reason::NotFound, "the store has gone")),
        }
    }
}

fn held_up() -> Error {
    Error::new(Reason::Busy, "another backup, restore or repair did not end")
}

/// Why there is no backup.
pub fn why_not(copy: &SafetyCopy) -> String {
    match copy {
        Err(error) => format!("none could be taken: {error}"),
        Ok(_) => "backup.safety_copies is off".to_owned(),
    }
}

/// Whether there is more than the rows with which a new database starts.
fn has_data(conn: &Connection, kind: store::Kind) -> Result<bool> {
    let which = match kind {
        store::Kind::State => "name IN ('sessions', 'messages')",
        _ => "name NOT IN ('state_meta', 'schema_version') AND name NOT LIKE 'sqlite%'",
    };
    let mut tables = conn.prepare(&format!(
        "SELECT format('SELECT 1 FROM \"%w\"', name) FROM sqlite_master WHERE type = 'table' AND {which}"
    ))?;
    for query in tables.query_map([], |row| row.get::<_, String>(0))? {
        if conn.prepare(&query?)?.exists([])? {
            return Ok(true);
        }
    }
    Ok(false)
}
