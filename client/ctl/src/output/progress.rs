//! Progress of long work, on standard error: a bar on a terminal, and an occasional line elsewhere.

use std::{
    io::{self, Write},
    time::{Duration, Instant},
};

use hermesd_client::v1;
use indicatif::{ProgressBar, ProgressStyle};

use super::plain;

/// Work that ends sooner than this shows no bar.
const QUIET_START: Duration = Duration::from_millis(200);

/// The time between two lines when there is no terminal.
const LINE_SPACING: Duration = Duration::from_secs(2);

/// Clears itself when dropped.
pub struct Progress {
    bar: ProgressBar,
    /// When it began, or printed its last line.
    since: Instant,
}

impl Default for Progress {
    fn default() -> Self {
        Self { bar: ProgressBar::no_length(), since: Instant::now() }
    }
}

impl Progress {
    /// A `total` of zero means that it is unknown.
    pub fn set(&mut self, step: &str, done: u64, total: u64) {
        let step = plain(step);
        if self.bar.is_hidden() {
            if self.since.elapsed() >= LINE_SPACING {
                self.since = Instant::now();
                let of = if total > 0 { format!(" of {total}") } else { String::new() };
                _ = writeln!(io::stderr(), "{step}: {done}{of}");
            }
        } else if self.since.elapsed() >= QUIET_START {
            let template = if total > 0 {
                "{msg} {wide_bar} {percent}% ({eta})"
            } else {
                "{spinner} {msg} ({elapsed})"
            };
            self.bar.set_style(
                ProgressStyle::with_template(template)
                    .unwrap_or_else(|_| ProgressStyle::default_bar()),
            );
            self.bar.set_length(total);
            self.bar.set_position(done);
            self.bar.set_message(step);
        }
    }

    pub fn update(&mut self, progress: &v1::Progress) {
        self.set(&progress.step, progress.done, progress.total);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
