//! Everything that must hold for a database to be called healthy.

use std::path::Path;

use base::{Error, Reason, Result};
use format::fts::Condition;
use format::integrity::{self, Depth, Problem, Provenance};
use rusqlite::Connection;

use super::part::Part;
use super::{BackupTask, dbfile, kept};

/// Compiling these compiles every trigger that Hermes's writes fire. Nothing is run.
const WRITES: [&str; 6] = [
    "INSERT INTO sessions (id, source, started_at) VALUES ('', '', 0)",
    "INSERT INTO messages (session_id, role, content, timestamp) VALUES ('', '', '', 0)",
    "UPDATE sessions SET ended_at = 0",
    "UPDATE messages SET content = ''",
    "DELETE FROM messages WHERE id = 0",
    "DELETE FROM sessions WHERE id = ''",
];

/// How a database's copy checked out.
pub enum Health {
    Sound,
    /// Only what can be rebuilt from the tables is hurt.
    Mendable(Problem),
    Broken(Problem),
}

pub fn file(path: &Path, part: &Part, depth: Depth, task: &BackupTask) -> Result<Health> {
    task.step(&format!("Checking {}", part.name()), 0, 0)?;
    Ok(match problems(&dbfile::open(path, task)?, part, depth)?.into_iter().next() {
        None => Health::Sound,
        Some(worst) if worst.provenance <= Provenance::Index => Health::Mendable(worst),
        Some(worst) => Health::Broken(worst),
    })
}

/// The problems of a database, worst first. A file can have sound pages and still be of no use
/// to Hermes, so a session store's schema is examined too.
pub fn problems(conn: &Connection, part: &Part, depth: Depth) -> Result<Vec<Problem>> {
    if let Part::Kept(_) = part {
        let problem =
            |detail| Problem { provenance: Provenance::Table, object: String::new(), detail };
        return Ok(kept::damage(conn, kept::Check::Pages)?.map(problem).into_iter().collect());
    }
    let mut problems = integrity::check(conn, depth)?;
    if *part == Part::State && problems.is_empty() {
        problems.extend(schema_problem(conn)?);
    }
    Ok(problems)
}

fn schema_problem(conn: &Connection) -> Result<Option<Problem>> {
    let problem = |provenance, object: &str, detail: String| {
        Some(Problem { provenance, object: object.to_owned(), detail })
    };
    for table in ["sessions", "messages"] {
        if !conn.table_exists(None, table)? {
            return Ok(problem(
                Provenance::Transcript,
                table,
                format!("the table {table} is missing"),
            ));
        }
    }
    let fault = |error: rusqlite::Error| match Error::from(error) {
        error
            if matches!(
                error.reason,
                Reason::Internal | Reason::IndexDamaged | Reason::StoreDamaged
            ) =>
        {
            Ok(error.message)
        }
        error => Err(error),
    };
    let search_fault = match Condition::of(conn) {
        Ok(condition) => condition
            .needs_reset()
            .then(|| "the search index is stale, or parts of it are missing".to_owned()),
        Err(error) => Some(fault(error)?),
    };
    if let Some(detail) = search_fault {
        return Ok(problem(Provenance::SearchIndex, "messages_fts", detail));
    }
    let Some(error) = WRITES.into_iter().find_map(|sql| conn.prepare(sql).err()) else {
        return Ok(None);
    };
    let detail = format!("messages cannot be written: {}", fault(error)?);
    let provenance =
        if detail.contains("fts") { Provenance::SearchIndex } else { Provenance::Schema };
    Ok(problem(provenance, "messages", detail))
}
