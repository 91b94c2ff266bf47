//! The profiles of the root, and the stores of each.

mod discovery;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base::wakeup::Wakeup;
use base::{Error, Reason, Result, Services, hermes_config};
use layout::DEFAULT_PROFILE;
use parking_lot::Mutex;

pub use self::discovery::folder_names;
use crate::env::Env;
use crate::{Kind, Settings, Store};

pub struct Profile {
    pub name: String,
    pub home: PathBuf,
    pub services: Arc<Services>,
    env: Arc<Env>,
    /// `None` once the profile has been closed.
    stores: Mutex<Option<BTreeMap<Kind, Arc<Store>>>>,
}

type Listener = Box<dyn Fn() + Send + Sync>;

pub struct Profiles {
    pub services: Arc<Services>,
    env: Arc<Env>,
    known: Mutex<BTreeMap<String, Arc<Profile>>>,
    /// Held while profiles are opened or closed. It has the names of those that are released.
    changing: Mutex<Vec<String>>,
    listeners: Mutex<Vec<Listener>>,
    discovery: Wakeup,
}

/// Keeps the daemon away from a profile's folder until dropped.
pub struct Released {
    profiles: Arc<Profiles>,
    name: String,
}

impl Profile {
    /// The profile's sessions; the database is created if there is none yet.
    pub fn state(&self) -> Result<Arc<Store>> {
        self.store(Kind::State)
    }

    /// The profile's cron runs; an empty database is created if there is none yet.
    pub fn ledger(&self) -> Result<Arc<Store>> {
        self.store(Kind::Ledger)
    }

    pub fn store(&self, kind: Kind) -> Result<Arc<Store>> {
        if let Some(store) = self.existing(kind) {
            return Ok(store);
        }
        // The async runtime takes this lock too, so nothing that can wait for a disk runs under it.
        let store = Store::new(&self.env, &self.name, kind);
        let mut guard = self.stores.lock();
        let stores = guard.as_mut().ok_or_else(|| not_found(&self.services, &self.name))?;
        if let Some(opened_meanwhile) = stores.get(&kind) {
            return Ok(Arc::clone(opened_meanwhile));
        }
        let exclusive = store.start()?;
        stores.insert(kind, Arc::clone(&store));
        drop(guard);
        exclusive.open(store.recall_damage());
        drop(exclusive);
        Ok(store)
    }

    /// The store, if its database exists.
    pub fn existing(&self, kind: Kind) -> Option<Arc<Store>> {
        self.stores.lock().as_ref()?.get(&kind).cloned()
    }

    /// The stores whose databases exist.
    pub fn stores(&self) -> Vec<Arc<Store>> {
        self.stores.lock().iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Reads `config.yaml` afresh.
    pub fn hermes_config(&self) -> Result<serde_json::Value> {
        hermes_config::read(&self.home)
    }

    fn kinds(&self) -> impl Iterator<Item = Kind> {
        Kind::ALL.into_iter().filter(|kind| *kind != Kind::Shared || self.name == DEFAULT_PROFILE)
    }

    fn close(&self) {
        let stores = self.stores.lock().take().unwrap_or_default();
        stores.values().for_each(|store| store.close());
    }
}

impl Profiles {
    /// With `force`, the fence goes up even though another process has a file open for writing.
    pub fn new(services: &Arc<Services>, force: bool, settings: &Settings) -> Arc<Self> {
        let (known, changing, listeners, discovery, hooks) = Default::default();
        let admit_hermes = settings.admit_unbridged_hermes.into();
        let env = Arc::new(Env { services: Arc::clone(services), force, admit_hermes, hooks });
        Arc::new(Self {
            services: Arc::clone(services),
            env,
            known,
            changing,
            listeners,
            discovery,
        })
    }

    pub fn reload(&self, settings: &Settings) {
        self.env.admit_hermes.store(settings.admit_unbridged_hermes, Relaxed);
        self.stores().iter().for_each(|store| store.reconsider_holders());
    }

    /// The profile of this name; empty means the default one. A known one costs no disk access.
    pub fn get(&self, typed: &str) -> Result<Arc<Profile>> {
        let name = layout::profile_name(typed).ok_or_else(|| {
            Error::invalid("a profile name is up to 64 letters, digits, `_` and `-`")
                .remedy(Error::new(Reason::ProfileNotFound, "").what_to_do())
        })?;
        let known = || self.known.lock().get(&name).cloned();
        known()
            .or_else(|| {
                self.rescan(Some(&name));
                known()
            })
            .ok_or_else(|| not_found(&self.services, &name))
    }

    /// The default profile, then the others by name.
    pub fn all(&self) -> Vec<Arc<Profile>> {
        let mut all: Vec<_> = self.known.lock().values().cloned().collect();
        all.sort_by_key(|profile| profile.name != DEFAULT_PROFILE);
        all
    }

    /// [`Profiles::all`], after a fresh look at the disk.
    pub fn current(&self) -> Vec<Arc<Profile>> {
        self.rescan(None);
        self.all()
    }

    /// Every store of every profile.
    pub fn stores(&self) -> Vec<Arc<Store>> {
        self.all().iter().flat_map(|profile| profile.stores()).collect()
    }

    /// The store for a database path, created if need be, or `None` if the daemon does not serve it.
    pub fn store_at(&self, path: &Path) -> Result<Option<Arc<Store>>> {
        let (root, path) = (&self.services.root, layout::resolve(path)?);
        let same = |candidate: PathBuf| {
            layout::resolve(&candidate).is_ok_and(|candidate| candidate == path)
        };
        let named = path
            .strip_prefix(root.profiles_dir())
            .ok()
            .and_then(|rest| rest.iter().next()?.to_str());
        let named = named.and_then(|name| self.get(name).ok());
        for profile in named.into_iter().chain(self.all()) {
            if let Some(kind) = profile.kinds().find(|kind| same(profile.home.join(kind.file()))) {
                return profile.store(kind).map(Some);
            }
        }
        Ok(None)
    }

    /// Closes a profile's stores, so that its folder can be moved or deleted.
    pub fn release(self: &Arc<Self>, typed: &str) -> Result<Released> {
        let name = self.get(typed)?.name.clone();
        if name == DEFAULT_PROFILE {
            return Err(Error::invalid("the default profile cannot be released")
                .remedy("Stop the daemon instead."));
        }
        self.changing.lock().push(name.clone());
        self.rescan(None);
        Ok(Released { profiles: Arc::clone(self), name })
    }

    /// Reports the profiles whose `config.yaml` cannot be read.
    pub fn review_configs(&self) {
        let all = self.all();
        let homes = all.iter().map(|profile| (profile.name.as_str(), profile.home.as_path()));
        hermes_config::review(&self.services.findings, homes);
    }

    /// Calls `listener` after a profile has appeared or gone. It must not block.
    pub fn on_change(&self, listener: impl Fn() + Send + Sync + 'static) {
        self.listeners.lock().push(Box::new(listener));
    }

    pub fn close(&self) {
        self.discovery.stop();
        let _changing = self.changing.lock();
        let all = self.all();
        std::thread::scope(|scope| {
            all.iter().for_each(|profile| _ = scope.spawn(|| profile.close()))
        });
    }
}

impl Drop for Released {
    fn drop(&mut self) {
        let mut released = self.profiles.changing.lock();
        if let Some(index) = released.iter().position(|name| *name == self.name) {
            released.swap_remove(index);
        }
        self.profiles.discovery.wake();
    }
}

fn not_found(services: &Services, name: &str) -> Error {
    // A stop closes every profile, but none has gone: the client should try the next daemon.
    if services.shutdown.is_cancelled() {
        return Error::new(Reason::Unavailable, "the daemon is stopping");
    }
    Error::new(Reason::ProfileNotFound, format!("there is no profile named {name}"))
}
