//! What the log says about one change to one session.

use rusqlite::Row;
use store::{Operation, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A client's own write. For a deletion: Hermes's prune, or other SQL.
    Client,
    Delete,
    Prune,
    Retention,
    DeleteForever,
    PruneForever,
    Restore,
    Erase,
    /// It came from another machine.
    Sync,
    /// Nobody saw it happen: a sweep found the session so.
    Sweep,
}

impl Cause {
    const NAMES: [(Self, &str); 10] = [
        (Self::Client, "client"),
        (Self::Delete, "delete"),
        (Self::Prune, "prune"),
        (Self::Retention, "retention"),
        (Self::DeleteForever, "forever"),
        (Self::PruneForever, "prune_forever"),
        (Self::Sync, "sync"),
        (Self::Restore, "restore"),
        (Self::Erase, "erase"),
        (Self::Sweep, "sweep"),
    ];

    /// Stored in the log, and part of the API.
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(cause, _)| *cause == self).map_or("", |(_, name)| name)
    }

    pub(crate) fn named(name: &str) -> Self {
        Self::NAMES.iter().find(|(_, it)| *it == name).map_or(Self::Client, |(cause, _)| *cause)
    }

    /// Other clients' writes share transactions with a delete, so only what it removes is put down to it.
    pub(crate) fn of(operation: Option<Operation>, removes: bool) -> Self {
        match (operation.map(|operation| operation.purpose), removes) {
            (Some(Purpose::Restore), _) => Self::Restore,
            (Some(Purpose::Erase), _) => Self::Erase,
            (Some(Purpose::Sync), _) => Self::Sync,
            (None, _) | (_, false) => Self::Client,
            (Some(Purpose::Delete), _) => Self::Delete,
            (Some(Purpose::Prune), _) => Self::Prune,
            (Some(Purpose::Retention), _) => Self::Retention,
            (Some(Purpose::DeleteForever), _) => Self::DeleteForever,
            (Some(Purpose::PruneForever), _) => Self::PruneForever,
        }
    }

    pub(crate) fn keeps_no_copy(self) -> bool {
        matches!(self, Self::DeleteForever | Self::PruneForever)
    }
}

/// A revision without its body. It covers the commits of about one second.
#[derive(Clone, Debug)]
pub struct Revision {
    /// Its place in this log. It only rises.
    pub position: i64,
    pub id: uuid::Uuid,
    pub session: String,
    /// Counts the session's revisions, from 1.
    pub number: i64,
    /// When its first and its last commit were made.
    pub since: f64,
    pub time: f64,
    pub machine: String,
    pub cause: Cause,
    /// The same for all deletions of one command or one transaction.
    pub batch: u32,
    /// A deletion hides the session and leaves its content as it is, for a later revision to build on.
    pub deleted: bool,
    /// How many of the messages before it stay, and how many it adds after them.
    pub keep: u64,
    pub added: u64,
}

impl Revision {
    /// Goes on with a condition on `r` and `s`.
    pub(crate) const SELECT: &str = "SELECT r.position, r.id, s.id, r.number, r.since, r.time, r.machine, \
         r.cause, r.batch, r.deleted, r.keep, r.added FROM revisions r JOIN sessions s ON s.key = r.session WHERE";

    pub(crate) fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let id: Vec<u8> = row.get(1)?;
        Ok(Self {
            position: row.get(0)?,
            id: uuid::Uuid::from_slice(&id).unwrap_or_default(),
            session: row.get(2)?,
            number: row.get(3)?,
            since: row.get(4)?,
            time: row.get(5)?,
            machine: row.get(6)?,
            cause: Cause::named(&row.get::<_, String>(7)?),
            batch: row.get(8)?,
            deleted: row.get(9)?,
            keep: row.get::<_, i64>(10)?.unsigned_abs(),
            added: row.get::<_, i64>(11)?.unsigned_abs(),
        })
    }
}
