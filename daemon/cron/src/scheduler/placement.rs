//! Who has been offered or given each waiting run, and how many more may start.

use std::collections::HashMap;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::{NextPass, RETRY};
use crate::Hermes;
use crate::jobs::Job;
use crate::runs::Run;
use crate::runs::runner::Refusal;

/// How long a gateway may take to answer before a runner gets the run.
pub const GATEWAY_PATIENCE: Duration = Duration::from_millis(600);
/// At most this many runs start at once. One that outlasts `STARTING_FOR` no longer counts,
/// so runs that hang do not hold up the rest.
pub const MAX_STARTING: usize = 64;
const STARTING_FOR: Duration = Duration::from_secs(10);
/// How many runs share a runner when many wait.
pub const BATCH: usize = 32;

/// The wait after a failed start doubles each time, up to this.
const LONGEST_BACK_OFF: Duration = Duration::from_secs(240);

#[derive(Default)]
pub struct Dispatch {
    pub gateways: Vec<Gateway>,
    pub handed: HashMap<String, (Instant, Recipient)>,
    pub warm: Vec<Inbox>,
    /// Why the last runner did not start.
    pub runner_failure: Option<StartFailure>,
    /// Why the last runner that was asked could run scripts, but no agent.
    pub agent_failure: Option<StartFailure>,
    /// Why runners are inside the daemon's sandbox.
    pub confined: Option<String>,
}

/// A failure to start runs. They wait, and are tried again later.
pub struct StartFailure {
    pub refusal: Refusal,
    hermes: Arc<Hermes>,
    at: Instant,
    wait: Duration,
}

impl StartFailure {
    pub(super) fn record(last: &mut Option<Self>, hermes: &Arc<Hermes>, refusal: Refusal) {
        let wait = match last {
            // Runners that were started together count as one attempt.
            Some(last) if last.at.elapsed() < last.wait => last.wait,
            Some(last) => (last.wait * 2).clamp(RETRY, LONGEST_BACK_OFF),
            None => RETRY,
        };
        *last = Some(Self { refusal, hermes: Arc::clone(hermes), at: Instant::now(), wait });
    }

    /// Whether it is too soon to try `hermes` again.
    pub(super) fn is_backing_off(last: &Option<Self>, hermes: &Hermes) -> bool {
        last.as_ref().is_some_and(|last| *last.hermes == *hermes && last.at.elapsed() < last.wait)
    }
}

pub struct Gateway {
    pub pid: u32,
    pub offers: tokio::sync::mpsc::Sender<String>,
    pub answered: Instant,
    /// It let an offer pass, and has not been heard from since.
    pub silent: bool,
}

pub enum Recipient {
    Gateway(u32),
    Declined(u32),
    /// Gone once the runner is.
    Runner(Weak<()>),
}

/// The way to a runner that has not been given its runs yet.
pub struct Inbox {
    pub runs: SyncSender<Vec<Run>>,
    pub alive: Weak<()>,
}

impl Dispatch {
    /// Ends the back-off, because the user may have removed its cause.
    pub(super) fn retry_now(&mut self) {
        for failure in [&mut self.runner_failure, &mut self.agent_failure].into_iter().flatten() {
            failure.wait = Duration::ZERO;
        }
    }

    /// Why no runner takes this job's runs.
    pub(super) fn refusal_for(&self, job: &Job) -> Option<&Refusal> {
        let of_agents = self.agent_failure.as_ref().filter(|_| !job.flag("no_agent"));
        self.runner_failure.as_ref().or(of_agents).map(|failure| &failure.refusal)
    }

    /// The newest gateway that is listening, preferring one that answers.
    pub(super) fn gateway(&self) -> Option<&Gateway> {
        self.gateways
            .iter()
            .filter(|gateway| !gateway.offers.is_closed())
            .max_by_key(|gateway| !gateway.silent)
    }

    /// Forgets the hand-overs that are finished or have come to nothing.
    pub(super) fn review(&mut self, open: &[Run], can_run: bool, next: &mut NextPass) {
        self.gateways.retain(|gateway| !gateway.offers.is_closed());
        self.warm.retain(|inbox| inbox.alive.strong_count() > 0);
        let waiting: HashMap<_, _> =
            open.iter().map(|run| (run.id.as_str(), run.is_waiting())).collect();
        let gateways = &mut self.gateways;
        self.handed.retain(|id, (at, recipient)| match (waiting.get(id.as_str()), &*recipient) {
            (None, _) => false,
            (Some(false), _) | (_, Recipient::Declined(_)) => true,
            (_, Recipient::Runner(alive)) => alive.strong_count() > 0,
            (_, Recipient::Gateway(pid)) => {
                let Some(gateway) = gateways.iter_mut().find(|gateway| gateway.pid == *pid) else {
                    return false;
                };
                let left = GATEWAY_PATIENCE.checked_sub(gateway.answered.max(*at).elapsed());
                gateway.silent |= left.is_none();
                left.inspect(|left| next.within(*left)).is_some() || !can_run
            }
        });
    }

    /// How many of `wanted` more runs may start now.
    pub(super) fn room(
        &self,
        open: &[Run],
        wanted: usize,
        limit: usize,
        next: &mut NextPass,
    ) -> usize {
        let in_progress = open.iter().filter(|run| !self.is_unplaced(run)).count();
        let ages = self
            .handed
            .values()
            .filter(|(_, to)| !matches!(to, Recipient::Declined(_)))
            .map(|(at, _)| at.elapsed());
        let starting: Vec<_> = ages.filter_map(|age| STARTING_FOR.checked_sub(age)).collect();
        let mut free = MAX_STARTING.saturating_sub(starting.len());
        if free < wanted {
            next.within(starting.into_iter().min().unwrap_or(STARTING_FOR));
            // Whole batches, or a long queue would start a process for each run that ends.
            free -= free % BATCH;
        }
        free.min(limit.saturating_sub(in_progress))
    }

    /// Whether a runner for this run is loading Hermes.
    pub(super) fn is_loading(&self, run: &Run) -> bool {
        matches!(self.handed.get(&run.id), Some((_, Recipient::Runner(alive))) if alive.strong_count() > 0)
    }

    /// Whether a gateway has yet to answer for this run.
    pub(super) fn is_offered(&self, run: &Run) -> bool {
        matches!(self.handed.get(&run.id), Some((_, Recipient::Gateway(_))))
    }

    pub(super) fn is_unplaced(&self, run: &Run) -> bool {
        run.is_waiting()
            && matches!(self.handed.get(&run.id), None | Some((_, Recipient::Declined(_))))
    }

    /// Offers the run to a gateway, unless that is pointless or a runner would do better.
    pub(super) fn offer(&mut self, run: &Run, can_run: bool) -> bool {
        let Some(gateway) = self.gateway().filter(|gateway| !(gateway.silent && can_run)) else {
            return false;
        };
        let pid = gateway.pid;
        let declined = |(at, to): &(Instant, Recipient)| matches!(to, Recipient::Declined(by) if *by == pid && (can_run || at.elapsed() < RETRY));
        let offered = !self.handed.get(&run.id).is_some_and(declined)
            && gateway.offers.try_send(run.id.clone()).is_ok();
        if offered {
            self.handed.insert(run.id.clone(), (Instant::now(), Recipient::Gateway(pid)));
        }
        offered
    }
}
