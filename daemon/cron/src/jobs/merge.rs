//! Applying a change that was made to an older copy of the jobs, without undoing newer ones.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::job::{Record, set};
use super::{Document, Job};
use crate::schedule::Schedule;

/// Fields that newer Hermes sets when it moves a run on purpose: a retry, or a wait for quota.
const DELIBERATE_MOVES: [&str; 2] = ["unreachable_retry", "quota_hold_until"];

/// The field of a job that [`note_due_times`] writes.
const TIMED: &str = "hermesd_timed";

/// One record before and after Hermes changed it.
pub struct RecordChange {
    pub before: Option<Job>,
    pub after: Option<Job>,
}

impl RecordChange {
    pub fn id(&self) -> Option<&str> {
        self.after.as_ref().or(self.before.as_ref()).and_then(Job::id)
    }

    /// Whether this is Hermes's "run now", which makes the job due and leaves it to the clock.
    pub fn is_trigger(&self, now: Timestamp) -> bool {
        self.before.as_ref().zip(self.after.as_ref()).is_some_and(|(before, after)| {
            before.schedule() == after.schedule()
                && before.time("next_run_at") != after.time("next_run_at")
                && after.due().is_some_and(|due| due <= now)
        })
    }
}

/// Who times the jobs, and in which zone.
pub struct Timing<'a> {
    pub clock_on: bool,
    pub now: Timestamp,
    pub zone: &'a TimeZone,
}

/// Applies a bridged process's change to the jobs as they are now.
pub fn apply(
    document: &mut Document,
    change: &RecordChange,
    timing: &Timing,
) -> Result<(), String> {
    let at =
        document.position(change.id().ok_or("a job record needs an `id` that can name a folder")?);
    match (&change.before, &change.after, at) {
        (Some(_), None, Some(at)) => drop(document.remove(at)),
        (None, Some(new), None) => document.jobs.push(Arc::new(retimed(new.with(|_| ()), timing))),
        (Some(before), Some(after), Some(at)) => {
            document.jobs[at] = Arc::new(merged(&document.jobs[at], before, after, timing));
        }
        // A job that someone removed stays removed, and a creation that is retried is made once.
        _ => {}
    }
    Ok(())
}

fn merged(current: &Job, before: &Job, after: &Job, timing: &Timing) -> Job {
    let changed = |name: &str| before.value()[name] != after.value()[name];
    let job = current.with(|record| overlay(record, &before.record(), &after.record(), true));
    let restarted = changed("schedule") || (after.enabled() && !before.enabled());
    let moved = DELIBERATE_MOVES.iter().any(|name| changed(name) && after.flag(name));
    let ran = changed("last_run_at") || (changed("fire_claim") && after.flag("fire_claim"));
    if restarted && changed("next_run_at") {
        retimed(job, timing)
    } else if timing.clock_on && ran && !moved && job.recurs() && job.enabled() {
        // Hermes counts the next run from the end of this one, which makes intervals drift.
        job.with(|record| set(record, "next_run_at", current.value()["next_run_at"].clone()))
    } else {
        job
    }
}

/// Replaces a coming due time that the client worked out, perhaps in a stale zone, with ours.
fn retimed(job: Job, timing: &Timing) -> Job {
    match (job.schedule(), job.due()) {
        (Some(schedule @ Schedule::Cron(..)), Some(due)) if timing.clock_on && due > timing.now => {
            job.with_next_run(schedule.first(timing.now, timing.zone), timing.zone)
        }
        _ => job,
    }
}

/// Copies what differs between `before` and `after` into `record`. Where `record` has changed the
/// same field, `wins` says whether the copy goes ahead.
fn overlay(record: &mut Record, before: &Record, after: &Record, wins: bool) {
    for name in after.keys().chain(before.keys().filter(|name| !after.contains_key(*name))) {
        match (record.get_mut(name), before.get(name), after.get(name)) {
            (_, old, new) if old == new => {}
            // The limit is the user's and the count is the run's.
            (Some(Value::Object(ours)), Some(Value::Object(old)), Some(Value::Object(new)))
                if name == "repeat" =>
            {
                overlay(ours, old, new, wins);
            }
            // Refreshing a claim does not bring back one that was lifted.
            (Some(Value::Null), Some(Value::Object(_)), _) if name.ends_with("_claim") => {}
            (ours, old, _) if !wins && ours.as_deref() != old => {}
            (_, _, Some(new)) => set(record, name, new.clone()),
            (_, _, None) => drop(record.shift_remove(name)),
        }
    }
}

/// Brings what happened in memory (`saved` to `memory`) into a file that was edited meanwhile.
/// The edit wins wherever both touched a field.
pub fn rebase(edited: &mut Document, saved: &Document, memory: &Document) {
    let (saved, memory): (HashMap<_, _>, HashMap<_, _>) =
        (saved.by_id().collect(), memory.by_id().collect());
    edited.jobs.retain_mut(|job| {
        let Some((id, before)) = job.id().and_then(|id| saved.get_key_value(id)) else {
            return true;
        };
        let Some(after) = memory.get(id) else { return job.value() != before.value() };
        if !Arc::ptr_eq(before, after) {
            *job = Arc::new(
                job.with(|record| overlay(record, &before.record(), &after.record(), false)),
            );
        }
        true
    });
}

/// Clears the due time of each job whose schedule was edited by hand while its `next_run_at` was
/// left behind, so that the clock works it out again. `previous` is empty after a start.
pub fn forget_stale_times(edited: &mut Document, previous: &Document) {
    let previous: HashMap<_, _> = previous.by_id().collect();
    for job in edited.jobs.iter_mut().filter(|job| job.due_in_its_home().is_some()) {
        let is_stale = match previous.get(job.field("id")) {
            Some(old) => {
                job.due_in_its_home() == old.due_in_its_home() && job.schedule() != old.schedule()
            }
            None => {
                let (noted, [schedule, due]) = (&job.value()[TIMED], timing_of(job));
                noted[0] != *schedule && noted[1] == *due
            }
        };
        if is_stale {
            *job = Arc::new(job.with(|record| set(record, "next_run_at", Value::Null)));
        }
    }
}

/// Notes in each job which schedule its due time is for, so that an edit made while the daemon is
/// stopped is recognised too.
pub fn note_due_times(document: &mut Document) {
    for job in document.jobs.iter_mut().filter(|job| job.due().is_some()) {
        let (noted, timing) = (&job.value()[TIMED], timing_of(job));
        if [&noted[0], &noted[1]] != timing {
            *job = Arc::new(job.with(|record| set(record, TIMED, json!(timing))));
        }
    }
}

/// The field that defines the job's schedule, and its due time.
fn timing_of(job: &Job) -> [&Value; 2] {
    let field = match job.schedule() {
        Some(Schedule::Once(_)) => "run_at",
        Some(Schedule::Interval(_)) => "minutes",
        _ => "expr",
    };
    [&job.value()["schedule"][field], &job.value()["next_run_at"]]
}
