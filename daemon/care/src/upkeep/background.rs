//! The background upkeep of one store. Its thread exists only while there is something to do, or a
//! time to wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::findings::Severity;
use base::{Error, Reason, Result, Task, wakeup};
use format::fts::gap::Gap;
use format::fts::{self, Condition, Index, Layout};
use format::integrity::Depth;
use parking_lot::{Condvar, Mutex};
use store::{Store, checks};

use super::retention::Retention;
use super::task::{self, TaskLock, UpkeepTask};
use super::usage::Pages;
use super::{Chore, Upkeep, damage, rebuild, shrink};

const FAILING: &str = "upkeep_failing";

/// When work that failed, as on a full disk, is tried again. The wait doubles each time.
const FIRST_RETRY: Duration = Duration::from_secs(15);
const LAST_RETRY: Duration = Duration::from_secs(3600);

/// Changed messages between two merges.
const MERGE_AFTER: u64 = 256;

/// How long after the last delete its space is given back.
const RECLAIM_AFTER: Duration = Duration::from_secs(10);
/// A store counts as quiet this long after its last change. It is also the wait for another try at that.
const QUIET_AFTER: Duration = Duration::from_secs(300);

/// A multimodal message of this size has an attachment in it.
const ATTACHMENT_BYTES: i64 = 32 << 10;

pub struct Background {
    pub store: Arc<Store>,
    pub task_lock: TaskLock,
    /// When damaged indexes were replaced. Held during triage.
    pub cures: Mutex<Vec<Instant>>,
    agenda: Mutex<Agenda>,
    changed: Condvar,
    notes: Mutex<Notes>,
}

/// What has been asked for, and what is planned.
#[derive(Default)]
struct Agenda {
    now: BTreeSet<Chore>,
    later: Vec<(Instant, Chore)>,
    has_thread: bool,
    changes: u64,
    changed_at: Option<Instant>,
}

/// What the thread remembers between chores.
#[derive(Default)]
struct Notes {
    retention: Retention,
    /// The last message that was looked at for attachments.
    last_message: Option<i64>,
    /// The chores that failed last time, each with the wait before its next try.
    failing: BTreeMap<Chore, Duration>,
}

impl Background {
    pub fn new(store: &Arc<Store>) -> Self {
        let (task_lock, cures, agenda, changed, notes) = Default::default();
        Self { store: Arc::clone(store), task_lock, cures, agenda, changed, notes }
    }

    pub(super) fn request(self: &Arc<Self>, upkeep: &Arc<Upkeep>, chore: Chore) {
        let mut agenda = self.agenda.lock();
        agenda.now.insert(chore);
        self.changed.notify_one();
        if !agenda.has_thread {
            let (background, upkeep) = (Arc::clone(self), Arc::clone(upkeep));
            match wakeup::spawn("upkeep", move || background.work(&upkeep)) {
                Ok(_) => agenda.has_thread = true,
                Err(error) => {
                    tracing::warn!(store = self.store.name, %error, "upkeep cannot start")
                }
            }
        }
    }

    /// Notes that this many messages were added, changed or deleted.
    pub fn saw_changes(self: &Arc<Self>, upkeep: &Arc<Upkeep>, messages: u64, any_deleted: bool) {
        if any_deleted {
            self.schedule(Chore::Reclaim, Some(RECLAIM_AFTER));
        }
        let merge = {
            let mut agenda = self.agenda.lock();
            agenda.changes += messages;
            agenda.changed_at = Some(Instant::now());
            agenda.changes >= MERGE_AFTER && std::mem::take(&mut agenda.changes) > 0
        };
        self.request(upkeep, Chore::Inspect);
        self.request(upkeep, Chore::Retain);
        if merge {
            self.request(upkeep, Chore::Merge);
        }
    }

    /// Has the rules read and applied afresh, and work that failed tried again.
    pub fn reconsider(self: &Arc<Self>, upkeep: &Arc<Upkeep>) {
        self.agenda.lock().later.retain(|(_, chore)| *chore == Chore::Reclaim);
        [Chore::Reconsider, Chore::Inspect, Chore::Retain]
            .into_iter()
            .for_each(|chore| self.request(upkeep, chore));
    }

    /// Makes a sleeping thread notice that the store or the daemon has stopped.
    pub fn wake(&self) {
        let _agenda = self.agenda.lock();
        self.changed.notify_one();
    }

    fn work(&self, upkeep: &Arc<Upkeep>) {
        while let Some(chore) = self.next(upkeep) {
            let failed = self.notes.lock().failing.contains_key(&chore);
            let waits =
                failed && self.agenda.lock().later.iter().any(|&(_, planned)| planned == chore);
            if waits || self.store.info().problem.is_some() {
                continue;
            }
            let result = panic::catch_unwind(AssertUnwindSafe(|| self.perform(upkeep, chore)))
                .unwrap_or_else(|_| Err(Error::internal("its thread panicked")));
            let mut notes = self.notes.lock();
            match result {
                Ok(()) => {
                    if notes.failing.remove(&chore).is_some() && notes.failing.is_empty() {
                        upkeep.services.findings.clear(FAILING, &self.store.name);
                    }
                }
                // Reopening a store announces it, which brings upkeep back.
                Err(error) if matches!(error.reason, Reason::Cancelled | Reason::Unavailable) => {}
                Err(_) if self.store.info().problem.is_some() => {}
                Err(error) => {
                    let finding = self.store.finding(
                        FAILING,
                        Severity::Warning,
                        format!("upkeep failed: {error}"),
                    );
                    upkeep.services.findings.raise(finding.remedy(error.what_to_do()));
                    let wait = notes
                        .failing
                        .entry(chore)
                        .and_modify(|wait| *wait = (*wait * 2).min(LAST_RETRY));
                    self.schedule(chore, Some(*wait.or_insert(FIRST_RETRY)));
                }
            }
        }
    }

    fn schedule(&self, chore: Chore, after: Option<Duration>) {
        let mut agenda = self.agenda.lock();
        agenda.later.retain(|&(_, planned)| planned != chore);
        agenda.later.extend(
            after.and_then(|after| Instant::now().checked_add(after)).map(|time| (time, chore)),
        );
    }

    fn next(&self, upkeep: &Upkeep) -> Option<Chore> {
        let mut agenda = self.agenda.lock();
        while !upkeep.services.shutdown.is_cancelled() && !self.store.is_closed() {
            let due: Vec<_> =
                agenda.later.extract_if(.., |&mut (time, _)| time <= Instant::now()).collect();
            agenda.now.extend(due.into_iter().map(|(_, chore)| chore));
            if let Some(chore) = agenda.now.pop_first() {
                return Some(chore);
            }
            let Some(&(time, _)) = agenda.later.iter().min() else { break };
            self.changed.wait_until(&mut agenda, time);
        }
        agenda.has_thread = false;
        None
    }

    fn perform(&self, upkeep: &Arc<Upkeep>, chore: Chore) -> Result<()> {
        let (store, cancel) = (&self.store, &upkeep.services.shutdown);
        let run = |what, work: &dyn Fn(&UpkeepTask<'_>) -> Result<()>| {
            task::run(upkeep, store, what, &Task::quiet(cancel), work)
        };
        match chore {
            Chore::Inspect | Chore::Merge | Chore::Retain | Chore::Reclaim
                if store.has_newer_schema()? =>
            {
                Ok(())
            }
            Chore::Reconsider => {
                self.notes.lock().retention = Retention::default();
                // The daemon may have stopped before it gave the space of a delete back.
                let is_planned =
                    self.agenda.lock().later.iter().any(|(_, it)| *it == Chore::Reclaim);
                if !is_planned
                    && store
                        .read(cancel, |conn| Ok(Pages::of(conn)?))
                        .is_ok_and(|it| shrink::is_worth_reclaiming(&it))
                {
                    self.schedule(Chore::Reclaim, Some(QUIET_AFTER));
                }
                Ok(())
            }
            Chore::Triage => {
                damage::triage(upkeep, store);
                Ok(())
            }
            Chore::Check => checks::check_for_damage(store, Depth::Full, cancel),
            Chore::Inspect => run(rebuild::WHAT, &|task| self.inspect(task)),
            Chore::Merge => run("an index merge", &rebuild::tidy),
            Chore::Reclaim => run("giving space back", &|task| {
                let is_quiet =
                    self.agenda.lock().changed_at.is_none_or(|at| at.elapsed() >= QUIET_AFTER);
                if !shrink::reclaim(task, is_quiet)? {
                    self.schedule(Chore::Reclaim, Some(QUIET_AFTER));
                }
                Ok(())
            }),
            Chore::Retain => {
                let mut retention = self.notes.lock().retention.clone();
                let next = retention.apply(upkeep, store)?;
                self.notes.lock().retention = retention;
                self.schedule(Chore::Retain, next);
                Ok(())
            }
        }
    }

    fn inspect(&self, task: &UpkeepTask<'_>) -> Result<()> {
        let condition = task.read(Condition::of)?;
        // Missing triggers alone start nothing: Hermes may be half-way through a migration.
        if condition.stale {
            rebuild::report_damage(task.upkeep, task.store);
            rebuild::from_start(task, Layout::Same)?;
        } else if condition.is_rebuilding() {
            rebuild::resume(task)?;
        } else {
            task.upkeep.services.findings.clear(rebuild::INDEX_DAMAGED, &task.store.name);
        }
        if task.read(Gap::of)?.is_some() {
            task.store.index_later(0);
        }
        if !task.read(fts::automerge::paused)?.is_empty() {
            task.slice(|conn, _| fts::automerge::resume(conn))?;
        }
        if self.attachment_was_indexed(task)? {
            task.slice(|conn, _| fts::skip_attachments(conn))?;
        }
        Ok(())
    }

    /// Whether a message has arrived whose attachment went into the index. Hermes's own triggers
    /// are left alone until then.
    fn attachment_was_indexed(&self, task: &UpkeepTask<'_>) -> Result<bool> {
        let after = self.notes.lock().last_message;
        let (last, found) = task.read(|conn| {
            let indexes = Index::attached(conn)?;
            let Some(index) = indexes.first() else { return Ok((None, false)) };
            let last = conn.query_row("SELECT coalesce(max(id), 0) FROM messages", [], |row| row.get(0))?;
            let mut attachments = conn.prepare_cached(
                "SELECT 1 FROM messages WHERE id > ?1 AND octet_length(content) > ?2 AND content < char(1)",
            )?;
            let found = index.indexes_attachments(conn)? && attachments.exists([after.unwrap_or(last), ATTACHMENT_BYTES])?;
            Ok((Some(last), found))
        })?;
        self.notes.lock().last_message = last;
        Ok(found)
    }
}
