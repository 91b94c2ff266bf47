//! The thread that takes scheduled backups. It sleeps until the next one is due.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use base::{Result, Task, clock, wakeup};
use store::profiles::Profile;

use super::create::Request;
use super::manifest::Kind;
use super::names::Names;
use super::{Backups, findings};

/// A start is a busy time, and a daemon in a restart loop must not take a backup on each round.
const START_DELAY: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How long a stop waits for a cancelled backup to remove its scratch files.
const STOP_WAIT: Duration = Duration::from_secs(2);

impl Backups {
    pub fn start(self: &Arc<Self>) -> Result<()> {
        self.clock.save();
        if let Err(error) = Names::save(&self.area) {
            tracing::warn!(%error, "cannot record which profiles there are");
        }
        findings::raise_remembered(self);
        let this = Arc::clone(self);
        *self.thread.lock() = Some(wakeup::spawn("backups", move || run(&this))?);
        Ok(())
    }

    pub fn stop(&self) {
        self.clock.save();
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
            let delay = START_DELAY.min(interval).checked_sub(started.elapsed());
            delay.filter(|_| !backups.changes.needs_a_backup.load(Relaxed)).unwrap_or_else(|| {
                let waits = backups
                    .profiles
                    .all()
                    .into_iter()
                    .map(|profile| back_up_if_due(backups, &profile, interval));
                waits.fold(interval, Duration::min)
            })
        });
        backups.alarm.wait(wait.map(|wait| SystemTime::now() + wait), wait);
    }
}

/// How long it is until the profile's next backup. `None` if that is due.
fn until_due(backups: &Backups, profile: &Profile) -> Option<Duration> {
    let interval = backups.settings().interval_hours.0;
    let latest = findings::summary(backups, profile)
        .ok()
        .and_then(|summary| summary.latest)
        .map_or(0.0, |latest| latest.1);
    // A time in the future comes from a clock that was wrong, and must not put backups off.
    let now = clock::now();
    let times = [latest, backups.checked_at(&profile.name)].into_iter();
    let age = now - times.filter(|&time| time <= now).fold(0.0, f64::max);
    Duration::try_from_secs_f64(interval.as_secs_f64() - age).ok()
}

/// Backs the profile up if that is due, and returns how long it is until the next time.
fn back_up_if_due(backups: &Backups, profile: &Profile, interval: Duration) -> Duration {
    if let Some(wait) = until_due(backups, profile) {
        return wait;
    }
    let task = backups.task(&Task::quiet(&backups.services.shutdown));
    let request = Request {
        kind: Kind::Scheduled,
        label: String::new(),
        target: backups.target(),
        recipients: task.settings.recipients.clone(),
        if_changed: true,
    };
    let outcome = match backups.area.lock(&task) {
        // Whoever had the lock until now may have backed this profile up.
        Ok(lock) => match until_due(backups, profile) {
            Some(wait) => return wait,
            None => backups.back_up(profile, None, &lock, &request, &task),
        },
        Err(error) => {
            findings::record(backups, profile, &Err(error.clone()));
            Err(error)
        }
    };
    if outcome.is_ok() { interval } else { RETRY_AFTER.min(interval) }
}
