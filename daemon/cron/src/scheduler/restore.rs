//! Putting saved jobs in the place of a profile's own.

use std::sync::Arc;

use base::Result;

use super::Scheduler;
use crate::jobs::{Document, complete};
use crate::runs::{Run, ledger};
use crate::time;

impl Scheduler {
    pub(crate) fn restore(&self, saved: &[u8], before: impl FnOnce() -> Result<()>) -> Result<()> {
        // A file that was broken when it was saved comes back as its owner left it.
        let (mut document, mut bytes) = match Document::parse(saved) {
            Ok(document) => (document, None),
            Err(_) => (Document::salvage(saved), Some(saved.to_vec())),
        };
        let (zone, now) = (self.zone(), time::now());
        let rules = self.rules(&zone);
        for job in document.jobs.iter_mut().filter(|job| job.id().is_some()) {
            let unclaimed = rules.released(job, None, None);
            *job = Arc::new(match (unclaimed.due(), unclaimed.schedule()) {
                (Some(due), Some(schedule)) if due <= now => match schedule.after(now, &zone) {
                    None => unclaimed.with(complete),
                    next => unclaimed.with_next_run(next, &zone),
                },
                _ => unclaimed,
            });
        }
        self.file.replace(
            bytes.get_or_insert_with(|| document.render(&time::iso(now, &zone)).into_bytes()),
            before,
        )?;
        if self.read(ledger::open).is_ok_and(|open| open.iter().any(Run::is_waiting)) {
            self.write(ledger::end_waiting)?;
        }
        self.wake();
        Ok(())
    }
}
