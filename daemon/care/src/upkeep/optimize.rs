//! The upkeep that a user asks for, with a measured account of what it did.

use std::sync::Arc;
use std::time::Instant;

use base::{Result, Task};
use format::fts::merge::Structure;
use format::fts::{Condition, Index, Layout};
use format::{newer_schema, schema};
use store::{Checkpoint, Store};

use super::task::{self, UpkeepTask};
use super::usage::Pages;
use super::{Upkeep, hermes, rebuild, room};

#[derive(Debug, Default)]
pub struct Outcome {
    /// The database file plus its WAL.
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub free_bytes: u64,
    pub vacuumed: bool,
    pub rebuilt: bool,
    pub segments_before: u32,
    pub segments_after: u32,
    pub seconds: f64,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Vacuum,
    Merge {
        vacuum: bool,
    },
    Rebuild {
        vacuum: bool,
    },
    /// Moves to the compact layout.
    Compact {
        vacuum: bool,
    },
}

pub fn perform(
    upkeep: &Arc<Upkeep>,
    store: &Arc<Store>,
    operation: Operation,
    task: &Task,
) -> Result<Outcome> {
    let (what, vacuum) = match operation {
        Operation::Vacuum => ("a vacuum", true),
        Operation::Merge { vacuum } => ("an index merge", vacuum),
        Operation::Rebuild { vacuum } | Operation::Compact { vacuum } => (rebuild::WHAT, vacuum),
    };
    task::run(upkeep, store, what, task, |task| {
        store.damage().map_or(Ok(()), Err)?;
        let started = Instant::now();
        let mut outcome = Outcome {
            bytes_before: on_disk(store),
            segments_before: segments(task)?,
            ..Outcome::default()
        };
        match operation {
            Operation::Vacuum => {}
            Operation::Merge { .. } | Operation::Rebuild { .. } => {
                if vacuum {
                    room::for_vacuum(store, task.read(Pages::of)?.used_bytes())?;
                }
                outcome.rebuilt = optimize(task, matches!(operation, Operation::Rebuild { .. }))?;
            }
            Operation::Compact { .. } => compact(task, vacuum, &mut outcome)?,
        }
        if vacuum {
            super::vacuum::run(task)?;
        }
        // Taking the slot for the last checkpoint could hold writers up while it waits for a reader.
        let checkpoint =
            store.checkpoint(if vacuum { Checkpoint::Truncate } else { Checkpoint::Passive })?;
        if vacuum && !checkpoint.complete() {
            let hermesctl = store.hermesctl();
            outcome.notes.push(format!("The files shrink once a reader lets go of its snapshot; `{hermesctl} doctor` names it."));
        }
        Ok(Outcome {
            bytes_after: on_disk(store),
            free_bytes: task.read(Pages::of)?.free_bytes,
            vacuumed: vacuum,
            segments_after: segments(task)?,
            seconds: started.elapsed().as_secs_f64(),
            ..outcome
        })
    })
}

/// Returns whether the indexes were rebuilt.
fn optimize(task: &UpkeepTask<'_>, from_start: bool) -> Result<bool> {
    if from_start {
        return rebuild::from_start(task, Layout::AllTrigrams).map(|()| true);
    }
    let mended = rebuild::mend(task)?;
    rebuild::merge_all(task).map(|()| mended)
}

fn compact(task: &UpkeepTask<'_>, vacuum: bool, outcome: &mut Outcome) -> Result<()> {
    let (indexes, condition, pages) =
        task.read(|conn| Ok((Index::all(conn)?, Condition::of(conn)?, Pages::of(conn)?)))?;
    let already = !indexes.is_empty() && indexes.iter().all(Index::is_compact);
    if !already {
        check_hermes_knows_compact(task)?;
    }
    if vacuum {
        // The compact layout takes about half. The vacuum checks again with the real figure.
        room::for_vacuum(task.store, pages.used_bytes() / if already { 1 } else { 2 })?;
    }
    outcome.rebuilt = if !already || (condition.cjk_stale && rebuild::cjk_loadable(task.store)) {
        rebuild::from_start(task, Layout::Compact).map(|()| true)?
    } else {
        rebuild::mend(task)?
    };
    if !outcome.rebuilt {
        outcome.notes.push("The search index already has the compact layout.".to_owned());
    }
    Ok(())
}

pub(super) fn check_hermes_knows_compact(task: &UpkeepTask<'_>) -> Result<()> {
    task.store.read(task.cancel(), |conn| {
        newer_schema::refuse(conn, "`hermes sessions optimize-storage`")
    })?;
    // After an upgrade into a new environment, the Python that setup recorded is the old one.
    let in_use = || task.upkeep.cron.hermes()?.importing_python();
    let python = task.upkeep.services.root.setup().and_then(|setup| in_use().or(setup.python));
    hermes::require_compact_support(task.read(schema::version)?, python.as_deref())
}

pub(super) fn on_disk(store: &Store) -> u64 {
    let info = store.info();
    info.size_bytes + info.wal_bytes
}

/// A damaged index counts as having none: that must not keep it from being rebuilt.
fn segments(task: &UpkeepTask<'_>) -> Result<u32> {
    task.read(|conn| Ok(Structure::of_all(conn).map_or(0, |structure| structure.segments())))
}
