//! Which cron job a session is a run of. Only its id tells: Hermes makes it `cron_JOB_YYYYMMDD_HHMMSS`.

use std::collections::HashMap;

use base::Result;
use rusqlite::Connection;

const START: &str = "cron_";
const TIME: &str = "_00000000_000000";

pub fn job_of(session_id: &str) -> Option<&str> {
    let rest = session_id.strip_prefix(START)?;
    let (job, time) = rest.split_at_checked(rest.len().checked_sub(TIME.len())?)?;
    let fits = |(found, form): (u8, u8)| found == form || found.is_ascii_digit() && form == b'0';
    (!job.is_empty() && time.bytes().zip(TIME.bytes()).all(fits)).then_some(job)
}

/// SQL that is true if `column` is the id of a run of the job `job`, and that can use an index on it.
pub fn is_run_of(column: &str, job: &str) -> String {
    let start = format!("'{START}' || {job}");
    format!(
        "{column} >= {start} || '_0' AND {column} < {start} || '_:'
         AND length({column}) = length({start} || '{TIME}')"
    )
}

/// For each session that descends from a run, as a subagent does, the id of that run.
pub struct Runs(HashMap<String, String>);

impl Runs {
    pub fn of(conn: &Connection) -> Result<Self> {
        let mut descendants = conn.prepare_cached(&format!(
            "WITH RECURSIVE descent(id, run) AS (
                 SELECT id, parent_session_id FROM sessions WHERE parent_session_id GLOB '{START}*'
                 UNION SELECT s.id, run FROM descent JOIN sessions s ON s.parent_session_id = descent.id)
             SELECT id, run FROM descent"
        ))?;
        let rows = descendants.query_map([], |row| Ok(row.get(0).ok().zip(row.get(1).ok())))?;
        Ok(Self(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?))
    }

    pub fn job_of(&self, session_id: &str) -> Option<String> {
        job_of(session_id).or_else(|| job_of(self.0.get(session_id)?)).map(str::to_owned)
    }
}
