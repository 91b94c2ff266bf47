//! Makes `state.db` smaller: on request as far as the installed Hermes allows, and by itself after a large delete.

use std::sync::Arc;

use base::{Reason, Result, Task, hermes_config};
use format::fts::{Layout, estimate};
use store::checks::long_read;
use store::{Checkpoint, State, Store};

use super::optimize::{check_hermes_knows_compact, on_disk};
use super::task::{self, UpkeepTask};
use super::usage::{self, Pages};
use super::{Upkeep, rebuild, room, vacuum};

const WHAT: &str = "shrinking the store";

/// Space comes back unasked once a delete has freed this much, and a tenth of the file.
const WORTH_RECLAIMING: u64 = 4 << 20;

/// A larger store is vacuumed unasked only when nobody has written for a while.
const QUICK_TO_WRITE_BACK: u64 = 32 << 20;

/// `ShrinkStep` in `maintenance.proto` describes the fields.
pub struct Step {
    pub name: &'static str,
    pub description: &'static str,
    pub bytes: u64,
    pub cost: &'static str,
}

pub struct Shrunk {
    pub steps: Vec<Step>,
    pub bytes_before: u64,
    /// In a dry run, an estimate.
    pub bytes_after: u64,
}

pub fn run(
    upkeep: &Arc<Upkeep>,
    store: &Arc<Store>,
    keep_search: bool,
    dry_run: bool,
    task: &Task,
) -> Result<Shrunk> {
    task::run(upkeep, store, WHAT, task, |task| {
        store.damage().map_or(Ok(()), Err)?;
        let bytes_before = on_disk(store);
        let layout = if keep_search { Layout::Same } else { smallest_layout(task)? };
        let steps = plan(task, layout, bytes_before)?;
        let expected = bytes_before.saturating_sub(steps.iter().map(|step| step.bytes).sum());
        if dry_run {
            return Ok(Shrunk { steps, bytes_before, bytes_after: expected });
        }
        room::for_vacuum(store, expected)?;
        rebuild::mend(task)?;
        if layout != Layout::Same {
            rebuild::from_start(task, layout)?;
        }
        rebuild::merge_all(task)?;
        vacuum::run(task)?;
        store.checkpoint(Checkpoint::Truncate)?;
        Ok(Shrunk { steps, bytes_before, bytes_after: on_disk(store) })
    })
}

fn smallest_layout(task: &UpkeepTask<'_>) -> Result<Layout> {
    let layout = match check_hermes_knows_compact(task) {
        _ if task.store.has_newer_schema()? => Layout::Same,
        Ok(()) => Layout::Compact,
        Err(error) if error.reason == Reason::Unsupported => Layout::TrigramsForCjk,
        Err(error) => return Err(error),
    };
    Ok(if task.read(|conn| estimate::would_change(conn, layout))? { layout } else { Layout::Same })
}

fn plan(task: &UpkeepTask<'_>, layout: Layout, on_disk: u64) -> Result<Vec<Step>> {
    task.report("Measuring", 0, 0);
    let (pages, now, fresh, smallest) = long_read(task.store, WHAT, task.cancel(), |conn| {
        let fresh = estimate::bytes(conn, Layout::Same)?;
        let smallest = if layout == Layout::Same { fresh } else { estimate::bytes(conn, layout)? };
        Ok((Pages::of(conn)?, usage::search_index_bytes(conn)?, fresh, smallest))
    })?;
    let step = |name, description, bytes, cost| Step { name, description, bytes, cost };
    let mut steps = vec![
        step(
            "free",
            "Give back free pages and the WAL",
            on_disk.saturating_sub(pages.used_bytes()),
            "",
        ),
        step("merge", "Drop deleted messages from the search index", now.saturating_sub(fresh), ""),
    ];
    // The sample overstates both layouts alike.
    let saved = (fresh.min(now) as f64 * (1.0 - smallest as f64 / fresh.max(1) as f64)) as u64;
    steps.extend(match layout {
        Layout::Same | Layout::AllTrigrams => None,
        Layout::Compact => Some(step(
            "compact",
            "Move the search index to Hermes's compact layout",
            saved,
            "Hermes's own search will not find parts of words, or CJK text, in cron and subagent runs. \
             You cannot go back to a Hermes older than 0.22.",
        )),
        Layout::TrigramsForCjk => Some(step(
            "trigrams",
            "Keep the index of word parts only for Chinese, Japanese and Korean text",
            saved,
            "Hermes's own search will not find the middle of a word in other text, and a query with such characters \
             will find only messages that have some. `hermesctl search` still finds everything. \
             `hermesctl sessions optimize --rebuild` undoes this.",
        )),
    });
    Ok(steps)
}

pub(super) fn is_worth_reclaiming(pages: &Pages) -> bool {
    pages.free_bytes >= WORTH_RECLAIMING.max(pages.total_bytes / 10)
}

/// For after a delete. Returns false if it would be in a client's way, and has to be tried again.
pub(super) fn reclaim(task: &UpkeepTask<'_>, is_quiet: bool) -> Result<bool> {
    let pages = task.read(Pages::of)?;
    let config = || hermes_config::read(&task.store.home).unwrap_or_default();
    if !is_worth_reclaiming(&pages)
        || hermes_config::is_off(&config()["sessions"]["vacuum_after_prune"])
        || room::for_vacuum(task.store, pages.used_bytes()).is_err()
    {
        return Ok(true);
    }
    // The vacuum cannot give way to a writer that it does not see, or to any while it writes back.
    if task.store.info().state != State::Owned
        || pages.used_bytes() > QUICK_TO_WRITE_BACK && !is_quiet
    {
        return Ok(false);
    }
    // Deleted messages hold their pages in the index until it is merged.
    rebuild::merge_all(task)?;
    vacuum::unless_others_write(task)
}
