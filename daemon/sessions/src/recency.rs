//! Remembers when each session was last active, because no index of Hermes's tells.
//!
//! It costs 16 bytes a session, is built by the first list that needs it, and follows the change
//! feed. It only says where to look: every row that a list returns is read from the store.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base::Result;
use base::watch::{Feed, Topic};
use format::{cell, schema};
use parking_lot::Mutex;
use rusqlite::{Connection, Params};

use crate::session::{self, NEWEST_MESSAGE};
use crate::tables::Tables;

/// Sorts a session with no readable time after all others.
pub const NO_TIME: f64 = -1.0;

/// Each session's rowid and last activity, in order of rowid. Deleted sessions may linger.
pub type Times = Arc<Vec<(i64, f64)>>;

/// By profile, each with its own lock, so that one's first scan delays no other.
#[derive(Default)]
pub struct Recency(Mutex<HashMap<String, Arc<Mutex<Option<Known>>>>>);

struct Known {
    /// Every change up to this revision of the feed is in `times`.
    revision: u64,
    /// `VACUUM` renumbers rows, and changes this.
    schema_version: i64,
    times: Times,
}

impl Recency {
    /// `revision` is the feed's from before `conn`'s snapshot began, so the snapshot holds every
    /// change up to it.
    pub fn times(
        &self,
        conn: &Connection,
        tables: &Tables,
        feed: &Feed,
        profile: &str,
        revision: u64,
    ) -> Result<Times> {
        let schema_version = schema::cookie(conn)?;
        let slot = Arc::clone(self.0.lock().entry(profile.to_owned()).or_default());
        let mut slot = slot.lock();
        let usable = slot.take().filter(|known| known.schema_version == schema_version);
        let known =
            match usable.and_then(|known| Some((changed(feed, profile, known.revision)?, known))) {
                // A call with a newer snapshot came first.
                Some((_, known)) if known.revision >= revision => known,
                Some((ids, mut known)) => {
                    let times = Arc::make_mut(&mut known.times);
                    for id in ids {
                        for (rowid, time) in read(conn, tables, "WHERE s.id = ?1", [id])? {
                            match times.binary_search_by_key(&rowid, |entry| entry.0) {
                                Ok(index) => times[index].1 = time,
                                Err(index) => times.insert(index, (rowid, time)),
                            }
                        }
                    }
                    Known { revision, ..known }
                }
                None => Known { revision, schema_version, times: scan(conn, tables)? },
            };
        Ok(Arc::clone(&slot.insert(known).times))
    }

    pub fn forget(&self, profile: &str) {
        self.0.lock().remove(profile);
    }
}

/// The sessions changed since `revision`, or `None` if the feed cannot name them all.
fn changed(feed: &Feed, profile: &str, revision: u64) -> Option<HashSet<String>> {
    let mut ids = HashSet::new();
    for event in feed.since(revision)?.into_iter().filter(|event| &*event.profile == profile) {
        match event.change.topic {
            Topic::Session => ids.insert(event.change.id),
            Topic::Message => ids.insert(event.change.parent_id),
            Topic::Store => return None,
            _ => false,
        };
    }
    Some(ids)
}

/// Every session's last activity, read afresh.
pub fn scan(conn: &Connection, tables: &Tables) -> Result<Times> {
    read(conn, tables, "ORDER BY s.rowid", []).map(Arc::new)
}

fn read(
    conn: &Connection,
    tables: &Tables,
    tail: &str,
    params: impl Params,
) -> Result<Vec<(i64, f64)>> {
    let recorded = tables.sessions.or_null("s", "last_activity_at");
    let sql = format!(
        "SELECT s.rowid, {NEWEST_MESSAGE}, {recorded}, s.started_at FROM sessions s {tail}"
    );
    let mut statement = conn.prepare_cached(&sql)?;
    let rows = statement.query_map(params, |row| {
        let time = |index: usize| row.get_ref(index).map(cell::time);
        Ok((row.get(0)?, session::last_active(time(1)?, time(2)?, time(3)?).unwrap_or(NO_TIME)))
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}
