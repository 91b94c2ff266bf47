//! Builds a sound database from what can be read of a damaged one.

use std::path::Path;

use base::{Error, Reason, Result, files};
use format::fts;
use format::integrity::Depth;
use format::salvage::{self, Lender, Salvaged};
use format::schema::STATE_SCHEMA;
use rusqlite::Connection;

use crate::backup::{BackupTask, Part, dbfile, examine, stream};

/// The name of the error that says salvage cannot help, rather than that it could not run.
pub const UNMENDABLE: &str = "UNMENDABLE";

fn unmendable(why: impl Into<String>) -> Error {
    Error::new(Reason::StoreDamaged, why).named(UNMENDABLE)
}

/// Salvages `damaged` into `output`, and fails unless the result passes every check.
pub fn build(
    damaged: &Path,
    output: &Path,
    part: &Part,
    task: &BackupTask,
    lender: Lender,
) -> Result<Salvaged> {
    let conn = dbfile::open(output, task)?;
    // The indexes are built again, so the new file is about as large as the old.
    task.need_room(output, files::size(damaged) + files::size(&files::sidecar(damaged, "-wal")))?;
    conn.execute_batch("PRAGMA cache_size = -65536")?;
    let template = (*part == Part::State).then(Connection::open_in_memory).transpose()?;
    template.iter().try_for_each(|template| template.execute_batch(STATE_SCHEMA))?;
    let mut salvaged = salvage::run(damaged, &conn, template.as_ref(), lender, task)?;
    // The other databases hold no history, and Hermes creates their tables itself.
    if *part == Part::State {
        if !salvaged.found_anything {
            return Err(unmendable(
                "nothing in it can be read, and there is no backup to fill it from",
            ));
        }
        task.step("Rebuilding the search index", 0, 0)?;
        fts::rebuild_offline(&conn).map_err(|error| match Error::from(error) {
            error if error.reason == Reason::Internal => {
                unmendable(format!("its search index cannot be rebuilt: {error}"))
            }
            error => error,
        })?;
    } else if !salvaged.found_anything {
        salvaged.notes.push("Nothing in it could be read, so it starts empty.".to_owned());
    } else if *part == Part::Ledger && salvaged.used_backup {
        cron::runs::ledger::end_waiting(&conn)?;
    }
    drop(conn);
    task.step("Verifying the new file", 0, 0)?;
    match examine::problems(&dbfile::open(output, task)?, part, Depth::Full)?.first() {
        None => Ok(salvaged),
        Some(problem) => {
            Err(unmendable(format!("what could be salvaged is not sound: {}", problem.detail)))
        }
    }
}

/// Rebuilds the indexes of a copy whose tables are sound.
pub fn rebuild_indexes(path: &Path, part: &Part, task: &BackupTask) -> Result<()> {
    let mended = files::sidecar(path, ".mended");
    build(path, &mended, part, task, &mut || Ok(None))?;
    stream::rename(&mended, path)
}
