//! Reads a database that the daemon does not own, as any other program would: under SQLite's own locks, and never
//! for long where that holds its writer up.

use std::cell::Cell;
use std::fs::{File, Metadata};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use base::{At, Error, Reason, Result, files};
use format::header::{self, JOURNAL_MODE_AT, WAL_MODE};
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use store::JournalMode;

use super::{BackupTask, dbfile, rules};

/// With a rollback journal, a reader keeps the writer from committing. A larger file is not read in one go.
const SHORT_READ_BYTES: u64 = 32 << 20;
/// How often the copy of such a file starts over because it was written.
const MAX_RESTARTS: u32 = 5;
/// SQLite's default.
const PAGE: usize = 4096;

/// The files on which this process has a connection, with their journal modes. Closing any other descriptor on one
/// would drop that connection's locks.
static CONNECTED: Mutex<Vec<((u64, u64), Start)>> = Mutex::new(Vec::new());

/// What the first bytes of a file say that it is.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    Database(JournalMode),
    /// No header, but the second page is one of SQLite's.
    Headless,
    Other,
}

impl Start {
    /// `None` if it cannot be read.
    pub fn of(path: &Path, metadata: &Metadata) -> Option<Self> {
        Self::unless_connected(path, metadata, &CONNECTED.lock())
    }

    fn unless_connected(
        path: &Path,
        metadata: &Metadata,
        connected: &[((u64, u64), Self)],
    ) -> Option<Self> {
        if let Some((_, start)) = connected.iter().find(|(file, _)| *file == identity(metadata)) {
            return Some(*start);
        }
        let mut bytes = [0; PAGE + 8];
        File::open(path).ok()?.read_at(&mut bytes, 0).ok()?;
        let number =
            |at: usize| usize::from(u16::from_be_bytes([bytes[PAGE + at], bytes[PAGE + at + 1]]));
        // Its type, its first free block, how many cells it has, and where those begin.
        let is_tree_page = matches!(bytes[PAGE], 2 | 5 | 10 | 13)
            && number(1) < PAGE
            && (8 + 2 * number(3)..=PAGE).contains(&number(5));
        Some(match bytes.starts_with(header::MAGIC) {
            true if bytes[JOURNAL_MODE_AT..][..2] == WAL_MODE => Self::Database(JournalMode::Wal),
            true => Self::Database(JournalMode::Delete),
            false if is_tree_page => Self::Headless,
            false => Self::Other,
        })
    }
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Whether a file is a SQLite database, or was one. `name` is its path below the home.
pub fn is_database(name: &str, path: &Path, metadata: &Metadata) -> bool {
    let is_named_so = rules::has_database_extension(name);
    if metadata.len() == 0 || !is_named_so && !metadata.len().is_multiple_of(512) {
        return false;
    }
    rules::is_known_database(name)
        || match Start::of(path, metadata) {
            Some(Start::Database(_)) => true,
            Some(Start::Headless) | None => is_named_so,
            Some(Start::Other) => false,
        }
}

/// A connection to a kept database in its home.
pub struct Kept {
    conn: Connection,
    pub is_wal: bool,
    size: u64,
    /// After `conn`, so that it lasts until that has closed.
    _listed: Listed,
}

struct Listed((u64, u64));

impl Drop for Listed {
    fn drop(&mut self) {
        let mut connected = CONNECTED.lock();
        if let Some(at) = connected.iter().position(|(file, _)| *file == self.0) {
            connected.swap_remove(at);
        }
    }
}

impl Kept {
    pub fn read_only(path: &Path) -> Result<Self> {
        Self::open(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    pub fn open(path: &Path, flags: OpenFlags) -> Result<Self> {
        let (metadata, mut connected) = (path.metadata().at(path)?, CONNECTED.lock());
        let start = Start::unless_connected(path, &metadata, &connected).unwrap_or(Start::Other);
        connected.push((identity(&metadata), start));
        drop(connected);
        let _listed = Listed(identity(&metadata));
        let is_wal = start == Start::Database(JournalMode::Wal);
        Ok(Self { conn: store::open_plain(path, flags)?, is_wal, size: metadata.len(), _listed })
    }

    /// Whether reading all of it at once would keep its writer waiting for no more than a moment.
    pub fn may_be_read_whole(&self) -> bool {
        self.is_wal || self.size <= SHORT_READ_BYTES
    }

    /// Copies it, as it was at one moment, into a new file.
    pub fn snapshot(&self, to: &Path, task: &BackupTask) -> Result<()> {
        if self.may_be_read_whole() {
            return dbfile::snapshot(self, to, task);
        }
        let (last, restarts) = (Cell::new(0), Cell::new(0));
        dbfile::copy_out(self, to, task, |done| {
            restarts.set(restarts.get() + u32::from(done <= last.replace(done)));
            match restarts.get() > MAX_RESTARTS {
                true => Err(Error::new(Reason::Busy, "it is written too often to be copied")),
                false => Ok(()),
            }
        })
    }
}

impl Deref for Kept {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.conn
    }
}

impl DerefMut for Kept {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.conn
    }
}

#[derive(Clone, Copy)]
pub enum Check {
    Schema,
    Pages,
    PagesAndIndexes,
}

/// What is broken in a database's structure, if anything. Its rules are its maker's business, and so are the
/// functions, collations and modules that only its maker has.
pub fn damage(conn: &Connection, check: Check) -> Result<Option<String>> {
    const SIGNS: [&str; 4] = ["Tree ", "Freelist", "missing from index", "wrong # of entries"];
    let sql = match check {
        Check::Schema => "SELECT '' FROM sqlite_master",
        Check::Pages => "PRAGMA quick_check",
        Check::PagesAndIndexes => "PRAGMA integrity_check",
    };
    let run = || -> rusqlite::Result<Vec<String>> {
        conn.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
    };
    match run() {
        Ok(rows) => {
            let mut lines = rows.iter().flat_map(|row| row.lines());
            Ok(lines.find(|line| SIGNS.iter().any(|sign| line.contains(sign))).map(str::to_owned))
        }
        Err(error) => match (error.sqlite_error_code(), check) {
            (Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase), _) => {
                Ok(Some(error.to_string()))
            }
            (Some(ErrorCode::Unknown) | None, Check::PagesAndIndexes) => damage(conn, Check::Pages),
            (Some(ErrorCode::Unknown) | None, _) => Ok(None),
            _ => Err(error.into()),
        },
    }
}

/// The size of its WAL, which lies beside the target of a link.
pub fn wal_bytes(path: &Path) -> u64 {
    path.canonicalize().map_or(0, |real| files::size(&files::sidecar(&real, "-wal")))
}
