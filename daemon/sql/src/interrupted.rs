//! After a restart, the client whose transaction was cut short writes first.
//!
//! The bridge runs such a transaction on an auxiliary database again, and carries on if every statement gives the
//! same answer as before. Another client's write in between would change the answers. So a small file says who has
//! the write slot. It is never synced: what ends the kernel ends the client too.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use base::{Cancel, Error, Result, files, sys};
use parking_lot::{Condvar, Mutex};
use store::Store;

/// How long the others wait for a client that is still running but does not come back.
const RETURN_WAIT: Duration = Duration::from_secs(10);
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// A receipt id, a pid, and spaces. Each record overwrites the last one whole.
const RECORD_BYTES: usize = 80;

/// The records of the stores that have clients.
#[derive(Default)]
pub struct Writers(Mutex<HashMap<PathBuf, Weak<Record>>>);

struct Record {
    path: PathBuf,
    state: Mutex<State>,
    ended: Condvar,
}

struct State {
    file: Option<File>,
    /// The receipt id of the last client to take the write slot, until its transaction has ended.
    writer: Option<String>,
    pid: Option<u32>,
    /// If that transaction was cut short: until when the others wait.
    awaited_until: Option<Instant>,
}

/// One client's part in a store's record.
pub struct Writer {
    record: Arc<Record>,
    id: Option<String>,
    pid: Option<u32>,
    is_writing: bool,
}

impl Writers {
    pub fn join(&self, store: &Store, receipt_id: Option<String>, pid: Option<u32>) -> Writer {
        let (path, mut records) = (store.writer_file(), self.0.lock());
        records.retain(|_, record| record.strong_count() > 0);
        let record = records.get(&path).and_then(Weak::upgrade).unwrap_or_else(|| {
            let record = Arc::new(Record::read(path.clone()));
            records.insert(path, Arc::downgrade(&record));
            record
        });
        Writer { record, id: receipt_id, pid, is_writing: false }
    }
}

impl Record {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let mut words = text.split_whitespace();
        let writer = words.next().map(str::to_owned);
        let state = State {
            file: None,
            pid: words.next().and_then(|pid| pid.parse().ok()),
            awaited_until: writer.as_ref().map(|_| Instant::now() + RETURN_WAIT),
            writer,
        };
        Self { path, state: Mutex::new(state), ended: Condvar::new() }
    }

    /// A record that cannot be written costs the client its precedence, and nothing else.
    fn set(&self, state: &mut State, writer: Option<String>, pid: Option<u32>) {
        if state.file.is_none() {
            _ = files::create_dirs(files::parent(&self.path));
            let mut options = File::options();
            state.file =
                options.write(true).create(true).truncate(false).mode(0o600).open(&self.path).ok();
        }
        let pid_text = pid.map(|pid| pid.to_string()).unwrap_or_default();
        let text = writer.as_ref().map(|id| format!("{id} {pid_text}")).unwrap_or_default();
        if let Some(file) = &state.file {
            _ = file.write_all_at(format!("{text:RECORD_BYTES$}").as_bytes(), 0);
        }
        (state.writer, state.pid) = (writer, pid);
        if state.awaited_until.take().is_some() {
            self.ended.notify_all();
        }
    }
}

impl Writer {
    /// Call it before asking for the write slot.
    pub fn wait_for_interrupted(&self, cancel: &Cancel) -> Result<()> {
        let mut state = self.record.state.lock();
        while let Some(until) = state.awaited_until.filter(|_| state.writer != self.id) {
            if cancel.is_cancelled() {
                return Err(Error::cancelled());
            }
            let has_ended = state.pid.is_some_and(|pid| sys::process::start(pid).is_none());
            if has_ended || Instant::now() >= until {
                self.record.set(&mut state, None, None);
            } else {
                self.record.ended.wait_for(&mut state, CHECK_EVERY);
            }
        }
        Ok(())
    }

    /// The client has got the write slot.
    pub fn began(&mut self) {
        let mut state = self.record.state.lock();
        // One that was already in the queue when another was cut short does not take that one's place.
        if state.awaited_until.is_none() || state.writer == self.id {
            self.is_writing = true;
            self.record.set(&mut state, self.id.clone(), self.pid);
        }
    }

    /// The client is in no transaction, and knows it.
    pub fn ended(&mut self) {
        self.is_writing = false;
        let mut state = self.record.state.lock();
        if state.writer.is_some() && state.writer == self.id {
            self.record.set(&mut state, None, None);
        }
    }

    /// The connection ends. If that is the daemon's doing, the client is going to come back.
    pub fn leave(&mut self, comes_back: bool) {
        if self.is_writing && !comes_back {
            self.ended();
        } else if self.is_writing {
            let mut state = self.record.state.lock();
            if state.writer.is_some() && state.writer == self.id {
                state.awaited_until = Some(Instant::now() + RETURN_WAIT);
            }
        }
    }
}
