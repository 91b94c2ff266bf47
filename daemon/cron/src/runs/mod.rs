//! Runs: their records, and the processes that carry them out.

pub mod ledger;
pub mod output;
pub(crate) mod runner;

use base::sys;
use coordination::holder::{Holder, Started};
use jiff::Timestamp;
use sha2::{Digest, Sha256};

use self::ledger::Ending;
use crate::time;

/// The `source` of a run that the daemon's clock claimed.
pub const CLOCK: &str = "hermesd";
/// The `source` of a run that someone asked for.
pub const MANUAL: &str = "manual";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Claimed,
    Running,
    Completed,
    Failed,
    Unknown,
    Skipped,
    /// These two are written only by Hermes, from schema 32 on.
    Cancelled,
    Missed,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Claimed => "claimed",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
            Self::Missed => "missed",
        }
    }

    /// Whether the run was left out or called off, which is neither a success nor a failure.
    pub fn has_no_outcome(self) -> bool {
        matches!(self, Self::Skipped | Self::Cancelled | Self::Missed)
    }
}

/// The process that has a run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    /// Hermes's `process_id`.
    pub name: String,
    pub pid: u32,
    pub started: Option<i64>,
}

impl Owner {
    pub fn new(name: &str, pid: u32) -> Self {
        let started = sys::process::start(pid).map(|start| start.ticks as i64);
        Self { name: name.to_owned(), pid, started }
    }

    pub fn is_alive(&self) -> bool {
        let started =
            self.started.map_or(Started::Unrecorded, |ticks| Started::Ticks(ticks as u64));
        Holder::local(self.pid, started).running().is_some()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// Its place in the ledger.
    pub row: i64,
    pub id: String,
    pub job_id: String,
    pub source: String,
    pub owner: Owner,
    pub status: Status,
    pub scheduled_at: Option<Timestamp>,
    pub claimed_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub error: String,
}

impl Run {
    /// A run that the daemon, which is `own`, holds until it is handed on. It is manual if it has no due time.
    pub fn claim(job_id: &str, due: Option<Timestamp>, now: Timestamp, own: &Owner) -> Self {
        Self {
            row: 0,
            // So the table's key alone is enough to keep a due time from running twice.
            id: id_for(job_id, &due.map(ledger::instant).unwrap_or_default()),
            job_id: job_id.to_owned(),
            source: if due.is_some() { CLOCK } else { MANUAL }.into(),
            owner: own.clone(),
            status: Status::Claimed,
            scheduled_at: due,
            claimed_at: now,
            started_at: None,
            finished_at: None,
            error: String::new(),
        }
    }

    pub fn skipped(self, why: String) -> Self {
        Self { status: Status::Skipped, finished_at: Some(self.claimed_at), error: why, ..self }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.status, Status::Claimed | Status::Running)
    }

    /// Claimed and not yet handed to anyone, so it has certainly not started.
    pub fn is_waiting(&self) -> bool {
        self.status == Status::Claimed && self.owner.name == ledger::UNASSIGNED
    }
}

/// 32 hex digits: always the same for one `key`, or random if that is empty.
pub fn id_for(scope: &str, key: &str) -> String {
    match key {
        "" => uuid::Uuid::new_v4().simple().to_string(),
        _ => hex::encode(&Sha256::digest(format!("{scope} {key}"))[..16]),
    }
}

impl Ending {
    pub fn now(run_id: &str, owner: &str, status: Status, error: impl Into<String>) -> Self {
        let (run_id, owner) = (run_id.to_owned(), owner.to_owned());
        Self {
            run_id,
            owner,
            status,
            error: error.into(),
            started_at: None,
            finished_at: time::now(),
        }
    }
}
