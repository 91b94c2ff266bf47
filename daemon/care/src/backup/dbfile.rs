//! Database files that are not live: making one from a connection, opening it, counting its rows.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base::{At, Error, Reason, Result};
use format::header::{JOURNAL_MODE_AT, ROLLBACK_MODE};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use super::manifest::damaged;
use super::{BackupTask, stream};

/// The files that hold a database's data. `-shm` holds none.
pub const SUFFIXES: [&str; 3] = ["", "-wal", "-journal"];

const PAGES_PER_STEP: i32 = 1024;

/// Opens or creates a scratch database. It is not synced; whoever keeps it does that.
pub fn open(path: &Path, task: &BackupTask) -> Result<Connection> {
    if !path.exists() {
        stream::create(path)?;
    }
    let mut conn = store::open_plain(path, OpenFlags::SQLITE_OPEN_READ_WRITE).at(path)?;
    task.make_interruptible(&mut conn)?;
    // This reads the schema, and a fault in that is for the checks to report.
    _ = conn.execute_batch("PRAGMA synchronous = OFF");
    Ok(conn)
}

/// Copies every page of one snapshot of `source` into a new file that stands alone.
pub fn snapshot(source: &Connection, path: &Path, task: &BackupTask) -> Result<()> {
    // Outside a transaction, the copy would start over at each write by another connection.
    let _reading = source.is_autocommit().then(|| source.unchecked_transaction()).transpose()?;
    copy_out(source, path, task, |_| Ok(()))
}

/// As [`snapshot`], but outside a transaction it holds no lock between its steps. `between` is told how many
/// pages are done.
pub fn copy_out(
    source: &Connection,
    path: &Path,
    task: &BackupTask,
    between: impl Fn(u64) -> Result<()>,
) -> Result<()> {
    let size: i64 =
        source.query_row("SELECT * FROM pragma_page_count, pragma_page_size", [], |row| {
            Ok(row.get::<_, i64>(0)? * row.get::<_, i64>(1)?)
        })?;
    stream::create(path)?;
    task.need_room(path, size.unsigned_abs())?;
    let mut copy = open(path, task)?;
    copy.execute_batch("PRAGMA journal_mode = OFF")?;
    copy_pages(source, &mut copy, |done, total| {
        task.step("Copying the database", done, total)?;
        between(done)?;
        store::check_read()?;
        task.need_room(path, 0)
    })?;
    drop(copy);
    let file = File::options().write(true).open(path).at(path)?;
    file.write_all_at(&ROLLBACK_MODE, JOURNAL_MODE_AT as u64).at(path)
}

/// Replaces the whole content of `to` in one transaction. An error from `between` rolls it back.
pub fn copy_pages(
    from: &Connection,
    to: &mut Connection,
    between: impl Fn(u64, u64) -> Result<()>,
) -> Result<()> {
    let backup = Backup::new(from, to)?;
    loop {
        match backup.step(PAGES_PER_STEP)? {
            StepResult::Done => return Ok(()),
            StepResult::More => {
                // Copying runs no statement, so the watchdog would take the writer for wedged.
                base::pulse::beat();
                let progress = backup.progress();
                between(
                    (progress.pagecount - progress.remaining) as u64,
                    progress.pagecount as u64,
                )?;
            }
            _ => return Err(Error::new(Reason::Busy, "another program holds the database")),
        }
    }
}

/// Applies a copied database's WAL or hot journal, so that it is one file.
pub fn absorb_journal(path: &Path, task: &BackupTask) -> Result<()> {
    open(path, task)?.execute_batch("PRAGMA journal_mode = DELETE").map_err(unreadable)
}

pub fn pragma(conn: &Connection, name: &str) -> Result<i32> {
    Ok(conn.pragma_query_value(None, name, |row| row.get(0))?)
}

/// The error for a failure to read a backup's database.
pub fn unreadable(error: rusqlite::Error) -> Error {
    match Error::from(error) {
        error if is_damage(&error) => damaged(error),
        error => error,
    }
}

/// Whether the file's content caused the error, not the disk or a cancellation.
pub fn is_damage(error: &Error) -> bool {
    matches!(error.reason, Reason::StoreDamaged | Reason::NotADatabase | Reason::IndexDamaged)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub sessions: u64,
    pub messages: u64,
}

impl Counts {
    pub fn of(conn: &Connection) -> Result<Self> {
        let count = |table: &str| -> Result<u64> {
            if !conn.table_exists(None, table)? {
                return Ok(0);
            }
            // Not through an index, which may be what is damaged.
            let sql = format!("SELECT count(_rowid_) FROM {table} NOT INDEXED");
            Ok(conn.query_row(&sql, [], |row| row.get::<_, i64>(0))?.unsigned_abs())
        };
        Ok(Self { sessions: count("sessions")?, messages: count("messages")? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_copy_shows_the_watchdog_that_it_is_alive() {
        let [from, mut to] = [(); 2].map(|()| Connection::open_in_memory().unwrap());
        from.execute_batch("CREATE TABLE t AS SELECT zeroblob(9000000)").unwrap();
        let pulse = base::pulse::Pulse::of_this_thread();
        let before = pulse.count();
        copy_pages(&from, &mut to, |_, _| Ok(())).unwrap();
        assert_eq!(pulse.count() - before, 2);
    }
}
