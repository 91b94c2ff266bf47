//! The thread that takes scheduled backups. It sleeps until the next one is due.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use base::sys::Alarm;
use base::{Result, Task, clock, wakeup};
use parking_lot::Mutex;
use store::profiles::Profile;

use super::area::Area;
use super::create::Request;
use super::manifest::Kind;
use super::{BackupTask, served};
use crate::Daemon;

/// A start is a busy time, and a daemon in a restart loop must not take a backup on each round.
const START_DELAY: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How long a stop waits for a cancelled backup to remove its scratch files.
const STOP_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Backups {
    /// By the wall clock, which keeps running while a laptop sleeps.
    alarm: OnceLock<Alarm>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// By profile, when it was last backed up or found unchanged.
    covered: Mutex<HashMap<String, f64>>,
    /// Held while a safety copy is looked for and taken.
    pub(super) safety: Mutex<()>,
}

impl Backups {
    pub(super) fn covered(&self, profile: &str) {
        self.covered.lock().insert(profile.to_owned(), clock::now());
    }

    pub(super) fn last_covered(&self, profile: &str) -> f64 {
        self.covered.lock().get(profile).copied().unwrap_or(0.0)
    }

    pub(super) fn reconsider(&self) {
        self.alarm.get().into_iter().for_each(Alarm::wake);
    }

    pub(super) fn stop(&self) {
        self.reconsider();
        let (thread, deadline) = (self.thread.lock().take(), Instant::now() + STOP_WAIT);
        while thread.as_ref().is_some_and(|thread| !thread.is_finished())
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    super::faults::recall(daemon);
    let (own, alarm) = (Arc::clone(daemon), Alarm::new()?);
    *daemon.backups.thread.lock() =
        Some(wakeup::spawn("backups", move || run(&own, own.backups.alarm.get_or_init(|| alarm)))?);
    Ok(())
}

fn run(daemon: &Daemon, alarm: &Alarm) {
    let started = Instant::now();
    while !daemon.services.shutdown.is_cancelled() {
        let settings = daemon.settings();
        let interval = settings.backup.interval_hours.0;
        let wait = settings.backup.enabled.then(|| {
            START_DELAY.min(interval).checked_sub(started.elapsed()).unwrap_or_else(|| {
                let waits = daemon
                    .profiles
                    .all()
                    .into_iter()
                    .map(|profile| tend(daemon, &profile, interval));
                waits.fold(interval, Duration::min)
            })
        });
        alarm.wait(wait.map(|wait| SystemTime::now() + wait), wait);
    }
}

/// How long it is until the profile's next backup. `None` if that is due.
fn until_due(daemon: &Daemon, profile: &Profile, interval: Duration) -> Option<Duration> {
    let latest = served::state(daemon, profile)
        .ok()
        .and_then(|state| state.latest)
        .map_or(0.0, |latest| latest.1);
    // A time in the future comes from a clock that was wrong, and must not put backups off.
    let now = clock::now();
    let times = [latest, daemon.backups.last_covered(&profile.name)].into_iter();
    let age = now - times.filter(|&time| time <= now).fold(0.0, f64::max);
    Duration::try_from_secs_f64(interval.as_secs_f64() - age).ok()
}

/// Backs the profile up if that is due, and returns how long it is until the next time.
fn tend(daemon: &Daemon, profile: &Profile, interval: Duration) -> Duration {
    if let Some(wait) = until_due(daemon, profile, interval) {
        return wait;
    }
    let settings = daemon.settings();
    let task = BackupTask::new(&settings.backup, &Task::quiet(&daemon.services.shutdown));
    let request = Request {
        kind: Kind::Scheduled,
        label: String::new(),
        target: served::configured_target(daemon),
        recipients: settings.backup.recipients.clone(),
        if_changed: true,
    };
    let outcome = match Area::of(&daemon.services.root).take_turn(&task) {
        // The job that had the turn until now may have been a backup of this profile.
        Ok(turn) => match until_due(daemon, profile, interval) {
            Some(wait) => return wait,
            None => served::back_up(daemon, profile, &turn, &request, &task),
        },
        Err(error) => {
            served::record(daemon, profile, &Err(error.clone()));
            Err(error)
        }
    };
    if outcome.is_ok() { interval } else { RETRY_AFTER.min(interval) }
}
