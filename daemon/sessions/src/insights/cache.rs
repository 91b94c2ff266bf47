//! Counts kept from one request to the next, and dropped when the change feed says that their rows changed.

use std::collections::HashMap;

use base::watch::{Feed, Op, Topic};
use parking_lot::Mutex;

use super::stats::Counter;
use super::tally::Tally;

/// The most sessions whose tallies a profile keeps.
pub const MAX_TALLIES: usize = 16_000;

#[derive(Default)]
pub struct Caches(Mutex<HashMap<String, Cache>>);

#[derive(Default)]
pub struct Cache {
    /// The last change that it accounts for.
    revision: u64,
    pub counter: Counter,
    pub tallies: HashMap<String, Tally>,
}

impl Caches {
    /// Takes what still holds for `profile`. Call it before the snapshot that will add to it begins.
    /// A second request at the same time gets an empty one, and waits for nobody.
    pub fn take(&self, feed: &Feed, profile: &str) -> Cache {
        let fresh = Cache { revision: feed.revision(), ..Cache::default() };
        let Some(mut cache) = self.0.lock().remove(profile) else { return fresh };
        let Some(events) = feed.since(cache.revision) else { return fresh };
        for change in
            events.iter().filter(|event| *event.profile == *profile).map(|event| &event.change)
        {
            match (change.topic, change.op) {
                (Topic::Store, _) => return fresh,
                (Topic::Message, _) => _ = cache.tallies.remove(&change.parent_id),
                (Topic::Session, Op::Deleted) => _ = cache.tallies.remove(&change.id),
                _ => {}
            }
            cache.counter.note(change);
        }
        Cache { revision: fresh.revision, ..cache }
    }

    pub fn keep(&self, profile: &str, cache: Cache) {
        self.0.lock().insert(profile.to_owned(), cache);
    }
}
