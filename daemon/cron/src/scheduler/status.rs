//! Whether jobs are firing, and if not, why and since when.

use std::collections::HashSet;
use std::sync::Arc;

use base::Reason;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::Scheduler;
use super::placement::StartFailure;
use crate::hermes::Hermes;
use crate::jobs::{Document, Job};
use crate::runs::{Run, ledger};
use crate::time;

/// How late a job may be before it counts as overdue.
const SLACK_SECONDS: i64 = 5;
/// The same where Hermes's ticker, which looks once a minute, is the clock.
const TICKER_SLACK_SECONDS: i64 = 200;
const NEXT_JOBS: usize = 5;

/// Something that keeps every job from starting.
#[derive(Clone, Debug)]
pub struct Blocker {
    pub cause: String,
    pub remedy: String,
}

pub struct Overdue {
    pub job: Arc<Job>,
    pub due: Timestamp,
    pub cause: String,
}

pub struct Failing {
    pub job: Arc<Job>,
    pub in_a_row: u32,
    pub error: String,
}

pub struct Status {
    pub clock_on: bool,
    pub zone: TimeZone,
    /// `None` while jobs are firing.
    pub blocker: Option<Blocker>,
    pub gateway_pid: Option<u32>,
    pub hermes: Option<Arc<Hermes>>,
    pub document: Arc<Document>,
    /// Where `jobs.json` is broken.
    pub file_error: Option<String>,
    /// How many jobs are going to fall due.
    pub active: usize,
    /// The jobs that are due soonest.
    pub next: Vec<Arc<Job>>,
    /// Oldest first.
    pub overdue: Vec<Overdue>,
    pub running: Vec<Run>,
    /// The entries that cannot run, each with its place.
    pub problems: Vec<String>,
    pub failing: Vec<Failing>,
    /// The enabled jobs that belong to another home.
    pub resting: Vec<Arc<Job>>,
    /// `hermesctl`, with the option that selects the profile.
    pub hermesctl: String,
}

fn blocker(cause: impl Into<String>, remedy: impl Into<String>) -> Option<Blocker> {
    Some(Blocker { cause: cause.into(), remedy: remedy.into() })
}

impl Scheduler {
    pub fn status(&self) -> Status {
        self.collect_status(true)
    }

    /// Looking for Hermes starts a process, which a profile without jobs is spared unless someone asks.
    pub(super) fn collect_status(&self, asked: bool) -> Status {
        let (snapshot, now, clock_on) = (self.file.current(), time::now(), self.clock_on());
        let document = snapshot.document;
        let running = self.read(ledger::open).unwrap_or_default();
        let busy: HashSet<_> = running.iter().map(|run| run.job_id.as_str()).collect();
        let mut next: Vec<_> =
            document.jobs.iter().filter(|job| job.due().is_some()).cloned().collect();
        let active = next.len();
        next.retain(|job| job.recurs() || !busy.contains(job.field("id")));
        next.sort_by_key(|job| job.due());

        let matters = asked || active > 0 || running.iter().any(Run::is_waiting);
        let limit = time::plus(now, -slack(clock_on));
        let late = &next[..next.partition_point(|job| job.due() <= Some(limit))];
        let blocker = matters
            .then(|| if clock_on { self.fault() } else { self.other_clock_fault(!late.is_empty()) })
            .flatten();
        let cause = |otherwise: &str| {
            blocker.as_ref().map_or(otherwise, |blocker| &blocker.cause).to_owned()
        };
        let unclaimed = late.iter().filter_map(|job| {
            Some(Overdue {
                job: Arc::clone(job),
                due: job.due()?,
                cause: cause("another scheduler holds its claim or the tick lock"),
            })
        });
        let by_id: std::collections::HashMap<_, _> = document.by_id().collect();
        let queued = running
            .iter()
            .filter(|run| run.is_waiting() && run.claimed_at <= time::plus(now, -SLACK_SECONDS));
        let queued = queued.filter(|run| !self.dispatch.lock().is_loading(run)).filter_map(|run| {
            let (job, due) = (
                Arc::clone(by_id.get(run.job_id.as_str())?),
                run.scheduled_at.unwrap_or(run.claimed_at),
            );
            let held = self.dispatch.lock().refusal_for(&job).map(|refusal| refusal.cause.clone());
            let cause = cause(held.as_deref().unwrap_or("its run is queued behind others"));
            Some(Overdue { job, due, cause })
        });
        let mut overdue: Vec<_> = unclaimed.chain(queued).collect();
        overdue.sort_by_key(|overdue| overdue.due);
        next.truncate(NEXT_JOBS);
        let gateway_pid = self.dispatch.lock().gateway().map(|gateway| gateway.pid);
        Status {
            clock_on,
            zone: self.zone(),
            blocker,
            gateway_pid,
            hermes: matters.then(|| self.cron.hermes()).flatten(),
            problems: (0..document.jobs.len())
                .filter_map(|index| document.problem_at(index))
                .collect(),
            failing: self.failing(&document),
            resting: document.jobs.iter().filter(|job| job.rests()).cloned().collect(),
            hermesctl: base::findings::hermesctl(&self.profile.name),
            file_error: snapshot.broken,
            document,
            active,
            next,
            overdue,
            running,
        }
    }

    /// Why no run should be claimed now. Jobs then stay due.
    pub(super) fn obstacle(&self) -> Option<Blocker> {
        if self.is_emergency_stopped() {
            return blocker("Hermes's emergency stop is engaged", "Run `hermes resume`.");
        }
        let gateway = self.dispatch.lock().gateway().map(|gateway| (gateway.pid, gateway.silent));
        match gateway {
            Some((_, false)) => None,
            _ if self.cron.hermes().is_some() => None,
            Some((pid, true)) => blocker(
                format!("the gateway (pid {pid}) does not answer, and no other Hermes was found"),
                "Restart the gateway, or run `hermesctl setup`.",
            ),
            None => blocker(
                "no Hermes was found to run them: no bridged gateway is up, `setup` recorded none, and there is none on the daemon's PATH",
                "Install Hermes and run `hermesctl setup`. The jobs are kept, and catch up then.",
            ),
        }
    }

    fn fault(&self) -> Option<Blocker> {
        let pass_error = self.pass_error.lock().clone();
        if let Some(error) = pass_error {
            let error = match error.reason {
                Reason::NotADatabase | Reason::StoreDamaged => error.remedy(format!(
                    "Run `{} sessions repair`; the file holds past runs, not jobs.",
                    base::findings::hermesctl(&self.profile.name)
                )),
                _ => error,
            };
            return blocker(
                format!("runs cannot be recorded: {}", error.message),
                error.what_to_do(),
            );
        }
        self.obstacle().or_else(|| {
            let dispatch = self.dispatch.lock();
            let StartFailure { refusal, .. } = dispatch
                .runner_failure
                .as_ref()
                .filter(|_| dispatch.gateway().is_none_or(|gateway| gateway.silent))?;
            let remedy = format!(
                "{} Meanwhile, `clock = false` under `[cron]` in hermesd/config.toml and `hermesctl daemon reload` leave jobs to Hermes's gateway.",
                refusal.remedy
            );
            blocker(format!("a runner could not be started: {}", refusal.cause), remedy)
        })
    }

    /// With the daemon's clock off, only a tick that succeeded lately and no late job count as health.
    fn other_clock_fault(&self, late: bool) -> Option<Blocker> {
        if let Some(provider) = self.hermes_settings().provider {
            let remedy = "Check that provider, or remove `cron.provider` from config.yaml.";
            return blocker(
                format!("`cron.provider` leaves them to {provider}, which is late"),
                remedy,
            )
            .filter(|_| late);
        }
        let beat =
            std::fs::read_to_string(self.folder.join("ticker_last_success")).unwrap_or_default();
        let beat = beat.split_whitespace().next().and_then(|seconds| seconds.parse::<f64>().ok());
        let ticking =
            beat.is_some_and(|beat| time::unix(time::now()) - beat < TICKER_SLACK_SECONDS as f64);
        let remedy = "Remove `clock = false` from hermesd/config.toml and run `hermesctl daemon reload`, or start Hermes's gateway.";
        blocker("the daemon's clock is turned off, and Hermes's ticker is not serving them", remedy)
            .filter(|_| late || !ticking)
    }

    pub(super) fn is_emergency_stopped(&self) -> bool {
        self.profile.home.join("ESTOP").exists()
            || self.cron.services.root.path().join("ESTOP").exists()
    }

    /// Whether jobs follow the rules of a Hermes later than 0.19. With none installed, the store tells.
    pub(super) fn is_newer_hermes(&self) -> bool {
        let version = || -> base::Result<i64> {
            let store = self.profile.state()?;
            let sql = "SELECT max(version) FROM schema_version";
            store.read(&Default::default(), |conn| Ok(conn.query_row(sql, [], |row| row.get(0))?))
        };
        self.cron
            .hermes()
            .map_or_else(|| version().is_ok_and(|version| version >= 31), |hermes| hermes.newer)
    }
}

pub(super) fn slack(clock_on: bool) -> i64 {
    if clock_on { SLACK_SECONDS } else { TICKER_SLACK_SECONDS }
}
