//! What the leases and the gateway's status both need: their profile, and a task that watches a file.

use std::path::Path;
use std::sync::Arc;

use base::findings::{Finding, Severity};
use base::notifier::{Interest, Subscription};
use base::watch::Change;
use base::{Cancel, Result};
use store::profiles::Profile;
use tokio::sync::Notify;

pub struct ProfileContext {
    pub profile: Arc<Profile>,
    /// Tells the task that there is something to look at.
    pub changed: Arc<Notify>,
    /// Ends the task.
    pub stopped: Cancel,
}

impl ProfileContext {
    pub fn new(profile: &Arc<Profile>) -> Self {
        Self { profile: Arc::clone(profile), changed: Arc::default(), stopped: Cancel::new() }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.profile.services.runtime.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// Signals `changed` whenever the entry `name` of `folder` may have changed. It blocks.
    pub fn watch(&self, folder: &Path, name: &'static str) -> Result<Subscription> {
        let changed = Arc::clone(&self.changed);
        self.profile.services.notifier.watch(folder, Interest::Entries, move |entry| {
            if entry.is_none_or(|entry| entry == name) {
                changed.notify_one();
            }
        })
    }

    pub fn publish(&self, changes: impl IntoIterator<Item = Change>) {
        self.profile.services.feed.publish_all(&self.profile.name, changes);
    }

    /// Raises a warning with this message and remedy, or clears it.
    pub fn warn(&self, id: &'static str, problem: Option<(String, &str)>) {
        let name = &self.profile.name;
        match problem {
            Some((message, remedy)) => {
                let finding = Finding::new(id, Severity::Warning, message).remedy(remedy);
                self.profile.services.findings.raise(finding.subject(name).profile(name));
            }
            None => self.profile.services.findings.clear(id, name),
        }
    }
}
