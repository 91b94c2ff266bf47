//! The daemon's one error type: a stable reason, what happened, and what to do next.

use std::path::Path;
use std::{fmt, io};

use rusqlite::{ErrorCode, ffi};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed. Clients branch on [`Reason::name`], so names never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidArgument,
    NotFound,
    ProfileNotFound,
    Ambiguous,
    AlreadyExists,
    /// The request is well formed, but the present state forbids it.
    Conflict,
    TooLarge,
    /// Nothing was written, and the same request may work later.
    Busy,
    /// The daemon or the store is stopping or reopening. Nothing was written.
    Unavailable,
    Cancelled,
    Unsupported,
    ReadOnly,
    DiskFull,
    Io,
    NotADatabase,
    StoreDamaged,
    IndexDamaged,
    /// The write may or may not have been stored.
    OutcomeUnknown,
    Internal,
}

impl Reason {
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    fn facts(self) -> (&'static str, &'static str) {
        const DOCTOR: &str = "Run `hermesctl doctor`.";
        const REPAIR: &str = "Run `hermesctl sessions repair`, or `hermesctl backup restore`.";
        match self {
            Self::InvalidArgument => ("INVALID_ARGUMENT", "Correct the request and try again."),
            Self::NotFound => ("NOT_FOUND", "Check the name and the profile."),
            Self::ProfileNotFound => {
                ("PROFILE_NOT_FOUND", "Run `hermesctl profiles` to see the names.")
            }
            Self::Ambiguous => ("AMBIGUOUS", "Give the whole id."),
            Self::AlreadyExists => ("ALREADY_EXISTS", "Choose another name."),
            Self::Conflict => ("CONFLICT", "Run `hermesctl status` to see what is in the way."),
            Self::TooLarge => ("TOO_LARGE", "Send less at a time."),
            Self::Busy => ("BUSY", "Try again; `hermesctl doctor` names who is in the way."),
            Self::Unavailable => ("UNAVAILABLE", "Try again in a moment."),
            Self::Cancelled => ("CANCELLED", "Run it again."),
            Self::Unsupported => ("UNSUPPORTED", DOCTOR),
            Self::ReadOnly => {
                ("READ_ONLY", "Make the Hermes home and its files writable by this user.")
            }
            Self::DiskFull => ("DISK_FULL", "Free some space; writes resume by themselves."),
            Self::Io => ("IO", DOCTOR),
            Self::NotADatabase => ("NOT_A_DATABASE", REPAIR),
            Self::StoreDamaged => ("STORE_DAMAGED", REPAIR),
            Self::IndexDamaged => {
                ("INDEX_DAMAGED", "Run `hermesctl sessions repair`; transcripts are not affected.")
            }
            Self::OutcomeUnknown => {
                ("OUTCOME_UNKNOWN", "Run `hermesctl doctor`, then retry with the same request id.")
            }
            Self::Internal => ("INTERNAL", "Report this with the output of `hermesctl dump`."),
        }
    }
}

/// Messages never hold a command line or message content: callers classify them by phrase.
#[derive(Clone, Debug)]
pub struct Error {
    pub reason: Reason,
    pub message: String,
    /// SQLite's extended result code, when SQLite raised the error.
    pub sqlite_code: Option<i32>,
    remedy: Option<String>,
    name: Option<&'static str>,
}

impl Error {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), sqlite_code: None, remedy: None, name: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Reason::InvalidArgument, message)
    }

    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(Reason::Internal, cause.to_string())
    }

    pub fn cancelled() -> Self {
        Self::new(Reason::Cancelled, "the request was cancelled")
    }

    /// Replaces the reason's general remedy with a specific one.
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    /// Gives clients a more specific stable name than the reason's.
    pub fn named(mut self, name: &'static str) -> Self {
        self.name = Some(name);
        self
    }

    /// Says what was being done, in front of the message.
    pub fn context(mut self, what: impl fmt::Display) -> Self {
        self.message = format!("{what}: {}", self.message);
        self
    }

    pub fn name(&self) -> &'static str {
        self.name.unwrap_or(self.reason.name())
    }

    pub fn what_to_do(&self) -> &str {
        self.remedy.as_deref().unwrap_or(self.reason.facts().1)
    }

    /// The error that SQLite means by an extended result code.
    pub fn from_sqlite(code: i32, message: String) -> Self {
        let reason = match (code, ffi::Error::new(code.max(ffi::SQLITE_ERROR)).code) {
            (ffi::SQLITE_CORRUPT_VTAB, _) => Reason::IndexDamaged,
            (ffi::SQLITE_IOERR_FSYNC | ffi::SQLITE_IOERR_DIR_FSYNC, _) => Reason::OutcomeUnknown,
            (ffi::SQLITE_IOERR_SHMSIZE, _) | (_, ErrorCode::DiskFull) => Reason::DiskFull,
            (_, ErrorCode::DatabaseCorrupt) => Reason::StoreDamaged,
            (_, ErrorCode::NotADatabase) => Reason::NotADatabase,
            (_, ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Reason::Busy,
            (_, ErrorCode::OperationInterrupted) => Reason::Cancelled,
            (_, ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => Reason::ReadOnly,
            (_, ErrorCode::SystemIoFailure | ErrorCode::CannotOpen) => Reason::Io,
            (_, ErrorCode::TooBig) => Reason::TooLarge,
            (_, ErrorCode::ConstraintViolation) => Reason::Conflict,
            _ => Reason::Internal,
        };
        Self { sqlite_code: Some(code), ..Self::new(reason, message) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error {
            rusqlite::Error::SqliteFailure(cause, message) => Self::from_sqlite(
                cause.extended_code.get(),
                message.unwrap_or_else(|| cause.to_string()),
            ),
            rusqlite::Error::SqlInputError { error, msg, .. } => {
                Self::from_sqlite(error.extended_code.get(), msg)
            }
            other => Self::internal(other),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{PermissionDenied, QuotaExceeded, ReadOnlyFilesystem, StorageFull};
        match error.kind() {
            StorageFull | QuotaExceeded => Self::new(Reason::DiskFull, "the disk is full"),
            PermissionDenied | ReadOnlyFilesystem => Self::new(Reason::ReadOnly, error.to_string()),
            _ => Self::new(Reason::Io, error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(error)
    }
}

/// Names the file that a failed operation was about.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| error.into().context(path.display()))
    }
}
