//! Drives the stages of an index rebuild, and the merging of segments, on a live store.

use std::env;
use std::path::PathBuf;

use base::findings::Severity;
use base::{Result, hermes_config};
use format::fts::merge::{self, Goal, Structure};
use format::fts::{Condition, automerge, backfill, reset, trash};
use format::integrity::{self, Depth};
use store::checks::{self, long_read};
use store::{Store, Txn};

use super::task::UpkeepTask;
use super::tending::Chore;
use super::usage::Pages;
use super::{Upkeep, room, vacuum};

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
pub fn from_start(job: &mut UpkeepTask<'_>, compact: bool) -> Result<()> {
    job.rest();
    let store = job.store;
    room::for_slices(store)?;
    // An index cannot be rebuilt from a damaged transcript, and may hold the last copy of its text.
    job.report("Checking the transcript", 0, 0);
    let problems =
        long_read(store, WHAT, job.task.cancel(), |conn| integrity::check(conn, Depth::Tables))?;
    checks::stop_writes_if_endangered(store, &problems)?;

    empty_indexes(store.txn(WHAT, job.task.cancel())?, compact)?;
    resume(job).inspect_err(|_| job.upkeep.tending(store).request(job.upkeep, Chore::Inspect))
}

/// The first stage of a rebuild.
pub fn empty_indexes(txn: Txn, compact: bool) -> Result<()> {
    txn.begin()?;
    reset::run(&txn, reset::Plan { compact, cjk_loadable: cjk_loadable(txn.store()) })?;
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
pub fn resume(job: &mut UpkeepTask<'_>) -> Result<()> {
    loop {
        let condition = job.read(Condition::of)?;
        // The old pages go first, so that the new index fits in them and the file does not grow.
        if condition.trash {
            free_old_pages(job)?;
        } else if condition.backfill.is_some() {
            merging_alone(job, fill)?;
        } else {
            job.upkeep.services.findings.clear(INDEX_DAMAGED, &job.store.name);
            return Ok(());
        }
    }
}

fn free_old_pages(job: &mut UpkeepTask<'_>) -> Result<()> {
    job.rest();
    let store = job.store;
    job.report("Checking the old index", 0, 0);
    let (tables, problems, pages) = long_read(store, WHAT, job.task.cancel(), |conn| {
        Ok((trash::tables(conn)?, integrity::check(conn, Depth::Full)?, Pages::of(conn)?))
    })?;
    checks::stop_writes_if_endangered(store, &problems)?;
    if tables.is_empty() || problems.iter().any(|problem| tables.contains(&problem.object)) {
        return abandon(job);
    }
    while job.slice(|conn, budget| trash::step(conn, &tables, budget))? {
        let freed = job.read(Pages::of)?.free_bytes.saturating_sub(pages.free_bytes);
        job.report("Freeing the old index", freed, 0);
    }
    Ok(())
}

/// Only a vacuum can safely take back the pages of a broken tree. Now is its cheapest moment, with
/// the index, which is most of the file, left out.
fn abandon(job: &mut UpkeepTask<'_>) -> Result<()> {
    let bytes = long_read(job.store, WHAT, job.task.cancel(), trash::bytes_outside)?;
    room::for_vacuum(job.store, bytes)?;
    let txn = job.store.txn(WHAT, job.task.cancel())?;
    txn.begin()?;
    trash::abandon(&txn)?;
    txn.commit()?.wait()?;
    vacuum::unchecked(job, bytes)
}

fn fill(job: &mut UpkeepTask<'_>) -> Result<()> {
    while let Some((reached, last)) = job.slice(backfill::step)? {
        job.report("Indexing messages", reached.unsigned_abs(), last.unsigned_abs());
        tidy(job)?;
        room::for_slices(job.store)?;
    }
    Ok(())
}

/// Does the merging that is due, so that FTS5 does not do it inside a client's write.
pub fn tidy(job: &mut UpkeepTask<'_>) -> Result<()> {
    if job.read(Structure::of_all)?.has_work(Goal::Tidy) {
        while job.slice(|conn, budget| merge::step(conn, Goal::Tidy, budget))? {}
    }
    Ok(())
}

/// Merges each index into one segment, which also drops what deleted messages left in it.
pub fn merge_all(job: &mut UpkeepTask<'_>) -> Result<()> {
    room::for_slices(job.store)?;
    merging_alone(job, merge_into_one)
}

/// Runs a stage that keeps the indexes merged, so that clients' writes do none of that meanwhile.
fn merging_alone(
    job: &mut UpkeepTask<'_>,
    stage: fn(&mut UpkeepTask<'_>) -> Result<()>,
) -> Result<()> {
    job.slice(|conn, _| automerge::pause(conn))?;
    stage(job)
        .and_then(|()| job.slice(|conn, _| automerge::resume(conn)))
        .inspect_err(|_| job.upkeep.tending(job.store).request(job.upkeep, Chore::Inspect))
}

fn merge_into_one(job: &mut UpkeepTask<'_>) -> Result<()> {
    job.slice(|conn, _| merge::begin_full(conn))?;
    let total = job.read(Structure::of_all)?.pages_to_merge();
    loop {
        let left = job.read(Structure::of_all)?.pages_to_merge();
        job.report("Merging the search index", total.saturating_sub(left), total);
        if !job.slice(|conn, budget| merge::step(conn, Goal::Full, budget))? {
            return Ok(());
        }
    }
}

/// Brings the indexes to a whole state by the shortest way. Returns whether there was any need.
pub fn mend(job: &mut UpkeepTask<'_>) -> Result<bool> {
    let condition = job.read(Condition::of)?;
    if condition.needs_reset() {
        from_start(job, false)?;
    } else if condition.is_rebuilding() {
        resume(job)?;
    }
    Ok(condition.needs_reset() || condition.is_rebuilding())
}
