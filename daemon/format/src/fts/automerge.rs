//! Turns off the merging that FTS5 does inside a write, while long work does it in short steps instead.
//!
//! Left on, it makes one write in many merge 64 pages for each level of the index: about 90 ms at
//! 200,000 messages.

use rusqlite::{Connection, Result};

use super::{DEFAULT_OPTION, Index, option_of, set_option};
use crate::meta;

const OPTION: &str = "automerge";

/// Followed by an index's name, in `state_meta`, while it is off for that index.
const PAUSED: &str = "hermesd.automerge_paused.";

/// Leaves alone an index for which someone has chosen a value.
pub fn pause(conn: &Connection) -> Result<()> {
    if !meta::has_table(conn)? {
        return Ok(());
    }
    for index in Index::attached(conn)? {
        if option_of(conn, index.table(), OPTION)? == DEFAULT_OPTION {
            set_option(conn, index.table(), OPTION, 0)?;
            meta::set_number(conn, &marker(&index), 1)?;
        }
    }
    Ok(())
}

/// Also finishes for work that was cut short.
pub fn resume(conn: &Connection) -> Result<()> {
    for index in paused(conn)? {
        set_option(conn, index.table(), OPTION, DEFAULT_OPTION)?;
        meta::remove(conn, &marker(&index))?;
    }
    Ok(())
}

/// Has it off during `work` alone, unless longer work has paused it already. The caller supplies the
/// transaction, so no other writer sees the change.
pub(super) fn paused_during<T, E: From<rusqlite::Error>>(
    conn: &Connection,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let was_paused = !paused(conn)?.is_empty();
    pause(conn)?;
    let done = work()?;
    if !was_paused {
        resume(conn)?;
    }
    Ok(done)
}

pub fn paused(conn: &Connection) -> Result<Vec<Index>> {
    let mut paused = Vec::new();
    for index in Index::attached(conn)? {
        if meta::number(conn, &marker(&index))?.is_some() {
            paused.push(index);
        }
    }
    Ok(paused)
}

fn marker(index: &Index) -> String {
    format!("{PAUSED}{}", index.table())
}
