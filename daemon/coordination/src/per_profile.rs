//! One value for each profile, with an async task that looks after it for as long as the profile is there.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use base::Result;
use base::findings::{Finding, Severity};
use base::notifier::{Interest, Subscription};
use base::watch::Change;
use parking_lot::Mutex;
use store::profiles::{Profile, Profiles};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

pub trait ProfileState: Send + Sync + 'static {
    /// Touches no disk.
    fn new(context: ProfileContext) -> Self;

    /// Keeps the value and its file in step.
    fn keep(self: Arc<Self>) -> impl Future<Output = ()> + Send;
}

struct Entry<T> {
    profile: Arc<Profile>,
    state: Arc<T>,
    _task: AbortOnDropHandle<()>,
}

pub struct PerProfile<T> {
    pub profiles: Arc<Profiles>,
    entries: Mutex<HashMap<String, Entry<T>>>,
}

impl<T: ProfileState> PerProfile<T> {
    pub fn new(profiles: &Arc<Profiles>) -> Arc<Self> {
        Arc::new(Self { profiles: Arc::clone(profiles), entries: Mutex::default() })
    }

    /// Makes a value for each profile, now and as profiles come and go.
    pub fn start(self: &Arc<Self>) {
        let this = Arc::clone(self);
        let follow = move || {
            let profiles = this.profiles.all();
            let remains =
                |entry: &Entry<T>| profiles.iter().any(|it| Arc::ptr_eq(it, &entry.profile));
            this.entries.lock().retain(|_, entry| remains(entry));
            profiles.iter().for_each(|profile| _ = this.of(profile));
        };
        self.profiles.on_change(follow.clone());
        follow();
    }

    /// The value of the profile with this name. Touches no disk for a profile that is open.
    pub fn get(&self, profile: &str) -> Result<Arc<T>> {
        Ok(self.of(&self.profiles.get(profile)?))
    }

    fn of(&self, profile: &Arc<Profile>) -> Arc<T> {
        let mut all = self.entries.lock();
        if let Some(known) = all.get(&profile.name).filter(|it| Arc::ptr_eq(&it.profile, profile)) {
            return Arc::clone(&known.state);
        }
        let state = Arc::new(T::new(ProfileContext {
            profile: Arc::clone(profile),
            changed: Arc::default(),
        }));
        let _task =
            AbortOnDropHandle::new(profile.services.runtime.spawn(Arc::clone(&state).keep()));
        let entry = Entry { profile: Arc::clone(profile), state: Arc::clone(&state), _task };
        all.insert(profile.name.clone(), entry);
        state
    }

    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.entries.lock().values().map(|entry| Arc::clone(&entry.state)).collect()
    }

    pub fn stop(&self) {
        self.entries.lock().clear();
    }
}

/// The profile that a value belongs to.
pub struct ProfileContext {
    pub profile: Arc<Profile>,
    /// Tells the value's task that there is something to look at.
    pub changed: Arc<Notify>,
}

impl ProfileContext {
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
