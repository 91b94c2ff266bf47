//! Cron: the daemon keeps each profile's jobs, is their clock, and hands each run to Hermes.

mod conditions;
pub mod dormant;
mod due;
mod hermes;
pub mod jobs;
mod model_guard;
pub mod runs;
pub mod schedule;
pub mod scheduler;
mod stamp;
pub mod time;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use base::findings::{Finding, Severity};
use base::notifier::{Interest, Subscription};
use base::watch::Topic;
use base::{Error, Reason, Result, Services};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::Deserialize;
use store::profiles::{Profile, Profiles};

use self::hermes::Finder;
pub use self::hermes::Hermes;
pub use self::scheduler::{Scheduler, Status};

/// The `[cron]` table of the daemon's settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// False leaves the timing to Hermes's own ticker.
    pub clock: bool,
    /// How many runs of one profile may be in progress at once.
    pub max_runs: NonZeroUsize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { clock: true, max_runs: NonZeroUsize::MIN.saturating_add(127) }
    }
}

pub struct Cron {
    pub services: Arc<Services>,
    profiles: Arc<Profiles>,
    settings: Mutex<Settings>,
    /// Seconds from a run's due time to its claim.
    pub lateness: Histogram,
    /// Failed runs, by profile.
    pub failures: Family<[(&'static str, String); 1], Counter>,
    /// `None` once stopped.
    schedulers: Mutex<Option<HashMap<String, Arc<Scheduler>>>>,
    /// A restore that is finished at start-up reaches a scheduler before any job may run.
    started: AtomicBool,
    finder: Finder,
    setup_watch: OnceLock<Subscription>,
}

impl Cron {
    pub fn new(profiles: &Arc<Profiles>, settings: &Settings) -> Arc<Self> {
        Arc::new(Self {
            services: Arc::clone(&profiles.services),
            profiles: Arc::clone(profiles),
            settings: Mutex::new(settings.clone()),
            lateness: Histogram::new(exponential_buckets(0.004, 4.0, 12)),
            failures: Family::default(),
            schedulers: Mutex::new(Some(HashMap::new())),
            started: AtomicBool::new(false),
            finder: Finder::default(),
            setup_watch: OnceLock::new(),
        })
    }

    fn settings(&self) -> Settings {
        self.settings.lock().clone()
    }

    fn failures_of(&self, profile: &str) -> Counter {
        self.failures.get_or_create(&[("profile", profile.to_owned())]).clone()
    }

    fn wake_all(&self) {
        self.schedulers
            .lock()
            .iter()
            .flat_map(HashMap::values)
            .for_each(|scheduler| scheduler.wake());
    }

    pub fn start(self: &Arc<Self>) {
        let watcher = Arc::clone(self);
        let watch = self.services.notifier.watch(
            &self.services.root.daemon_dir(),
            Interest::Entries,
            move |name| {
                if name.is_none_or(|name| name == "setup.json") {
                    watcher.wake_all();
                }
            },
        );
        // Without the watch, a Hermes that turns up later is still found while jobs are overdue.
        _ = watch.map(|watch| self.setup_watch.set(watch));
        self.services
            .runtime
            .spawn(follow_changes(Arc::clone(self), self.services.feed.revision()));
        let listener = Arc::clone(self);
        self.profiles.on_change(move || {
            let cron = Arc::clone(&listener);
            listener.services.runtime.spawn_blocking(move || {
                cron.serve_all();
                // A clone's finding depends on whether its source is still there.
                cron.wake_all();
            });
        });
        self.started.store(true, Ordering::SeqCst);
        self.wake_all();
        self.serve_all();
    }

    pub fn reload(self: &Arc<Self>, settings: &Settings) {
        *self.settings.lock() = settings.clone();
        self.retry_now();
    }

    /// Has every scheduler read its files again, and try again what had failed.
    pub fn retry_now(self: &Arc<Self>) {
        self.serve_all();
        self.schedulers.lock().iter().flat_map(HashMap::values).for_each(|one| one.retry_now());
    }

    /// Stops the clocks. Runs in progress carry on in their own processes.
    pub fn stop(self: &Arc<Self>) {
        let schedulers = self.schedulers.lock().take();
        schedulers.iter().flat_map(HashMap::values).for_each(|scheduler| scheduler.stop());
    }

    /// The scheduler of the profile with this name, which starts on first use.
    pub fn scheduler(self: &Arc<Self>, name: &str) -> Result<Arc<Scheduler>> {
        let profile = self.profiles.get(name)?;
        let mut schedulers = self.schedulers.lock();
        let schedulers = schedulers
            .as_mut()
            .ok_or_else(|| Error::new(Reason::Unavailable, "the daemon is stopping"))?;
        if let Some(scheduler) = schedulers
            .get(&profile.name)
            .filter(|scheduler| Arc::ptr_eq(&scheduler.profile, &profile))
        {
            return Ok(Arc::clone(scheduler));
        }
        let scheduler = Scheduler::start(self, Arc::clone(&profile))?;
        if let Some(earlier) = schedulers.insert(profile.name.clone(), Arc::clone(&scheduler)) {
            earlier.stop();
        }
        Ok(scheduler)
    }

    /// The Hermes that runs jobs. The first call after a change to it starts a process, and blocks.
    pub fn hermes(&self) -> Option<Arc<Hermes>> {
        self.finder.find(&self.services.root)
    }

    /// Whether a profile's jobs are firing, which come next, and which are overdue and why.
    pub fn status(self: &Arc<Self>, profile: &Profile) -> Result<Status> {
        Ok(self.scheduler(&profile.name)?.status())
    }

    /// Replaces all of a profile's jobs with those of a saved `jobs.json`, and returns how many there are.
    /// Due times that have passed since are not served again.
    pub fn restore_jobs(self: &Arc<Self>, profile: &Profile, saved: &[u8]) -> Result<usize> {
        self.scheduler(&profile.name)?.restore(saved)
    }

    /// What to tell someone who has just restored jobs, if some of them belong to another home.
    pub fn resting_note(self: &Arc<Self>, profile: &Profile) -> Option<String> {
        let status = self.status(profile).ok().filter(|status| !status.resting.is_empty())?;
        Some(format!(
            "Cron jobs from another home rest here ({}). To run them here, run `{}`.",
            status.resting.len(),
            status.adopt_command()
        ))
    }

    /// Gives each profile a scheduler, and stops those of profiles that are gone.
    fn serve_all(self: &Arc<Self>) {
        let profiles = self.profiles.all();
        for schedulers in self.schedulers.lock().iter_mut() {
            let gone = schedulers
                .extract_if(|name, _| !profiles.iter().any(|profile| profile.name == *name));
            gone.for_each(|(_, scheduler)| scheduler.stop());
        }
        for profile in profiles {
            match self.scheduler(&profile.name) {
                Err(error)
                    if !matches!(error.reason, Reason::ProfileNotFound | Reason::Unavailable) =>
                {
                    let message =
                        format!("cron jobs are not firing: their clock could not start: {error}");
                    let finding = Finding::new("cron_not_firing", Severity::Error, message)
                        .remedy("Run `hermesctl daemon reload`.");
                    self.services
                        .findings
                        .raise(finding.profile(&profile.name).subject(&profile.name));
                }
                _ => {}
            }
        }
    }
}

/// Hermes writes runs through SQL, and a ledger can be restored; the change feed tells of both.
async fn follow_changes(cron: Arc<Cron>, mut seen: u64) {
    let mut latest = cron.services.feed.subscribe();
    loop {
        let revision = cron.services.feed.revision();
        let events = cron.services.feed.since(seen);
        seen = revision;
        for event in events.iter().flatten().filter(|event| event.change.topic == Topic::Run) {
            cron.schedulers
                .lock()
                .iter()
                .filter_map(|all| all.get(&*event.profile))
                .for_each(|one| one.wake());
        }
        if events.is_none_or(|events| events.iter().any(|event| event.change.topic == Topic::Store))
        {
            cron.wake_all();
        }
        tokio::select! {
            _ = latest.changed() => {}
            () = cron.services.shutdown.cancelled() => return,
        }
    }
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases,
        rng_seed: RngSeed::Fixed(20_260_101),
        failure_persistence: None,
        ..Config::default()
    }
}
