//! Keeps stores small and their search indexes whole, while clients go on writing.
//!
//! Hermes's own upkeep skips itself when another process has the file open, which the daemon always
//! has. Work here is done in slices between other writes, on request or in the background.

pub mod checkpoint;
mod damage;
pub mod deletion;
pub mod hermes;
pub mod journal;
mod optimize;
mod rebuild;
pub mod retention;
pub mod room;
mod task;
mod tending;
pub mod usage;
mod vacuum;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base::watch::Topic;
use base::{Cancel, Result, Task};
use parking_lot::Mutex;
use store::{Kind, Store};

pub use self::damage::{act_on_damage, check_for_damage, stop_writes_if_endangered, triage};
pub use self::optimize::{Operation, Outcome, perform};
pub use self::rebuild::{INDEX_DAMAGED, cjk_loadable};
pub use self::retention::Settings;
pub use self::task::long_read;
use self::tending::{Chore, Tending};
use crate::Daemon;

/// How long changes are gathered before upkeep looks at them.
const GATHER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Upkeep {
    stores: Mutex<Vec<Arc<Tending>>>,
    /// The interpreter of the `hermes` on the PATH of whoever last ran doctor.
    pub python_on_path: Mutex<Option<PathBuf>>,
}

impl Upkeep {
    fn tending(&self, store: &Arc<Store>) -> Arc<Tending> {
        let mut stores = self.stores.lock();
        if let Some(known) = stores.iter().find(|tending| Arc::ptr_eq(&tending.store, store)) {
            return Arc::clone(known);
        }
        stores.extract_if(.., |tending| tending.store.is_closed()).for_each(|gone| gone.wake());
        Arc::clone(stores.push_mut(Arc::new(Tending::new(store))))
    }
}

pub fn start(daemon: &Arc<Daemon>) -> Result<()> {
    daemon
        .services
        .runtime
        .spawn(follow_changes(Arc::clone(daemon), daemon.services.feed.revision()));
    reload(daemon);
    Ok(())
}

pub fn reload(daemon: &Arc<Daemon>) {
    for store in daemon.profiles.stores().iter().filter(|store| store.kind == Kind::State) {
        daemon.upkeep.tending(store).reconsider(daemon);
    }
}

/// Jobs end at their next slice, which is before their store has closed.
pub fn stop(daemon: &Arc<Daemon>) {
    daemon.upkeep.stores.lock().iter().for_each(|tending| tending.wake());
}

/// Writes are the only thing that makes work for upkeep, so an idle daemon sleeps here.
async fn follow_changes(daemon: Arc<Daemon>, mut seen: u64) {
    let mut feed = daemon.services.feed.subscribe();
    while feed.wait_for(|&revision| revision > seen).await.is_ok()
        && !daemon.services.shutdown.is_cancelled()
    {
        tokio::time::sleep(GATHER).await;
        let events = daemon.services.feed.since(seen);
        seen = events
            .as_ref()
            .and_then(|events| events.last())
            .map_or_else(|| daemon.services.feed.revision(), |last| last.revision);
        let mut messages = BTreeMap::<&str, u64>::new();
        for event in events.iter().flatten() {
            if let Topic::Message | Topic::Store = event.change.topic {
                *messages.entry(&event.profile).or_default() +=
                    u64::from(event.change.topic == Topic::Message);
            }
        }
        for store in daemon.profiles.stores().iter().filter(|store| store.kind == Kind::State) {
            // Having missed events, it has missed thousands.
            let changes = if events.is_some() {
                messages.get(store.profile.as_str()).copied()
            } else {
                Some(u64::from(u32::MAX))
            };
            if let Some(changes) = changes {
                daemon.upkeep.tending(store).saw_changes(&daemon, changes);
            }
        }
    }
}

fn request(daemon: &Arc<Daemon>, store: &Arc<Store>, chore: Chore) {
    if store.kind == Kind::State {
        daemon.upkeep.tending(store).request(daemon, chore);
    }
}

/// Has the background do whatever merging of the search indexes is due. Returns at once.
pub fn request_merge(daemon: &Arc<Daemon>, store: &Arc<Store>) {
    request(daemon, store, Chore::Merge);
}

/// For a reader that met corruption and does not want to wait for the verdict. Returns at once.
pub fn request_triage(daemon: &Arc<Daemon>, store: &Arc<Store>) {
    request(daemon, store, Chore::Triage);
}

/// For a client's word that the store is damaged. Returns at once.
pub fn request_check(daemon: &Arc<Daemon>, store: &Arc<Store>) {
    request(daemon, store, Chore::Check);
}

/// Rebuilds the search indexes from the messages, whatever state they are in, and frees the old ones.
pub fn rebuild_index(daemon: &Arc<Daemon>, store: &Arc<Store>, task: &Task) -> Result<()> {
    task::run(daemon, store, rebuild::WHAT, task, |job| rebuild::from_start(job, false))
}

/// Returns once no rebuild is needed or under way.
pub fn mend_index(daemon: &Arc<Daemon>, store: &Arc<Store>, task: &Task) -> Result<()> {
    task::run(daemon, store, rebuild::WHAT, task, rebuild::mend).map(drop)
}

/// Checks the room and the file, then vacuums. Other writes wait, and none fails.
///
/// With `merge_first`, the search indexes are merged before, so that the pages this frees go too.
pub fn vacuum(
    daemon: &Arc<Daemon>,
    store: &Arc<Store>,
    merge_first: bool,
    cancel: &Cancel,
) -> Result<()> {
    if merge_first && !store.has_newer_schema()? {
        task::run(daemon, store, "an index merge", &Task::quiet(cancel), rebuild::merge_all)?;
    }
    perform(daemon, store, Operation::Vacuum, &Task::quiet(cancel)).map(drop)
}
