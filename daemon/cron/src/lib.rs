//! Cron: the daemon keeps each profile's jobs, is their clock, and hands each run to Hermes.
//!
//! Start at [`Scheduler`], which is one profile's thread. [`jobs`] is `cron/jobs.json`, `schedule` and
//! `due` work out when a job runs, and [`runs`] has the ledger of runs and the processes that carry
//! them out. `hermes` finds the installed Hermes.

pub mod dormant;
mod due;
mod hermes;
mod hermes_settings;
pub mod jobs;
mod model_guard;
pub mod runs;
mod schedule;
pub mod scheduler;
pub mod time;

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use base::findings::{Finding, Severity};
use base::notifier::{Interest, Subscription};
use base::watch::{Event, Follower, Topic};
use base::{Error, Result, Services};
use coordination::PerProfile;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::Deserialize;
use store::profiles::{Profile, Profiles};

use self::hermes::Finder;
pub use self::hermes::{Hermes, known_pythons};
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
    schedulers: Arc<PerProfile<Scheduler>>,
    /// No job runs until this is set. A restore that is finished at start-up uses a scheduler earlier.
    started: AtomicBool,
    finder: Finder,
    setup_watch: OnceLock<Subscription>,
}

impl Cron {
    pub fn new(profiles: &Arc<Profiles>, settings: &Settings) -> Arc<Self> {
        Arc::new_cyclic(|cron: &Weak<Self>| Self {
            services: Arc::clone(&profiles.services),
            profiles: Arc::clone(profiles),
            settings: Mutex::new(settings.clone()),
            lateness: Histogram::new(exponential_buckets(0.004, 4.0, 12)),
            failures: Family::default(),
            schedulers: PerProfile::with(profiles, {
                let cron = cron.clone();
                move |profile| cron.upgrade().ok_or_else(Error::cancelled)?.start_scheduler(profile)
            }),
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

    fn start_scheduler(self: &Arc<Self>, profile: &Arc<Profile>) -> Result<Arc<Scheduler>> {
        Scheduler::start(self, Arc::clone(profile)).inspect_err(|error| {
            let message = format!("cron jobs are not firing: their clock could not start: {error}");
            let finding = Finding::new("cron_not_firing", Severity::Error, message)
                .remedy("Run `hermesctl daemon reload`.");
            self.services.findings.raise(finding.profile(&profile.name).subject(&profile.name));
        })
    }

    fn wake_all(&self) {
        self.schedulers.all().iter().for_each(|scheduler| scheduler.wake());
    }

    pub fn start(self: &Arc<Self>) {
        let (Services { root, notifier, runtime, feed, .. }, cron) =
            (&*self.services, Arc::clone(self));
        let watch = notifier.watch(&root.daemon_dir(), Interest::Entries, move |name| {
            if name.is_none_or(|name| name == "setup.json") {
                cron.wake_all();
            }
        });
        // Without the watch, a Hermes that turns up later is still found while jobs are overdue.
        _ = watch.map(|watch| self.setup_watch.set(watch));
        runtime.spawn(follow_changes(Arc::clone(self), feed.follow()));
        // A clone's finding depends on whether its source is still there.
        let cron = Arc::clone(self);
        self.profiles.on_change(move || cron.wake_all());
        self.started.store(true, Ordering::SeqCst);
        self.wake_all();
        self.schedulers.start();
    }

    pub fn reload(&self, settings: &Settings) {
        *self.settings.lock() = settings.clone();
        self.retry_now();
    }

    /// Has every scheduler read its files again, and try again what had failed.
    pub fn retry_now(&self) {
        self.schedulers.match_profiles();
        self.schedulers.all().iter().for_each(|scheduler| scheduler.retry_now());
    }

    /// Stops the clocks. Runs in progress carry on in their own processes.
    pub fn stop(&self) {
        self.schedulers.stop();
    }

    /// The scheduler of the profile with this name, which starts on first use.
    pub fn scheduler(&self, name: &str) -> Result<Arc<Scheduler>> {
        self.schedulers.get(name)
    }

    /// The Hermes that runs jobs. The first call after a change to it starts a process, and blocks.
    pub fn hermes(&self) -> Option<Arc<Hermes>> {
        self.finder.find(&self.services.root)
    }

    /// Whether a profile's jobs are firing, which come next, and which are overdue and why.
    pub fn status(&self, profile: &Profile) -> Result<Status> {
        Ok(self.scheduler(&profile.name)?.status())
    }

    /// Replaces all of a profile's jobs with those of a saved `jobs.json`. Due times that have passed since
    /// are not served again.
    ///
    /// `before` runs under the file's lock, just before it is replaced. An error after that does not mean
    /// that the old jobs are still there.
    pub fn restore_jobs(
        &self,
        profile: &Profile,
        saved: &[u8],
        before: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.scheduler(&profile.name)?.restore(saved, before)
    }

    /// What to tell someone who has just restored jobs, if some of them belong to another home.
    pub fn resting_note(&self, profile: &Profile) -> Option<String> {
        let status = self.status(profile).ok().filter(|status| !status.resting.is_empty())?;
        Some(format!(
            "Cron jobs from another home do not run here ({}). To run them, run `{}`.",
            status.resting.len(),
            status.adopt_command()
        ))
    }
}

/// Hermes writes runs through SQL, a ledger can be restored, and a client's call can be the first to
/// see an edit of `jobs.json`. The change feed tells of all three.
async fn follow_changes(cron: Arc<Cron>, mut changes: Follower) {
    loop {
        let events = changes.next(Duration::ZERO).await;
        for scheduler in cron.schedulers.all() {
            let concerns_it = |event: &Event| match event.change.topic {
                Topic::Run | Topic::Job => *event.profile == scheduler.profile.name,
                topic => topic == Topic::Store,
            };
            if events.as_ref().is_none_or(|events| events.iter().any(concerns_it)) {
                scheduler.wake();
            }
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
