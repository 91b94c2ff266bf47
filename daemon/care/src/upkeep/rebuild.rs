//! Drives the stages of an index rebuild, and the merging of segments, on a live store.

use std::env;
use std::path::PathBuf;

use base::findings::Severity;
use base::{Result, hermes_config};
use format::fts::merge::{self, Goal, Structure};
use format::fts::{Condition, Layout, automerge, backfill, old_indexes, reset};
use format::integrity::{self, Depth};
use rusqlite::Connection;
use store::checks::{self, long_read};
use store::{Store, Txn};

use super::task::UpkeepTask;
use super::usage::Pages;
use super::{Chore, Upkeep, room, vacuum};

pub const INDEX_DAMAGED: &str = "fts_index";
pub const WHAT: &str = "an index rebuild";

pub fn report_damage(upkeep: &Upkeep, store: &Store) {
    let message = "the search index was damaged and is being rebuilt; transcripts are intact, \
                   messages are saved as usual, and search is slower meanwhile";
    let remedy =
        format!("Nothing is needed. `{} doctor --fix` waits for the rebuild.", store.hermesctl());
    upkeep
        .services
        .findings
        .raise(store.finding(INDEX_DAMAGED, Severity::Warning, message).remedy(remedy));
}

/// Rebuilds the indexes from the start. If this is cut short, the background finishes it.
pub fn from_start(task: &UpkeepTask<'_>, layout: Layout) -> Result<()> {
    let store = task.store;
    room::for_slices(store)?;
    // An index cannot be rebuilt from a damaged transcript, and may hold the last copy of its text.
    task.report("Checking the transcript", 0, 0);
    let problems =
        long_read(store, WHAT, task.cancel(), |conn| integrity::check(conn, Depth::Tables))?;
    checks::stop_writes_if_endangered(store, &problems)?;

    empty_indexes(store.txn(WHAT, task.cancel())?, layout)?;
    resume(task).inspect_err(|_| task.upkeep.request(store, Chore::Inspect))
}

/// The first stage of a rebuild.
pub fn empty_indexes(txn: Txn, layout: Layout) -> Result<()> {
    txn.begin()?;
    reset::run(&txn, reset::Plan { layout, cjk_loadable: cjk_loadable(txn.store()) })?;
    txn.commit()?.wait()
}

/// Whether Hermes would load its CJK tokenizer in this home.
pub fn cjk_loadable(store: &Store) -> bool {
    let library = env::var_os("HERMES_FTS5_CJK_SO")
        .map_or_else(|| store.home.join("lib/libfts5_cjk.so"), PathBuf::from);
    library.exists()
        && !hermes_config::is_off(
            &hermes_config::read(&store.home).unwrap_or_default()["sessions"]["cjk_fts"],
        )
}

/// Finishes a rebuild that has begun, whoever began it.
pub fn resume(task: &UpkeepTask<'_>) -> Result<()> {
    loop {
        let condition = task.read(Condition::of)?;
        // The old pages go first, so that the new index fits in them and the file does not grow.
        if condition.old_indexes {
            free_old_pages(task)?;
        } else if condition.backfill.is_some() {
            merging_alone(task, fill)?;
        } else {
            task.upkeep.services.findings.clear(INDEX_DAMAGED, &task.store.name);
            return Ok(());
        }
    }
}

fn free_old_pages(task: &UpkeepTask<'_>) -> Result<()> {
    let store = task.store;
    task.report("Checking the old index", 0, 0);
    let (tables, problems, pages) = long_read(store, WHAT, task.cancel(), |conn| {
        Ok((old_indexes::tables(conn)?, integrity::check(conn, Depth::Full)?, Pages::of(conn)?))
    })?;
    checks::stop_writes_if_endangered(store, &problems)?;
    if tables.is_empty() || problems.iter().any(|problem| tables.contains(&problem.object)) {
        return abandon(task);
    }
    let step = move |conn: &Connection, budget| old_indexes::step(conn, &tables, budget);
    while task.slice(step.clone())? {
        let freed = task.read(Pages::of)?.free_bytes.saturating_sub(pages.free_bytes);
        task.report("Freeing the old index", freed, 0);
    }
    Ok(())
}

/// Only a vacuum can safely take back the pages of a broken tree. Now is its cheapest moment, with
/// the index, which is most of the file, left out.
fn abandon(task: &UpkeepTask<'_>) -> Result<()> {
    let bytes = long_read(task.store, WHAT, task.cancel(), old_indexes::bytes_outside)?;
    room::for_vacuum(task.store, bytes)?;
    let txn = task.store.txn(WHAT, task.cancel())?;
    txn.begin()?;
    old_indexes::abandon(&txn)?;
    txn.commit()?.wait()?;
    vacuum::unchecked(task, bytes)
}

fn fill(task: &UpkeepTask<'_>) -> Result<()> {
    while let Some((reached, last)) = task.slice(backfill::step)? {
        task.report("Indexing messages", reached.unsigned_abs(), last.unsigned_abs());
        tidy(task)?;
        room::for_slices(task.store)?;
    }
    Ok(())
}

/// Does the merging that is due, so that FTS5 does not do it inside a client's write.
pub fn tidy(task: &UpkeepTask<'_>) -> Result<()> {
    if task.read(Structure::of_all)?.has_work(Goal::Tidy) {
        while task.slice(|conn, budget| merge::step(conn, Goal::Tidy, budget))? {}
    }
    Ok(())
}

/// Merges each index into one segment, which also drops what deleted messages left in it.
pub fn merge_all(task: &UpkeepTask<'_>) -> Result<()> {
    room::for_slices(task.store)?;
    merging_alone(task, merge_into_one)
}

/// Runs a stage that keeps the indexes merged, so that clients' writes do none of that meanwhile.
fn merging_alone(task: &UpkeepTask<'_>, stage: fn(&UpkeepTask<'_>) -> Result<()>) -> Result<()> {
    task.slice(|conn, _| automerge::pause(conn))?;
    stage(task)
        .and_then(|()| task.slice(|conn, _| automerge::resume(conn)))
        .inspect_err(|_| task.upkeep.request(task.store, Chore::Inspect))
}

fn merge_into_one(task: &UpkeepTask<'_>) -> Result<()> {
    task.slice(|conn, _| merge::begin_full(conn))?;
    let total = task.read(Structure::of_all)?.pages_to_merge();
    loop {
        let left = task.read(Structure::of_all)?.pages_to_merge();
        task.report("Merging the search index", total.saturating_sub(left), total);
        if !task.slice(|conn, budget| merge::step(conn, Goal::Full, budget))? {
            return Ok(());
        }
    }
}

/// Brings the indexes to a whole state by the shortest way. Returns whether there was any need.
pub fn mend(task: &UpkeepTask<'_>) -> Result<bool> {
    let condition = task.read(Condition::of)?;
    if condition.needs_reset() {
        from_start(task, Layout::Same)?;
    } else if condition.is_rebuilding() {
        resume(task)?;
    }
    Ok(condition.needs_reset() || condition.is_rebuilding())
}
