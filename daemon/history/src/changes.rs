//! Packs what has changed since a position of the log, so that it can follow a backup, and replays it on that
//! backup's database. This is a stored format.
//!
//! Each session in a file says what the session had come to. So a change may be replayed twice, or on a
//! backup that has some of it already.

use std::collections::BTreeMap;

use base::{Error, Result, Task};
use format::secret::Secret;
use prost::Message;
use rusqlite::Connection;
use sessions::apply::{self, Wanted};
use sessions::snapshot::{self, Row};
use sessions::tables::Tables;

use crate::body::{self, Cells};
use crate::log::Log;
use crate::mask;
use crate::recorder::Recorder;
use crate::revision::Cause;

/// No further session joins a file that takes this much before compression.
const FILE_BYTES: usize = 8 << 20;

const REVISIONS_PER_READ: u32 = 4096;

#[derive(Clone, PartialEq, Message)]
struct File {
    #[prost(message, repeated, tag = "1")]
    sessions: Vec<Changed>,
}

#[derive(Clone, PartialEq, Message)]
struct Changed {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(double, tag = "2")]
    time: f64,
    #[prost(bool, tag = "3")]
    deleted: bool,
    /// It builds on nothing earlier.
    #[prost(bool, tag = "4")]
    whole: bool,
    #[prost(message, required, tag = "5")]
    set: Cells,
    #[prost(string, repeated, tag = "6")]
    unset: Vec<String>,
    #[prost(uint64, tag = "7")]
    keep: u64,
    #[prost(message, repeated, tag = "8")]
    messages: Vec<Cells>,
}

/// Hands `send` one file after another, with all that has changed after `position`. Returns the position to
/// go on from. The caller has had the recorder catch up.
pub fn pack(
    recorder: &Recorder,
    mut position: i64,
    task: &Task,
    mut send: impl FnMut(Vec<u8>) -> Result<()>,
) -> Result<i64> {
    // The number of each session's first revision that is new.
    let mut firsts = BTreeMap::new();
    loop {
        let revisions =
            recorder.with_log(|log| log.revisions_after(position, REVISIONS_PER_READ))?;
        let is_all = revisions.len() < REVISIONS_PER_READ as usize;
        for revision in revisions {
            position = revision.position;
            firsts.entry(revision.session).or_insert(revision.number);
        }
        if is_all {
            break;
        }
    }
    let (mut file, mut bytes, mut left) = (File::default(), 0, firsts.len());
    for (id, first) in firsts {
        task.check()?;
        let changed = recorder.with_log(|log| changed(log, id, first))?;
        bytes += changed.as_ref().map_or(0, Message::encoded_len);
        file.sessions.extend(changed);
        left -= 1;
        if bytes >= FILE_BYTES || left == 0 && bytes > 0 {
            bytes = 0;
            send(body::pack(&std::mem::take(&mut file))?)?;
        }
    }
    Ok(position)
}

fn changed(log: &Log, id: String, first: i64) -> Result<Option<Changed>> {
    let from = |number: i64| {
        log.revisions("s.id = ?1 AND r.number >= ?2 ORDER BY r.number", (&id, number))
    };
    let mut revisions = from(first - 1)?;
    let Some(last) = revisions.last().cloned() else { return Ok(None) };
    // What only a sweep found missing may have been lost with the store, which is what the backup is for.
    if last.deleted && last.cause != Cause::Sweep {
        return Ok(Some(Changed { id, time: last.time, deleted: true, ..Changed::default() }));
    }
    if revisions.iter().all(|revision| revision.deleted || revision.number < first) {
        return Ok(None);
    }
    let whole = revisions[0].number >= first || revisions.iter().any(|revision| revision.deleted);
    if whole {
        revisions = from(0)?;
    } else {
        revisions.remove(0);
    }
    let (version, mut messages) = (log.replay(&revisions, f64::MAX)?, Vec::new());
    version.each_message(
        |session, number, part| log.messages(session, number, part),
        |message| {
            messages.push(message);
            Ok(true)
        },
    )?;
    let (set, unset) = (version.head.into(), version.unset.into_iter().collect());
    Ok(Some(Changed {
        id,
        time: last.time,
        deleted: false,
        whole,
        set,
        unset,
        keep: version.keep,
        messages,
    }))
}

/// Replays files, oldest first, on a database that nobody else is using.
#[derive(Default)]
pub struct Replay {
    /// The time of the latest change so far.
    pub until: Option<f64>,
    /// The sessions whose changes did not fit the database, and why.
    pub failed: BTreeMap<String, Error>,
    /// The others that have changed.
    changed: std::collections::BTreeSet<String>,
}

impl Replay {
    pub fn file(&mut self, conn: &Connection, packed: &[u8]) -> Result<()> {
        let File { sessions } = body::unpack(packed)?;
        conn.execute_batch("PRAGMA foreign_keys = OFF")?;
        let transaction = conn.unchecked_transaction()?;
        for changed in sessions {
            let (id, time) = (changed.id.clone(), changed.time);
            if self.failed.contains_key(&id) && !changed.whole && !changed.deleted {
                continue;
            }
            conn.execute_batch("SAVEPOINT session")?;
            match put(conn, changed) {
                Ok(()) => {
                    self.failed.remove(&id);
                    self.changed.insert(id);
                    self.until = Some(self.until.map_or(time, |until| until.max(time)));
                }
                Err(error) if error.reason == base::Reason::Conflict => {
                    conn.execute_batch("ROLLBACK TO session")?;
                    self.failed.insert(id, error);
                }
                Err(error) => return Err(error),
            }
            conn.execute_batch("RELEASE session")?;
        }
        Ok(transaction.commit()?)
    }

    /// Call it after the last file. Returns how many sessions have changed.
    pub fn finish(&self, conn: &Connection) -> Result<usize> {
        let transaction = conn.unchecked_transaction()?;
        self.changed.iter().try_for_each(|id| apply::link(conn, id, &[]))?;
        transaction.commit()?;
        Ok(self.changed.len())
    }
}

fn put(conn: &Connection, changed: Changed) -> Result<()> {
    let Changed { id, deleted, whole, set, unset, keep, messages, .. } = changed;
    if deleted {
        return apply::remove(conn, &id);
    }
    let mut head = match snapshot::head(conn, &*Tables::of(conn)?, &id)? {
        _ if whole => Row::new(),
        Some(head) => head,
        None => {
            return Err(Error::new(
                base::Reason::Conflict,
                format!("session {id} is not in the backup"),
            ));
        }
    };
    unset.iter().for_each(|name| _ = head.remove(name));
    head.extend(set.into_row());
    let messages = |visit: &mut dyn FnMut(Row) -> Result<()>| {
        messages.iter().try_for_each(|message| visit(message.clone().into_row()))
    };
    // Whoever else has the title had given it up by then, and that change is on its way.
    let wanted = Wanted { id: &id, head: &head, keep: keep as usize, messages: &messages };
    apply::apply(conn, &wanted, &|_| true).map(drop)
}

/// The file with a secret masked, or None if it does not hold it.
pub fn masked(packed: &[u8], secret: &Secret) -> Result<Option<Vec<u8>>> {
    if !secret.is_in(&body::decompress(packed)?) {
        return Ok(None);
    }
    let mut file: File = body::unpack(packed)?;
    for Changed { set, messages, .. } in &mut file.sessions {
        messages.iter_mut().chain([set]).for_each(|cells| mask::cells(cells, secret));
    }
    body::pack(&file).map(Some)
}
