//! Examines what a store holds: bad cells, leftovers, and the rules that delete from it.

use std::sync::Arc;
use std::time::Duration;

use base::findings::{Finding, Severity};
use base::{Cancel, Result, clock};
use sessions::filter::Filter;
use sessions::prune::{self, Prune, UNATTENDED_SOURCES};
use store::{Store, checks};

use super::rows::{self, BadCell, Scan};
use super::{Diagnosis, Doctor};

pub const BAD_ROWS: &str = "bad_rows";

/// How long a quick examination reads each table.
const QUICK_SCAN: Duration = Duration::from_millis(150);

/// How many bad cells a finding names.
const NAMED: usize = 10;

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
        Ok((rows::scan(conn, limit)?, rows::orphaned_sessions(conn)?))
    };
    let (scan, orphans) = match diagnosis.deep {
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
    for (source, count) in abandoned(doctor, store, cancel)? {
        let message = format!(
            "{source} sessions were abandoned: never ended, and silent for over {ABANDONED_DAYS} days ({count})"
        );
        let remedy = format!(
            "To see what deleting them would take, run `{hermesctl} sessions prune --only-abandoned --source {source} \
             --older-than {ABANDONED_DAYS} --dry-run`."
        );
        let finding = store.finding("abandoned_sessions", Severity::Info, message).remedy(remedy);
        diagnosis.findings.push(finding.subject(format!("{source} in {}", store.name)));
    }
    diagnosis.checked("retention", super::retention::describe(doctor, store, cancel));
    Ok(())
}

/// For each unattended source that has any, how many runs the prune in the remedy would take.
fn abandoned(
    doctor: &Doctor,
    store: &Arc<Store>,
    cancel: &Cancel,
) -> Result<Vec<(&'static str, usize)>> {
    let active_before = Some(clock::now() - f64::from(ABANDONED_DAYS) * 86_400.0);
    let filter = Filter { active_before, ..Filter::default() };
    let rule = Prune { filter, only_abandoned: true, ..Prune::default() };
    let runs = prune::plan(&doctor.upkeep.sessions, store, &rule, cancel)?.selection.matches;
    let count = |source| (source, runs.iter().filter(|run| run.source == source).count());
    Ok(UNATTENDED_SOURCES.into_iter().map(count).filter(|(_, count)| *count > 0).collect())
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
