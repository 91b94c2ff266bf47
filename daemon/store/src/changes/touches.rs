//! Notes which sessions a transaction touches, for the store's observer. Unlike the feed's record, this
//! has no cap: it grows with the number of sessions, not of rows.

use std::collections::HashMap;
use std::sync::Arc;

use base::Result;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

use super::text;

/// What a transaction has done to each session, by its id. A statement that was undone still counts.
pub type Touches = HashMap<String, Touch>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Touch {
    /// Its row was inserted.
    pub created: bool,
    /// The lowest and the highest id of the messages that were inserted.
    pub added: Option<(i64, i64)>,
    /// The lowest id among the older messages that were updated or deleted.
    pub rewritten_from: Option<i64>,
}

/// What a trigger's row is, as the first argument of `hermesd_touched(KIND, session, message)`.
const OF_SESSION: u8 = 0;
const NEW_SESSION: u8 = 1;
const NEW_MESSAGE: u8 = 2;
const OLD_MESSAGE: u8 = 3;

#[derive(Clone, Default)]
pub struct TouchRecorder(Arc<Mutex<Touches>>);

impl TouchRecorder {
    pub fn attach(conn: &mut Connection) -> Result<Self> {
        let recorder = Self::default();
        let touches = recorder.clone();
        conn.create_scalar_function(
            "hermesd_touched",
            3,
            FunctionFlags::SQLITE_UTF8,
            move |call| {
                let mut touches = touches.0.lock();
                let touch = touches.entry(text(call.get_raw(1))).or_default();
                let id = call.get_raw(2).as_i64().unwrap_or(i64::MIN);
                let (first, last) = touch.added.unwrap_or((i64::MAX, i64::MIN));
                match call.get::<u8>(0)? {
                    NEW_SESSION => touch.created = true,
                    NEW_MESSAGE => touch.added = Some((first.min(id), last.max(id))),
                    // Hermes's own triggers update a message as it is inserted.
                    OLD_MESSAGE if !(first..=last).contains(&id) => {
                        touch.rewritten_from = Some(touch.rewritten_from.unwrap_or(id).min(id));
                    }
                    _ => {}
                }
                Ok(0)
            },
        )?;
        Ok(recorder)
    }

    pub fn get(&self) -> MutexGuard<'_, Touches> {
        self.0.lock()
    }

    pub fn take(&self) -> Touches {
        std::mem::take(&mut *self.0.lock())
    }
}

/// The statements that a trigger on `table` runs for this. An update can move a row to another session.
pub fn trigger_body(table: &str, verb: &str) -> String {
    let (new, old, session, message) = match (table, verb) {
        ("sessions", "INSERT") => (NEW_SESSION, OF_SESSION, "id", None),
        ("sessions", _) => (OF_SESSION, OF_SESSION, "id", None),
        ("messages", "INSERT") => (NEW_MESSAGE, OLD_MESSAGE, "session_id", Some("id")),
        ("messages", _) => (OLD_MESSAGE, OLD_MESSAGE, "session_id", Some("id")),
        ("session_model_usage", _) => (OF_SESSION, OF_SESSION, "session_id", None),
        _ => return String::new(),
    };
    let call = |kind: u8, row: &str| {
        let message = message.map_or("NULL".to_owned(), |column| format!("{row}.{column}"));
        format!("SELECT hermesd_touched({kind}, {row}.{session}, {message});")
    };
    match verb {
        "INSERT" => call(new, "new"),
        "DELETE" => call(old, "old"),
        _ => call(old, "old") + &call(new, "new"),
    }
}
