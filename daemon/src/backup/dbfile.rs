//! Database files that are not live: making one from a connection, opening it, reading its header.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base::{At, Error, Reason, Result};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use super::manifest::damaged;
use super::{Job, stream};
use crate::store;

pub const HEADER_LEN: usize = 100;
pub const MAGIC: &[u8] = b"SQLite format 3\0";
/// The files that hold a database's data. `-shm` holds none.
pub const SUFFIXES: [&str; 3] = ["", "-wal", "-journal"];
/// Where the header says which journal mode is in use.
pub const JOURNAL_MODE_AT: usize = 18;
pub const ROLLBACK_MODE: [u8; 2] = [1, 1];
pub const WAL_MODE: [u8; 2] = [2, 2];
/// A larger rowid is junk, and would use up the ids that are left for new messages.
pub const PLAUSIBLE_ROWIDS: std::ops::Range<i64> = 0..1 << 40;

const PAGES_PER_STEP: i32 = 1024;

#[derive(Clone, Debug)]
pub struct Header {
    pub page_size: usize,
    pub reserved: usize,
    pub is_wal: bool,
    pub first_free_trunk: u32,
    pub free_pages: u32,
    pub schema_cookie: i32,
    pub user_version: i32,
    pub application_id: i32,
}

impl Header {
    /// None unless its fixed parts are right, at both ends.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_LEN] = bytes.first_chunk()?;
        let word = |at: usize| {
            i32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
        };
        let page_size = match u16::from_be_bytes([bytes[16], bytes[17]]) {
            1 => 65536,
            size => usize::from(size),
        };
        let fixed =
            bytes.starts_with(MAGIC) && bytes[21..24] == [64, 32, 32] && bytes[72..92] == [0; 20];
        (fixed && page_size >= 512 && page_size.is_power_of_two() && word(56) == 1).then(|| Self {
            page_size,
            reserved: usize::from(bytes[20]),
            is_wal: bytes[JOURNAL_MODE_AT..][..2] == WAL_MODE,
            first_free_trunk: word(32) as u32,
            free_pages: word(36) as u32,
            schema_cookie: word(40),
            user_version: word(60),
            application_id: word(68),
        })
    }

    /// Closing a file cancels this process's locks on it, so `path` must have no connection.
    pub fn read(path: &Path) -> Option<Self> {
        let mut bytes = [0; HEADER_LEN];
        File::open(path).ok()?.read_exact_at(&mut bytes, 0).ok()?;
        Self::parse(&bytes)
    }
}

/// Opens or creates a scratch database. It is not synced; whoever keeps it does that.
pub fn open(path: &Path, job: &Job) -> Result<Connection> {
    if !path.exists() {
        stream::create(path)?;
    }
    let mut conn = store::open_plain(path, OpenFlags::SQLITE_OPEN_READ_WRITE).at(path)?;
    job.make_interruptible(&mut conn)?;
    // This reads the schema, and a fault in that is for the checks to report.
    _ = conn.execute_batch("PRAGMA synchronous = OFF");
    Ok(conn)
}

/// Copies every page of one snapshot of `source` into a new file that stands alone.
pub fn snapshot(source: &Connection, path: &Path, job: &Job) -> Result<()> {
    // Outside a transaction, the copy would start over at each write by another connection.
    let _reading = source.is_autocommit().then(|| source.unchecked_transaction()).transpose()?;
    let size: i64 =
        source.query_row("SELECT * FROM pragma_page_count, pragma_page_size", [], |row| {
            Ok(row.get::<_, i64>(0)? * row.get::<_, i64>(1)?)
        })?;
    stream::create(path)?;
    job.need_room(path, size.unsigned_abs())?;
    let mut copy = open(path, job)?;
    copy.execute_batch("PRAGMA journal_mode = OFF")?;
    copy_pages(source, &mut copy, |done, total| {
        job.step("Copying the database", done, total)?;
        job.need_room(path, 0)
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
pub fn absorb_journal(path: &Path, job: &Job) -> Result<()> {
    open(path, job)?.execute_batch("PRAGMA journal_mode = DELETE").map_err(unreadable)
}

/// Keeps new messages from getting an id up to `last`, so that none comes to mean another message.
pub fn reserve_message_ids(conn: &Connection, last: i64) -> Result<()> {
    if last > 0 && PLAUSIBLE_ROWIDS.contains(&last) && conn.table_exists(None, "sqlite_sequence")? {
        let raise = "UPDATE sqlite_sequence SET seq = max(seq, ?1) WHERE name = 'messages'";
        // A store has no such row until its first message.
        if conn.execute(raise, [last])? == 0 {
            conn.execute("INSERT INTO sqlite_sequence VALUES ('messages', ?1)", [last])?;
        }
    }
    Ok(())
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
