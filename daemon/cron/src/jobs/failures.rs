//! Counts, in a job's own record, how many of its runs in a row have failed.
//!
//! Every Hermes records a job's last outcome there, whoever ran it. Its ledger lacks failed
//! deliveries, and old releases have none.

use format::redact;
use serde_json::json;

use super::{Job, set};

const FIELD: &str = "hermesd_failures";
const SUMMARY_CHARS: usize = 200;

/// What went wrong in a run. Either text may be empty.
pub struct Failure<'a> {
    pub error: &'a str,
    pub delivery_error: &'a str,
}

impl<'a> Failure<'a> {
    pub const UNEXPLAINED: Self = Self { error: "no reason was recorded", delivery_error: "" };

    /// Of the job's last run, if that failed.
    pub fn of(job: &'a Job) -> Option<Self> {
        let error = match (job.field("last_status"), job.field("last_error")) {
            ("ok", _) => "",
            ("error", "") => Self::UNEXPLAINED.error,
            (_, error) => error,
        };
        Self::new(error, job.field("last_delivery_error")).filter(|_| job.flag("last_run_at"))
    }

    pub fn new(error: &'a str, delivery_error: &'a str) -> Option<Self> {
        (!error.is_empty() || !delivery_error.is_empty()).then_some(Self { error, delivery_error })
    }

    /// One line with secrets masked. Further lines are what a script printed, which must not reach
    /// the log.
    pub fn summary(&self) -> String {
        let (heading, text) = match self.error {
            "" => ("its result was not delivered: ", self.delivery_error),
            error => ("", error),
        };
        let line = redact::text(text.trim().lines().next().unwrap_or_default());
        heading.chars().chain(line.chars().take(SUMMARY_CHARS)).collect()
    }
}

pub fn in_a_row(job: &Job) -> u32 {
    job.value()[FIELD]["count"].as_u64().map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
}

/// The job with its last run counted, unless it is counted already.
pub fn counted(job: &Job) -> Option<Job> {
    let (count, ran) = (job.value().get(FIELD), &job.value()["last_run_at"]);
    if Failure::of(job).is_none() {
        return count.map(|_| job.with(|record| drop(record.shift_remove(FIELD))));
    }
    count.is_none_or(|count| count["last_run_at"] != *ran).then(|| {
        let count = json!({"count": in_a_row(job).saturating_add(1), "last_run_at": ran});
        job.with(|record| set(record, FIELD, count))
    })
}
