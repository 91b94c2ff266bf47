//! Compares every session with the log, after the store may have changed unseen. The first sweep fills the log.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use base::{Cancel, Result, Task};
use sessions::snapshot;

use crate::compare::from_store;
use crate::recorder::{Recorder, is_unreadable};

/// A sweep is followed by a pause of this many times its length.
const PAUSE: u32 = 20;

const PATIENCE: Duration = Duration::from_secs(600);

impl Recorder {
    /// Returns once the log has all that the store had when it was called.
    pub fn catch_up(&self, task: &Task) -> Result<()> {
        self.record_commits(task.cancel())?;
        self.sweep(false, task)
    }

    /// The same, but only for which sessions have been deleted. It is quick even during the first fill.
    pub(crate) fn catch_up_with_deletions(&self, task: &Task) -> Result<()> {
        self.record_commits(task.cancel())?;
        self.sweep(true, task)
    }

    pub(crate) fn sweep_if_due(&self, cancel: &Cancel) -> Result<()> {
        let began = Instant::now();
        let due = self.plan.lock().sweep.take_if(|due| *due <= began);
        let Some(due) = due else { return Ok(()) };
        let outcome = self.sweep(false, &Task::quiet(cancel));
        let mut plan = self.plan.lock();
        let pause = Instant::now() + began.elapsed() * PAUSE;
        plan.no_sweep_before = Some(pause);
        plan.sweep = match &outcome {
            Err(error) if !is_unreadable(error) => Some(due),
            _ => plan.sweep.map(|next| next.max(pause)),
        };
        outcome
    }

    fn sweep(&self, only_deletions: bool, task: &Task) -> Result<()> {
        // Opening the log may show that the store is as it was left.
        self.with_log(|_| Ok(()))?;
        let Some(unseen) = self.queue.lock().unseen else { return Ok(()) };
        let mut logged = self.with_log(|log| {
            let mut select = log.conn.prepare("SELECT id FROM sessions WHERE state = 0")?;
            let ids = select.query_map([], |row| row.get(0))?;
            Ok(ids.collect::<Result<HashSet<String>, _>>()?)
        })?;
        let (stored, parked) = self.read(task.cancel(), |conn| {
            from_store(
                snapshot::session_ids(conn).and_then(|ids| Ok((ids, snapshot::parked_ids(conn)?))),
            )
        })?;
        // One that has come back unseen is not in the trash either.
        let (known, new): (Vec<_>, Vec<_>) = stored.into_iter().partition(|id| logged.remove(id));
        let mut ids: Vec<String> = logged.into_iter().chain(parked).collect();
        match only_deletions {
            true => self.with_log(|log| {
                for id in new {
                    ids.extend(log.entry(&id)?.map(|_| id));
                }
                Ok(())
            })?,
            false => ids.extend(new.into_iter().chain(known)),
        }
        let mut done = 0;
        while done < ids.len() {
            task.step("Bringing the history up to date", done as u64, ids.len() as u64)?;
            done += self.record_some(&ids[done..], PATIENCE, task.cancel())?;
            self.record_if_due(task.cancel())?;
        }
        let mut queue = self.queue.lock();
        if !only_deletions && queue.unseen == Some(unseen) {
            queue.set_unseen(None);
            drop(queue);
            base::sys::release_memory();
        }
        Ok(())
    }
}
