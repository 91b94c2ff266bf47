//! Stops a statement when its request is cancelled.
//!
//! This uses the progress handler, which can be confined to one statement. `sqlite3_interrupt` could
//! land on the next one, such as a COMMIT.

use std::sync::Arc;

use base::{Cancel, Result};
use parking_lot::Mutex;
use rusqlite::Connection;

pub struct Interrupts(Arc<Mutex<Option<Cancel>>>);

impl Interrupts {
    pub fn attach(conn: &mut Connection) -> Result<Self> {
        let shared = Arc::new(Mutex::new(None));
        let current = Arc::clone(&shared);
        let stop = move || {
            base::pulse::beat();
            current.lock().as_ref().is_some_and(Cancel::is_cancelled)
        };
        conn.progress_handler(store::PROGRESS_STEPS, Some(stop))?;
        Ok(Self(shared))
    }

    pub fn allowed<T>(&self, cancel: &Cancel, work: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some(cancel.clone());
        let result = work();
        *self.0.lock() = None;
        result
    }
}
