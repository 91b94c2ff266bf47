//! Reads a statement's rows into a reply, a batch at a time.

use format::value::Value;
use rusqlite::ffi;

use crate::request::{Failure, Reply};
use crate::statement::Statement;

/// Nearly every result fits one batch, and so holds no snapshot while its client reads it.
const BATCH_BYTES: usize = 4 << 20;

/// Leaves room in the message for the rest of the reply.
const MAX_REPLY_BYTES: usize = layout::limits::MAX_FRAME_BYTES - (8 << 20);

/// Returns whether the statement stopped at the end of a batch. One that writes is read to its end.
pub fn read(statement: &mut Statement, reply: &mut Reply) -> Result<bool, Failure> {
    let budget = if statement.is_read_only() { BATCH_BYTES } else { usize::MAX };
    let mut size = 0;
    while statement.step()? {
        let row = statement.row();
        size += row.iter().map(Value::size).sum::<usize>();
        if size > MAX_REPLY_BYTES {
            reply.rows.clear();
            statement.clear();
            let text = format!(
                "string or blob too big: hermesd returns at most {} MiB at once",
                MAX_REPLY_BYTES >> 20
            );
            return Err(Failure::new(ffi::SQLITE_TOOBIG, text));
        }
        reply.rows.push(row);
        if size >= budget {
            return Ok(true);
        }
    }
    Ok(false)
}

pub fn discard(statement: &mut Statement) -> Result<(), Failure> {
    while statement.step()? {}
    Ok(())
}
