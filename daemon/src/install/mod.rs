//! Keeps what `hermesctl setup` installed in working order: it gives new profiles their loader, puts
//! back what is deleted, and reports a service definition that has gone stale.

mod container;
mod hand_back;
mod inspect;
mod restore;
mod watches;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::findings::Finding;
use base::wakeup::{self, Wakeup};
use base::{Result, Services, clock};
use layout::environments::{self, LOADER};
use parking_lot::Mutex;

use self::container::PID_NAMESPACE;
pub use self::hand_back::hand_back;
pub use self::inspect::unbridged_homes;
use self::inspect::{BRIDGE_MISSING, SERVICE_STALE};

/// How long a profile stays unchanged before it gets a loader. It may be in the middle of being
/// copied or removed, which a new folder in it would make fail.
const QUIET: Duration = Duration::from_secs(2);
/// Changes that never end postpone the work no longer than this.
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(300);
/// After a failure, such as on a full disk. Then only a change helps.
const RETRIES: [Duration; 3] =
    [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(60)];

pub struct Install {
    services: Arc<Services>,
    wakeup: Arc<Wakeup>,
    /// Why the bridge could not be put back, the last time.
    failure: Mutex<Option<String>>,
    /// The interpreters, where known, of the Hermes processes that turned up without the bridge.
    unbridged: Mutex<BTreeSet<Option<PathBuf>>>,
}

impl Install {
    pub fn new(services: &Arc<Services>) -> Arc<Self> {
        let (wakeup, failure, unbridged) = Default::default();
        Arc::new(Self { services: Arc::clone(services), wakeup, failure, unbridged })
    }

    pub fn start(self: &Arc<Self>) -> Result<()> {
        self.check();
        let this = Arc::clone(self);
        wakeup::spawn("install", move || run(&this)).map(drop)
    }

    pub fn stop(&self) {
        self.wakeup.stop();
    }

    /// Brings this part's findings up to date, and returns them. It blocks, for a few `stat` calls.
    pub fn check(&self) -> Vec<Finding> {
        let mut findings = inspect::findings(&self.services.root, self.failure.lock().as_deref());
        findings.extend(container::finding(&self.services));
        let is_own =
            |open: &Finding| [BRIDGE_MISSING, SERVICE_STALE, PID_NAMESPACE].contains(&open.id);
        self.services.findings.replace(is_own, findings.clone());
        findings
    }

    /// For a Hermes that turned up without the bridge: has the package and the loaders put back, and the
    /// environment of `python` given a `hermesd.pth` if it is writable. Returns at once.
    pub fn bridge_later(&self, python: Option<PathBuf>) {
        self.unbridged.lock().insert(python);
        self.wakeup.wake();
    }
}

fn run(install: &Install) {
    let Install { wakeup, failure, unbridged, .. } = install;
    let mut subscriptions = Vec::new();
    let mut retries = RETRIES.into_iter();
    let mut is_older = inspect::is_bridge_older(&install.services.root);
    loop {
        watches::renew(install, &mut subscriptions);
        let is_due = || is_older || inspect::needs_restoring(&install.services.root);
        if is_due() {
            if !wait_until_quiet(install) {
                return;
            }
            watches::renew(install, &mut subscriptions);
        }
        let failed = is_due().then(|| restore::run(&install.services, None)).and_then(Result::err);
        let retry = failed.as_ref().and_then(|_| retries.next());
        if failed.is_none() {
            (retries, is_older) = (RETRIES.into_iter(), false);
        }
        let pythons = std::mem::take(&mut *unbridged.lock());
        for python in pythons {
            if let Err(error) = restore::run(&install.services, python.as_deref()) {
                tracing::info!(%error, "cannot bridge the Hermes that turned up");
            }
        }
        *failure.lock() = failed.map(|error| error.to_string());
        install.check();
        if !wakeup.wait(retry.map(|pause| Instant::now() + pause)) {
            return;
        }
    }
}

/// Waits for whoever is changing a profile to finish. Returns false if the daemon stops.
fn wait_until_quiet(install: &Install) -> bool {
    let latest = Instant::now() + LONGEST_POSTPONEMENT;
    loop {
        let deadline = Instant::now() + QUIET;
        while Instant::now() < deadline {
            if !install.wakeup.wait(Some(deadline)) {
                return false;
            }
        }
        let since = clock::now() - QUIET.as_secs_f64();
        let is_changing = |home: &Path| {
            home != install.services.root.path()
                && !home.join(LOADER).exists()
                && has_changed(home, since)
        };
        if deadline >= latest
            || !environments::homes(&install.services.root).iter().any(|home| is_changing(home))
        {
            return true;
        }
    }
}

/// Whether anything below `folder` was made or written after the time `since`.
fn has_changed(folder: &Path, since: f64) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
        entry.metadata().is_ok_and(|found| {
            found.ctime() as f64 + 1.0 > since
                || found.is_dir() && has_changed(&entry.path(), since)
        })
    })
}
