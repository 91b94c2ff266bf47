//! What leases and the gateway's status both need: one value for each profile, with a task that looks
//! after it for as long as the profile is there.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use base::Result;
use base::findings::{Finding, Findings, Severity};
use base::notifier::{Interest, Notifier, Subscription};
use base::watch::{Change, Feed};
use parking_lot::Mutex;
use store::profiles::Profile;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::Daemon;

pub trait Resident: Send + Sync + 'static {
    /// Touches no disk.
    fn new(site: Site) -> Self;

    fn keep(self: Arc<Self>) -> impl Future<Output = ()> + Send;
}

struct Lodging<T> {
    profile: Arc<Profile>,
    resident: Arc<T>,
    _task: AbortOnDropHandle<()>,
}

pub struct Residents<T>(Mutex<HashMap<String, Lodging<T>>>);

impl<T> Default for Residents<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Resident> Residents<T> {
    /// Houses one for each profile, now and as profiles come and go.
    pub fn start(daemon: &Arc<Daemon>, of: fn(&Daemon) -> &Self) {
        let weak = Arc::downgrade(daemon);
        let follow = move || {
            let Some(daemon) = weak.upgrade() else { return };
            let profiles = daemon.profiles.all();
            let remains = |profile| profiles.iter().any(|open| Arc::ptr_eq(open, &profile));
            of(&daemon).0.lock().retain(|_, lodging| remains(Arc::clone(&lodging.profile)));
            profiles.iter().for_each(|profile| _ = of(&daemon).get(&daemon, profile));
        };
        daemon.profiles.on_change(follow.clone());
        follow();
    }

    pub fn get(&self, daemon: &Daemon, profile: &Arc<Profile>) -> Arc<T> {
        let mut all = self.0.lock();
        if let Some(known) =
            all.get(&profile.name).filter(|known| Arc::ptr_eq(&known.profile, profile))
        {
            return Arc::clone(&known.resident);
        }
        let resident = Arc::new(T::new(Site::new(daemon, profile)));
        let task =
            AbortOnDropHandle::new(daemon.services.runtime.spawn(Arc::clone(&resident).keep()));
        let lodging =
            Lodging { profile: Arc::clone(profile), resident: Arc::clone(&resident), _task: task };
        all.insert(profile.name.clone(), lodging);
        resident
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0.lock().values().map(|lodging| Arc::clone(&lodging.resident)).collect()
    }

    pub fn stop(&self) {
        self.0.lock().clear();
    }
}

/// A resident's profile, and its ties to the rest of the daemon.
pub struct Site {
    pub profile: Arc<Profile>,
    /// Tells the resident's task that there is something to look at.
    pub changed: Arc<Notify>,
    notifier: Arc<Notifier>,
    feed: Arc<Feed>,
    findings: Arc<Findings>,
}

impl Site {
    fn new(daemon: &Daemon, profile: &Arc<Profile>) -> Self {
        Self {
            profile: Arc::clone(profile),
            changed: Arc::default(),
            notifier: Arc::clone(&daemon.services.notifier),
            feed: Arc::clone(&daemon.services.feed),
            findings: Arc::clone(&daemon.services.findings),
        }
    }

    /// Signals `changed` whenever the entry `name` of `folder` may have changed. It blocks.
    pub fn watch(&self, folder: &Path, name: &'static str) -> Result<Subscription> {
        let changed = Arc::clone(&self.changed);
        self.notifier.watch(folder, Interest::Entries, move |entry| {
            if entry.is_none_or(|entry| entry == name) {
                changed.notify_one();
            }
        })
    }

    pub fn publish(&self, changes: impl IntoIterator<Item = Change>) {
        self.feed.publish_all(&self.profile.name, changes);
    }

    /// Raises a warning with this message and remedy, or clears it.
    pub fn warn(&self, id: &'static str, problem: Option<(String, &str)>) {
        let name = &self.profile.name;
        match problem {
            Some((message, remedy)) => {
                let finding = Finding::new(id, Severity::Warning, message).remedy(remedy);
                self.findings.raise(finding.subject(name).profile(name));
            }
            None => self.findings.clear(id, name),
        }
    }
}
