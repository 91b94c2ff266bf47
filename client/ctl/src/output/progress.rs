//! Progress of long work: a bar on standard error if that is a terminal, and nothing otherwise.

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use hermesd_client::v1;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::plain;

/// The time between two drawings. Work that ends before the first shows no bar.
const REDRAW: Duration = Duration::from_millis(200);

/// Keeps moving while one step takes long, and clears itself when dropped.
pub struct Progress {
    bar: ProgressBar,
    /// The thread that draws, which ends when the sender is dropped.
    drawer: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Default for Progress {
    fn default() -> Self {
        Self { bar: ProgressBar::hidden(), drawer: None }
    }
}

impl Progress {
    /// Shows `step` until another is set.
    pub fn new(step: &str) -> Self {
        let mut progress = Self::default();
        progress.set(step, 0, 0);
        progress
    }

    /// Shows `step` for as long as `work` takes.
    pub async fn during<T>(step: &str, work: impl Future<Output = T>) -> T {
        let _progress = Self::new(step);
        work.await
    }

    /// Steps count in bytes, pages or rows, so only the share that is done is shown. A `total` of
    /// zero means that it is unknown.
    pub fn set(&mut self, step: &str, done: u64, total: u64) {
        if !io::stderr().is_terminal() {
            return;
        }
        let mut step = plain(step);
        if let Some(first) = step.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        if self.bar.message() != step {
            self.bar.reset_eta();
        }
        let template = match total {
            0 => "{spinner} {msg} ({elapsed})",
            _ => "{msg} {wide_bar} {percent}% ({eta} left)",
        };
        self.bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        self.bar.update(|state| {
            state.set_len(total);
            state.set_pos(done);
        });
        self.bar.set_message(step);
        self.drawer.get_or_insert_with(|| draw(self.bar.clone()));
    }

    pub fn update(&mut self, progress: &v1::Progress) {
        self.set(&progress.step, progress.done, progress.total);
    }
}

fn draw(bar: ProgressBar) -> (mpsc::Sender<()>, JoinHandle<()>) {
    let (stop, stopped) = mpsc::channel();
    let drawer = thread::spawn(move || {
        while stopped.recv_timeout(REDRAW) == Err(RecvTimeoutError::Timeout) {
            if bar.is_hidden() {
                bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            bar.tick();
        }
    });
    (stop, drawer)
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((stop, drawer)) = self.drawer.take() {
            drop(stop);
            _ = drawer.join();
            self.bar.finish_and_clear();
        }
    }
}
