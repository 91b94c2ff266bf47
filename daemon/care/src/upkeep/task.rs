//! One long piece of upkeep. A store runs one at a time.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Error, Reason, Result, Task};
use parking_lot::Mutex;
use rusqlite::Connection;
use store::{SLICE, Store, Who};

use super::Upkeep;

/// How often a task that waits for another passes on that one's progress.
const PROGRESS_CHECK: Duration = Duration::from_millis(100);

/// The longest that a task waits for another.
const LOCK_WAIT: Duration = Duration::from_secs(6 * 3600);

/// Held by the task that runs on a store, with its latest report.
#[derive(Default)]
pub struct TaskLock {
    held: Mutex<()>,
    progress: Mutex<Option<(&'static str, u64, u64)>>,
}

pub struct UpkeepTask<'a> {
    pub upkeep: &'a Arc<Upkeep>,
    pub store: &'a Arc<Store>,
    task: &'a Task<'a>,
    what: &'static str,
    lock: &'a TaskLock,
}

/// Runs `work` once no other upkeep runs on the store. `what` names it to the writes that wait for it.
pub fn run<T>(
    upkeep: &Arc<Upkeep>,
    store: &Arc<Store>,
    what: &'static str,
    task: &Task,
    work: impl FnOnce(&UpkeepTask<'_>) -> Result<T>,
) -> Result<T> {
    let background = upkeep.background(store);
    let (lock, started) = (&background.task_lock, Instant::now());
    let _held = loop {
        if let Some(held) = lock.held.try_lock_for(PROGRESS_CHECK) {
            break held;
        }
        if started.elapsed() > LOCK_WAIT {
            let message = format!("{}: other upkeep is still running", store.name);
            return Err(Error::new(Reason::Busy, message));
        }
        let (step, done, total) =
            lock.progress.lock().unwrap_or(("Waiting for other upkeep", 0, 0));
        task.step(step, done, total)?;
    };
    let result = work(&UpkeepTask { upkeep, store, task, what, lock });
    *lock.progress.lock() = None;
    result
}

impl<'a> Deref for UpkeepTask<'a> {
    type Target = Task<'a>;

    fn deref(&self) -> &Task<'a> {
        self.task
    }
}

impl UpkeepTask<'_> {
    pub fn report(&self, step: &'static str, done: u64, total: u64) {
        *self.lock.progress.lock() = Some((step, done, total));
        self.task.report(step, done, total);
    }

    pub fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        self.store.read(self.cancel(), |conn| Ok(query(conn)?))
    }

    /// [`Store::write_slice`]. `work` is told how long it may take.
    pub fn slice<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection, Duration) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let who = Who::daemon(self.what).until(self.cancel());
        let value = self.store.write_slice(who, move |conn| Ok(work(conn, SLICE)?))?;
        self.store.wipe_again();
        Ok(value)
    }
}
