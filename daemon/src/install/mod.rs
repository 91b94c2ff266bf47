//! Keeps what `hermesctl setup` installed in working order: it puts the bridge back when an update
//! of Hermes replaces its environment, and reports a service definition that has gone stale.

mod container;
mod hand_back;
mod inspect;
mod restore;
mod watches;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

pub use hand_back::hand_back;
use parking_lot::Mutex;

use self::{
    container::PID_NAMESPACE,
    inspect::{BRIDGE_MISSING, SERVICE_STALE},
    watches::Watches,
};
use crate::{
    Daemon, Result,
    findings::Finding,
    wakeup::{self, Wakeup},
};

/// How long things stay quiet before a new environment is bridged. The gateway's restart is near.
const NEW_ENVIRONMENT_QUIET: Duration = Duration::from_millis(100);
/// The same for a bridge that went from an environment that is still there. That environment may
/// be in the middle of its own removal, which new files would make fail.
const REMOVAL_QUIET: Duration = Duration::from_secs(1);
/// Changes that never end postpone the work no longer than this.
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(10);
/// After a failure, such as with an interpreter that is half installed. Then only a change helps.
const RETRIES: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(60)];

#[derive(Default)]
pub struct Install {
    wakeup: Arc<Wakeup>,
    /// Why the bridge could not be put back, the last time.
    failure: Mutex<Option<String>>,
}

pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    check(daemon);
    let daemon = Arc::clone(daemon);
    wakeup::spawn("install", move || keep(&daemon)).map(drop)
}

pub fn stop(daemon: &Arc<Daemon>) {
    daemon.install.wakeup.stop();
}

/// Brings this part's findings up to date, and returns them. It blocks, for a few `stat` calls.
pub fn check(daemon: &Daemon) -> Vec<Finding> {
    let mut findings = inspect::findings(&daemon.root, daemon.install.failure.lock().as_deref());
    findings.extend(container::finding(daemon));
    daemon.findings.clear_where(|open| {
        [BRIDGE_MISSING, SERVICE_STALE, PID_NAMESPACE].contains(&open.id)
            && !findings.iter().any(|found| (found.id, &found.subject) == (open.id, &open.subject))
    });
    findings.iter().cloned().for_each(|finding| daemon.findings.raise(finding));
    findings
}

fn keep(daemon: &Daemon) {
    let Install { wakeup, failure } = &daemon.install;
    let mut watches = Watches::new(Arc::clone(wakeup));
    let mut retries = RETRIES.into_iter();
    loop {
        watches.renew(daemon);
        check(daemon);
        if inspect::needs_restoring(&daemon.root).is_some() && !settle(daemon, &mut watches) {
            return;
        }
        let outcome =
            inspect::needs_restoring(&daemon.root).map(|setup| restore::run(daemon, &setup));
        let failed = outcome.and_then(Result::err).map(|error| error.to_string());
        let retry = failed.as_ref().and_then(|_| retries.next());
        if failed.is_none() {
            retries = RETRIES.into_iter();
        }
        *failure.lock() = failed;
        check(daemon);
        if !wakeup.wait(retry.map(|pause| Instant::now() + pause)) {
            return;
        }
    }
}

/// Waits for whoever is changing the environment to finish. Returns false if the daemon stops.
fn settle(daemon: &Daemon, watches: &mut Watches) -> bool {
    let latest = Instant::now() + LONGEST_POSTPONEMENT;
    loop {
        let quiet =
            if watches.has_new_environment() { NEW_ENVIRONMENT_QUIET } else { REMOVAL_QUIET };
        let deadline = latest.min(Instant::now() + quiet);
        if !daemon.install.wakeup.wait(Some(deadline)) {
            return false;
        }
        if Instant::now() >= deadline {
            return true;
        }
        watches.renew(daemon);
    }
}
