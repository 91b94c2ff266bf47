//! The profiles of the root, and the stores of each.

mod auxiliary;
mod discovery;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base::wakeup::Wakeup;
use base::{Error, Reason, Result, Services, hermes_config};
use layout::DEFAULT_PROFILE;
use layout::databases::NAMES;
use parking_lot::Mutex;

pub use self::auxiliary::NOT_OWNED;
pub use self::discovery::folder_names;
use crate::env::Env;
use crate::{Kind, Settings, Store, StoreId};

pub struct Profile {
    pub name: String,
    pub home: PathBuf,
    pub services: Arc<Services>,
    env: Arc<Env>,
    /// `None` once the profile has been closed.
    stores: Mutex<Option<BTreeMap<StoreId, Arc<Store>>>>,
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

    /// The database is created if there is none yet.
    pub fn store(&self, id: impl Into<StoreId>) -> Result<Arc<Store>> {
        let id = id.into();
        self.existing(id.clone()).inspect(|store| store.notice_removal());
        if let Some(store) = self.existing(id.clone()) {
            return Ok(store);
        }
        let path = self.services.root.place_of(&self.name, &id).ok_or_else(|| missing(&id))?;
        if id.kind.is_auxiliary() {
            return self.open_auxiliary(&id, path);
        }
        self.open(&Store::new(&self.env, &self.name, id, path), |_| ())
    }

    /// Opens a new store, unless another of its id has come first. `listed` runs before the slow part.
    fn open(&self, store: &Arc<Store>, listed: impl FnOnce(&Arc<Store>)) -> Result<Arc<Store>> {
        // The async runtime takes this lock too, so nothing that can wait for a disk runs under it.
        let mut guard = self.stores.lock();
        let stores = guard.as_mut().ok_or_else(|| not_found(&self.services, &self.name))?;
        stores.retain(|_, store| !store.is_closed());
        if let Some(opened_meanwhile) = stores.get(&store.id) {
            return Ok(Arc::clone(opened_meanwhile));
        }
        let exclusive = store.start()?;
        stores.insert(store.id.clone(), Arc::clone(store));
        drop(guard);
        listed(store);
        store.attach_observer();
        exclusive.open(store.recall_damage());
        Ok(Arc::clone(store))
    }

    /// The store, if its database exists.
    pub fn existing(&self, id: impl Into<StoreId>) -> Option<Arc<Store>> {
        self.stores.lock().as_ref()?.get(&id.into()).filter(|store| !store.is_closed()).cloned()
    }

    /// As [`Profile::existing`], but also if the file has only just appeared.
    pub fn store_if_present(&self, id: &StoreId) -> Result<Option<Arc<Store>>> {
        let is_there = || self.services.root.place_of(&self.name, id).is_some_and(|it| it.exists());
        self.existing(id.clone()).inspect(|store| store.notice_removal());
        match self.existing(id.clone()) {
            None if is_there() => self.store(id.clone()).map(Some),
            known => Ok(known),
        }
    }

    /// The stores whose databases exist.
    pub fn stores(&self) -> Vec<Arc<Store>> {
        let stores = self.stores.lock();
        stores.iter().flat_map(BTreeMap::values).filter(|it| !it.is_closed()).cloned().collect()
    }

    /// Reads `config.yaml` afresh.
    pub fn hermes_config(&self) -> Result<serde_json::Value> {
        hermes_config::read(&self.home)
    }

    fn close(&self) {
        let stores = self.stores.lock().take().unwrap_or_default();
        stores.values().filter(|store| !store.is_closed()).for_each(|store| store.close());
    }
}

impl Profiles {
    /// With `force`, the fence goes up even though another process has a file open for writing.
    pub fn new(services: &Arc<Services>, force: bool, settings: &Settings) -> Arc<Self> {
        let (known, changing, listeners, discovery, hooks, auxiliary) = Default::default();
        let admit_hermes = settings.admit_unbridged_hermes.into();
        let env =
            Arc::new(Env { services: Arc::clone(services), force, admit_hermes, hooks, auxiliary });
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

    /// The profile and id of the database at a path, or `None` if the daemon does not serve it.
    pub fn locate(&self, path: &Path) -> Result<Option<(Arc<Profile>, StoreId)>> {
        let (root, path) = (&self.services.root, layout::resolve(path)?);
        let named = path
            .strip_prefix(root.profiles_dir())
            .ok()
            .and_then(|rest| rest.iter().next()?.to_str());
        let profiles: Vec<_> =
            named.and_then(|name| self.get(name).ok()).into_iter().chain(self.all()).collect();
        let in_its_place = |profile: &Profile| {
            StoreId::at(path.strip_prefix(&profile.home).ok()?.to_str()?)
                .filter(|id| id.suits(&profile.name))
        };
        let through_a_link = |profile: &Profile| {
            let leads_here = |place: &Path| layout::resolve(place).is_ok_and(|place| place == path);
            Some(root.places(&profile.name).into_iter().find(|(_, place)| leads_here(place))?.0)
        };
        let find = |look: &dyn Fn(&Profile) -> Option<StoreId>| {
            profiles.iter().find_map(|profile| Some((Arc::clone(profile), look(profile)?)))
        };
        Ok(find(&in_its_place).or_else(|| find(&through_a_link)))
    }

    /// The profile and id of the database that a user has named, in one of [`NAMES`]'s ways or by its path.
    pub fn named(&self, profile: &str, name: &str) -> Result<(Arc<Profile>, StoreId)> {
        let unknown = || {
            Error::invalid(format!("the database must be {NAMES}"))
                .remedy("`hermesctl status` lists those that the daemon owns. A path from there will do too.")
        };
        let profile = self.get(profile)?;
        match if name.is_empty() { Some(Kind::State.into()) } else { StoreId::named(name) } {
            Some(id) if id.kind.is_root_only() => Ok((self.get(DEFAULT_PROFILE)?, id)),
            Some(id) => Ok((profile, id)),
            None => self.locate(&self.services.root.path().join(name))?.ok_or_else(unknown),
        }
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

/// The error for a database that is not there, and is not to be created.
pub fn missing(id: &StoreId) -> Error {
    let remedy = match id.kind {
        Kind::Board => "`hermes kanban boards list` shows the boards.",
        _ => "It is created by the first write.",
    };
    Error::new(Reason::NotFound, format!("there is no {} yet", id.path())).remedy(remedy)
}

fn not_found(services: &Services, name: &str) -> Error {
    // A stop closes every profile, but none has gone: the client should try the next daemon.
    if services.shutdown.is_cancelled() {
        return Error::new(Reason::Unavailable, "the daemon is stopping");
    }
    Error::new(Reason::ProfileNotFound, format!("there is no profile named {name}"))
}
