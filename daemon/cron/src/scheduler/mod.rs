//! One profile's clock: a thread that sleeps until a job is due or something changes, and then
//! compares the jobs, the ledger and the processes with how they should be.
//!
//! Each pass works only from what is on disk, so a pass after a crash is like any other.

mod adopt;
mod claim;
mod dispatch;
mod failing;
mod findings;
mod finish;
mod gateways;
mod job_status;
mod mask;
mod placement;
mod requests;
mod restore;
mod status;

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::ffi::OsStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use base::notifier::{Interest, Subscription};
use base::sys::Alarm;
use base::{Cancel, Error, Result, files, wakeup};
use coordination::Worker;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use rusqlite::Connection;
use store::profiles::Profile;
use store::{Kind, Who};

pub use self::adopt::Adoption;
use self::placement::Dispatch;
pub use self::requests::{Cursor, Listed};
pub use self::status::{Overdue, Status};
use crate::hermes_settings::{self, HermesSettings};
use crate::jobs::home::Home;
use crate::jobs::{Document, Job, JobsFile, merge};
use crate::model_guard::ModelGuard;
use crate::runs::{Owner, ledger};
use crate::{Cron, time};

/// How soon to try again while something keeps due jobs from running.
const RETRY: Duration = Duration::from_secs(15);
/// Findings name this many jobs of each kind; `cron status` lists more.
const MAX_NAMED: usize = 20;
const RESULTS: &str = ".hermesd-results";

pub struct Scheduler {
    cron: Arc<Cron>,
    pub(super) profile: Arc<Profile>,
    /// The home's `cron/`.
    folder: PathBuf,
    /// The daemon itself, as the holder of runs that wait.
    me: Owner,
    file: JobsFile,
    hermes_settings: Mutex<HermesSettings>,
    model_guard: ModelGuard,
    dispatch: Mutex<Dispatch>,
    /// Why the last pass could not use the ledger.
    pass_error: Mutex<Option<Error>>,
    /// The owners of runs whose exit will wake the thread.
    awaited: Mutex<HashSet<Owner>>,
    /// The jobs that were removed last, for the reply to a retry.
    removed: Mutex<VecDeque<Arc<Job>>>,
    alarm: Alarm,
    stopped: AtomicBool,
}

/// When a pass wants the next one, if nothing happens sooner.
#[derive(Default)]
struct NextPass {
    at: Option<Timestamp>,
    within: Option<Duration>,
}

impl NextPass {
    fn at(&mut self, at: Timestamp) {
        self.at = Some(self.at.map_or(at, |earlier| earlier.min(at)));
    }

    fn within(&mut self, wait: Duration) {
        self.within = Some(self.within.map_or(wait, |shorter| shorter.min(wait)));
    }
}

impl Worker for Scheduler {
    fn profile(&self) -> &Arc<Profile> {
        &self.profile
    }

    fn stop(&self) {
        self.stopped.store(true, Ordering::SeqCst);
        self.wake();
    }
}

impl Scheduler {
    pub(super) fn start(cron: &Arc<Cron>, profile: Arc<Profile>) -> Result<Arc<Self>> {
        let folder = profile.home.join("cron");
        // A counter that appears only with the first failure would hide it from a rate.
        cron.failures_of(&profile.name);
        let (shared, name) = (Arc::clone(cron), profile.name.clone());
        let annotate = Box::new(move |document: &mut Document| {
            Home::of(&shared.services.root, &name).mark_jobs(document);
            merge::note_due_times(document);
            failing::count(&shared, &name, document);
        });
        let scheduler = Arc::new(Self {
            cron: Arc::clone(cron),
            me: Owner::new(ledger::UNASSIGNED, std::process::id()),
            file: JobsFile::new(
                &profile.name,
                folder.clone(),
                Arc::clone(&cron.services.feed),
                annotate,
            ),
            folder,
            profile,
            hermes_settings: Mutex::default(),
            model_guard: ModelGuard::default(),
            dispatch: Mutex::default(),
            pass_error: Mutex::default(),
            awaited: Mutex::default(),
            removed: Mutex::default(),
            alarm: Alarm::new()?,
            stopped: AtomicBool::new(false),
        });
        let running = Arc::clone(&scheduler);
        wakeup::spawn("cron", move || running.run_passes())?;
        Ok(scheduler)
    }

    pub(super) fn wake(&self) {
        self.alarm.wake();
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::SeqCst) || self.cron.services.shutdown.is_cancelled()
    }

    fn run_passes(self: Arc<Self>) {
        while !self.cron.started.load(Ordering::SeqCst) && !self.is_stopped() {
            self.alarm.wait(None, None);
        }
        let mut _watches = Vec::new();
        let mut last = (time::now(), Instant::now());
        let mut pruned = self.read(ledger::last_row).ok().map(|row| row / 100);
        while !self.is_stopped() {
            // A watch follows its folder when that is moved or replaced, so each pass makes new ones.
            _watches = self.watch_files();
            // A suspend puts the wall clock ahead of the monotonic one. It falls behind only if it is set back.
            let now = (time::now(), Instant::now());
            let elapsed = SignedDuration::try_from(now.1 - last.1).unwrap_or_default();
            let jump_back =
                Some(elapsed - now.0.duration_since(last.0)).filter(|lost| lost.as_secs() >= 5);
            last = now;

            let mut next = NextPass::default();
            let pass =
                catch_unwind(AssertUnwindSafe(|| self.pass(jump_back, &mut pruned, &mut next)));
            let pass_error =
                pass.unwrap_or_else(|_| Err(Error::internal("the cron clock hit a bug"))).err();
            if pass_error.is_some() {
                next.within(RETRY);
                if self.clock_on() {
                    // Bookkeeping that cannot be saved is a finding of its own.
                    _ = self.note_waiting_one_shots();
                }
            }
            *self.pass_error.lock() = pass_error;
            self.report(now.0, &mut next);
            self.alarm.wait(next.at.and_then(|at| at.try_into().ok()), next.within);
        }
        *self.dispatch.lock() = Dispatch::default();
        self.set_findings(Vec::new());
    }

    fn pass(
        self: &Arc<Self>,
        jump_back: Option<SignedDuration>,
        pruned: &mut Option<i64>,
        next: &mut NextPass,
    ) -> Result<()> {
        self.update_due_times(jump_back)?;
        self.disown_copied_runs()?;
        self.end_finished_runs()?;
        if self.clock_on() {
            self.claim_due()?;
        }
        self.dispatch(next)?;
        // At every hundredth run, whoever made it.
        let hundreds = self.read(ledger::last_row)? / 100;
        if pruned.replace(hundreds).is_some_and(|before| before < hundreds) {
            self.prune()?;
        }
        Ok(())
    }

    /// A folder that is not there yet is watched at the pass after its parent reports it.
    fn watch_files(self: &Arc<Self>) -> Vec<Subscription> {
        let watch = |folder: &Path, name: Option<&OsStr>| {
            let (scheduler, wanted) = (Arc::clone(self), name.map(OsStr::to_owned));
            let on_change = move |changed: Option<&OsStr>| {
                if changed.zip(wanted.as_deref()).is_none_or(|(changed, wanted)| changed == wanted)
                {
                    scheduler.wake();
                }
            };
            self.cron.services.notifier.watch(folder, Interest::Entries, on_change).ok()
        };
        let (home, output) = (&self.profile.home, self.folder.join("output"));
        let read = hermes_settings::SOURCES.map(|name| home.join(name));
        let read = read.into_iter().chain([self.file.path().to_owned()]);
        // An edit behind a symbolic link shows only in the folder that the link leads to.
        // Its target can be missing for a moment, while an editor saves it.
        let target = |link: &Path| Some(files::parent(link).join(link.read_link().ok()?));
        let entries = read.flat_map(|it| [target(&it), it.canonicalize().ok(), Some(it)]).flatten();
        // The root's emergency stop holds for every profile.
        let stops = [home, self.cron.services.root.path()].map(|folder| folder.join("ESTOP"));
        let entries: BTreeSet<_> = (entries.chain(stops))
            .chain([self.folder.clone(), self.results(), output.clone()])
            .collect();
        let entries = entries.iter().map(|entry| watch(files::parent(entry), entry.file_name()));
        entries.chain([watch(&self.results(), None), watch(&output, None)]).flatten().collect()
    }

    /// Where runners leave their results.
    fn results(&self) -> PathBuf {
        self.folder.join(RESULTS)
    }

    fn hermes_settings(&self) -> HermesSettings {
        let mut hermes_settings = self.hermes_settings.lock();
        if hermes_settings.refresh(&self.profile) {
            self.wake();
        }
        hermes_settings.clone()
    }

    pub fn zone(&self) -> TimeZone {
        self.hermes_settings().zone()
    }

    fn clock_on(&self) -> bool {
        self.cron.settings().clock && self.hermes_settings().provider.is_none()
    }

    /// Reads the ledger. A profile that has none gets the default, and no new file.
    fn read<T: Default>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        if !self.profile.home.join(Kind::Ledger.file()).exists() {
            return Ok(T::default());
        }
        let store = self.profile.ledger()?;
        store.read(&Cancel::new(), |conn| {
            if ledger::exists(conn)? { query(conn) } else { Ok(T::default()) }
        })
    }

    /// Writes to the ledger, and returns once that is durable.
    fn write<T: Send + 'static>(
        &self,
        change: impl Fn(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.profile.ledger()?;
        // Apart, because a new table reaches the change feed only from the next transaction on.
        if !store.read(&Cancel::new(), ledger::is_prepared)? {
            store.write(Who::daemon("cron"), ledger::prepare)?;
        }
        store.write(Who::daemon("cron"), move |conn| change(conn))
    }
}
