//! Turns one session's backlog into revisions, by comparing the store with the log's digests.
//!
//! Each commit comes with the head that it left, and with the highest message id. The messages themselves
//! are read afterwards. That is safe because a commit that changes or deletes one first waits for the
//! backlog to be recorded, so only a backlog's first commit can be of that kind.

use std::sync::Arc;

use base::{Result, clock};
use prost::Message;
use rusqlite::{Connection, OptionalExtension};
use sessions::snapshot::{self, Row, Value};
use sessions::tables::Tables;
use store::Touch;

use crate::body::Step;
use crate::log::{Entry, HeadDigests, Label, Log, State};
use crate::queue::{Backlog, Commit, Unseen};
use crate::revision::Cause;

/// Names the errors that come from the store, and not from the log.
pub const FROM_STORE: &str = "STORE_UNREADABLE";

/// What a sweep's finding is set off by, in seconds, from the revisions around it.
const INSTANT: f64 = 0.001;

pub fn from_store<T>(read: Result<T>) -> Result<T> {
    read.map_err(|error| error.named(FROM_STORE))
}

pub struct Comparison<'a> {
    pub log: &'a Log,
    /// A snapshot of the store that has every commit of the backlog.
    pub store: &'a Connection,
    pub id: &'a str,
}

impl Comparison<'_> {
    /// `touches` is of every commit that the snapshot may have, and the log has not.
    pub fn record(&self, backlog: &Backlog, touches: &[Touch]) -> Result<()> {
        let mut commits = backlog.commits.as_slice();
        let mut compare_all = backlog.unseen.is_some();
        if let Some(last) = commits.iter().rposition(|commit| commit.head.is_none()) {
            // If commits come before it, what they wrote is gone.
            self.delete(&commits[last])?;
            commits = &commits[last + 1..];
        } else if let Some(unseen) = backlog.unseen
            && touches.iter().all(|touch| touch.rewritten_from.is_none() || commits.is_empty())
        {
            let found = self.before(commits.first(), unseen, touches)?;
            match found.head {
                Some(_) => self.change(&[Arc::new(found)], true)?,
                None => self.delete(&found)?,
            }
            compare_all = false;
        }
        for run in commits.chunk_by(|a, b| a.cause == b.cause) {
            self.change(run, std::mem::take(&mut compare_all))?;
        }
        Ok(())
    }

    /// The session as it was before the commits that the daemon has seen, as nearly as can be told.
    fn before(
        &self,
        next: Option<&Arc<Commit>>,
        unseen: Unseen,
        touches: &[Touch],
    ) -> Result<Commit> {
        let first_added = touches.iter().filter_map(|touch| Some(touch.added?.0)).min();
        let mut head = match next {
            _ if touches.first().is_some_and(|touch| touch.created) => None,
            Some(next) => next.head.clone(),
            None => from_store(snapshot::bare_head(self.store, self.id))?,
        };
        if let (Some(head), Some((first, last))) = (&mut head, next.and_then(|it| it.touch.added))
            && let Some(Value::Integer(count)) = head.get_mut("message_count")
        {
            let added =
                from_store(snapshot::message_ids(self.store, self.id, first..=last, u64::MAX))?;
            *count = count.saturating_sub(added.len() as i64).max(0);
        }
        let earliest = self.log.entry(self.id)?.map_or(0.0, |entry| entry.time + INSTANT);
        let latest = next.map_or_else(clock::now, |next| next.time - INSTANT);
        Ok(Commit {
            time: unseen.since.max(earliest).min(latest),
            cause: Cause::Sweep,
            batch: unseen.id,
            touch: Touch::default(),
            head,
            last_message_id: first_added.map_or(i64::MAX, |first| first.saturating_sub(1)),
        })
    }

    fn delete(&self, commit: &Commit) -> Result<()> {
        if let Some(entry) = self.log.entry(self.id)?.filter(|it| it.state == State::Stored) {
            let times = (commit.time, commit.time);
            self.log.add_revision(&entry, times, commit.cause, commit.batch, None)?;
        }
        if commit.cause.keeps_no_copy() { self.log.forget(self.id) } else { Ok(()) }
    }

    /// Makes one revision of commits that leave the session in place, unless they have changed nothing.
    fn change(&self, commits: &[Arc<Commit>], compare_all: bool) -> Result<()> {
        let (log, tables) = (self.log, &*from_store(Tables::of(self.store))?);
        let (Some(first), Some(last)) = (commits.first(), commits.last()) else { return Ok(()) };
        let entry = log.entry_or_new(self.id)?;
        let lowest = |commit: &Arc<Commit>| {
            commit
                .touch
                .added
                .map(|added| added.0)
                .into_iter()
                .chain(commit.touch.rewritten_from)
                .min()
        };
        let from = match compare_all || entry.state != State::Stored {
            true => Some(i64::MIN),
            false => commits.iter().filter_map(lowest).min(),
        };

        let mut parts = log.part_writer(entry.key, entry.number + 1);
        let (mut keep, mut added_ids) = (entry.messages, Vec::new());
        if let Some(from) = from {
            let range = from..=last.last_message_id;
            let ids =
                from_store(snapshot::message_ids(self.store, self.id, range, entry.messages))?;
            let (start, old) = self.digests_from(&entry, from)?;
            let mut new = Vec::with_capacity(ids.len());
            keep = start;
            for id in ids {
                let message = from_store(snapshot::message(self.store, tables, id))?;
                let digest = snapshot::digest(&message);
                if added_ids.is_empty() && old.get(new.len()).is_some_and(|old| old.1 == digest) {
                    keep += 1;
                } else {
                    added_ids.push(id);
                    parts.push(message.into())?;
                }
                new.push((id, digest));
            }
            self.replace_digests(&entry, start, &old, &new)?;
        }

        let (mut digests, mut steps, mut head) =
            (log.head_digests(&entry)?, Vec::new(), Row::new());
        let mut is_changed = keep < entry.messages || entry.state != State::Stored;
        for commit in commits {
            let bare = commit.head.clone().unwrap_or_default();
            let previous = std::mem::replace(
                &mut head,
                from_store(snapshot::complete_head(self.store, tables, self.id, bare))?,
            );
            let (set, unset) = head_changes(&mut digests, &previous, &head);
            let added = added_ids.partition_point(|id| *id <= commit.last_message_id) as u64;
            is_changed |= added > steps.last().map_or(0, |step: &Step| step.added);
            if std::mem::take(&mut is_changed) || !set.is_empty() || !unset.is_empty() {
                steps.push(Step { time: commit.time, added, set: set.into(), unset });
            }
        }
        let (Some(since), Some(until)) = (steps.first(), steps.last()) else { return Ok(()) };
        let (times, added) = ((since.time, until.time), parts.added);
        parts.finish(steps)?;
        log.add_revision(&entry, times, first.cause, 0, Some((keep, added)))?;

        let parent = snapshot::text(&head, "parent_session_id").or(entry.parent.as_deref());
        let label = serde_json::to_string(&Label::of(&head, parent))?;
        log.run(
            "UPDATE sessions SET parent = ?2, label = ?3, cells = ?4 WHERE key = ?1",
            (entry.key, parent, label, digests.encode_to_vec()),
        )
    }

    /// How many messages the log has before the id `from`, and the ids and digests of the others.
    fn digests_from(&self, entry: &Entry, from: i64) -> Result<(u64, Vec<(i64, i64)>)> {
        let conn = &self.log.conn;
        let before = "SELECT place + 1 FROM digests WHERE session = ?1 AND message < ?2 ORDER BY message DESC LIMIT 1";
        let start: Option<i64> = conn
            .prepare_cached(before)?
            .query_one([entry.key, from], |row| row.get(0))
            .optional()?;
        let mut others = conn.prepare_cached(
            "SELECT message, digest FROM digests WHERE session = ?1 AND message >= ?2 ORDER BY message",
        )?;
        let others = others.query_map([entry.key, from], |row| row.try_into())?;
        Ok((start.unwrap_or(0).unsigned_abs(), others.collect::<Result<_, _>>()?))
    }

    fn replace_digests(
        &self,
        entry: &Entry,
        start: u64,
        old: &[(i64, i64)],
        new: &[(i64, i64)],
    ) -> Result<()> {
        let same = std::iter::zip(old, new).take_while(|(old, new)| old == new).count();
        if let Some(&(first, _)) = old.get(same) {
            self.log.run(
                "DELETE FROM digests WHERE session = ?1 AND message >= ?2",
                [entry.key, first],
            )?;
        }
        for (place, &(id, digest)) in (start as i64..).zip(new).skip(same) {
            self.log.run(
                "INSERT INTO digests VALUES (?1, ?2, ?3, ?4)",
                [entry.key, id, place, digest],
            )?;
        }
        Ok(())
    }
}

/// The cells to set and to take out, to get `head`. It brings `digests` up to date. `previous` is the head
/// that they are of, or empty; it spares hashing a prompt for each commit.
fn head_changes(digests: &mut HeadDigests, previous: &Row, head: &Row) -> (Row, Vec<String>) {
    let mut set = Row::new();
    for (name, value) in head.iter().filter(|(name, value)| previous.get(*name) != Some(*value)) {
        let digest = snapshot::digest_of([(name, value)]);
        if digests.cells.insert(name.clone(), digest) != Some(digest) {
            set.insert(name.clone(), value.clone());
        }
    }
    let gone = digests.cells.extract_if(.., |name, _| !head.contains_key(name));
    (set, gone.map(|(name, _)| name).collect())
}
