//! What every step of a backup, restore or repair needs: progress, cancellation and a limit on disk use.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::{Duration, Instant};

use base::{At, Cancel, Error, Reason, Result};
use rusqlite::Connection;

use super::Settings;

const REPORT_EVERY: Duration = Duration::from_millis(100);
const STEPS_BETWEEN_CHECKS: i32 = 10_000;

/// Takes the step's name, how much of it is done, and its total or zero.
pub type Report<'a> = &'a dyn Fn(&str, u64, u64);

pub struct Job<'a> {
    pub settings: &'a Settings,
    cancel: RefCell<Cancel>,
    report: Report<'a>,
    last_step: RefCell<String>,
    last_report: Cell<Instant>,
}

impl<'a> Job<'a> {
    pub fn new(settings: &'a Settings, cancel: &Cancel, report: Report<'a>) -> Self {
        let (cancel, last_report) = (RefCell::new(cancel.clone()), Cell::new(Instant::now()));
        Self { settings, cancel, report, last_step: RefCell::default(), last_report }
    }

    pub fn cancel(&self) -> Cancel {
        self.cancel.borrow().clone()
    }

    /// Files are being replaced: from here on the job runs to its end, whoever is still listening.
    pub fn pass_point_of_no_return(&self) {
        self.cancel.replace(Cancel::new());
    }

    /// The same job, for a part of the work whose point of no return is its own.
    pub fn part(&self) -> Self {
        Self::new(self.settings, &self.cancel(), self.report)
    }

    /// Reports progress, and fails if the job has been cancelled.
    pub fn step(&self, step: &str, done: u64, total: u64) -> Result<()> {
        let is_new = *self.last_step.borrow() != step;
        if is_new || self.last_report.get().elapsed() >= REPORT_EVERY {
            self.last_step.replace(step.to_owned());
            self.last_report.set(Instant::now());
            (self.report)(step, done, total);
        }
        if self.cancel.borrow().is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    pub fn make_interruptible(&self, conn: &mut Connection) -> Result<()> {
        let cancel = self.cancel();
        Ok(conn.progress_handler(STEPS_BETWEEN_CHECKS, Some(move || cancel.is_cancelled()))?)
    }

    /// Fails unless `bytes` more can be written at `path` and still leave room for everyone else.
    pub fn need_room(&self, path: &Path, bytes: u64) -> Result<()> {
        const MB: u64 = 1 << 20;
        let existing = path.ancestors().find(|path| path.exists()).unwrap_or(path);
        let disk = rustix::fs::statvfs(existing).map_err(std::io::Error::from).at(existing)?;
        let (free, size) = (
            disk.f_bavail.saturating_mul(disk.f_frsize),
            disk.f_blocks.saturating_mul(disk.f_frsize),
        );
        // Some network filesystems report no size at all.
        let reserve = self.settings.min_free_mb.saturating_mul(MB).min(size / 10);
        if size == 0 || free >= bytes.saturating_add(reserve) {
            return Ok(());
        }
        let message = format!(
            "not enough disk space: {} MB is free at {}, and this needs {} MB and leaves {} MB spare",
            free / MB,
            base::files::parent(existing).display(),
            bytes.div_ceil(MB),
            reserve.div_ceil(MB),
        );
        Err(Error::new(Reason::DiskFull, message)
            .remedy("Free some space, or lower backup.min_free_mb in hermesd/config.toml."))
    }
}
