//! Claims due times. The ledger's record comes first and is the claim; `jobs.json` follows, and is
//! put right from the ledger if it falls behind.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use base::{Error, Reason, Result, files};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::{Scheduler, failing};
use crate::due::{self, Past, Rules};
use crate::jobs::{Document, Job, Receipt, Write};
use crate::runs::{Run, ledger};
use crate::schedule::MIN_GRACE;
use crate::time;

/// Hermes's tick has moved the jobs it found due well within this time.
const TICK_PATIENCE: Duration = Duration::from_millis(200);

impl Scheduler {
    pub(super) fn rules<'a>(&self, zone: &'a TimeZone) -> Rules<'a> {
        Rules {
            now: time::now(),
            zone,
            catch_up: self.hermes_settings().catch_up,
            late_one_shots_run: true,
        }
    }

    /// Replaces each job for which `revise` has a new version, and writes whatever is unwritten.
    pub(super) fn revise(&self, revise: impl Fn(&Job) -> Option<Job>) -> Result<()> {
        if !self.file.current().document.jobs.iter().any(|job| revise(job).is_some())
            && !self.file.is_behind()
        {
            return Ok(());
        }
        self.file.write(Write::Bookkeeping, &self.zone(), |document| {
            for job in &mut document.jobs {
                if let Some(revised) = revise(job) {
                    *job = Arc::new(revised);
                }
            }
            Ok(())
        })
    }

    /// Works out the due times that are missing, or stale after a change of zone or clock.
    pub(super) fn update_due_times(&self, jump_back: Option<SignedDuration>) -> Result<()> {
        if !self.clock_on() {
            return self.revise(|_| None);
        }
        let zone = self.zone();
        let rules = self.rules(&zone);
        self.revise(|job| {
            // A last run in the future tells of a jump that the daemon was not there to see.
            // If the job's creation lies ahead too, it is rather today's clock that is wrong.
            let exists = || job.created().is_none_or(|created| created <= rules.now);
            let ahead =
                || Some(job.time("last_run_at").filter(|_| exists())?.duration_since(rules.now));
            jump_back
                .or_else(|| ahead().filter(|by| by.as_hours() >= 3))
                .and_then(|jump| rules.after_jump_back(job, jump))
                .or_else(|| rules.with_due_time_corrected(job))
        })
    }

    /// Gives each due job its record, and returns the records. Claims nothing that nobody could run.
    pub(super) fn claim_due(&self) -> Result<Vec<Run>> {
        let (snapshot, now) = (self.file.current(), time::now());
        if !snapshot.document.jobs.iter().any(|job| job.due().is_some_and(|due| due <= now)) {
            return Ok(Vec::new());
        }
        let open = self.read(ledger::open)?;
        if claimable(&snapshot.document, &open, now).is_empty() {
            return Ok(Vec::new());
        }
        if self.obstacle().is_some() {
            if !self.is_emergency_stopped() {
                self.note_waiting_one_shots()?;
            }
            return Ok(Vec::new());
        }
        let tick = files::lock(&self.folder.join(".tick.lock"), TICK_PATIENCE);
        let ticking = matches!(tick, Ok(None));
        let zone = self.zone();
        let claim = |document: &mut Document| self.claim_in(document, &zone, ticking);
        self.file.write(Write::Bookkeeping, &zone, claim)
    }

    /// Marks the one-shots that are due while nothing can be claimed, so that they are not later
    /// dropped as missed.
    pub(super) fn note_waiting_one_shots(&self) -> Result<()> {
        let now = time::now();
        self.revise(|job| due::noted_as_waiting(job, now))
    }

    fn claim_in(
        &self,
        document: &mut Document,
        zone: &TimeZone,
        ticking: bool,
    ) -> Result<Vec<Run>> {
        let mut rules = self.rules(zone);
        let now = rules.now;
        let open = self.read(ledger::open)?;
        let running: HashMap<_, _> =
            open.iter().map(|run| (run.job_id.as_str(), run.claimed_at)).collect();
        let mut due = claimable(document, &open, now);
        let one_shot_late_by = |(at, due): &(usize, Timestamp), limit| {
            !document.jobs[*at].recurs() && now.duration_since(*due) > limit
        };
        // An old Hermes leaves a one-shot due while it runs it, and holds this lock meanwhile.
        due.retain(|job| !(ticking && one_shot_late_by(job, SignedDuration::from_secs(5))));
        if due.iter().any(|job| one_shot_late_by(job, MIN_GRACE)) {
            rules.late_one_shots_run = !self.is_newer_hermes();
        }
        let served: Vec<_> = self.read(|conn| {
            due.iter()
                .map(|(at, due)| ledger::served_until(conn, document.jobs[*at].field("id"), *due))
                .collect()
        })?;

        if served.iter().any(Option::is_some) {
            // A job that is moved past the due times in the ledger may be due again at once.
            self.wake();
        }
        let mut records = Vec::new();
        for (index, &(at, due)) in due.iter().enumerate() {
            let job = Arc::clone(&document.jobs[at]);
            let (Some(id), Some(schedule)) = (job.id(), job.schedule()) else { continue };
            let past = Past {
                served_until: served.get(index).copied().flatten(),
                running_since: running.get(id).copied(),
            };
            let mut plan = rules.plan(&job, schedule, due, &past);
            if let Some((_, why)) = plan.skipped.as_ref().filter(|_| !schedule.recurs()) {
                failing::report_lost(&self.cron, &self.profile.name, &job, why);
            }
            records.extend(
                plan.skipped
                    .map(|(first, why)| Run::claim(id, Some(first), now, &self.me).skipped(why)),
            );
            if plan.run {
                let run = Run::claim(id, Some(due), now, &self.me);
                plan.job = rules.claimed(&plan.job, &run.id);
                self.cron.lateness.observe(now.duration_since(due).as_secs_f64());
                records.push(run);
            }
            document.jobs[at] = Arc::new(plan.job);
        }
        if !records.is_empty() {
            let (records, zone) = (records.clone(), zone.clone());
            self.write(move |conn| {
                records.iter().try_for_each(|run| ledger::insert(conn, run, &zone))
            })?;
        }
        Ok(records)
    }

    /// Claims what is due now, whether or not the clock is on.
    pub fn run_due(&self) -> Result<Vec<Run>> {
        self.refuse_if_blocked()?;
        let records = self.claim_due();
        self.wake();
        records
    }

    /// Claims a run that is not on the schedule. The same `run_id` gives the same run.
    pub(super) fn claim_now(&self, receipt: &Receipt, job_id: &str, run_id: String) -> Result<Run> {
        self.refuse_if_blocked()?;
        let zone = self.zone();
        let run = self.file.write(Write::Bookkeeping, &zone, |document| {
            if let Some(run) = self.read(|conn| ledger::get(conn, &run_id))? {
                return Ok(run);
            }
            let at = document
                .position(job_id)
                .ok_or_else(|| Error::new(Reason::NotFound, "the job was just removed"))?;
            let latest = self.read(|conn| ledger::latest(conn, &[job_id]))?;
            if let Some(open) = latest.get(job_id).filter(|run| run.is_open()) {
                let since = time::readable(open.claimed_at, &zone);
                return Err(Error::new(
                    Reason::Conflict,
                    format!("the job's run of {since} has not ended"),
                )
                .remedy("See `hermesctl cron status`."));
            }
            let rules = self.rules(&zone);
            let run = Run { id: run_id.clone(), ..Run::claim(job_id, None, rules.now, &self.me) };
            let (record, zone) = (run.clone(), zone.clone());
            self.write(move |conn| ledger::insert(conn, &record, &zone))?;
            document.jobs[at] = Arc::new(rules.claimed(&document.jobs[at], &run.id));
            receipt.record(document, job_id);
            Ok(run)
        });
        self.retry_now();
        run
    }

    fn refuse_if_blocked(&self) -> Result<()> {
        match self.obstacle() {
            Some(blocker) => {
                Err(Error::new(Reason::Conflict, format!("nothing can run: {}", blocker.cause))
                    .remedy(blocker.remedy))
            }
            None => Ok(()),
        }
    }

    pub(super) fn prune(&self) -> Result<()> {
        let state = self.profile.existing(store::Kind::State);
        if state.is_some_and(|it| it.has_newer_schema().unwrap_or(false)) {
            return Ok(());
        }
        let ids =
            serde_json::Value::from_iter(self.file.snapshot().document.by_id().map(|(id, _)| id))
                .to_string();
        self.write(move |conn| ledger::prune(conn, &ids))
    }
}

/// The positions and due times of the jobs to decide on now. A one-shot stays due while it runs.
fn claimable(document: &Document, open: &[Run], now: Timestamp) -> Vec<(usize, Timestamp)> {
    let running: HashSet<_> = open.iter().map(|run| run.job_id.as_str()).collect();
    let is_taken = |job: &Job| {
        (!job.recurs() && running.contains(job.field("id")))
            || due::foreign_claim_until(job, now).is_some()
    };
    let due = document.jobs.iter().enumerate().filter_map(|(at, job)| Some((at, job.due()?)));
    due.filter(|(at, due)| *due <= now && !is_taken(&document.jobs[*at])).collect()
}
