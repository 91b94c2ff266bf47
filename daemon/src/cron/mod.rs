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
use base::{Error, Reason, Result};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::Deserialize;
use store::profiles::Profile;

use self::hermes::Finder;
pub use self::hermes::Hermes;
pub use self::scheduler::{Scheduler, Status};
use crate::Daemon;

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

impl Default for Cron {
    fn default() -> Self {
        Self {
            lateness: Histogram::new(exponential_buckets(0.004, 4.0, 12)),
            failures: Family::default(),
            schedulers: Mutex::new(Some(HashMap::new())),
            started: AtomicBool::new(false),
            finder: Finder::default(),
            setup_watch: OnceLock::new(),
        }
    }
}

impl Cron {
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
}

pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    let watcher = Arc::clone(daemon);
    let watch = daemon.services.notifier.watch(
        &daemon.services.root.daemon_dir(),
        Interest::Entries,
        move |name| {
            if name.is_none_or(|name| name == "setup.json") {
                watcher.cron.wake_all();
            }
        },
    );
    // Without the watch, a Hermes that turns up later is still found while jobs are overdue.
    _ = watch.map(|watch| daemon.cron.setup_watch.set(watch));
    daemon
        .services
        .runtime
        .spawn(follow_changes(Arc::clone(daemon), daemon.services.feed.revision()));
    let listener = Arc::clone(daemon);
    daemon.profiles.on_change(move || {
        let daemon = Arc::clone(&listener);
        listener.services.runtime.spawn_blocking(move || {
            serve_all(&daemon);
            // A clone's finding depends on whether its source is still there.
            daemon.cron.wake_all();
        });
    });
    daemon.cron.started.store(true, Ordering::SeqCst);
    daemon.cron.wake_all();
    serve_all(daemon);
    Ok(())
}

pub fn reload(daemon: &Arc<Daemon>) {
    serve_all(daemon);
    daemon.cron.schedulers.lock().iter().flat_map(HashMap::values).for_each(|one| one.retry_now());
}

/// Stops the clocks. Runs in progress carry on in their own processes.
pub fn stop(daemon: &Arc<Daemon>) {
    let schedulers = daemon.cron.schedulers.lock().take();
    schedulers.iter().flat_map(HashMap::values).for_each(|scheduler| scheduler.stop());
}

/// The scheduler of the profile with this name, which starts on first use.
pub fn scheduler(daemon: &Arc<Daemon>, name: &str) -> Result<Arc<Scheduler>> {
    let profile = daemon.profiles.get(name)?;
    let mut schedulers = daemon.cron.schedulers.lock();
    let schedulers = schedulers
        .as_mut()
        .ok_or_else(|| Error::new(Reason::Unavailable, "the daemon is stopping"))?;
    if let Some(scheduler) =
        schedulers.get(&profile.name).filter(|scheduler| Arc::ptr_eq(&scheduler.profile, &profile))
    {
        return Ok(Arc::clone(scheduler));
    }
    let scheduler = Scheduler::start(daemon, Arc::clone(&profile))?;
    if let Some(earlier) = schedulers.insert(profile.name.clone(), Arc::clone(&scheduler)) {
        earlier.stop();
    }
    Ok(scheduler)
}

/// The Hermes that runs jobs. The first call after a change to it starts a process, and blocks.
pub fn hermes(daemon: &Daemon) -> Option<Arc<Hermes>> {
    daemon.cron.finder.find(&daemon.services.root)
}

/// Whether a profile's jobs are firing, which come next, and which are overdue and why.
pub fn status(daemon: &Arc<Daemon>, profile: &Profile) -> Result<Status> {
    Ok(scheduler(daemon, &profile.name)?.status())
}

/// Replaces all of a profile's jobs with those of a saved `jobs.json`, and returns how many there are.
/// Due times that have passed since are not served again.
pub fn restore_jobs(daemon: &Arc<Daemon>, profile: &Profile, saved: &[u8]) -> Result<usize> {
    scheduler(daemon, &profile.name)?.restore(saved)
}

/// What to tell someone who has just restored jobs, if some of them belong to another home.
pub fn resting_note(daemon: &Arc<Daemon>, profile: &Profile) -> Option<String> {
    let status = status(daemon, profile).ok().filter(|status| !status.resting.is_empty())?;
    Some(format!(
        "Cron jobs from another home rest here ({}). To run them here, run `{}`.",
        status.resting.len(),
        status.adopt_command()
    ))
}

/// Gives each profile a scheduler, and stops those of profiles that are gone.
fn serve_all(daemon: &Arc<Daemon>) {
    let profiles = daemon.profiles.all();
    for schedulers in daemon.cron.schedulers.lock().iter_mut() {
        let gone =
            schedulers.extract_if(|name, _| !profiles.iter().any(|profile| profile.name == *name));
        gone.for_each(|(_, scheduler)| scheduler.stop());
    }
    for profile in profiles {
        match scheduler(daemon, &profile.name) {
            Err(error)
                if !matches!(error.reason, Reason::ProfileNotFound | Reason::Unavailable) =>
            {
                let message =
                    format!("cron jobs are not firing: their clock could not start: {error}");
                let finding = Finding::new("cron_not_firing", Severity::Error, message)
                    .remedy("Run `hermesctl daemon reload`.");
                daemon
                    .services
                    .findings
                    .raise(finding.profile(&profile.name).subject(&profile.name));
            }
            _ => {}
        }
    }
}

/// Hermes writes runs through SQL, and a ledger can be restored; the change feed tells of both.
async fn follow_changes(daemon: Arc<Daemon>, mut seen: u64) {
    let mut latest = daemon.services.feed.subscribe();
    loop {
        let revision = daemon.services.feed.revision();
        let events = daemon.services.feed.since(seen);
        seen = revision;
        for event in events.iter().flatten().filter(|event| event.change.topic == Topic::Run) {
            daemon
                .cron
                .schedulers
                .lock()
                .iter()
                .filter_map(|all| all.get(&*event.profile))
                .for_each(|one| one.wake());
        }
        if events.is_none_or(|events| events.iter().any(|event| event.change.topic == Topic::Store))
        {
            daemon.cron.wake_all();
        }
        tokio::select! {
            _ = latest.changed() => {}
            () = daemon.services.shutdown.cancelled() => return,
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
