//! The change feed: a bounded ring of recent changes that watchers read at their own pace.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::clock;

/// How many changes a watcher may fall behind before it has to resync.
const RETAINED: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Session,
    Message,
    Job,
    Run,
    Lease,
    Status,
    Finding,
    /// A database was opened, closed, restored or changed in bulk.
    Store,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Created,
    Updated,
    Deleted,
}

/// Names what changed; `watch.proto` says what the ids mean for each topic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Change {
    pub topic: Topic,
    pub op: Op,
    pub id: String,
    pub parent_id: String,
}

impl Change {
    pub fn new(topic: Topic, op: Op, id: impl Into<String>) -> Self {
        Self { topic, op, id: id.into(), parent_id: String::new() }
    }

    pub fn within(self, parent_id: impl Into<String>) -> Self {
        Self { parent_id: parent_id.into(), ..self }
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub revision: u64,
    pub profile: Arc<str>,
    pub change: Change,
    pub time: f64,
}

pub struct Feed {
    epoch: String,
    ring: Mutex<VecDeque<Event>>,
    latest: watch::Sender<u64>,
}

impl Default for Feed {
    fn default() -> Self {
        let epoch = uuid::Uuid::new_v4().simple().to_string();
        Self { epoch, ring: Mutex::default(), latest: watch::Sender::new(0) }
    }
}

impl Feed {
    /// Publish a change only once it is durable.
    pub fn publish(&self, profile: &str, change: Change) {
        self.publish_all(profile, [change]);
    }

    pub fn publish_all(&self, profile: &str, changes: impl IntoIterator<Item = Change>) {
        let (profile, time) = (Arc::<str>::from(profile), clock::now());
        let mut ring = self.ring.lock();
        let mut revision = self.revision();
        for change in changes {
            if ring.len() == RETAINED {
                ring.pop_front();
            }
            revision += 1;
            ring.push_back(Event { revision, profile: Arc::clone(&profile), change, time });
        }
        self.latest.send_if_modified(|latest| std::mem::replace(latest, revision) != revision);
    }

    /// Names this run of the daemon. Revisions of different epochs are unrelated.
    pub fn epoch(&self) -> &str {
        &self.epoch
    }

    pub fn revision(&self) -> u64 {
        *self.latest.borrow()
    }

    /// The events after `revision`, or `None` if some of them are no longer held.
    /// A write's events are here before the write is acknowledged.
    pub fn since(&self, revision: u64) -> Option<Vec<Event>> {
        let ring = self.ring.lock();
        let missed = usize::try_from(self.revision().checked_sub(revision)?).ok()?;
        Some(ring.range(ring.len().checked_sub(missed)?..).cloned().collect())
    }

    /// Follows the latest revision.
    pub fn subscribe(&self) -> watch::Receiver<u64> {
        self.latest.subscribe()
    }

    /// Follows the events that are published from now on.
    pub fn follow(self: &Arc<Self>) -> Follower {
        Follower { feed: Arc::clone(self), seen: self.revision() }
    }
}

pub struct Follower {
    feed: Arc<Feed>,
    seen: u64,
}

impl Follower {
    /// Waits for an event, and then for `gather`, so that a burst comes as one batch.
    /// `None` if it has fallen so far behind that events are lost.
    pub async fn next(&mut self, gather: Duration) -> Option<Vec<Event>> {
        _ = self.feed.subscribe().wait_for(|latest| *latest > self.seen).await;
        tokio::time::sleep(gather).await;
        let events = self.feed.since(self.seen);
        let last = events.iter().flatten().last();
        self.seen = last.map_or_else(|| self.feed.revision(), |last| last.revision);
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watcher_resumes_or_learns_that_it_cannot() {
        let feed = Feed::default();
        let changes =
            (0..RETAINED + 2).map(|n| Change::new(Topic::Session, Op::Created, n.to_string()));
        feed.publish_all("default", changes);
        assert!(feed.since(1).is_none());
        assert_eq!(feed.since(2).unwrap()[0].change.id, "2");
        assert!(feed.since(feed.revision()).unwrap().is_empty());
        assert!(feed.since(feed.revision() + 1).is_none());
    }
}
