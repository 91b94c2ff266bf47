//! Keeps stores small and their search indexes whole, while clients go on writing.
//!
//! Hermes's own upkeep skips itself when another process has the file open, which the daemon always
//! has. Work here is done in slices between other writes, on request or in the background.

mod background;
mod damage;
pub mod deletion;
pub mod hermes;
pub mod journal;
mod optimize;
mod rebuild;
pub mod retention;
pub mod room;
pub mod shrink;
mod task;
pub mod usage;
mod vacuum;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use base::watch::{Follower, Op, Topic};
use base::{Cancel, Result, Services, Task};
use cron::Cron;
use format::fts::Layout;
use parking_lot::Mutex;
use sessions::Sessions;
use store::profiles::Profiles;
use store::{Kind, Store};

use self::background::Background;
pub use self::optimize::{Operation, Outcome, perform};
pub use self::rebuild::{INDEX_DAMAGED, cjk_loadable};
pub use self::retention::Settings;
use crate::backup::Backups;

/// How long changes are gathered before upkeep looks at them.
const GATHER: Duration = Duration::from_millis(500);

/// What the background thread can be asked to do, in the order in which it does them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Chore {
    /// Forgets when the retention rules were read and applied.
    Reconsider,
    Triage,
    /// Reads the whole store, and acts on any damage.
    Check,
    /// Looks for work that the store's state calls for.
    Inspect,
    Merge,
    /// Applies the retention rules, if there are any and they are due.
    Retain,
    /// Gives back the space of a large delete.
    Reclaim,
}

pub struct Upkeep {
    pub services: Arc<Services>,
    pub profiles: Arc<Profiles>,
    pub backups: Arc<Backups>,
    pub sessions: Arc<Sessions>,
    /// Knows which Hermes is in use.
    cron: Arc<Cron>,
    settings: Mutex<Settings>,
    stores: Mutex<Vec<Arc<Background>>>,
}

impl Upkeep {
    pub fn new(
        backups: &Arc<Backups>,
        sessions: &Arc<Sessions>,
        cron: &Arc<Cron>,
        settings: &Settings,
    ) -> Arc<Self> {
        Arc::new(Self {
            services: Arc::clone(&backups.services),
            profiles: Arc::clone(&backups.profiles),
            backups: Arc::clone(backups),
            sessions: Arc::clone(sessions),
            cron: Arc::clone(cron),
            settings: Mutex::new(settings.clone()),
            stores: Mutex::default(),
        })
    }

    /// See [`store::Hooks::triage`].
    pub fn triage(self: &Arc<Self>, store: &Arc<Store>) -> bool {
        damage::triage(self, store)
    }

    fn background(&self, store: &Arc<Store>) -> Arc<Background> {
        let mut stores = self.stores.lock();
        if let Some(known) = stores.iter().find(|background| Arc::ptr_eq(&background.store, store))
        {
            return Arc::clone(known);
        }
        stores
            .extract_if(.., |background| background.store.is_closed())
            .for_each(|gone| gone.wake());
        Arc::clone(stores.push_mut(Arc::new(Background::new(store))))
    }

    pub fn start(self: &Arc<Self>) {
        self.services.runtime.spawn(follow_changes(Arc::clone(self), self.services.feed.follow()));
        self.reconsider();
    }

    pub fn reload(self: &Arc<Self>, settings: &Settings) {
        *self.settings.lock() = settings.clone();
        self.reconsider();
    }

    fn reconsider(self: &Arc<Self>) {
        for store in self.profiles.stores().iter().filter(|store| store.kind == Kind::State) {
            self.background(store).reconsider(self);
        }
    }

    /// Tasks end at their next slice, which is before their store has closed.
    pub fn stop(self: &Arc<Self>) {
        self.stores.lock().iter().for_each(|background| background.wake());
    }

    fn request(self: &Arc<Self>, store: &Arc<Store>, chore: Chore) {
        if store.kind == Kind::State {
            self.background(store).request(self, chore);
        }
    }

    /// Has the background do whatever merging of the search indexes is due. Returns at once.
    pub fn request_merge(self: &Arc<Self>, store: &Arc<Store>) {
        self.request(store, Chore::Merge);
    }

    /// For a reader that met corruption and does not want to wait for the verdict. Returns at once.
    pub fn request_triage(self: &Arc<Self>, store: &Arc<Store>) {
        self.request(store, Chore::Triage);
    }

    /// For a client's word that the store is damaged. Returns at once.
    pub fn request_check(self: &Arc<Self>, store: &Arc<Store>) {
        self.request(store, Chore::Check);
    }

    /// Rebuilds the search indexes from the messages, whatever state they are in, and frees the old ones.
    pub fn rebuild_index(self: &Arc<Self>, store: &Arc<Store>, task: &Task) -> Result<()> {
        task::run(self, store, rebuild::WHAT, task, |task| rebuild::from_start(task, Layout::Same))
    }

    /// Returns once no rebuild is needed or under way.
    pub fn mend_index(self: &Arc<Self>, store: &Arc<Store>, task: &Task) -> Result<()> {
        task::run(self, store, rebuild::WHAT, task, rebuild::mend).map(drop)
    }

    /// Checks the room and the file, then vacuums. Other writes wait, and none fails.
    ///
    /// With `merge_first`, the search indexes are merged before, so that the pages this frees go too.
    pub fn vacuum(
        self: &Arc<Self>,
        store: &Arc<Store>,
        merge_first: bool,
        cancel: &Cancel,
    ) -> Result<()> {
        if merge_first && !store.has_newer_schema()? {
            task::run(self, store, "an index merge", &Task::quiet(cancel), rebuild::merge_all)?;
        }
        perform(self, store, Operation::Vacuum, &Task::quiet(cancel)).map(drop)
    }
}

/// Writes are the only thing that makes work for upkeep, so an idle daemon sleeps here.
async fn follow_changes(upkeep: Arc<Upkeep>, mut changes: Follower) {
    while let Some(events) =
        upkeep.services.shutdown.run_until_cancelled(changes.next(GATHER)).await
    {
        let mut messages = BTreeMap::<&str, u64>::new();
        let mut deleted_in = BTreeSet::new();
        for event in events.iter().flatten() {
            // A large transaction is published as a change of the whole store.
            if let (Topic::Message, Op::Deleted) | (Topic::Store, Op::Updated) =
                (event.change.topic, event.change.op)
            {
                deleted_in.insert(&*event.profile);
            }
            if let Topic::Message | Topic::Store = event.change.topic {
                *messages.entry(&event.profile).or_default() +=
                    u64::from(event.change.topic == Topic::Message);
            }
        }
        for store in upkeep.profiles.stores().iter().filter(|store| store.kind == Kind::State) {
            // Having missed events, it has missed thousands.
            let changes = if events.is_some() {
                messages.get(store.profile.as_str()).copied()
            } else {
                Some(u64::from(u32::MAX))
            };
            if let Some(changes) = changes {
                let any_deleted = events.is_none() || deleted_in.contains(store.profile.as_str());
                upkeep.background(store).saw_changes(&upkeep, changes, any_deleted);
            }
        }
    }
}
