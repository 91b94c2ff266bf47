//! What a [`Recorder`] does when its store commits, is replaced or closes. It runs under the write slot.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use base::{Error, Reason, Result, clock, files};
use parking_lot::MutexGuard;
use sessions::snapshot::{self, ALL_IDS};
use store::{Conn, Observer, Store, Touches};

use crate::queue::{Commit, GATHER};
use crate::recorder::{File, REWRITE_PATIENCE, Recorder, STAMP, random, unseen_at};
use crate::revision::Cause;

/// How long a commit that deletes a session waits for the log.
const DELETE_PATIENCE: Duration = Duration::from_secs(30);

impl Recorder {
    /// Has the log take in what a transaction is about to destroy. Only the deletion of a session with
    /// messages is refused if that fails: a turn may rewrite messages.
    fn record_first(&self, conn: &Conn, rewritten: &[String], removed: &[String]) -> Result<()> {
        let cancel = conn.revoked();
        _ = self.record_all(rewritten, REWRITE_PATIENCE, cancel);
        let outcome =
            self.record_all(removed, DELETE_PATIENCE, cancel).or_else(|error| match error.name() {
                "HISTORY_DAMAGED" => self.record_all(removed, DELETE_PATIENCE, cancel),
                _ => Err(error),
            });
        if let Err(error) = &outcome {
            tracing::warn!(profile = self.profile, %error, "the history cannot keep what is being deleted");
            self.report_failure(conn.store(), error);
        }
        let is_empty = |id: &str| {
            self.read(cancel, |store| snapshot::message_ids(store, id, ALL_IDS, 0))
                .is_ok_and(|ids| ids.is_empty())
        };
        for id in removed {
            let is_behind = self.queue.lock().is_behind(id);
            if is_behind && !is_empty(id) {
                // Hermes gives up on its store at certain words in an error, so the cause is left out.
                let hermesctl = conn.store().hermesctl();
                let message =
                    format!("session '{id}' was not deleted, because the trash cannot take it");
                return Err(Error::new(Reason::Conflict, message).named("TRASH_UNAVAILABLE").remedy(format!(
                    "`{hermesctl} doctor` says why. To delete it with no way back, pass --forever to \
                     `{hermesctl} sessions delete` or `prune`."
                )));
            }
        }
        Ok(())
    }
}

impl Observer for Recorder {
    fn committing(&self, conn: &Conn, touches: &Touches) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        let operation = conn.operation();
        let mut batch = operation.map(|operation| operation.id);
        let staged = snapshot::last_message_id(conn).and_then(|last_message_id| {
            let commits = touches.iter().map(|(id, &touch)| {
                let head = snapshot::bare_head(conn, id)?;
                let cause = Cause::of(operation, head.is_none());
                let batch = if head.is_none() { *batch.get_or_insert_with(random) } else { 0 };
                Ok((id.clone(), Commit { time: 0.0, cause, batch, touch, head, last_message_id }))
            });
            commits.collect::<Result<Vec<_>>>()
        });
        // In the middle of a migration, the tables can be in any state. `committed` then asks for a sweep.
        let staged = staged.unwrap_or_default();
        let (mut rewritten, mut removed) = (Vec::new(), Vec::new());
        let mut queue = self.queue.lock();
        queue.staged.clear();
        for (id, commit) in &staged {
            let list = match commit {
                Commit { cause, .. } if cause.keeps_no_copy() => continue,
                Commit { head: None, .. } => &mut removed,
                Commit { touch, .. } if touch.rewritten_from.is_some() => &mut rewritten,
                _ => continue,
            };
            list.extend(queue.is_behind(id).then(|| id.clone()));
        }
        if !rewritten.is_empty() || !removed.is_empty() {
            MutexGuard::unlocked(&mut queue, || self.record_first(conn, &rewritten, &removed))?;
        }
        queue.staged = staged;
        Ok(())
    }

    fn committed(&self) {
        if !self.is_on() {
            return;
        }
        let mut queue = self.queue.lock();
        let due = queue.due;
        let is_kept = !queue.staged.is_empty() && queue.commit(clock::now());
        let is_sooner = queue.due != due;
        drop(queue);
        if !is_kept {
            self.changed_unseen();
        } else if is_sooner {
            self.shared.wakeup.wake();
        }
    }

    fn replacing(&self) {
        // If it fails, the restore keeps a backup of what it replaces all the same.
        _ = self.record_waiting(DELETE_PATIENCE, &self.shared.services.shutdown);
    }

    fn changed_unseen(&self) {
        let Some(store) = self.store.upgrade() else { return };
        let (stamp, written_at) = stamp(&store);
        let mut queue = self.queue.lock();
        queue.set_unseen(Some(unseen_at(written_at)));
        let mut plan = self.plan.lock();
        plan.first_stamp = (!std::mem::replace(&mut plan.has_opened, true)).then_some(stamp);
        let soon = Instant::now() + GATHER;
        let due = plan.no_sweep_before.map_or(soon, |pause| pause.max(soon));
        plan.sweep.get_or_insert(due);
        plan.expiry.get_or_insert(soon);
        self.shared.wakeup.wake();
    }

    fn closed(&self) {
        let Some(mut file) = self.file.try_lock_for(REWRITE_PATIENCE) else { return };
        if let (File::Open(log), Some(store)) =
            (std::mem::replace(&mut *file, File::Closed), self.store.upgrade())
            && self.queue.lock().is_empty()
            && let Err(error) = log.set_note(STAMP, &stamp(&store).0)
        {
            tracing::debug!(profile = self.profile, %error, "the next start compares every session");
        }
    }
}

/// The identities, sizes and times of a store's files, and when it was last written.
fn stamp(store: &Store) -> (String, f64) {
    let (mut stamp, mut written_at) = (String::new(), 0.0_f64);
    for path in
        [store.path.clone(), store.sidecar("-wal")].iter().filter(|path| files::size(path) > 0)
    {
        if let Ok(file) = path.metadata() {
            // Unlike the time of modification, this one cannot be set back by a copy.
            let (seconds, nanoseconds) = (file.ctime(), file.ctime_nsec());
            stamp += &format!("{} {} {seconds}.{nanoseconds};", file.ino(), file.len());
            // SQLite sets the owner of a WAL whenever root opens it.
            let is_main = *path == store.path;
            let (seconds, nanoseconds) =
                if is_main { (seconds, nanoseconds) } else { (file.mtime(), file.mtime_nsec()) };
            written_at = written_at.max(seconds as f64 + nanoseconds as f64 / 1e9);
        }
    }
    (stamp, written_at.min(clock::now()))
}
