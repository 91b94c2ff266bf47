//! A checkpoint on request, reported by what it measured.

use std::fmt;
use std::sync::Arc;

use base::Result;
use care::upkeep::room;
use care::upkeep::usage::Pages;
use sql::Sql;
use store::{Checkpoint, JournalMode, Store};

use super::holders;

/// A reader in the middle of one short query is no reason to give up.
const TRIES: usize = 3;

#[derive(Debug)]
pub enum Verdict {
    Done,
    Blocked(String),
    Skipped(String),
}

#[derive(Debug)]
pub struct Report {
    pub wal_bytes_before: u64,
    pub wal_bytes_after: u64,
    pub verdict: Verdict,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = (self.wal_bytes_before >> 10, self.wal_bytes_after >> 10);
        match &self.verdict {
            Verdict::Done => write!(formatter, "checkpointed the WAL ({before}K → {after}K)"),
            Verdict::Blocked(reason) => {
                write!(formatter, "the WAL was not emptied ({before}K → {after}K): {reason}")
            }
            Verdict::Skipped(reason) => write!(formatter, "checkpoint skipped: {reason}"),
        }
    }
}

pub fn run(sql: &Sql, store: &Arc<Store>) -> Result<Report> {
    let info = store.info();
    info.problem.map_or(Ok(()), Err)?;
    let report = |wal_bytes_after, verdict| {
        Ok(Report { wal_bytes_before: info.wal_bytes, wal_bytes_after, verdict })
    };
    if info.journal_mode == Some(JournalMode::Delete) {
        return report(
            0,
            Verdict::Skipped("the database uses a rollback journal, so it has no WAL".to_owned()),
        );
    }
    if info.wal_bytes == 0 {
        return report(0, Verdict::Skipped("the WAL is already empty".to_owned()));
    }
    let pages = store.read(&sql.services.shutdown, |conn| Ok(Pages::of(conn)?))?;
    room::for_growth(store, pages.total_bytes.saturating_sub(info.size_bytes))?;
    let mut copied = None;
    for _ in 0..TRIES {
        // While a reader keeps the copying from advancing, waiting for it would only hold writers up.
        let gentle = store.checkpoint(Checkpoint::Passive)?;
        if copied.replace(gentle.copied) == Some(gentle.copied) && !gentle.complete() {
            break;
        }
        let done = store.checkpoint(Checkpoint::Truncate)?;
        if !done.busy {
            return report(done.wal_bytes_after, Verdict::Done);
        }
    }
    let pin = holders::pinning(&holders::of(sql, store));
    let pin = pin.unwrap_or_else(|| {
        let unseen = if base::sys::hides_processes() {
            ", or by a process outside its container"
        } else {
            ""
        };
        format!("a read inside the daemon, such as a backup or an export{unseen}")
    });
    report(store.info().wal_bytes, Verdict::Blocked(format!("it is pinned by {pin}")))
}
