//! The fixes that `doctor --fix` applies: those that lose nothing and keep no write waiting.

use std::sync::Arc;

use base::findings::{Finding, Severity};
use base::{Reason, Result, Task};
use care::upkeep::{self, INDEX_DAMAGED, Operation};
use format::fts::Condition;
use store::Store;

use super::checkpoint::{self, Verdict};
use super::contents::BAD_ROWS;
use super::files::WAL_LARGE;
use super::structure::{CJK_STALE, FRAGMENTED, REBUILDING};
use super::{Doctor, Fix, bad_values};

/// `None` if the finding has no such fix. A fix that fails is reported, not raised.
pub fn apply(
    doctor: &Doctor,
    store: &Arc<Store>,
    finding: &Finding,
    task: &Task,
) -> Result<Option<Fix>> {
    let rebuilt = |()| (true, "rebuilt the search index".to_owned());
    let is_rebuilding = || {
        store
            .read(task.cancel(), |conn| Ok(Condition::of(conn)?))
            .is_ok_and(|it| it.is_rebuilding())
    };
    let outcome = match finding.id {
        WAL_LARGE => checkpoint::run(&doctor.sql, store)
            .map(|report| (!matches!(report.verdict, Verdict::Blocked(_)), report.to_string())),
        BAD_ROWS => bad_values::replace(store, task.cancel()).map(|(count, saved)| {
            (
                true,
                format!("replaced bad values ({count}); the old ones are in {}", saved.display()),
            )
        }),
        // As a warning, it says that the rebuild has begun.
        INDEX_DAMAGED if finding.severity == Severity::Warning || is_rebuilding() => {
            doctor.upkeep.mend_index(store, task).map(rebuilt)
        }
        REBUILDING => doctor.upkeep.mend_index(store, task).map(rebuilt),
        INDEX_DAMAGED | CJK_STALE => doctor.upkeep.rebuild_index(store, task).map(rebuilt),
        FRAGMENTED => {
            upkeep::perform(&doctor.upkeep, store, Operation::Merge { vacuum: false }, task).map(
                |done| {
                    (
                        true,
                        format!(
                            "merged the search index ({} → {} segments)",
                            done.segments_before, done.segments_after
                        ),
                    )
                },
            )
        }
        _ => return Ok(None),
    };
    let (done, message) = match outcome {
        Ok((done, message)) => (done, format!("{}: {message}", store.name)),
        Err(error) if error.reason == Reason::Cancelled => return Err(error),
        Err(error) => (false, error.to_string()),
    };
    Ok(Some(Fix { finding: finding.id, done, message }))
}
