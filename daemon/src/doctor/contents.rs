//! Examines what a store holds: bad cells, leftovers, and the rules that delete from it.

use std::sync::Arc;
use std::time::Duration;

use base::findings::{Finding, Severity};
use base::{Cancel, Result, clock};
use store::{Store, checks};

use super::rows::{self, BadCell, Scan};
use super::{Diagnosis, Doctor};

pub const BAD_ROWS: &str = "bad_rows";

/// How long a quick examination reads each table.
const QUICK_SCAN: Duration = Duration::from_millis(150);

/// How many bad cells a finding names.
const NAMED: usize = 10;

/// The sources whose runs nobody comes back to.
const UNATTENDED: [&str; 3] = ["cron", "subagent", "tool"];
const ABANDONED_DAYS: u32 = 7;

pub fn examine(
    doctor: &Doctor,
    store: &Arc<Store>,
    cancel: &Cancel,
    diagnosis: &mut Diagnosis,
) -> Result<()> {
    let hermesctl = store.hermesctl();
    let limit = (!diagnosis.deep).then_some(QUICK_SCAN);
    let read = |conn: &rusqlite::Connection| -> rusqlite::Result<_> {
        Ok((rows::scan(conn, limit)?, rows::orphaned_sessions(conn)?, abandoned(conn)?))
    };
    let (scan, orphans, abandoned) = match diagnosis.deep {
        true => checks::long_read(store, "a deep check", cancel, read)?,
        false => store.read(cancel, |conn| Ok(read(conn)?))?,
    };

    let extent = if scan.complete || diagnosis.deep {
        ""
    } else {
        " among the newest rows; --deep reads them all"
    };
    diagnosis.checked("rows", format!("bad values: {}{extent}", scan.cells.len()));
    if !scan.cells.is_empty() {
        diagnosis.findings.push(bad_rows(store, &scan, diagnosis.deep));
    }
    if orphans > 0 {
        let message = format!("messages remain of sessions that no longer exist ({orphans})");
        let remedy = format!(
            "They do no harm. To list them, run `{hermesctl} sql 'SELECT session_id, count(*) FROM messages \
             WHERE session_id NOT IN (SELECT id FROM sessions) GROUP BY 1'`."
        );
        diagnosis
            .findings
            .push(store.finding("orphan_messages", Severity::Info, message).remedy(remedy));
    }
    for (source, count) in abandoned {
        let message = format!(
            "{source} sessions were abandoned: never ended, and silent for over {ABANDONED_DAYS} days ({count})"
        );
        let remedy = format!(
            "To see what deleting them would take, run `{hermesctl} sessions prune --include-abandoned --source {source} \
             --older-than {ABANDONED_DAYS} --dry-run`."
        );
        let finding = store.finding("abandoned_sessions", Severity::Info, message).remedy(remedy);
        diagnosis.findings.push(finding.subject(format!("{source} in {}", store.name)));
    }
    diagnosis.checked("retention", super::retention::describe(doctor, store, cancel));
    Ok(())
}

/// The number of open, silent runs of each unattended source that has any.
fn abandoned(conn: &rusqlite::Connection) -> rusqlite::Result<Vec<(&'static str, i64)>> {
    let cutoff = clock::now() - f64::from(ABANDONED_DAYS) * 86_400.0;
    let mut count = conn.prepare(
        "SELECT count(*) FROM sessions AS s WHERE source = ?1 AND started_at < ?2 AND ended_at IS NULL
           AND NOT EXISTS (SELECT 1 FROM messages WHERE session_id = s.id AND timestamp >= ?2)",
    )?;
    let counts =
        UNATTENDED.map(|source| Ok((source, count.query_row((source, cutoff), |row| row.get(0))?)));
    counts.into_iter().filter(|counted| !matches!(counted, Ok((_, 0)))).collect()
}

fn bad_rows(store: &Store, scan: &Scan, deep: bool) -> Finding {
    let mut named: Vec<_> = scan.cells.iter().take(NAMED).map(BadCell::to_string).collect();
    if scan.cells.len() > NAMED {
        let at_least = if scan.complete { "" } else { "at least " };
        named.push(format!("and {at_least}{} more", scan.cells.len() - NAMED));
    }
    let (severity, effect) = match scan.cells.iter().any(BadCell::breaks_hermes) {
        true => {
            (Severity::Error, "Hermes fails when its list, a resume or its insights reads these")
        }
        false => (Severity::Warning, "Hermes passes over these"),
    };
    let remedy = format!(
        "Run `{} doctor {}--fix`. It saves the values to a file, and puts readable ones in their place.",
        store.hermesctl(),
        if deep { "--deep " } else { "" }
    );
    store.finding(BAD_ROWS, severity, format!("{effect}: {}", named.join("; "))).remedy(remedy)
}
