//! Decides what a report of corruption means: a search index to replace, or a store to stop writing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::findings::Severity;
use base::{Cancel, Error, Reason, Result};
use format::fts::Index;
use format::integrity::{self, Depth, Problem};
use format::newer_schema;
use rusqlite::ffi;
use store::{Kind, Store, Wait, Who};

use super::rebuild;
use super::task::{interrupt_when, long_read};
use super::tending::Chore;
use crate::Daemon;

/// A failure this soon after a cure is taken to have met the index that was replaced.
const JUST_CURED: Duration = Duration::from_secs(1);

/// Damage that comes back this often has a cause that rebuilding does not touch.
const MAX_CURES: usize = 5;
const CURE_WINDOW: Duration = Duration::from_secs(3600);

/// Returns true if only a search index was hurt, and writes work again. Blocks, and holds up other
/// writes while it reads the tables: none may land in a file that could be damaged.
pub fn triage(daemon: &Arc<Daemon>, store: &Arc<Store>) -> bool {
    let tending = daemon.upkeep.tending(store);
    let mut cures = tending.cures.lock();
    cures.retain(|cure| cure.elapsed() < CURE_WINDOW);
    if store.damage().is_some() {
        return false;
    }
    if cures.last().is_some_and(|cure| cure.elapsed() < JUST_CURED) {
        return true;
    }
    if cures.len() >= MAX_CURES {
        let message =
            format!("the search index was damaged again after {MAX_CURES} rebuilds within an hour");
        let remedy =
            format!("Check the storage device, then run `{} sessions repair`.", store.hermesctl());
        daemon
            .services
            .findings
            .raise(store.finding(rebuild::INDEX_DAMAGED, Severity::Error, message).remedy(remedy));
        return false;
    }
    match replace_index_if_tables_are_sound(daemon, store) {
        Ok(true) => {
            cures.push(Instant::now());
            rebuild::report_damage(daemon, store);
            tending.request(daemon, Chore::Inspect);
            true
        }
        Ok(false) => false,
        Err(error) => {
            tracing::warn!(store = store.name, %error, "corruption was not cured");
            if matches!(
                error.reason,
                Reason::StoreDamaged | Reason::NotADatabase | Reason::IndexDamaged
            ) {
                store.mark_damaged(error);
            }
            false
        }
    }
}

fn replace_index_if_tables_are_sound(daemon: &Daemon, store: &Arc<Store>) -> Result<bool> {
    let mut conn = store.connect(Who::daemon("a check after corruption"))?;
    let revoked = conn.revoked().clone();
    interrupt_when(&mut conn, move || revoked.is_cancelled())?;
    // Hermes then hears of the damage, and takes the index out of use itself.
    let held_back = matches!(newer_schema::unknown_version(&conn), Ok(Some(_)));
    if held_back && daemon.services.findings.has(rebuild::INDEX_DAMAGED, &store.name) {
        return Ok(false);
    }
    let slot = conn.acquire(&Wait::default())?;
    slot.long_job();
    stop_writes_if_endangered(store, &integrity::check(&conn, Depth::Tables)?)?;
    if store.kind != Kind::State || Index::all(&conn)?.is_empty() {
        return Ok(false);
    }
    if held_back {
        let message = "the search index is damaged, and is not rebuilt unasked on a newer schema";
        let finding = store.finding(rebuild::INDEX_DAMAGED, Severity::Error, message);
        daemon
            .services
            .findings
            .raise(finding.remedy(format!("Run `{} doctor --fix`.", store.hermesctl())));
        return Ok(false);
    }
    rebuild::reset_holding(&conn, slot, false).map(|()| true)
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
