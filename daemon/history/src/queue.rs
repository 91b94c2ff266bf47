//! What a store's log does not have yet: the commits that wait, and the sessions that may have changed unseen.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sessions::snapshot::{Row, Value};
use store::Touch;

use crate::revision::Cause;

/// How long commits are gathered before they are recorded together.
pub const GATHER: Duration = Duration::from_secs(1);

/// With this many heads waiting, they are recorded at once.
const MANY_HEADS: usize = 2048;

/// With this many, the log is not keeping up. They are dropped, and a sweep makes up for them.
const MAX_HEADS: usize = 16_384;

/// What one commit did to one session.
#[derive(Clone, Debug)]
pub struct Commit {
    pub time: f64,
    pub cause: Cause,
    pub batch: u32,
    pub touch: Touch,
    /// The session's bare head afterwards. None if it was gone, or parked.
    pub head: Option<Row>,
    /// The highest id of any message afterwards.
    pub last_message_id: i64,
}

/// Any session may have changed, at `since` or before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unseen {
    pub since: f64,
    /// Random. It tells one such event from the next, and is the batch of the deletions that are found.
    pub id: u32,
}

/// What there is to record of one session.
pub struct Backlog {
    pub commits: Vec<Arc<Commit>>,
    /// Set if all of the session has to be compared.
    pub unseen: Option<Unseen>,
}

#[derive(Default)]
pub struct Queue {
    /// The transaction that is about to commit.
    pub staged: Vec<(String, Commit)>,
    waiting: HashMap<String, Vec<Arc<Commit>>>,
    heads: usize,
    pub due: Option<Instant>,
    pub unseen: Option<Unseen>,
    /// The sessions that have been compared since `unseen`.
    compared: HashSet<String>,
    /// Those that could not be read from the store.
    unreadable: HashMap<String, Unseen>,
}

impl Queue {
    /// Takes in the staged transaction. Returns false if the queue has overflowed.
    pub fn commit(&mut self, time: f64) -> bool {
        for (id, mut commit) in std::mem::take(&mut self.staged) {
            let commits = self.waiting.entry(id).or_default();
            let previous = commits.last().map(|last| last.head.as_ref());
            match (&mut commit.head, previous) {
                // Each slice of a delete or an import touches its parked sessions again.
                (None, Some(None)) => continue,
                (Some(head), Some(Some(previous))) => share_texts(head, previous),
                _ => {}
            }
            self.heads += usize::from(commit.head.is_some());
            commits.push(Arc::new(Commit { time, ..commit }));
        }
        let wait = if self.heads >= MANY_HEADS { Duration::ZERO } else { GATHER };
        self.due = self.due.into_iter().chain([Instant::now() + wait]).min();
        let fits = self.heads <= MAX_HEADS;
        if !fits {
            self.clear();
        }
        fits
    }

    pub fn clear(&mut self) {
        (self.waiting, self.heads, self.due) = Default::default();
    }

    pub fn set_unseen(&mut self, unseen: Option<Unseen>) {
        (self.unseen, self.compared) = (unseen, HashSet::new());
        if unseen.is_some() {
            self.unreadable.clear();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.unseen.is_none() && self.unreadable.is_empty()
    }

    pub fn waiting_sessions(&self) -> Vec<String> {
        self.waiting.keys().cloned().collect()
    }

    fn unseen_for(&self, id: &str) -> Option<Unseen> {
        self.unreadable.get(id).copied().or(self.unseen.filter(|_| !self.compared.contains(id)))
    }

    /// Whether the store may hold something of this session that the log lacks.
    pub fn is_behind(&self, id: &str) -> bool {
        let mut commits = self.waiting.get(id).into_iter().flatten();
        self.unseen_for(id).is_some() || commits.any(|commit| commit.head.is_some())
    }

    pub fn has_commits(&self, id: &str) -> bool {
        self.waiting.contains_key(id)
    }

    pub fn has_backlog(&self, id: &str) -> bool {
        self.has_commits(id) || self.unseen_for(id).is_some()
    }

    pub fn is_unreadable(&self, id: &str) -> bool {
        self.unreadable.contains_key(id)
    }

    /// It stays in the queue until [`Queue::recorded`].
    pub fn backlog(&self, id: &str) -> Backlog {
        let commits = self.waiting.get(id).cloned().unwrap_or_default();
        Backlog { commits, unseen: self.unseen_for(id) }
    }

    /// What the commits that are known by now, and the one that may be under way, have done to a session.
    pub fn touches(&self, id: &str) -> Vec<Touch> {
        let waiting = self.waiting.get(id).into_iter().flatten().map(|commit| commit.touch);
        let staged = self.staged.iter().filter(|(it, _)| it == id).map(|(_, commit)| commit.touch);
        waiting.chain(staged).collect()
    }

    /// With `unreadable`, the backlog was given up, and all of the session is compared next time.
    pub fn recorded(&mut self, id: &str, backlog: &Backlog, unreadable: Option<Unseen>) {
        if let (Some(commits), Some(last)) = (self.waiting.get_mut(id), backlog.commits.last()) {
            let count = commits.iter().position(|it| Arc::ptr_eq(it, last)).map_or(0, |at| at + 1);
            self.heads -= commits.drain(..count).filter(|commit| commit.head.is_some()).count();
            if commits.is_empty() {
                self.waiting.remove(id);
            }
        }
        if self.unseen.is_some() && self.unseen == backlog.unseen {
            self.compared.insert(id.to_owned());
        }
        match unreadable {
            Some(unseen) => self.unreadable.insert(id.to_owned(), unseen),
            None => self.unreadable.remove(id),
        };
        if self.waiting.is_empty() {
            self.waiting.shrink_to_fit();
        }
    }
}

/// Lets the waiting heads of a session hold one copy of its prompt between them.
fn share_texts(head: &mut Row, previous: &Row) {
    for (name, value) in head {
        if matches!(value, Value::Text(_))
            && let Some(same) = previous.get(name).filter(|earlier| *earlier == value)
        {
            *value = same.clone();
        }
    }
}
