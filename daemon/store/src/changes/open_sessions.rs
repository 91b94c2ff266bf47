//! Which sessions a running Hermes is working in, going by what its SQL connection has written.
//!
//! Hermes 0.19 and older take no lease for a turn, so nothing else tells.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use base::sys::process;
use base::watch::{Change, Op, Topic};
use parking_lot::Mutex;

use super::Recorder;
use crate::Store;

/// A connection's record of changes, which lives as long as the connection does, and the client's pid.
type Client = (Weak<Mutex<Vec<Change>>>, Option<u32>);

/// The client that last added to each session.
#[derive(Default)]
pub struct OpenSessions(Mutex<HashMap<String, Client>>);

impl OpenSessions {
    pub fn note(&self, Recorder(changes): &Recorder, mark: usize, pid: Option<u32>) {
        for change in changes.lock().iter().skip(mark).filter(|change| change.op == Op::Created) {
            let id = match change.topic {
                Topic::Session => &change.id,
                Topic::Message => &change.parent_id,
                _ => continue,
            };
            let mut open = self.0.lock();
            if open.len() == open.capacity() {
                open.retain(|_, (connection, _)| connection.strong_count() > 0);
            }
            open.insert(id.clone(), (Arc::downgrade(changes), pid));
        }
    }
}

impl Store {
    /// Whether the client that last added to this session is still connected.
    pub fn is_open_in_a_client(&self, session_id: &str) -> bool {
        let writer = self
            .live_now()
            .and_then(|live| live.opener.open_sessions.0.lock().get(session_id).cloned());
        // A connection outlives its process for a moment.
        writer.is_some_and(|(connection, pid)| {
            connection.strong_count() > 0 && pid.is_none_or(|pid| process::start(pid).is_some())
        })
    }
}
