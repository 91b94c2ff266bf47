//! Whether the process named in a lease or a gateway's record still runs, and when it stops.
//!
//! A pid means something only in its own pid namespace, and only with its start time. When a record
//! arrives over the socket, the kernel says who sent it; that is noted in the record under [`NOTE`].

use std::future::pending;
use std::time::Duration;

use base::hermes_config::whole_number;
use base::sys::process::{self, Exit, Start};
use futures_util::future::select_all;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub const NOTE: &str = "hermesd_holder";
/// A start time in Unix seconds moves by whole seconds when the clock is adjusted.
pub(crate) const START_TOLERANCE: f64 = 2.0;
/// How often to look at a process whose exit the kernel will not report.
const RECHECK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Dead,
    /// Out of the daemon's sight.
    Unknown,
}

/// The process at the other end of a connection.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// Its pid by its own account.
    pub own_pid: Option<u32>,
    /// Its pid in the daemon's namespace, if it has one there.
    pub seen_pid: Option<u32>,
    /// Its own name for its pid namespace.
    pub namespace: Option<String>,
}

/// What the daemon knew of a record's process when the record arrived.
#[derive(Debug, Serialize, Deserialize)]
pub struct Note {
    /// The pid in the record. A note that disagrees with it is left over from another process.
    pub pid: u32,
    pub seen_pid: Option<u32>,
    /// The start time in the record, which must agree likewise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process_start_time: Option<f64>,
    /// Unlike a start time in seconds, this does not move when the clock is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_ticks: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid_namespace: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Started {
    Unrecorded,
    Ticks(u64),
    Epoch(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Holder {
    /// As recorded.
    pub pid: u32,
    pub recorded_start: Started,
    pub seen_pid: Option<u32>,
    /// The best that is known of its start.
    pub started: Started,
}

impl Caller {
    pub fn shares_namespace(&self) -> bool {
        self.seen_pid.is_some() && self.own_pid.is_none_or(|own| Some(own) == self.seen_pid)
    }

    /// A note on the process that this caller knows as `pid`.
    pub fn note(&self, pid: u32) -> Note {
        let shared = self.shares_namespace();
        let seen_pid =
            if shared { Some(pid) } else { self.seen_pid.filter(|_| self.own_pid == Some(pid)) };
        Note {
            pid,
            seen_pid,
            process_start_time: None,
            start_ticks: None,
            pid_namespace: self.namespace.clone().filter(|_| !shared),
        }
    }
}

impl Holder {
    /// A process in the daemon's own pid namespace.
    pub fn local(pid: u32, started: Started) -> Self {
        Self { pid, recorded_start: started, seen_pid: Some(pid), started }
    }

    /// `None` if `record` has no usable pid.
    pub fn of(record: &Map<String, Value>, started: Started) -> Option<Self> {
        let mut holder = Self::local(pid_of(record)?, started);
        if let Some(note) = record.get(NOTE).and_then(|note| Note::deserialize(note).ok())
            && note.pid == holder.pid
            && note.process_start_time.is_none_or(|epoch| started == Started::Epoch(epoch))
        {
            holder.seen_pid = note.seen_pid;
            holder.started = note.start_ticks.map_or(started, Started::Ticks);
        }
        Some(holder)
    }

    /// The start of the process, if it is running and is the one that was recorded.
    pub fn running(&self) -> Option<Start> {
        process::start(self.seen_pid?).filter(|start| match self.started {
            Started::Unrecorded => true,
            Started::Ticks(ticks) => {
                (0..=process::TICKS_TOLERANCE).contains(&start.ticks.abs_diff(ticks))
            }
            Started::Epoch(epoch) => (start.epoch - epoch).abs() <= START_TOLERANCE,
        })
    }

    pub fn liveness(&self) -> Liveness {
        match (self.seen_pid, self.running()) {
            (None, _) => Liveness::Unknown,
            (_, None) => Liveness::Dead,
            (_, Some(_)) => Liveness::Alive,
        }
    }
}

pub fn pid_of(record: &Map<String, Value>) -> Option<u32> {
    u32::try_from(whole_number(record.get("pid")?)?).ok().filter(|pid| *pid > 0)
}

/// Waits for the first of some processes to end.
#[derive(Default)]
pub struct Exits {
    watched: Vec<Exit>,
    /// Set when one could not be watched: it has ended already, or the kernel refused.
    recheck: Option<Duration>,
}

impl Exits {
    pub fn of(holders: impl IntoIterator<Item = Holder>) -> Self {
        let mut exits = Self::default();
        let mut holders: Vec<_> = holders.into_iter().collect();
        holders.sort_by_key(|holder| holder.seen_pid);
        holders.dedup();
        for holder in holders {
            let Some(pid) = holder.seen_pid else { continue };
            match (Exit::watch(pid), holder.running()) {
                (_, None) => exits.recheck = Some(Duration::ZERO),
                (Ok(exit), _) => exits.watched.push(exit),
                (Err(_), _) => _ = exits.recheck.get_or_insert(RECHECK),
            }
        }
        exits
    }

    /// Returns when it is time to look at the processes again.
    pub async fn first(self) {
        if let Some(delay) = self.recheck {
            tokio::time::sleep(delay).await;
        } else if self.watched.is_empty() {
            pending::<()>().await;
        } else if select_all(self.watched.into_iter().map(|exit| Box::pin(exit.wait())))
            .await
            .0
            .is_err()
        {
            tokio::time::sleep(RECHECK).await;
        }
    }
}
