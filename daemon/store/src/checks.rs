//! Reads that may take minutes, and what follows when one of them finds damage.

use std::sync::Arc;

use base::{Cancel, Error, Reason, Result};
use format::integrity::{self, Depth, Problem};
use rusqlite::{Connection, ffi};

use crate::{Conn, JournalMode, PROGRESS_STEPS, Store, Wait};

/// A read that may take minutes. Without a WAL, a reader makes commits fail; so there it holds the
/// write slot, and they wait instead.
pub fn long_read<T>(
    store: &Arc<Store>,
    what: &'static str,
    cancel: &Cancel,
    query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
) -> Result<T> {
    let needs_slot = store.info().journal_mode == Some(JournalMode::Delete);
    let txn = needs_slot.then(|| store.txn_after(&Wait::default().despite_damage(), what, cancel));
    // The mode may have changed during the wait.
    let Some(mut txn) = txn.transpose()?.filter(|txn| txn.journal_mode() == JournalMode::Delete)
    else {
        return store.read(cancel, |conn| Ok(query(conn)?));
    };
    let (cancelled, revoked) = (cancel.clone(), txn.revoked().clone());
    interrupt_when(&mut txn, move || cancelled.is_cancelled() || revoked.is_cancelled())?;
    txn.expect_long_work();
    let result = query(&txn).map_err(Error::from);
    drop(txn);
    result.inspect_err(|error| _ = store.observe(error))
}

/// Makes long statements stop once `stop` says so, and shows the watchdog that they are not stuck.
pub fn interrupt_when(conn: &mut Conn, stop: impl Fn() -> bool + Send + 'static) -> Result<()> {
    let handler = move || {
        base::pulse::beat();
        stop()
    };
    Ok(conn.progress_handler(PROGRESS_STEPS, Some(handler))?)
}

/// For when something other than a read of the store itself suggests damage. Fails if it stops writes.
pub fn check_for_damage(store: &Arc<Store>, depth: Depth, cancel: &Cancel) -> Result<()> {
    let problems = long_read(store, "a check for damage", cancel, |conn| {
        // What matters is on disk, not in this connection's cache.
        conn.release_memory()?;
        integrity::check(conn, depth)
    })?;
    act_on_damage(store, &problems)
}

/// Treats what a check found as if a read had met it. Call it without the write slot.
pub fn act_on_damage(store: &Arc<Store>, problems: &[Problem]) -> Result<()> {
    stop_writes_if_endangered(store, problems)?;
    if let Some(problem) = problems.iter().find(|problem| problem.is_in_live_search_index()) {
        store.observe(&Error::from_sqlite(ffi::SQLITE_CORRUPT_VTAB, problem.to_string()));
    }
    Ok(())
}

/// Marks the store damaged, and fails, if further writes could spread one of the problems.
pub fn stop_writes_if_endangered(store: &Store, problems: &[Problem]) -> Result<()> {
    let Some(problem) = problems.iter().find(|problem| problem.endangers_writes()) else {
        return Ok(());
    };
    let cause = Error::new(Reason::StoreDamaged, problem.to_string());
    store.mark_damaged(cause.clone());
    Err(store.damage().unwrap_or(cause))
}
