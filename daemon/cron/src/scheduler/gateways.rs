//! What a gateway asks: to be offered runs, to take one, and to be done with it.

use std::sync::Arc;
use std::time::Instant;

use base::{Error, Result};
use serde_json::Value;

use super::Scheduler;
use super::placement::{Gateway, MAX_STARTING, Recipient};
use crate::runs::ledger::{self, Ending};
use crate::runs::{Owner, Run, Status};

impl Scheduler {
    /// Registers a gateway for as long as the returned channel of offered runs is open.
    pub fn listen(self: &Arc<Self>, pid: u32) -> tokio::sync::mpsc::Receiver<String> {
        let (offers, receiver) = tokio::sync::mpsc::channel(4 * MAX_STARTING);
        let mut dispatch = self.dispatch.lock();
        dispatch.gateways.retain(|gateway| gateway.pid != pid);
        dispatch.handed.retain(|_, (_, to)| !matches!(to, Recipient::Gateway(to) if *to == pid));
        let (scheduler, closed) = (Arc::clone(self), offers.clone());
        dispatch.gateways.push(Gateway { pid, offers, answered: Instant::now(), silent: false });
        self.cron.services.runtime.spawn(async move {
            closed.closed().await;
            scheduler.wake();
        });
        self.wake();
        receiver
    }

    /// A gateway's answer to an offer. Returns the job if the run is now that gateway's.
    pub fn take_run(
        &self,
        run_id: &str,
        process_id: &str,
        pid: u32,
        decline: bool,
    ) -> Result<Option<Value>> {
        // Under that name the run would still count as waiting, and be handed out again.
        if process_id == ledger::UNASSIGNED {
            return Err(Error::invalid(format!("the process id `{process_id}` is the daemon's")));
        }
        self.heard_from(pid);
        let mut dispatch = self.dispatch.lock();
        if let Some(handed @ (_, Recipient::Gateway(_))) =
            dispatch.handed.get_mut(run_id).filter(|_| decline)
        {
            *handed = (Instant::now(), Recipient::Declined(pid));
        }
        drop(dispatch);
        self.wake();
        let Some(run) = self.read(|conn| ledger::get(conn, run_id))?.filter(|_| !decline) else {
            return Ok(None);
        };
        let assigned = self.assign(vec![run], &Owner::new(process_id, pid));
        // The time that the daemon took over this is not the gateway's silence.
        self.heard_from(pid);
        Ok(assigned?.pop())
    }

    fn heard_from(&self, pid: u32) {
        let mut dispatch = self.dispatch.lock();
        for gateway in dispatch.gateways.iter_mut().filter(|gateway| gateway.pid == pid) {
            (gateway.answered, gateway.silent) = (Instant::now(), false);
        }
    }

    /// A gateway is done with a run. Hermes has normally ended it by now.
    pub fn release_run(&self, run_id: &str, owner: &str, error: &str) -> Result<()> {
        let run = self.read(|conn| ledger::get(conn, run_id))?;
        let open = run.filter(|run| run.is_open() && !run.is_waiting() && run.owner.name == owner);
        let Some(run) = open else { return Ok(()) };
        // Hermes marks a run as running before it does any of the job's work.
        if run.status == Status::Claimed && !error.is_empty() {
            return self.take_back(run, error);
        }
        let error =
            if error.is_empty() { "The gateway left the run without a result." } else { error };
        self.end(vec![Ending::now(&run.id, owner, Status::Unknown, error)])
    }

    /// The run goes to a runner, as if the gateway had declined it.
    fn take_back(&self, run: Run, error: &str) -> Result<()> {
        tracing::warn!(job = ?run.job_id, ?error, "the gateway could not start a run");
        let declined = (Instant::now(), Recipient::Declined(run.owner.pid));
        self.dispatch.lock().handed.insert(run.id.clone(), declined);
        let me = self.me.clone();
        self.write(move |conn| ledger::take_back(conn, &run.id, &run.owner.name, &me))?;
        self.wake();
        Ok(())
    }
}
