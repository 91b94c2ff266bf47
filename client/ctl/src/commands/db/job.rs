//! Follows a job of the `Maintenance` service to its result. Ending hermesctl cancels the job.

use std::{pin::pin, time::Duration};

use anyhow::Result;
use hermesd_client::v1;
use tonic::Streaming;

use crate::{
    context::Context,
    exit,
    output::{self, Progress, bytes, plain, say, wire::object},
};

/// Free pages below this size are not worth a vacuum.
const WORTH_A_VACUUM: u64 = 1 << 20;

const REDRAW: Duration = Duration::from_millis(250);

/// Progress that keeps moving while one step takes long.
pub struct Display {
    bar: Progress,
    step: v1::Progress,
}

impl Display {
    pub fn new(step: &str) -> Self {
        Self {
            bar: Progress::default(),
            step: v1::Progress { step: step.to_owned(), done: 0, total: 0 },
        }
    }

    pub fn show(&mut self, step: v1::Progress) {
        self.bar.update(&step);
        self.step = step;
    }

    pub async fn during<T>(&mut self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        loop {
            match tokio::time::timeout(REDRAW, &mut call).await {
                Ok(reply) => return reply,
                Err(_) => self.bar.update(&self.step),
            }
        }
    }
}

pub enum Event {
    Progress(v1::Progress),
    Result(v1::MaintenanceResult),
}

pub trait Reply {
    fn event(self) -> Option<Event>;
}

macro_rules! reply {
    ($response:ident, $module:ident) => {
        impl Reply for v1::$response {
            fn event(self) -> Option<Event> {
                self.event.map(|event| match event {
                    v1::$module::Event::Progress(progress) => Event::Progress(progress),
                    v1::$module::Event::Result(result) => Event::Result(result),
                })
            }
        }
    };
}
reply!(VacuumDatabaseResponse, vacuum_database_response);
reply!(OptimizeIndexResponse, optimize_index_response);
reply!(OptimizeStorageResponse, optimize_storage_response);

pub async fn follow(mut replies: Streaming<impl Reply>, context: &Context) -> Result<()> {
    let mut display = Display::new("Starting");
    while let Some(reply) = display.during(replies.message()).await? {
        match reply.event() {
            Some(Event::Progress(step)) => display.show(step),
            Some(Event::Result(result)) => {
                drop(display);
                return print(result, context);
            }
            None => {}
        }
    }
    Err(exit::failed("the daemon gave no result", "Run `hermesctl doctor`, then run it again."))
}

fn print(result: v1::MaintenanceResult, context: &Context) -> Result<()> {
    if context.json {
        return output::json(&object!(result;
            path, bytes_before, bytes_after, free_bytes, vacuumed, rebuilt,
            segments_before, segments_after, seconds, notes
        ));
    }
    let v1::MaintenanceResult {
        path,
        bytes_before,
        bytes_after,
        free_bytes,
        vacuumed,
        rebuilt,
        segments_before,
        segments_after,
        seconds,
        notes,
    } = result;
    if rebuilt {
        say!("Rebuilt the search index.");
    } else if segments_before != segments_after || !vacuumed {
        say!("Search index: {segments_before} → {segments_after} segments.");
    }
    say!(
        "{}: {} → {} with its WAL, in {seconds:.1} s.",
        plain(&path),
        bytes(bytes_before),
        bytes(bytes_after)
    );
    if free_bytes >= WORTH_A_VACUUM {
        let profile = if context.profile_given {
            format!(" -p {}", plain(&context.profile))
        } else {
            String::new()
        };
        say!(
            "{} of it is free for new rows; `hermesctl{profile} db vacuum` gives that back.",
            bytes(free_bytes)
        );
    }
    for note in notes {
        say!("{}", plain(&note));
    }
    Ok(())
}
