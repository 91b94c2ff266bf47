//! Long work, such as a prune, a vacuum or a restore: how it reports progress and is cancelled.

use std::cell::{Cell, OnceCell, RefCell};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use crate::{Error, Result};

/// Stops a query or a task when cancelled.
pub type Cancel = tokio_util::sync::CancellationToken;

/// Takes the step's name, how much of it is done, and its total or zero.
type Report<'a> = &'a dyn Fn(&str, u64, u64);

const REPORT_EVERY: Duration = Duration::from_millis(100);
const STEPS_BETWEEN_CHECKS: i32 = 10_000;

pub struct Task<'a> {
    cancel: Cancel,
    /// Takes the place of `cancel` after the point of no return. Nobody cancels it.
    never: OnceCell<Cancel>,
    report: Report<'a>,
    last_step: RefCell<String>,
    last_report: Cell<Instant>,
}

impl<'a> Task<'a> {
    pub fn new(cancel: &Cancel, report: Report<'a>) -> Self {
        let (never, last_step) = Default::default();
        let (cancel, last_report) = (cancel.clone(), Cell::new(Instant::now()));
        Self { cancel, never, report, last_step, last_report }
    }

    /// A task whose progress nobody follows.
    pub fn quiet(cancel: &Cancel) -> Self {
        Self::new(cancel, &|_, _, _| ())
    }

    /// The same task, for a part of the work whose point of no return is its own.
    pub fn part(&self) -> Self {
        Self::new(self.cancel(), self.report)
    }

    pub fn cancel(&self) -> &Cancel {
        self.never.get().unwrap_or(&self.cancel)
    }

    /// From here on the task runs to its end, whoever is still listening.
    pub fn pass_point_of_no_return(&self) {
        self.never.get_or_init(Cancel::new);
    }

    /// Fails if the task has been cancelled.
    pub fn check(&self) -> Result<()> {
        if self.cancel().is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    /// Passes on the start and the end of each step, and ten reports a second in between.
    pub fn report(&self, step: &str, done: u64, total: u64) {
        let is_edge = *self.last_step.borrow() != step || total > 0 && done == total;
        if is_edge || self.last_report.get().elapsed() >= REPORT_EVERY {
            self.last_step.replace(step.to_owned());
            self.last_report.set(Instant::now());
            (self.report)(step, done, total);
        }
    }

    /// [`Task::report`], then [`Task::check`].
    pub fn step(&self, step: &str, done: u64, total: u64) -> Result<()> {
        self.report(step, done, total);
        self.check()
    }

    /// Makes the connection's statements stop when the task is cancelled.
    pub fn make_interruptible(&self, conn: &mut Connection) -> Result<()> {
        let cancel = self.cancel().clone();
        Ok(conn.progress_handler(STEPS_BETWEEN_CHECKS, Some(move || cancel.is_cancelled()))?)
    }
}
