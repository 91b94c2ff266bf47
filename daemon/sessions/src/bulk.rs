//! Runs a delete, prune or import as many short writes, called slices, so that other writers get in
//! between. Each run has a random token, with which it marks the sessions that it has parked (`pending`).

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use base::findings::Severity;
use base::{Cancel, Error, Result, Task};
use format::fts::merge;
use format::newer_schema;
use parking_lot::Mutex;
use rusqlite::Connection;
use store::{SLICE, Store, Who};

use crate::filter::SpareReason;
use crate::pending::{self, Purged};
use crate::tables::Tables;
use crate::tombstones::{self, Cause};
use crate::{Sessions, session_files};

const UNFINISHED: &str = "sessions_unfinished";

/// The tokens of the bulk writes that are running. What any other token has parked was left behind.
#[derive(Default)]
pub struct Running(Mutex<HashSet<String>>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Removed {
    pub conversations: i64,
    pub sessions: i64,
    pub messages: i64,
    /// As people count them. Only a delete works it out.
    pub transcript_messages: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub removed: Removed,
    pub spared: Vec<(String, SpareReason)>,
}

/// Whether a conversation goes. It is decided again inside the write that would remove it.
pub enum Decision {
    Sessions(Vec<String>, Cause),
    Spared(SpareReason),
    Gone,
}

pub struct BulkWrite<'a> {
    sessions: &'a Sessions,
    pub store: &'a Arc<Store>,
    pub who: Who,
    pub token: String,
}

type Decide = dyn Fn(&Connection, &Tables, &str) -> Result<Decision> + Send + Sync;

/// The conversations that a bulk write is to remove.
struct Removal {
    roots: Vec<String>,
    decide: Box<Decide>,
    token: String,
}

/// Where a removal stands after a slice.
#[derive(Clone, Default)]
struct Position {
    next_root: usize,
    /// Sessions to purge, each with the token that it is parked under.
    parked: VecDeque<(String, String)>,
    removed: Removed,
    /// What this slice took, and what it left.
    taken: Vec<String>,
    spared: Vec<(String, SpareReason)>,
}

impl Removal {
    fn is_done(&self, at: &Position) -> bool {
        at.next_root == self.roots.len() && at.parked.is_empty()
    }

    /// The body of one write. A small conversation is parked and purged in the same one.
    fn slice(&self, conn: &Connection, mut at: Position) -> Result<Position> {
        let (tables, began) = (&*Tables::of(conn)?, Instant::now());
        // Hermes may migrate the store between two slices.
        newer_schema::refuse(conn, "`hermes sessions delete`")?;
        loop {
            match at.parked.front() {
                Some((id, token)) => match pending::purge_some(conn, tables, id, token)? {
                    Purged::Messages(count) => at.removed.messages += count as i64,
                    Purged::Session => drop(at.parked.pop_front()),
                },
                None => self.take_next(conn, tables, &mut at)?,
            }
            if self.is_done(&at) || began.elapsed() >= SLICE {
                tombstones::remove_routes(conn, tables, &at.taken)?;
                session_files::note(conn, &self.token, at.next_root, &at.taken)?;
                return Ok(at);
            }
        }
    }

    fn take_next(&self, conn: &Connection, tables: &Tables, at: &mut Position) -> Result<()> {
        let root = &self.roots[at.next_root];
        at.next_root += 1;
        match (self.decide)(conn, tables, root)? {
            Decision::Sessions(ids, cause) => {
                tombstones::mark(conn, tables, &ids, cause)?;
                for id in &ids {
                    pending::park(conn, tables, id, &self.token)?;
                    pending::detach_children(conn, tables, id)?;
                    at.parked.push_back((id.clone(), self.token.clone()));
                }
                at.removed.conversations += 1;
                at.removed.sessions += ids.len() as i64;
                at.taken.extend(ids);
            }
            Decision::Spared(why) => at.spared.push((root.clone(), why)),
            Decision::Gone => {}
        }
        Ok(())
    }
}

impl<'a> BulkWrite<'a> {
    pub fn begin(sessions: &'a Sessions, store: &'a Arc<Store>, who: Who) -> Self {
        let token = uuid::Uuid::new_v4().simple().to_string();
        sessions.running.0.lock().insert(token.clone());
        Self { sessions, store, who, token }
    }

    /// One of the bulk write's short writes.
    pub fn slice<T: Send + 'static>(
        &self,
        cancel: &Cancel,
        mut write: impl FnMut(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.store.write_slice(self.who.clone().until(cancel), move |conn| {
            merge::after(conn, SLICE, || write(conn))
        })
    }

    /// Removes what bulk writes that crashed or failed left parked.
    pub fn sweep(&self) -> Result<()> {
        let mut parked = self.store.read(&self.sessions.services.shutdown, pending::all)?;
        parked.retain(|(_, token)| !self.sessions.running.0.lock().contains(token));
        if !parked.is_empty() && !self.store.has_newer_schema()? {
            tracing::info!(
                store = self.store.name,
                sessions = parked.len(),
                "removing what an interrupted delete or import left"
            );
            let start = Position { parked: parked.into(), ..Position::default() };
            let nothing = Removal {
                roots: Vec::new(),
                decide: Box::new(|_, _, _| Ok(Decision::Gone)),
                token: String::new(),
            };
            self.slices(nothing, start, &Cancel::new(), |_| ())?;
        }
        self.sessions.services.findings.clear(UNFINISHED, &self.store.name);
        self.remove_files();
        Ok(())
    }

    /// Removes the files of the sessions that this bulk write took, or one that no longer runs. Best effort, as in
    /// Hermes: the sessions are gone either way, and the next bulk write tries again.
    fn remove_files(&self) {
        let outcome =
            self.store.read(&Cancel::new(), session_files::leftovers).and_then(|mut leftovers| {
                let running = &self.sessions.running.0;
                leftovers
                    .retain(|row| row.token == self.token || !running.lock().contains(&row.token));
                if leftovers.is_empty() || self.store.has_newer_schema()? {
                    return Ok(());
                }
                session_files::remove_all(self.store, self.who.clone(), &leftovers)
            });
        if let Err(error) = outcome {
            tracing::warn!(store = self.store.name, %error, "could not remove the files of deleted sessions");
        }
    }

    /// Gives up whatever this bulk write still has parked, and removes it.
    pub fn abandon(&self) {
        self.sessions.running.0.lock().remove(&self.token);
        if let Err(error) = self.sweep()
            && self
                .store
                .read(&self.sessions.services.shutdown, pending::all)
                .is_ok_and(|parked| !parked.is_empty())
        {
            let message = format!(
                "sessions from an interrupted delete or import are hidden, but not removed yet: {error}"
            );
            let remedy = "Fix the cause. The next delete, prune or import finishes the work, and so does a restart.";
            self.sessions
                .services
                .findings
                .raise(self.store.finding(UNFINISHED, Severity::Warning, message).remedy(remedy));
        }
    }

    /// Removes the conversations at `roots`, which hold about `messages` messages.
    pub fn remove(
        &self,
        roots: Vec<String>,
        messages: i64,
        decide: impl Fn(&Connection, &Tables, &str) -> Result<Decision> + Send + Sync + 'static,
        task: &Task,
    ) -> Result<Outcome> {
        self.sweep()?;
        let removal = Removal { roots, decide: Box::new(decide), token: self.token.clone() };
        let mut outcome = Outcome::default();
        let finished = self.slices(removal, Position::default(), task.cancel(), |at| {
            at.taken.clear();
            outcome.spared.append(&mut at.spared);
            outcome.removed = at.removed;
            let done = at.removed.messages;
            task.report(
                "Deleting messages",
                done.unsigned_abs(),
                messages.max(done).unsigned_abs(),
            );
        });
        self.remove_files();
        let Err(error) = finished else { return Ok(outcome) };
        self.abandon();
        Err(match outcome.removed.conversations {
            0 => error,
            count => error.context(format!("stopped after deleting {count} sessions")),
        })
    }

    fn slices(
        &self,
        removal: Removal,
        mut at: Position,
        cancel: &Cancel,
        mut after_each: impl FnMut(&mut Position),
    ) -> Result<()> {
        let removal = Arc::new(removal);
        while !removal.is_done(&at) {
            if cancel.is_cancelled() || self.sessions.services.shutdown.is_cancelled() {
                return Err(Error::cancelled());
            }
            let removal = Arc::clone(&removal);
            // A write can be run again, so each run starts from a copy.
            at = self.slice(cancel, move |conn| removal.slice(conn, at.clone()))?;
            after_each(&mut at);
        }
        Ok(())
    }
}

impl Drop for BulkWrite<'_> {
    fn drop(&mut self) {
        self.sessions.running.0.lock().remove(&self.token);
    }
}
