//! Hands waiting runs to a gateway, or else to runner processes.
//!
//! Nothing here has to be exact: whoever first has a run assigned in the ledger gets it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use base::{Result, files, wakeup};
use serde_json::Value;

use super::placement::{BATCH, GATEWAY_PATIENCE, Inbox, Recipient, StartFailure};
use super::{NextPass, Scheduler};
use crate::hermes::Hermes;
use crate::jobs::{Document, Job, Snapshot, set};
use crate::runs::ledger::{self, Ending};
use crate::runs::runner::Runner;
use crate::runs::{Owner, Run, Status};
use crate::time;

/// Up to this many waiting runs get a runner each; beyond that, they share in batches.
const MAX_SOLO: usize = 8;
/// Hermes takes seconds to load, so runners are started ahead of the due time.
const WARM_UP_SECONDS: i64 = 8;
const MAX_WARM: usize = 4;
const WARM_FOR: Duration = Duration::from_secs(30);

impl Scheduler {
    pub(super) fn dispatch(self: &Arc<Self>, next: &mut NextPass) -> Result<()> {
        let mut open = self.read(ledger::open)?;
        let Snapshot { document, broken, .. } = self.file.snapshot();
        let soon = self.due_soon(&document, next);
        if !open.iter().any(Run::is_waiting) && soon == 0 {
            self.dispatch.lock().review(&open, true, next);
            return Ok(());
        }
        let jobs: HashMap<_, _> = document.by_id().collect();
        if broken.is_some() {
            // A job that cannot be read has not been removed. Its run waits for the file.
            open.retain(|run| !run.is_waiting() || jobs.contains_key(run.job_id.as_str()));
        }
        let open = self.drop_unwanted(open, &jobs)?;
        let max_runs = self.cron.settings().max_runs.get();
        let limit =
            self.hermes_settings().max_parallel.map_or(max_runs, |limit| limit.min(max_runs));
        let hermes = self.cron.hermes();
        if self.is_emergency_stopped() {
            return Ok(());
        }

        let mut dispatch = self.dispatch.lock();
        let hermes =
            hermes.filter(|hermes| !StartFailure::is_backing_off(&dispatch.runner_failure, hermes));
        let runs_agents = hermes
            .as_ref()
            .is_some_and(|hermes| !StartFailure::is_backing_off(&dispatch.agent_failure, hermes));
        dispatch.review(&open, hermes.is_some(), next);
        let unplaced: Vec<_> = open.iter().filter(|run| dispatch.is_unplaced(run)).collect();
        let mut room = dispatch.room(&open, unplaced.len(), limit, next);
        let (mut batches, mut shared) = (Vec::new(), Vec::new());
        for run in unplaced.iter().copied() {
            if room == 0 {
                break;
            }
            let has = |flag| jobs.get(run.job_id.as_str()).is_some_and(|job| job.flag(flag));
            let can_run = if has("no_agent") { hermes.is_some() } else { runs_agents };
            // Up to 0.19, a job with a working folder blocks every other job in its process.
            let alone =
                can_run && has("workdir") && hermes.as_ref().is_some_and(|hermes| !hermes.newer);
            if !alone && dispatch.offer(run, can_run) {
                next.within(GATEWAY_PATIENCE);
            } else if !can_run {
                continue;
            } else if alone || unplaced.len() <= MAX_SOLO {
                batches.push(vec![run.clone()]);
            } else {
                shared.push(run.clone());
            }
            room -= 1;
        }
        let Some(hermes) = hermes else { return Ok(()) };
        for batch in batches.into_iter().chain(shared.chunks(BATCH).map(<[Run]>::to_vec)) {
            let inbox = dispatch.warm.pop().map_or_else(|| self.start_runner(&hermes), Ok)?;
            let handed = |run: &Run| {
                (run.id.clone(), (Instant::now(), Recipient::Runner(inbox.alive.clone())))
            };
            dispatch.handed.extend(batch.iter().map(handed));
            // If the runner has just given up, the next pass sees that.
            _ = inbox.runs.try_send(batch);
        }
        if dispatch.gateway().is_none_or(|gateway| gateway.silent) {
            while dispatch.warm.len() < soon.min(MAX_WARM) {
                let inbox = self.start_runner(&hermes)?;
                dispatch.warm.push(inbox);
            }
        }
        Ok(())
    }

    /// Tries the runs that could not start again, without waiting for their back-off.
    pub(crate) fn retry_now(&self) {
        self.dispatch.lock().retry_now();
        self.wake();
    }

    /// How many jobs fall due in the next few seconds.
    fn due_soon(&self, document: &Document, next: &mut NextPass) -> usize {
        let (now, mut soon) = (time::now(), 0);
        let clock_on = self.clock_on();
        for due in
            document.jobs.iter().filter_map(|job| job.due()).filter(|due| clock_on && *due > now)
        {
            match time::plus(due, -WARM_UP_SECONDS) {
                warm_up if warm_up > now => next.at(warm_up),
                _ => soon += 1,
            }
        }
        soon
    }

    /// Skips the waiting runs whose jobs were removed or paused meanwhile, and returns the others.
    fn drop_unwanted(
        &self,
        mut open: Vec<Run>,
        jobs: &HashMap<&str, &Arc<Job>>,
    ) -> Result<Vec<Run>> {
        let wanted = |run: &Run| {
            jobs.get(run.job_id.as_str())
                .is_some_and(|job| job.state() != "paused" || run.scheduled_at.is_none())
        };
        let unwanted = open.extract_if(.., |run| run.is_waiting() && !wanted(run));
        let why = "the job was paused or removed before its run could start";
        self.end(
            unwanted
                .map(|run| Ending::now(&run.id, ledger::UNASSIGNED, Status::Skipped, why))
                .collect(),
        )?;
        Ok(open)
    }

    fn start_runner(self: &Arc<Self>, hermes: &Arc<Hermes>) -> Result<Inbox> {
        let ((runs, inbox), alive) = (mpsc::sync_channel(1), Arc::new(()));
        let handle = Inbox { runs, alive: Arc::downgrade(&alive) };
        let (scheduler, hermes) = (Arc::clone(self), Arc::clone(hermes));
        wakeup::spawn("cron-runner", move || {
            if let Err(error) = scheduler.supervise_runner(&hermes, inbox) {
                StartFailure::record(
                    &mut scheduler.dispatch.lock().runner_failure,
                    &hermes,
                    error.into(),
                );
            }
            drop(alive);
            scheduler.wake();
        })?;
        Ok(handle)
    }

    fn supervise_runner(&self, hermes: &Arc<Hermes>, inbox: Receiver<Vec<Run>>) -> Result<()> {
        let home = &self.profile.home;
        let (mut runner, confined) =
            match hermes.under_systemd().then(|| Runner::start_as_service(hermes, home)) {
                Some(Ok(runner)) => (runner, None),
                other => (
                    Runner::start(hermes, home)?,
                    other.and_then(Result::err).map(|error| error.message),
                ),
            };
        let mut dispatch = self.dispatch.lock();
        (dispatch.runner_failure, dispatch.confined) = (None, confined);
        drop(dispatch);
        let Ok(mut runs) = inbox.recv_timeout(WARM_FOR) else { return Ok(()) };
        // Whatever can fail before a job starts is done while its run still waits.
        let document = self.file.snapshot().document;
        let is_script =
            |run: &Run| document.get(&run.job_id).is_some_and(|job| job.flag("no_agent"));
        if !runs.iter().all(is_script) {
            let refusal = runner.prepare_for_agents().unwrap_or_else(|error| Some(error.into()));
            let mut dispatch = self.dispatch.lock();
            match refusal {
                None => dispatch.agent_failure = None,
                Some(refusal) => {
                    StartFailure::record(&mut dispatch.agent_failure, hermes, refusal);
                    for run in runs.extract_if(.., |run| !is_script(run)) {
                        dispatch.handed.remove(&run.id);
                    }
                }
            }
        }
        // A stop between the ledger and the runner would lose the runs, so it waits for both.
        let handing_over = self.cron.services.calls.token();
        if !runs.is_empty() && !self.is_stopped() && runner.owner.is_alive() && self.folder.is_dir()
        {
            files::create_dirs(&self.results())?;
            let jobs = self.assign(runs, &runner.owner)?;
            runner.send(&jobs, &self.results());
        }
        drop(handing_over);
        Ok(())
    }

    /// Makes the runs `owner`'s, and returns their jobs as Hermes's `run_one_job` takes them.
    pub(super) fn assign(&self, runs: Vec<Run>, owner: &Owner) -> Result<Vec<Value>> {
        let document = self.file.current().document;
        let orders: Vec<_> = runs
            .iter()
            .filter_map(|run| Some((run.id.clone(), order(document.get(&run.job_id)?, run))))
            .collect();
        let (ids, owner): (Vec<_>, _) =
            (orders.iter().map(|(id, _)| id.clone()).collect(), owner.clone());
        let won: HashSet<String> = self.write(move |conn| {
            ids.iter()
                .filter_map(|id| {
                    ledger::assign(conn, id, &owner).map(|won| won.then(|| id.clone())).transpose()
                })
                .collect()
        })?;
        Ok(orders.into_iter().filter(|(id, _)| won.contains(id)).map(|(_, job)| job).collect())
    }
}

fn order(job: &Job, run: &Run) -> Value {
    let mut record = job.record();
    // The daemon follows the run by its process, so Hermes need not keep these fresh.
    record.shift_remove("fire_claim");
    record.shift_remove("run_claim");
    set(&mut record, "name", job.name());
    set(&mut record, "prompt", job.field("prompt"));
    set(&mut record, "skills", job.skills());
    set(&mut record, "execution_id", run.id.as_str());
    set(&mut record, "_scheduled_instant", run.scheduled_at.map(ledger::instant));
    record.into()
}
