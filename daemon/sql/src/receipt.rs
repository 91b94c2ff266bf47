//! The record, inside each commit, of how far a client's request had come.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Cancel, Error, Reason, Result};
use format::meta;
use parking_lot::{Condvar, Mutex};
use rusqlite::Connection;
use store::{Conn, Kind, receipts};

const MAX_ID_BYTES: usize = 64;

/// How long a stream waits for the one that it replaces to stop.
const HANDOVER_WAIT: Duration = Duration::from_secs(30);

/// Expired receipts are swept oldest row first, so a row in use has to move to the back now and then.
const RENEWAL: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub sequence: u64,
    /// Parameter sets run, or bytes of a script.
    pub done: usize,
    pub changes: i64,
    pub last_insert_rowid: i64,
    pub total_changes: i64,
    /// The statement failed after changing rows, as OR FAIL allows.
    pub failed: bool,
}

impl Progress {
    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(' ');
        Some(Self {
            sequence: fields.next()?.parse().ok()?,
            done: fields.next()?.parse().ok()?,
            changes: fields.next()?.parse().ok()?,
            last_insert_rowid: fields.next()?.parse().ok()?,
            total_changes: fields.next()?.parse().ok()?,
            failed: fields.next()? == "1",
        })
    }
}

/// The receipt ids in use, each with the means to end its stream.
#[derive(Default)]
pub struct Claims {
    streams: Mutex<HashMap<String, Cancel>>,
    released: Condvar,
}

/// The sole right to one receipt.
pub struct Receipt {
    claims: Arc<Claims>,
    key: String,
    renewed: Option<Instant>,
}

impl Claims {
    /// Ends the stream that has this id, and waits for it. Until then it could still commit, after
    /// its successor had found no receipt.
    pub fn take(self: &Arc<Self>, id: &str, end: &Cancel) -> Result<Receipt> {
        if id.len() > MAX_ID_BYTES || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return Err(Error::invalid(format!(
                "a receipt id is at most {MAX_ID_BYTES} letters and digits"
            )));
        }
        let (key, deadline) = (format!("sql.{id}"), Instant::now() + HANDOVER_WAIT);
        let mut streams = self.streams.lock();
        while let Some(earlier) = streams.get(&key) {
            earlier.cancel();
            if self.released.wait_until(&mut streams, deadline).timed_out() {
                return Err(Error::new(
                    Reason::Unavailable,
                    "the stream that this one replaces has not stopped",
                ));
            }
        }
        streams.insert(key.clone(), end.clone());
        Ok(Receipt { claims: Arc::clone(self), key, renewed: None })
    }
}

impl Receipt {
    /// Call it inside the transaction, just before the commit.
    pub fn write(&mut self, conn: &Conn, progress: Progress) -> Result<()> {
        let Progress { sequence, done, changes, last_insert_rowid, total_changes, failed } =
            progress;
        let text = format!(
            "{sequence} {done} {changes} {last_insert_rowid} {total_changes} {}",
            u8::from(failed)
        );
        match self.put(conn, &text) {
            Err(_) if !conn.is_autocommit() && !meta::has_table(conn)? => match conn.store().kind {
                // Its tables are Hermes's to create, and opening an old store does just that.
                Kind::State => Ok(()),
                _ => {
                    meta::create_table(conn)?;
                    self.put(conn, &text)
                }
            },
            written => written,
        }
    }

    fn put(&mut self, conn: &Connection, text: &str) -> Result<()> {
        if self.renewed.is_none_or(|renewed| renewed.elapsed() > RENEWAL) {
            receipts::remove(conn, &self.key)?;
            receipts::sweep(conn)?;
            self.renewed = Some(Instant::now());
        }
        receipts::put(conn, &self.key, text)
    }

    /// How much of the request with this number has been committed, if any.
    pub fn read(&self, conn: &Conn, sequence: u64) -> Result<Option<Progress>> {
        let unknown = |why: &str| Err(Error::new(Reason::OutcomeUnknown, why));
        if !meta::has_table(conn)? {
            return if conn.store().kind == Kind::State {
                unknown("the store keeps no receipts")
            } else {
                Ok(None)
            };
        }
        let progress = receipts::get(conn, &self.key)?.as_deref().and_then(Progress::parse);
        match progress.filter(|progress| progress.sequence == sequence) {
            Some(_) if conn.store().damage().is_some() => {
                unknown("the commit may not have reached stable storage")
            }
            found => Ok(found),
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.claims.streams.lock().remove(&self.key);
        self.claims.released.notify_all();
    }
}
