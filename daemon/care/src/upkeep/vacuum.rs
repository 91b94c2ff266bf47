//! Rewrites a database without its free pages: the one step of upkeep that cannot be sliced.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use base::{Error, Reason, Result, files};
use format::fts::gap::{self, Gap};
use format::fts::old_indexes;
use format::integrity::{self, Depth, Provenance};
use store::checks::{self, long_read};
use store::{Checkpoint, Conn, JournalMode, Kind};

use super::room;
use super::task::UpkeepTask;
use super::usage::Pages;

const WHAT: &str = "a vacuum";

/// How often progress is measured and cancellation noticed.
const WATCH: Duration = Duration::from_millis(25);

/// Checks the room and the file, then vacuums.
pub fn run(task: &UpkeepTask<'_>) -> Result<()> {
    unchecked(task, check(task)?)
}

/// The same, but it gives way to a client's write, unless it is already writing back. Returns whether it finished.
pub fn unless_others_write(task: &UpkeepTask<'_>) -> Result<bool> {
    match vacuum(task, check(task)?, true) {
        Err(error) if error.reason == Reason::Cancelled && !task.cancel().is_cancelled() => {
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}

/// Returns how many bytes are in use.
fn check(task: &UpkeepTask<'_>) -> Result<u64> {
    let store = task.store;
    store.damage().map_or(Ok(()), Err)?;
    let bytes = task.read(Pages::of)?.used_bytes();
    room::for_vacuum(store, bytes)?;

    // A vacuum copies what it can reach and drops the rest, which salvage could have saved.
    task.report("Checking the file", 0, 0);
    let mut problems =
        long_read(store, WHAT, task.cancel(), |conn| integrity::check(conn, Depth::Trees))?;
    checks::act_on_damage(store, &problems)?;
    problems.retain(|problem| problem.provenance != Provenance::FreeSpace);
    if let Some(problem) = problems.first() {
        let refusal = Error::new(
            Reason::Conflict,
            format!("{}: not vacuumed, because {problem}", store.name),
        );
        return Err(refusal.remedy(format!("Run `{} sessions repair` first.", store.hermesctl())));
    }
    Ok(bytes)
}

/// The vacuum itself, of a file that has been checked and of which about `bytes` are in use.
pub fn unchecked(task: &UpkeepTask<'_>, bytes: u64) -> Result<()> {
    vacuum(task, bytes, false)
}

fn vacuum(task: &UpkeepTask<'_>, bytes: u64, gives_way: bool) -> Result<()> {
    let store = task.store;
    // An empty WAL makes its length a measure of progress.
    store.checkpoint(Checkpoint::Truncate)?;
    let mut txn = store.txn(WHAT, task.cancel())?;
    txn.expect_long_work();
    // The last phase runs no SQL, so the watchdog would take it for a hang.
    txn.set_watched(false);
    // No search could have them indexed until the vacuum has ended.
    if store.kind == Kind::State && Gap::of(&txn)?.is_some() {
        let indexing = txn.unchecked_transaction()?;
        gap::close_some(&indexing, Duration::from_secs(3600))?;
        indexing.commit()?;
    }
    let outcome = supervise(task, &mut txn, bytes, gives_way)
        .and_then(|()| Ok(old_indexes::reclaimed(&txn)?));
    let outcome = outcome.and_then(|()| txn.vacuumed().wait()).map_err(|error| {
        store.observe(&error);
        error.context(&store.name)
    });
    task.report("Emptying the write-ahead log", 0, 0);
    outcome.and(store.checkpoint(Checkpoint::Truncate)).map(drop)
}

fn supervise(task: &UpkeepTask<'_>, conn: &mut Conn, bytes: u64, gives_way: bool) -> Result<()> {
    let log = task.store.sidecar(if conn.journal_mode() == JournalMode::Wal {
        "-wal"
    } else {
        "-journal"
    });
    let length_before = files::size(&log);
    let (interrupt, revoked) = (conn.get_interrupt_handle(), conn.revoked().clone());
    let sqlite: &mut rusqlite::Connection = conn;
    let (finish, finished) = mpsc::sync_channel(1);
    thread::scope(|scope| {
        scope.spawn(move || finish.send(sqlite.execute_batch("VACUUM")));
        loop {
            match files::size(&log).saturating_sub(length_before) {
                0 => task.report("Copying what is in use", 0, 0),
                written => task.report("Writing it back", written.min(bytes), bytes),
            }
            match finished.recv_timeout(WATCH) {
                Ok(result) => return Ok(result?),
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(Error::internal("the vacuum panicked"));
                }
                Err(_) if task.cancel().is_cancelled() || revoked.is_cancelled() => {
                    interrupt.interrupt()
                }
                Err(_) if gives_way && task.store.has_waiting_writes() => interrupt.interrupt(),
                Err(_) => {}
            }
        }
    })
}
