//! The thread that takes scheduled backups. It sleeps until the next one is due.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use base::{Result, Task, clock, wakeup};
use store::profiles::Profile;

use super::create::Request;
use super::manifest::Kind;
use super::{BackupTask, Backups, served};

/// A start is a busy time, and a daemon in a restart loop must not take a backup on each round.
const START_DELAY: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How long a stop waits for a cancelled backup to remove its scratch files.
const STOP_WAIT: Duration = Duration::from_secs(2);

impl Backups {
    pub fn start(self: &Arc<Self>) -> Result<()> {
        super::faults::recall(self);
        let this = Arc::clone(self);
        *self.thread.lock() = Some(wakeup::spawn("backups", move || run(&this))?);
        Ok(())
    }

    pub fn stop(&self) {
        self.alarm.wake();
        let (thread, deadline) = (self.thread.lock().take(), Instant::now() + STOP_WAIT);
        while thread.as_ref().is_some_and(|thread| !thread.is_finished())
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

fn run(backups: &Backups) {
    let started = Instant::now();
    while !backups.services.shutdown.is_cancelled() {
        let settings = backups.settings();
        let interval = settings.interval_hours.0;
        let wait = settings.enabled.then(|| {
            START_DELAY.min(interval).checked_sub(started.elapsed()).unwrap_or_else(|| {
                let waits = backups
                    .profiles
                    .all()
                    .into_iter()
                    .map(|profile| tend(backups, &profile, interval));
                waits.fold(interval, Duration::min)
            })
        });
        backups.alarm.wait(wait.map(|wait| SystemTime::now() + wait), wait);
    }
}

/// How long it is until the profile's next backup. `None` if that is due.
fn until_due(backups: &Backups, profile: &Profile, interval: Duration) -> Option<Duration> {
    let latest = served::state(backups, profile)
        .ok()
        .and_then(|state| state.latest)
        .map_or(0.0, |latest| latest.1);
    // A time in the future comes from a clock that was wrong, and must not put backups off.
    let now = clock::now();
    let times = [latest, backups.last_covered(&profile.name)].into_iter();
    let age = now - times.filter(|&time| time <= now).fold(0.0, f64::max);
    Duration::try_from_secs_f64(interval.as_secs_f64() - age).ok()
}

/// Backs the profile up if that is due, and returns how long it is until the next time.
fn tend(backups: &Backups, profile: &Profile, interval: Duration) -> Duration {
    if let Some(wait) = until_due(backups, profile, interval) {
        return wait;
    }
    let settings = backups.settings();
    let task = BackupTask::new(&settings, &Task::quiet(&backups.services.shutdown));
    let request = Request {
        kind: Kind::Scheduled,
        label: String::new(),
        target: served::configured_target(backups),
        recipients: settings.recipients.clone(),
        if_changed: true,
    };
    let outcome = match backups.area.lock(&task) {
        // The job that had the turn until now may have been a backup of this profile.
        Ok(lock) => match until_due(backups, profile, interval) {
            Some(wait) => return wait,
            None => served::back_up(backups, profile, &lock, &request, &task),
        },
        Err(error) => {
            served::record(backups, profile, &Err(error.clone()));
            Err(error)
        }
    };
    if outcome.is_ok() { interval } else { RETRY_AFTER.min(interval) }
}
