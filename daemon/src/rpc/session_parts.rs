//! What the `Sessions` service works with.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use base::{Reason, Result, Task};
use care::erase;
use care::upkeep::Upkeep;
use history::{History, trash};
use sessions::Sessions;
use store::{Operation, Purpose, Store};

use crate::app::App;

/// Most calls need only the sessions. A delete also has to do with the history.
pub struct SessionParts {
    history: Arc<History>,
    upkeep: Arc<Upkeep>,
}

impl Deref for SessionParts {
    type Target = Arc<Sessions>;

    fn deref(&self) -> &Arc<Sessions> {
        &self.history.sessions
    }
}

/// A delete or a prune. The retry of a request is the same operation.
pub fn deletion(purpose: Purpose, forever: bool, request_id: &str) -> Operation {
    let mut operation = Operation::new(match purpose {
        Purpose::Delete if forever => Purpose::DeleteForever,
        _ if forever => Purpose::PruneForever,
        _ => purpose,
    });
    if !request_id.is_empty() {
        let mut hasher = DefaultHasher::new();
        request_id.hash(&mut hasher);
        operation.id = hasher.finish() as u32;
    }
    operation
}

impl SessionParts {
    pub fn of(app: &App) -> Self {
        Self { history: Arc::clone(&app.history), upkeep: Arc::clone(&app.upkeep) }
    }

    /// For an operation that has removed `sessions` sessions. Returns their batch in the trash, or nothing
    /// if they are not there.
    pub fn after_deleting(
        &self,
        store: &Arc<Store>,
        operation: Operation,
        sessions: i64,
        task: &Task,
    ) -> Result<String> {
        if sessions == 0 {
            return Ok(String::new());
        }
        if !matches!(operation.purpose, Purpose::DeleteForever | Purpose::PruneForever) {
            let Ok(recorder) = self.history.of(&store.profile) else { return Ok(String::new()) };
            // The log has their content already. A failure to note the deletion has a finding.
            _ = recorder.record_commits(task.cancel());
            return Ok(trash::batch_name(operation.id));
        }
        let forgotten = trash::after_deleting_forever(&self.history, &store.profile, task);
        let remedy =
            format!("Then run `{} trash empty` on it, if it is listed there.", store.hermesctl());
        let forgotten = forgotten.map_err(|error| {
            let remedy = format!("{} {remedy}", error.what_to_do());
            error.context("it is deleted, but the history may still have a copy").remedy(remedy)
        });
        let scrubbed = erase::scrub(&self.upkeep, store, task).map_err(|error| {
            let remedy = format!(
                "{} Then run `{} sessions optimize`.",
                error.what_to_do(),
                store.hermesctl()
            );
            let context = "it is deleted, but some of its words may still be in the file";
            if error.reason == Reason::Cancelled {
                error
            } else {
                error.context(context).remedy(remedy)
            }
        });
        forgotten.and(scrubbed).map(|()| String::new())
    }
}
