//! Ends runs: takes in runners' results, gives up on runs whose process died, and frees their jobs.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base::Result;
use base::sys::process::Exit;

use super::Scheduler;
use crate::due::claiming_run;
use crate::runs::ledger::{self, Ending};
use crate::runs::{Owner, Status, runner};

impl Scheduler {
    pub(super) fn end_finished_runs(self: &Arc<Self>) -> Result<()> {
        let open = self.read(ledger::open)?;
        let owners: HashSet<_> =
            open.iter().filter(|run| !run.is_waiting()).map(|run| &run.owner).collect();
        // Before the results are read: a runner leaves its result and then exits.
        let dead: HashSet<_> = owners.into_iter().filter(|owner| !self.await_exit(owner)).collect();
        let reports = runner::reports(&self.results());
        let open_ids: HashSet<_> = open.iter().map(|run| run.id.as_str()).collect();
        let reported =
            reports.iter().filter(|report| open_ids.contains(report.ending.run_id.as_str()));
        let lost = open.iter().filter(|run| dead.contains(&run.owner)).map(|run| {
            let why = format!(
                "Its process ({}) ended without a result; whether the job did its work is unknown.",
                run.owner.pid
            );
            Ending::now(&run.id, &run.owner.name, Status::Unknown, why)
        });
        self.end(reported.map(|report| report.ending.clone()).chain(lost).collect())?;

        let undelivered = reports.iter().filter_map(|report| {
            Some((report.ending.run_id.as_str(), report.delivery_error.as_deref()?))
        });
        let still_open = self.release_jobs(&undelivered.collect())?;
        for report in reports.iter().filter(|report| {
            open_ids.contains(report.ending.run_id.as_str())
                || !still_open.contains(&report.ending.run_id)
        }) {
            _ = std::fs::remove_file(&report.path);
        }
        Ok(())
    }

    /// Ends the runs that are still open. Of two endings for one run, the first counts.
    pub(super) fn end(&self, endings: Vec<Ending>) -> Result<()> {
        if endings.is_empty() {
            return Ok(());
        }
        let zone = self.zone();
        self.write(move |conn| {
            endings.iter().try_for_each(|ending| ledger::end(conn, ending, &zone))
        })
    }

    /// Lifts the daemon's claim from each job whose run has ended. Returns the runs still open.
    fn release_jobs(&self, undelivered: &HashMap<&str, &str>) -> Result<HashSet<String>> {
        // The jobs first: a claim is in the ledger before it is in a job.
        let document = self.file.snapshot().document;
        let open: HashSet<_> = self.read(ledger::open)?.into_iter().map(|run| run.id).collect();
        let claims = document
            .by_id()
            .filter_map(|(_, job)| claiming_run(job))
            .filter(|id| !open.contains(*id));
        let mut ended: HashMap<_, _> = claims.map(|id| (id, None)).collect();
        if !ended.is_empty() {
            self.read(|conn| {
                ended
                    .iter_mut()
                    .try_for_each(|(id, run)| ledger::get(conn, id).map(|found| *run = found))
            })?;
            let zone = self.zone();
            let rules = self.rules(&zone);
            self.revise(|job| {
                let (id, run) =
                    ended.get_key_value(claiming_run(job).filter(|_| job.id().is_some())?)?;
                Some(rules.released(job, run.as_ref(), undelivered.get(id).copied()))
            })?;
        }
        Ok(open)
    }

    /// Arranges for the owner's exit to wake the clock. False if it has exited already.
    fn await_exit(self: &Arc<Self>, owner: &Owner) -> bool {
        if self.awaited.lock().contains(owner) {
            return true;
        }
        let exit = Exit::watch(owner.pid);
        if !owner.is_alive() {
            return false;
        }
        if let Ok(exit) = exit {
            self.awaited.lock().insert(owner.clone());
            let (scheduler, owner) = (Arc::clone(self), owner.clone());
            self.cron.services.runtime.spawn(async move {
                _ = exit.wait().await;
                scheduler.awaited.lock().remove(&owner);
                scheduler.wake();
            });
        }
        true
    }
}
