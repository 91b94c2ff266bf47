//! What a client asks of its connection, and what it hears back.

use std::path::PathBuf;

use base::{Error, Reason};
use format::value::Value;
use rusqlite::ffi;

pub enum Database {
    Named {
        profile: String,
        name: String,
    },
    /// A board is taken on wherever it is.
    At {
        path: PathBuf,
        is_board: bool,
    },
}

pub struct Open {
    pub database: Database,
    pub read_only: bool,
    pub busy_timeout_ms: u32,
    pub receipt_id: Option<String>,
    pub resume: Option<Resume>,
}

/// What the client knows of a stream that it lost.
pub struct Resume {
    pub in_transaction: bool,
    /// The sequence number of a request that got no answer, and is about to be sent again.
    pub unanswered: Option<u64>,
    pub settings: Vec<Setting>,
    pub last_insert_rowid: i64,
    pub total_changes: i64,
}

pub struct Request {
    pub sequence: u64,
    pub impatient: bool,
    pub trace: bool,
    pub deletes_on_request: bool,
    pub action: Action,
}

pub enum Action {
    Execute(Execute),
    Script(String),
    Fetch(u64),
    Batch(Vec<Step>),
}

/// One statement of a batch. One that reads comes with the rows that the client has assumed.
pub struct Step {
    pub execute: Execute,
    pub expected: Option<Vec<Vec<Value>>>,
}

pub struct Execute {
    pub sql: String,
    pub parameter_sets: Vec<Vec<Value>>,
    pub begin: Option<String>,
    pub many: bool,
}

#[derive(Default)]
pub struct Reply {
    pub failure: Option<Failure>,
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Value>>,
    pub cursor: Option<u64>,
    pub changes: i64,
    pub last_insert_rowid: i64,
    pub total_changes: i64,
    pub in_transaction: bool,
    pub holds_write_slot: bool,
    pub parameter_names: Vec<String>,
    pub settings: Vec<Setting>,
    pub trace: Vec<String>,
    /// For a batch: it has left nothing; or else what each of its reads gives now.
    pub declined: bool,
    pub rows_afterwards: Vec<Vec<Vec<Value>>>,
}

pub struct Column {
    pub name: String,
    pub declared_type: String,
}

pub struct Setting {
    pub name: String,
    pub sql: String,
}

/// An error as SQLite would report it. Hermes replays a transaction on the words "locked" and
/// "busy", and gives a store up on "malformed" and "disk", so texts made here are worded with care.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: i32,
    pub message: String,
    pub misuse: Option<Misuse>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    SeveralStatements,
    ParameterCount,
    NotAWrite,
}

impl Failure {
    pub fn new(code: i32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), misuse: None }
    }

    pub fn misuse(misuse: Misuse, message: impl Into<String>) -> Self {
        Self { misuse: Some(misuse), ..Self::new(ffi::SQLITE_MISUSE, message) }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ffi::SQLITE_ERROR, message)
    }

    pub fn read_only() -> Self {
        Self::new(ffi::SQLITE_READONLY, "attempt to write a readonly database")
    }

    /// For a transaction that is certain to have left nothing, and so can be run again.
    pub fn rolled_back(why: &str) -> Self {
        Self::new(
            ffi::SQLITE_BUSY,
            format!("database is locked: hermesd rolled the transaction back because {why}"),
        )
    }

    pub fn primary_code(&self) -> i32 {
        self.code & 0xff
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match (error.reason, error.sqlite_code) {
            (Reason::Cancelled, _) => Self::new(ffi::SQLITE_INTERRUPT, "interrupted"),
            (Reason::Busy, code) => Self::new(code.unwrap_or(ffi::SQLITE_BUSY), error.message),
            (Reason::OutcomeUnknown, _) => Self::new(
                ffi::SQLITE_IOERR_FSYNC,
                "hermesd could not confirm the commit, which may or may not be kept. Run `hermesctl doctor`",
            ),
            (_, Some(code)) => Self::new(code, error.message),
            (_, None) => Self::refused(format!("{error}. {}", error.what_to_do())),
        }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Error::from(error).into()
    }
}
