//! The SQL of Hermes's executions ledger. The ledger alone decides who has a run.

use std::collections::HashMap;

use base::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};

use super::{Owner, Run, Status};
use crate::time;

/// The `process_id` of a run that is claimed and has not been handed to anyone.
pub const UNASSIGNED: &str = "hermesd";
/// Hermes's table allows no status for a skipped run, so it is `failed` with this source.
const SKIPPED: &str = "skipped";
const KEPT_IN_ALL: u32 = 1000;
const KEPT_PER_JOB: u32 = 20;
const MAX_ERROR_CHARS: usize = 4000;

pub fn exists(conn: &Connection) -> Result<bool> {
    // A query, since SQLite's metadata calls answer from the schema that the connection last saw.
    Ok(conn.prepare_cached("SELECT 1 FROM sqlite_master WHERE name = 'executions'")?.exists([])?)
}

pub fn is_prepared(conn: &Connection) -> Result<bool> {
    let sql = "SELECT 1 FROM sqlite_master AS t, pragma_table_info(t.name) AS c
               WHERE t.name = 'executions' AND c.name = 'scheduled_instant'";
    Ok(conn.prepare_cached(sql)?.exists([])?)
}

/// Creates what is missing. `scheduled_instant` is newer Hermes's column, which older ones ignore.
pub fn prepare(conn: &Connection) -> Result<()> {
    if !exists(conn)? {
        conn.execute_batch(
            "CREATE TABLE executions (
                 id TEXT PRIMARY KEY, job_id TEXT NOT NULL, source TEXT NOT NULL,
                 process_id TEXT NOT NULL, pid INTEGER NOT NULL, process_started_at INTEGER,
                 status TEXT NOT NULL CHECK(status IN ('claimed','running','completed','failed','unknown')),
                 claimed_at TEXT NOT NULL, started_at TEXT, finished_at TEXT, error TEXT);
             CREATE INDEX idx_executions_job_claimed ON executions(job_id, claimed_at DESC, id DESC);
             CREATE INDEX idx_executions_status_claimed ON executions(status, claimed_at DESC, id DESC);",
        )?;
    }
    if !is_prepared(conn)? {
        conn.execute_batch("ALTER TABLE executions ADD COLUMN scheduled_instant TEXT")?;
    }
    Ok(())
}

/// Adds a run, unless the ledger has one with its id.
pub fn insert(conn: &Connection, run: &Run, zone: &TimeZone) -> Result<()> {
    let (source, status, error) = match run.status {
        Status::Skipped => (SKIPPED, "failed", Some(format!("Skipped: {}", run.error))),
        _ => (run.source.as_str(), "claimed", None),
    };
    let mut insert = conn.prepare_cached(
        "INSERT INTO executions (id, job_id, source, process_id, pid, process_started_at, status,
                                 claimed_at, finished_at, error, scheduled_instant)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING",
    )?;
    let Owner { name, pid, started } = &run.owner;
    let (claimed, finished) =
        (time::iso(run.claimed_at, zone), run.finished_at.map(|at| time::iso(at, zone)));
    let scheduled = run.scheduled_at.map(instant);
    insert.execute(params![
        run.id, run.job_id, source, name, pid, started, status, claimed, finished, error, scheduled
    ])?;
    Ok(())
}

/// Gives a waiting run to `owner`. False if someone else was first; true again if its owner asks twice.
pub fn assign(conn: &Connection, id: &str, owner: &Owner) -> Result<bool> {
    let sql = "UPDATE executions SET process_id = ?1, pid = ?2, process_started_at = ?3
               WHERE id = ?4 AND status = 'claimed' AND process_id IN (?5, ?1)";
    Ok(conn.execute(sql, params![owner.name, owner.pid, owner.started, id, UNASSIGNED])? == 1)
}

/// Makes a run wait again, as the daemon's, if `owner` has it and has not started it.
pub fn take_back(conn: &Connection, id: &str, owner: &str, own: &Owner) -> Result<()> {
    conn.execute(
        "UPDATE executions SET process_id = ?, pid = ?, process_started_at = ?
         WHERE id = ? AND status = 'claimed' AND process_id = ?",
        params![own.name, own.pid, own.started, id, owner],
    )?;
    Ok(())
}

/// How a run ended.
#[derive(Clone, Debug)]
pub struct Ending {
    pub run_id: String,
    /// It applies only while the run is still this `process_id`'s.
    pub owner: String,
    pub status: Status,
    pub error: String,
    pub started_at: Option<Timestamp>,
    pub finished_at: Timestamp,
}

/// Ends a run, unless it has ended already.
pub fn end(conn: &Connection, ending: &Ending, zone: &TimeZone) -> Result<()> {
    let error: String = ending.error.chars().take(MAX_ERROR_CHARS).collect();
    let (source, status, error) = match ending.status {
        Status::Skipped => (Some(SKIPPED), "failed", Some(format!("Skipped: {error}"))),
        Status::Completed => (None, "completed", None),
        other => (None, other.name(), Some(error)),
    };
    let (started, finished) =
        (ending.started_at.map(|at| time::iso(at, zone)), time::iso(ending.finished_at, zone));
    conn.execute(
        "UPDATE executions SET source = coalesce(?, source), status = ?, error = ?,
                               started_at = coalesce(started_at, ?), finished_at = ?
         WHERE id = ? AND process_id = ? AND status IN ('claimed', 'running')",
        params![source, status, error, started, finished, ending.run_id, ending.owner],
    )?;
    Ok(())
}

/// Ends the runs that wait to start. After a restore or a repair they may come from a backup, and
/// have run since it was made.
pub fn end_waiting(conn: &Connection) -> Result<()> {
    if exists(conn)? {
        conn.execute(
            "UPDATE executions SET status = 'unknown', finished_at = claimed_at,
                                   error = 'It was waiting when cron state was restored or repaired.'
             WHERE status = 'claimed' AND process_id = ?1",
            [UNASSIGNED],
        )?;
    }
    Ok(())
}

/// If `due` already has a record: when the job's latest scheduled record was made.
pub fn served_until(conn: &Connection, job_id: &str, due: Timestamp) -> Result<Option<Timestamp>> {
    if !is_prepared(conn)? {
        return Ok(None);
    }
    let mut latest = conn.prepare_cached(
        "SELECT claimed_at FROM executions WHERE job_id = ?1 AND scheduled_instant IS NOT NULL
           AND EXISTS (SELECT 1 FROM executions WHERE job_id = ?1 AND scheduled_instant = ?2)
         ORDER BY rowid DESC LIMIT 1",
    )?;
    let claimed: Option<String> =
        latest.query_row(params![job_id, instant(due)], |row| row.get(0)).optional()?;
    Ok(claimed.map(|at| time::stored(&at).unwrap_or(due)))
}

/// Keeps the newest finished runs, and the newest few of each job so that a busy job does not
/// push a weekly one out. `job_ids` is a JSON array.
pub fn prune(conn: &Connection, job_ids: &str) -> Result<()> {
    conn.execute(
        "DELETE FROM executions WHERE rowid IN (
             SELECT row FROM (
                 SELECT rowid AS row, job_id, row_number() OVER (ORDER BY rowid DESC) AS in_all,
                        row_number() OVER (PARTITION BY job_id ORDER BY rowid DESC) AS in_job
                 FROM executions WHERE status NOT IN ('claimed', 'running'))
             WHERE in_all > ? AND (in_job > ? OR job_id NOT IN (SELECT value FROM json_each(?))))",
        params![KEPT_IN_ALL, KEPT_PER_JOB, job_ids],
    )?;
    Ok(())
}

pub fn get(conn: &Connection, id: &str) -> Result<Option<Run>> {
    Ok(select(conn, "id = ?", [id])?.pop())
}

/// The runs that have not ended, oldest first.
pub fn open(conn: &Connection) -> Result<Vec<Run>> {
    select(conn, "status IN ('claimed', 'running') ORDER BY +rowid", [])
}

/// By job: how many runs have failed or died since the last that completed, and the latest of them.
/// Jobs with fewer than `at_least` are left out.
pub fn failure_streaks(conn: &Connection, at_least: u32) -> Result<HashMap<String, (u32, Run)>> {
    let mut statement = conn.prepare_cached(
        "WITH failed AS MATERIALIZED (
             SELECT rowid AS row, job_id FROM executions
             WHERE status IN ('failed', 'unknown') AND source IS NOT ?1),
         suspects AS MATERIALIZED (
             SELECT job_id, (SELECT coalesce(max(rowid), 0) FROM executions
                             WHERE job_id = failed.job_id AND +status = 'completed') AS completed
             FROM failed GROUP BY job_id HAVING count(*) >= ?2),
         streaks AS (
             SELECT max(row) AS row, count(*) AS in_a_row FROM failed JOIN suspects USING (job_id)
             WHERE row > completed GROUP BY job_id HAVING count(*) >= ?2)
         SELECT * FROM streaks CROSS JOIN executions ON executions.rowid = streaks.row",
    )?;
    let streak = |row: &Row| -> rusqlite::Result<_> {
        let run = run_of(row)?;
        Ok((run.job_id.clone(), (row.get("in_a_row")?, run)))
    };
    Ok(statement.query_map(params![SKIPPED, at_least], streak)?.collect::<Result<_, _>>()?)
}

pub fn last_row(conn: &Connection) -> Result<i64> {
    Ok(conn.query_row("SELECT coalesce(max(rowid), 0) FROM executions", [], |row| row.get(0))?)
}

/// For each of these jobs, its run that has not ended, or else its newest.
pub fn latest(conn: &Connection, job_ids: &[&str]) -> Result<HashMap<String, Run>> {
    let filter = "rowid IN (
        SELECT (SELECT coalesce(min(rowid) FILTER (WHERE status IN ('claimed', 'running')), max(rowid))
                FROM executions WHERE job_id = wanted.value)
        FROM json_each(?) AS wanted)";
    let runs = select(conn, filter, [serde_json::to_string(job_ids)?])?;
    Ok(runs.into_iter().map(|run| (run.job_id.clone(), run)).collect())
}

/// Newest first, from before row `before`. Rows are in the order of their claims, which their
/// times are not once the zone or the clock has changed.
pub fn page(conn: &Connection, job_id: Option<&str>, before: i64, limit: u32) -> Result<Vec<Run>> {
    match job_id {
        Some(id) => select(
            conn,
            "job_id = ? AND rowid < ? ORDER BY rowid DESC LIMIT ?",
            params![id, before, limit],
        ),
        None => select(conn, "rowid < ? ORDER BY rowid DESC LIMIT ?", params![before, limit]),
    }
}

fn select(conn: &Connection, filter: &str, values: impl Params) -> Result<Vec<Run>> {
    let mut statement =
        conn.prepare_cached(&format!("SELECT rowid AS row, * FROM executions WHERE {filter}"))?;
    Ok(statement.query_map(values, run_of)?.collect::<Result<_, _>>()?)
}

/// A cell of the wrong type, or a column that this ledger lacks, reads as empty.
fn run_of(row: &Row) -> rusqlite::Result<Run> {
    let text = |name| row.get::<_, String>(name).unwrap_or_default();
    let time = |name| time::stored(&text(name));
    let (source, error) = (text("source"), text("error"));
    let status = match text("status").as_str() {
        _ if source == SKIPPED => Status::Skipped,
        "claimed" => Status::Claimed,
        "running" => Status::Running,
        "completed" => Status::Completed,
        "failed" => Status::Failed,
        "cancelled" => Status::Cancelled,
        "missed" => Status::Missed,
        _ => Status::Unknown,
    };
    Ok(Run {
        row: row.get("row")?,
        id: text("id"),
        job_id: text("job_id"),
        source: if status == Status::Skipped { super::CLOCK.into() } else { source },
        owner: Owner {
            name: text("process_id"),
            pid: row.get("pid").unwrap_or(0),
            started: row.get("process_started_at").ok(),
        },
        status,
        scheduled_at: time("scheduled_instant"),
        claimed_at: time("claimed_at").unwrap_or_default(),
        started_at: time("started_at"),
        finished_at: time("finished_at"),
        error: error
            .strip_prefix("Skipped: ")
            .unwrap_or(&error)
            .chars()
            .take(MAX_ERROR_CHARS)
            .collect(),
    })
}

/// A due time as newer Hermes keys it.
pub fn instant(at: Timestamp) -> String {
    time::iso(at, &TimeZone::UTC)
}
