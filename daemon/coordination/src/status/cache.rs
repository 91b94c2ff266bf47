//! One profile's gateway record, in memory. Publishing and reading never wait for the disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::watch::{Change, Op, Topic};
use base::{Error, Reason, Result};
use parking_lot::Mutex;
use serde_json::Value;
use store::profiles::Profile;
use tokio::sync::watch;

use super::file::{self, Record, Stored};
use super::inherited;
use crate::Worker;
use crate::context::ProfileContext;
use crate::holder::{self, Caller};

/// The file is written once updates pause for this long, or the oldest has waited for `LONGEST`.
const QUIET: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(5);
const FIRST_READ: Duration = Duration::from_secs(5);
const MAX_RECORD_BYTES: usize = 1 << 20;

pub struct StatusCache {
    pub(super) context: ProfileContext,
    path: PathBuf,
    /// Never held over I/O.
    state: Mutex<State>,
    /// The number of the last update on disk; `None` until the file has been looked at.
    written: watch::Sender<Option<u64>>,
}

#[derive(Default)]
struct State {
    /// The file as last read, with every later update applied.
    record: Option<Record>,
    unwritten: Record,
    /// Numbers the updates.
    published: u64,
    /// When the next write is due, and the latest that it may be put off to.
    due: Option<(Instant, Instant)>,
}

impl Worker for StatusCache {
    fn profile(&self) -> &Arc<Profile> {
        &self.context.profile
    }

    fn stop(&self) {
        self.context.stopped.cancel();
    }
}

impl StatusCache {
    pub(super) fn new(profile: &Arc<Profile>) -> Self {
        let (context, path) = (ProfileContext::new(profile), profile.home.join(file::NAME));
        Self { context, path, state: Mutex::default(), written: watch::Sender::new(None) }
    }

    pub fn record(&self) -> Option<Record> {
        self.state.lock().record.clone()
    }

    /// The record, once the file has been read for the first time.
    pub async fn loaded(&self) -> Result<Option<Record>> {
        match tokio::time::timeout(FIRST_READ, self.written.subscribe().wait_for(Option::is_some))
            .await
            .is_ok()
        {
            true => Ok(self.record()),
            false => Err(Error::new(
                Reason::Unavailable,
                format!("{} is slow to read", self.path.display()),
            )),
        }
    }

    pub fn publish(&self, fields_json: &str, caller: &Caller) -> Result<()> {
        let too_large = || Error::new(Reason::TooLarge, "the gateway's record would be over 1 MiB");
        if fields_json.len() > MAX_RECORD_BYTES {
            return Err(too_large());
        }
        let mut fields: Record = serde_json::from_str(fields_json).map_err(|error| {
            Error::invalid(format!("the fields are not a JSON object: {error}"))
        })?;
        let mut state = self.state.lock();
        let mut record = state.record.clone().unwrap_or_default();
        fields.remove(holder::NOTE);
        // A command that passes on the gateway's pid knows nothing new about that process.
        let is_news =
            |pid: &u32| caller.own_pid == Some(*pid) || holder::pid_of(&record) != Some(*pid);
        if let Some(pid) = holder::pid_of(&fields).filter(is_news) {
            if !caller.shares_namespace() {
                fields.insert(holder::NOTE.into(), serde_json::to_value(caller.note(pid))?);
            } else if record.contains_key(holder::NOTE) {
                fields.insert(holder::NOTE.into(), Value::Null);
            }
        }
        fields.remove(inherited::NOTE);
        // Until the file has been read, what the gateway inherited is unknown.
        let note =
            self.written.borrow().and_then(|_| inherited::Note::for_update(&record, &fields));
        if let Some(note) = note {
            fields.insert(inherited::NOTE.into(), serde_json::to_value(note)?);
        }
        record.extend(fields.clone());
        if serde_json::to_vec(&record)?.len() > MAX_RECORD_BYTES {
            return Err(too_large());
        }
        if state.record.as_ref() == Some(&record) {
            return Ok(());
        }
        state.record = Some(record);
        state.unwritten.extend(fields);
        state.published += 1;
        let now = Instant::now();
        let latest = state.due.map_or(now + LONGEST, |(_, latest)| latest);
        if state.due.replace(((now + QUIET).min(latest), latest)).is_none() {
            self.context.changed.notify_one();
        }
        Ok(())
    }

    /// Has the file written now. Returns whether every update so far reached the disk within `limit`.
    pub async fn flush(&self, limit: Duration) -> bool {
        let published = self.state.lock().published;
        self.hurry();
        let mut written = self.written.subscribe();
        tokio::time::timeout(limit, written.wait_for(|written| written.unwrap_or(0) >= published))
            .await
            .is_ok()
    }

    pub fn hurry(&self) {
        if let Some(due) = &mut self.state.lock().due {
            *due = (Instant::now(), Instant::now());
            self.context.changed.notify_one();
        }
    }

    pub fn due(&self) -> Option<Instant> {
        self.state.lock().due.map(|(due, _)| due)
    }

    /// Takes in what others wrote. Returns why the file is not a record, if it is there and is not one.
    pub fn reread(&self) -> Option<String> {
        let (stored, problem) = match file::read(&self.path) {
            Ok(Stored::Record(record)) => (Some(record), None),
            Ok(Stored::Missing) => (None, None),
            Ok(Stored::Garbled(why)) => (None, Some(format!("{}: {why}", self.path.display()))),
            Err(error) => (self.record(), Some(error.to_string())),
        };
        let differs = self.rebase(stored);
        let first = self
            .written
            .send_if_modified(|written| written.is_none() && written.replace(0).is_none());
        if differs && !first {
            self.announce();
        }
        problem
    }

    /// Writes the updates so far. If that fails, they are tried again later.
    pub fn write(&self) -> Result<()> {
        let mut state = self.state.lock();
        let (mut fields, published) = (std::mem::take(&mut state.unwritten), state.published);
        let remembered = state.record.clone().unwrap_or_default();
        state.due = None;
        drop(state);
        match file::merge(&self.path, &fields, &remembered) {
            Ok(record) => {
                self.rebase(Some(record));
                self.announce();
                self.written.send_replace(Some(published));
                Ok(())
            }
            Err(error) => {
                let mut state = self.state.lock();
                fields.append(&mut state.unwritten);
                state.unwritten = fields;
                state.due = Some((Instant::now() + LONGEST, Instant::now() + LONGEST));
                Err(error)
            }
        }
    }

    /// Puts the unwritten updates over `stored`. Returns whether the record changed.
    fn rebase(&self, mut stored: Option<Record>) -> bool {
        let mut state = self.state.lock();
        if !state.unwritten.is_empty() {
            stored
                .get_or_insert_with(|| state.record.clone().unwrap_or_default())
                .extend(state.unwritten.clone());
        }
        let differs = state.record != stored;
        state.record = stored;
        differs
    }

    pub fn announce(&self) {
        self.context.publish([Change::new(Topic::Status, Op::Updated, "gateway")]);
    }
}
