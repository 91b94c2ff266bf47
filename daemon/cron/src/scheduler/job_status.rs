//! The one word that every client shows for a job.

use super::Listed;
use super::failing::TOO_MANY;
use crate::jobs::failures;
use crate::runs::Status;

impl Listed {
    /// The first word that applies, as `CronJob.status` lists them.
    pub fn status(&self, is_overdue: bool) -> &str {
        let latest = self.latest_run.as_ref();
        let has_failed = latest.is_some_and(|run| run.status == Status::Failed)
            || self.job.field("last_status") == "error";
        match latest.filter(|run| matches!(run.status, Status::Claimed | Status::Running)) {
            _ if self.problem.is_some() => "error",
            Some(run) if run.is_waiting() => "queued",
            Some(_) => "running",
            None if self.job.state() != "scheduled" => self.job.state(),
            None if failures::in_a_row(&self.job) >= TOO_MANY => "failing",
            None if is_overdue => "overdue",
            None if has_failed => "failed",
            None => "scheduled",
        }
    }
}
