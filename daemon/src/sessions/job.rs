//! A long change, made in short writes: what its slices share, and the removal of what it parks.

use std::{
    collections::{HashSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rusqlite::Connection;

use super::{
    filter::Spare,
    layout::Layout,
    pending::{self, Purged},
    transcripts,
};
use crate::{
    Daemon, Error, Result,
    findings::Severity,
    store::{Cancel, Store, Who},
};

/// A slice starts no further statement after this long, which bounds how long other writes wait.
pub const SLICE: Duration = Duration::from_millis(12);

const UNFINISHED: &str = "sessions_unfinished";

/// The tokens of the jobs that are running. What any other token has parked was left behind.
#[derive(Default)]
pub struct Running(Mutex<HashSet<String>>);

/// Hears how far a job has come: its step, the work done and the work in all.
pub type Report<'a> = &'a mut dyn FnMut(&'static str, u64, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Removed {
    pub conversations: i64,
    pub sessions: i64,
    pub messages: i64,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub removed: Removed,
    pub spared: Vec<(String, Spare)>,
}

/// The last word on a conversation, given inside the write that would remove it.
pub enum Claim {
    Sessions(Vec<String>),
    Spared(Spare),
    Gone,
}

pub struct Job<'a> {
    daemon: &'a Daemon,
    pub store: &'a Arc<Store>,
    pub who: Who,
    pub token: String,
}

/// Where a removal stands between two slices.
#[derive(Clone, Default)]
struct Position {
    next_root: usize,
    /// Sessions to purge, each with the token that it is parked under.
    parked: VecDeque<(String, String)>,
    removed: Removed,
}

impl<'a> Job<'a> {
    pub fn begin(daemon: &'a Daemon, store: &'a Arc<Store>, who: Who) -> Self {
        let token = uuid::Uuid::new_v4().simple().to_string();
        daemon.sessions.running.0.lock().insert(token.clone());
        Self { daemon, store, who, token }
    }

    /// Removes what jobs that crashed or failed left parked.
    pub fn sweep(&self) -> Result<()> {
        let mut parked = self.store.read(&self.daemon.shutdown, pending::all)?;
        parked.retain(|(_, token)| !self.daemon.sessions.running.0.lock().contains(token));
        if !parked.is_empty() {
            tracing::info!(
                store = self.store.name,
                sessions = parked.len(),
                "removing what an interrupted job left"
            );
            let start = Position { parked: parked.into(), ..Position::default() };
            let nothing = |_: &Connection, _: &Layout, _: &str| Ok(Claim::Gone);
            self.slices(start, Vec::new(), nothing, &Cancel::new(), &mut |_| (), &mut Vec::new())?;
        }
        self.daemon.findings.clear(UNFINISHED, &self.store.name);
        Ok(())
    }

    /// Gives up whatever this job still has parked, and removes it.
    pub fn abandon(&self) {
        self.daemon.sessions.running.0.lock().remove(&self.token);
        if let Err(error) = self.sweep()
            && self
                .store
                .read(&self.daemon.shutdown, pending::all)
                .is_ok_and(|parked| !parked.is_empty())
        {
            let message = format!(
                "sessions from an interrupted delete or import are hidden, but not removed yet: {error}"
            );
            let remedy = "Mend the cause. The next delete, prune or import finishes the work, and so does a restart.";
            self.daemon
                .findings
                .raise(self.store.finding(UNFINISHED, Severity::Warning, message).remedy(remedy));
        }
    }

    /// Removes the conversations at `roots`, which hold about `messages` messages.
    pub fn remove(
        &self,
        roots: Vec<String>,
        messages: i64,
        claim: impl Fn(&Connection, &Layout, &str) -> Result<Claim> + Send + Sync + 'static,
        cancel: &Cancel,
        report: Report<'_>,
    ) -> Result<Outcome> {
        self.sweep()?;
        let (mut claimed, mut so_far) = (Vec::new(), Removed::default());
        let mut progress = |removed: Removed| {
            so_far = removed;
            report(
                "deleting messages",
                removed.messages.unsigned_abs(),
                messages.max(removed.messages).unsigned_abs(),
            );
        };
        let outcome =
            self.slices(Position::default(), roots, claim, cancel, &mut progress, &mut claimed);
        transcripts::remove(self.store, &claimed);
        outcome.map_err(|error| {
            self.abandon();
            match so_far.conversations {
                0 => error,
                count => error.context(format!("stopped after deleting {count} conversations")),
            }
        })
    }

    fn slices(
        &self,
        mut position: Position,
        roots: Vec<String>,
        claim: impl Fn(&Connection, &Layout, &str) -> Result<Claim> + Send + Sync + 'static,
        cancel: &Cancel,
        progress: &mut dyn FnMut(Removed),
        claimed: &mut Vec<String>,
    ) -> Result<Outcome> {
        let (roots, claim, mut spared) = (Arc::new(roots), Arc::new(claim), Vec::new());
        while position.next_root < roots.len() || !position.parked.is_empty() {
            if cancel.is_cancelled() || self.daemon.shutdown.is_cancelled() {
                return Err(Error::cancelled());
            }
            let (roots, claim, token) =
                (Arc::clone(&roots), Arc::clone(&claim), self.token.clone());
            // A write can be run again, so each run starts from a copy.
            let (reached, newly_claimed, newly_spared) =
                self.store.write(self.who.clone(), move |conn| {
                    let (layout, began) = (&*Layout::of(conn)?, Instant::now());
                    let (mut at, mut claimed, mut spared) =
                        (position.clone(), Vec::new(), Vec::new());
                    loop {
                        if let Some((id, token)) = at.parked.front() {
                            match pending::purge_some(conn, layout, id, token)? {
                                Purged::Messages(count) => at.removed.messages += count as i64,
                                Purged::Session => drop(at.parked.pop_front()),
                            }
                        } else if let Some(root) = roots.get(at.next_root) {
                            at.next_root += 1;
                            match claim(conn, layout, root)? {
                                Claim::Sessions(ids) => {
                                    ids.iter().try_for_each(|id| {
                                        pending::park(conn, layout, id, &token)
                                    })?;
                                    at.removed.conversations += 1;
                                    at.removed.sessions += ids.len() as i64;
                                    at.parked
                                        .extend(ids.iter().map(|id| (id.clone(), token.clone())));
                                    claimed.extend(ids);
                                }
                                Claim::Spared(why) => spared.push((root.clone(), why)),
                                Claim::Gone => {}
                            }
                        } else {
                            break;
                        }
                        if began.elapsed() >= SLICE {
                            break;
                        }
                    }
                    Ok((at, claimed, spared))
                })?;
            position = reached;
            claimed.extend(newly_claimed);
            spared.extend(newly_spared);
            progress(position.removed);
        }
        Ok(Outcome { removed: position.removed, spared })
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        self.daemon.sessions.running.0.lock().remove(&self.token);
    }
}
