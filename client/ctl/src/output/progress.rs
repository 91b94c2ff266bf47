//! Progress of long work: a bar on standard error if that is a terminal, and nothing otherwise.

use std::{
    fmt,
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use hermesd_client::v1;
use indicatif::{ProgressBar, ProgressState, ProgressStyle};

use super::plain;

/// The time between two drawings. Work that ends before the first shows no bar.
const REDRAW: Duration = Duration::from_millis(200);

/// Keeps moving while one step takes long, and clears itself when dropped.
#[derive(Default)]
pub struct Progress {
    /// The thread that draws, which ends when the sender is dropped.
    drawer: Option<(Sender<v1::Progress>, JoinHandle<()>)>,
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

    /// A `total` of zero means that it is unknown.
    pub fn set(&mut self, step: &str, done: u64, total: u64) {
        self.update(&v1::Progress { step: step.to_owned(), done, total });
    }

    pub fn update(&mut self, progress: &v1::Progress) {
        if io::stderr().is_terminal() {
            let (reports, _) = self.drawer.get_or_insert_with(|| {
                let (reports, received) = mpsc::channel();
                (reports, thread::spawn(move || keep_drawing(&received)))
            });
            _ = reports.send(progress.clone());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((reports, drawer)) = self.drawer.take() {
            drop(reports);
            _ = drawer.join();
        }
    }
}

fn keep_drawing(reports: &Receiver<v1::Progress>) {
    let (bar, mut latest) = (ProgressBar::no_length(), v1::Progress::default());
    let (mut due, mut drawn_step) = (Instant::now() + REDRAW, None);
    loop {
        match reports.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(report) => latest = report,
            Err(RecvTimeoutError::Disconnected) => break,
            Err(RecvTimeoutError::Timeout) => {
                if drawn_step.replace(latest.step.clone()).as_ref() != Some(&latest.step) {
                    bar.reset_eta();
                }
                draw(&bar, &latest);
                due = Instant::now() + REDRAW;
            }
        }
    }
    if drawn_step.is_some() {
        bar.finish_and_clear();
    }
}

/// Steps count in bytes, pages or rows, so only the share that is done is shown.
fn draw(bar: &ProgressBar, progress: &v1::Progress) {
    let mut step = plain(&progress.step);
    if let Some(first) = step.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    let template = match progress.total {
        0 => "{spinner} {step} ({elapsed})",
        _ => "{step} {wide_bar} {percent}% ({eta} left)",
    };
    // The step is part of the style, since setting a message would draw it beside the old share.
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.set_style(style.with_key("step", move |_: &ProgressState, out: &mut dyn fmt::Write| {
        _ = out.write_str(&step);
    }));
    bar.update(|state| {
        state.set_len(progress.total);
        state.set_pos(progress.done);
    });
}
