//! Hermes's full-text indexes, as SQL on any connection: what they are, and the short steps that
//! rebuild and merge them.
//!
//! An index has one of four layouts. In 0 it stores its own copy of the text ("inline"). In 1 and 2 it
//! reads `messages`. In 3 ("compact") it reads a view that cuts tool results short.
//!
//! A rebuild has three stages: [`reset`] swaps the indexes for empty ones, [`old_indexes`] frees the old
//! pages, and [`backfill`] indexes the messages. Each step is one transaction and leaves a store
//! that stock Hermes can open and write: all triggers exist, and they know which rows are indexed.
//! The state of a rebuild is in the database alone, so it resumes after a crash. A [`gap`] is the same state,
//! for the few messages that appends have just added.

pub mod automerge;
pub mod backfill;
mod catalog;
mod condition;
mod ddl;
pub mod estimate;
pub mod gap;
pub mod merge;
pub mod old_indexes;
pub mod postings;
pub mod reset;
#[cfg(test)]
pub(crate) mod tests;
pub mod usable;
pub mod vocabulary;

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result};

pub use self::catalog::{Family, Index, Layout};
pub use self::condition::Condition;
pub use self::ddl::{is_costly, skip_attachments};

/// Rebuilds every index of a database that nobody else is using, such as a salvaged copy.
pub fn rebuild_offline(conn: &Connection) -> Result<()> {
    let transaction = conn.unchecked_transaction()?;
    reset::run(conn, reset::Plan::default())?;
    old_indexes::abandon(conn)?;
    transaction.commit()?;
    conn.execute_batch("VACUUM")?;
    old_indexes::reclaimed(conn)?;
    loop {
        let transaction = conn.unchecked_transaction()?;
        let more = backfill::step(conn, Duration::from_secs(5))?.is_some();
        merge::step(conn, merge::Goal::Tidy, Duration::from_secs(60))?;
        transaction.commit()?;
        if !more {
            return Ok(());
        }
    }
}

/// Runs `work` while the schema table can be written, and read even if it lists an object twice.
fn editing_schema(conn: &Connection, work: impl FnOnce() -> Result<()>) -> Result<()> {
    conn.execute_batch("PRAGMA writable_schema = ON")?;
    work().and(conn.execute_batch("PRAGMA writable_schema = RESET"))
}

/// Of both `automerge` and `usermerge`.
const DEFAULT_OPTION: i64 = 4;

fn option_of(conn: &Connection, table: &str, option: &str) -> Result<i64> {
    let sql = format!("SELECT v FROM {table}_config WHERE k = ?1");
    Ok(conn.query_row(&sql, [option], |row| row.get(0)).optional()?.unwrap_or(DEFAULT_OPTION))
}

fn set_option(conn: &Connection, table: &str, option: &str, value: i64) -> Result<()> {
    let sql = format!("INSERT INTO {table} ({table}, rank) VALUES (?1, ?2)");
    conn.execute(&sql, (option, value)).map(drop)
}
