//! The rules for a job whose time has come: run it, skip it, catch it up, and when it is next due.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::jobs::{Job, complete, set};
use crate::runs::{Run, Status};
use crate::schedule::{MIN_GRACE, Schedule};
use crate::time::{self, Written};

/// Missed due times are counted up to here.
const MAX_COUNTED: usize = 1000;
/// How the daemon signs a job's claim; the run's id follows.
const CLAIMANT: &str = "hermesd:";
/// The field in which a one-shot keeps the due time at which it could not be claimed.
const WAITING: &str = "hermesd_waiting";

pub struct Rules<'a> {
    pub now: Timestamp,
    pub zone: &'a TimeZone,
    /// Hermes's `cron.catch_up_missed`.
    pub catch_up: bool,
    /// Whether a one-shot still runs after its grace, as it does up to Hermes 0.19.
    pub late_one_shots_run: bool,
}

/// What the ledger knows about a due job.
#[derive(Default)]
pub struct Past {
    /// If this due time already has a record: when the job's latest record was made.
    pub served_until: Option<Timestamp>,
    /// When the run that is still open was claimed.
    pub running_since: Option<Timestamp>,
}

pub struct Plan {
    pub job: Job,
    pub run: bool,
    /// The first due time that is skipped, and why.
    pub skipped: Option<(Timestamp, String)>,
}

impl Rules<'_> {
    pub fn plan(&self, job: &Job, schedule: &Schedule, due: Timestamp, past: &Past) -> Plan {
        let plan = |job, run, skipped| Plan { job, run, skipped };
        if let Some(until) = past.served_until {
            // The file is behind the ledger: after a crash, or because an old copy was saved over it.
            // A record dated in the future was made by a wrong clock, and serves nothing yet to come.
            let until = until.min(self.now);
            return plan(self.moved_to(job, self.passed(schedule, due, until).1), false, None);
        }
        if !job.has_runs_left() {
            return plan(
                job.with(complete),
                false,
                Some((due, "the job has had all its runs".into())),
            );
        }
        let late = self.now.duration_since(due);
        let (passed, next) = self.passed(schedule, due, self.now);
        let may_be_late =
            schedule.recurs() || self.late_one_shots_run || has_waited(job) || job.is_triggered();
        let refusal = match past.running_since {
            Some(since) => Some(format!(
                "the run claimed at {} has not ended",
                time::readable(since, self.zone)
            )),
            None if late > MIN_GRACE && !may_be_late => Some(
                "it was missed by more than two minutes, and this Hermes drops such a one-shot"
                    .into(),
            ),
            None if schedule.recurs()
                && !self.catch_up
                && !job.is_triggered()
                && late > schedule.grace(due, self.zone) =>
            {
                Some("it was missed, and `cron.catch_up_missed` is false".into())
            }
            None => None,
        };
        if let Some(why) = refusal {
            return plan(self.moved_to(job, next), false, self.skip(&passed, &why));
        }
        let job = match (schedule, next) {
            // As in Hermes, a late run starts the count afresh; the old one could bring another at once.
            (Schedule::Interval(period), _) if late > *period / 2 => {
                self.moved_to(job, schedule.after(self.now, self.zone))
            }
            // It completes when its run ends.
            (Schedule::Once(_), _) => job.with(|_| ()),
            _ => self.moved_to(job, next),
        };
        plan(
            job,
            true,
            self.skip(&passed[1..], "it was missed; missed runs are made up by a single late run"),
        )
    }

    /// The due times from `due` to `until`, and the one after them.
    fn passed(
        &self,
        schedule: &Schedule,
        due: Timestamp,
        until: Timestamp,
    ) -> (Vec<Timestamp>, Option<Timestamp>) {
        let mut passed = vec![due];
        for at in schedule.from(Some(due), self.zone).skip(1) {
            if at > until {
                return (passed, Some(at));
            }
            if passed.len() > MAX_COUNTED + 1 {
                return (passed, schedule.after(until, self.zone));
            }
            passed.push(at);
        }
        (passed, None)
    }

    fn skip(&self, times: &[Timestamp], why: &str) -> Option<(Timestamp, String)> {
        let (first, last) = (*times.first()?, time::readable(*times.last()?, self.zone));
        let which = match times.len() {
            1 => String::new(),
            count if count > MAX_COUNTED => {
                format!(" (with more than {MAX_COUNTED} later due times)")
            }
            count => format!(" ({count} due times, up to {last})"),
        };
        Some((first, format!("{why}{which}")))
    }

    fn moved_to(&self, job: &Job, next: Option<Timestamp>) -> Job {
        match next {
            Some(_) => job.with_next_run(next, self.zone),
            None => job.with(complete),
        }
    }

    /// The job with a due time that is missing, or was worked out in another zone, put right.
    pub fn with_due_time_corrected(&self, job: &Job) -> Option<Job> {
        let schedule = job.schedule()?;
        if job.lacks_next_run() {
            let has_run =
                matches!(schedule, Schedule::Once(at) if job.time("last_run_at") >= Some(*at));
            return match schedule.first(self.now, self.zone).filter(|_| !has_run) {
                Some(next) => Some(
                    job.with_next_run(Some(next), self.zone)
                        .with(|record| set(record, "state", "scheduled")),
                ),
                None if job.flag("last_run_at") && !schedule.recurs() => Some(job.with(complete)),
                None => (job.field("state") != "error")
                    .then(|| job.with(|record| set(record, "state", "error"))),
            };
        }
        let (Schedule::Cron(expression, _), Some(due)) = (schedule, job.due()) else { return None };
        let zone = job.zone(self.zone);
        let written = Written::parse(job.field("next_run_at")).ok()?;
        let other_zone = written.offset? != zone.to_offset(due) && expression.matches(written.wall);
        // Where the time has passed by both clocks, the run is simply late.
        let to_come = due > self.now || written.wall > zone.to_datetime(self.now);
        (other_zone && to_come && !job.is_triggered())
            .then(|| self.moved_to(job, schedule.first(self.now, self.zone)))
    }

    /// The job after the clock was set back by `jump`, if it would otherwise wait that much too long.
    /// Like other crons, a calendar job sits out a small step rather than repeat its runs.
    pub fn after_jump_back(&self, job: &Job, jump: SignedDuration) -> Option<Job> {
        let schedule = job.schedule()?;
        let next = schedule.after(self.now, self.zone)?;
        let follows =
            matches!(schedule, Schedule::Interval(_)) || jump > SignedDuration::from_hours(3);
        (follows && job.due()? > next).then(|| job.with_next_run(Some(next), self.zone))
    }

    /// The job marked as taken, in the fields that Hermes's own schedulers respect.
    pub fn claimed(&self, job: &Job, run_id: &str) -> Job {
        let claim = json!({
            "at": time::iso(self.now, self.zone), "by": format!("{CLAIMANT}{run_id}"),
            "run_at": job.value()["schedule"]["run_at"],
        });
        job.with(|record| {
            if !job.recurs() {
                set(record, "run_claim", claim.clone());
            }
            set(record, "fire_claim", claim);
            record.shift_remove("pending_slot");
            record.shift_remove(WAITING);
        })
    }

    /// The job once the run that claimed it has ended. Hermes records a run that it sees through;
    /// this records the others.
    pub fn released(&self, job: &Job, run: Option<&Run>, delivery_error: Option<&str>) -> Job {
        let unrecorded = |run: &&Run| {
            !run.status.has_no_outcome()
                && job
                    .time("last_run_at")
                    .is_none_or(|last| last < run.claimed_at || last > time::plus(self.now, 3600))
        };
        let released = job.with(|record| {
            for claim in ["fire_claim", "run_claim"] {
                record.entry(claim).and_modify(|claim| *claim = Value::Null);
            }
            let Some(run) = run.filter(unrecorded) else { return };
            // Left in place, the extra prompt of one "run now" would go into every later run.
            record.shift_remove("manual_run_at");
            record.shift_remove("manual_run_prompt");
            let failed = run.status != Status::Completed;
            set(record, "last_run_at", time::iso(run.finished_at.unwrap_or(self.now), self.zone));
            set(record, "last_status", if failed { "error" } else { "ok" });
            set(record, "last_error", failed.then_some(run.error.as_str()));
            set(record, "last_delivery_error", delivery_error);
            if let Some(Value::Object(repeat)) = record.get_mut("repeat") {
                let done = match job.repeat().1 {
                    _ if is_rescheduled(job) => 0,
                    done if job.recurs() => done.saturating_add(1),
                    // Hermes counts a one-shot's run before it starts.
                    done => done.max(1),
                };
                set(repeat, "completed", done);
            }
        });
        if released.has_runs_left() { released } else { released.with(complete) }
    }
}

/// A one-shot that is due and unclaimed, with a note of that. `None` if it needs no new note.
pub fn noted_as_waiting(job: &Job, now: Timestamp) -> Option<Job> {
    let waits = !job.recurs() && job.due()? <= now && claiming_run(job).is_none();
    (waits && !has_waited(job))
        .then(|| job.with(|record| set(record, WAITING, job.field("next_run_at"))))
}

fn has_waited(job: &Job) -> bool {
    job.time(WAITING).is_some_and(|due| Some(due) == job.due())
}

/// The run for which the daemon has claimed this job.
pub fn claiming_run(job: &Job) -> Option<&str> {
    job.value()["fire_claim"]["by"].as_str()?.strip_prefix(CLAIMANT)
}

/// Whether this one-shot got its time after the run that has the job was claimed. That run does
/// not use it up.
pub fn is_rescheduled(job: &Job) -> bool {
    let claimed_for = job.value()["fire_claim"].get("run_at");
    matches!(job.schedule(), Some(Schedule::Once(_)))
        && claimed_for.is_some_and(|at| *at != job.value()["schedule"]["run_at"])
}

/// Until when to leave a one-shot to the other scheduler that has just claimed it.
/// After that its run is in the ledger, or it is not going to start.
pub fn foreign_claim_until(job: &Job, now: Timestamp) -> Option<Timestamp> {
    let claims = ["run_claim", "fire_claim"]
        .into_iter()
        .filter(|_| !job.recurs() && claiming_run(job).is_none());
    let times = claims.filter_map(|claim| job.value()[claim]["at"].as_str().and_then(time::stored));
    times.filter(|at| *at <= now).map(|at| time::plus(at, 60)).find(|until| *until > now)
}

#[cfg(test)]
mod tests {
    use super::*;

    static UTC: TimeZone = TimeZone::UTC;

    fn at(time: &str) -> Timestamp {
        time::stored(&format!("2027-06-01T{time}Z")).unwrap()
    }

    fn rules(now: &str) -> Rules<'static> {
        Rules { now: at(now), zone: &UTC, catch_up: true, late_one_shots_run: true }
    }

    fn job(schedule: Value, due: &str) -> Job {
        Job::new(json!({"id": "a", "schedule": schedule, "next_run_at": time::iso(at(due), &UTC)}))
    }

    fn cron(expr: &str, due: &str) -> Job {
        job(json!({"kind": "cron", "expr": expr}), due)
    }

    fn every(minutes: u32, due: &str) -> Job {
        job(json!({"kind": "interval", "minutes": minutes}), due)
    }

    fn plan(rules: &Rules, job: &Job, past: Past) -> Plan {
        rules.plan(job, job.schedule().unwrap(), job.due().unwrap(), &past)
    }

    #[test]
    fn an_interval_does_not_drift() {
        let plan = plan(&rules("09:00:00.8"), &every(1, "09:00"), Past::default());
        assert_eq!((plan.run, plan.skipped, plan.job.due()), (true, None, Some(at("09:01"))));
    }

    #[test]
    fn an_outage_brings_one_run_and_a_record_of_the_rest() {
        let plan = plan(&rules("09:20"), &cron("0 * * * *", "05:00"), Past::default());
        assert_eq!((plan.run, plan.job.due()), (true, Some(at("10:00"))));
        let (first, why) = plan.skipped.unwrap();
        assert_eq!(first, at("06:00"));
        assert!(why.contains("4 due times, up to 2027-06-01 09:00:00"), "{why}");
    }

    #[test]
    fn a_late_interval_is_not_followed_at_once_by_the_next() {
        let plan = plan(&rules("09:59:58"), &every(60, "05:00"), Past::default());
        assert_eq!(plan.job.due(), Some(at("10:59:58")));
    }

    #[test]
    fn without_catch_up_only_a_run_within_its_grace_goes_ahead() {
        let strict = |now| {
            plan(
                &Rules { catch_up: false, ..rules(now) },
                &cron("0 5 * * *", "05:00"),
                Past::default(),
            )
        };
        assert!(strict("06:59").run);
        assert!(!strict("07:01").run && strict("07:01").skipped.is_some());
    }

    #[test]
    fn a_late_one_shot_follows_the_installed_hermes() {
        let once = job(json!({"kind": "once", "run_at": "2027-06-01T05:00Z"}), "05:00");
        assert!(plan(&rules("09:20"), &once, Past::default()).run);
        let dropped =
            plan(&Rules { late_one_shots_run: false, ..rules("09:20") }, &once, Past::default());
        assert_eq!((dropped.run, dropped.job.state()), (false, "completed"));
        assert!(dropped.skipped.is_some());
    }

    #[test]
    fn due_times_in_the_ledger_are_not_served_again() {
        let past = Past { served_until: Some(at("09:07:00.1")), ..Past::default() };
        let plan = plan(&rules("09:07:30"), &every(1, "09:00"), past);
        assert_eq!((plan.run, plan.skipped, plan.job.due()), (false, None, Some(at("09:08"))));
    }

    #[test]
    fn a_new_zone_neither_fires_a_job_early_nor_swallows_it() {
        let (west, daily) = (TimeZone::fixed(jiff::tz::offset(-5)), cron("0 9 * * *", "09:00"));
        let mended = |now| {
            Rules { zone: &west, ..rules(now) }
                .with_due_time_corrected(&daily)
                .and_then(|job| job.due())
        };
        assert_eq!(mended("08:00"), Some(at("14:00")));
        assert_eq!(mended("10:00"), Some(at("14:00")));
        assert_eq!(mended("15:00"), None, "it is overdue by both clocks");
        assert!(rules("08:00").with_due_time_corrected(&daily).is_none());
    }

    #[test]
    fn a_clock_set_back_leaves_no_job_waiting() {
        let next = |job: &Job, hours| {
            rules("01:00")
                .after_jump_back(job, SignedDuration::from_hours(hours))
                .and_then(|job| job.due())
        };
        assert_eq!(next(&every(1, "02:01"), 1), Some(at("01:01")));
        assert_eq!(next(&cron("30 * * * *", "02:30"), 1), None);
        assert_eq!(next(&cron("30 * * * *", "09:30"), 8), Some(at("01:30")));
    }
}
