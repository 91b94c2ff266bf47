//! Follows a job of the `Maintenance` service to its result. Ending hermesctl cancels the job.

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
    let mut progress = Progress::new("Starting");
    while let Some(reply) = replies.message().await? {
        match reply.event() {
            Some(Event::Progress(step)) => progress.update(&step),
            Some(Event::Result(result)) => {
                drop(progress);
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
        let hint = context.aim("`hermesctl db vacuum` gives that back");
        say!("{} of it is free for new rows; {hint}.", bytes(free_bytes));
    }
    for note in notes {
        say!("{}", plain(&note));
    }
    Ok(())
}
