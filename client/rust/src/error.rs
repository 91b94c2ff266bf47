//! Why a call failed, and what to do next.

use hermesd_proto::{ERROR_DOMAIN, REMEDY_KEY, VERSION};
use tonic::{Code, Status};
use tonic_types::StatusExt;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    /// Stable, such as `NOT_FOUND`. The client itself adds `UNREACHABLE`, `CONNECTION_LOST` and
    /// `DAEMON_TOO_OLD` to the daemon's reasons.
    pub reason: String,
    pub message: String,
    pub remedy: String,
}

impl Error {
    const UNREACHABLE: &str = "UNREACHABLE";
    const CONNECTION_LOST: &str = "CONNECTION_LOST";

    fn new(
        code: Code,
        reason: &str,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { code, reason: reason.to_owned(), message: message.into(), remedy: remedy.into() }
    }

    pub(crate) fn unreachable(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, Self::UNREACHABLE, message, remedy)
    }

    pub(crate) fn invalid(message: impl ToString) -> Self {
        Self::new(
            Code::InvalidArgument,
            "INVALID_ARGUMENT",
            message.to_string(),
            "Correct the request and try again.",
        )
    }

    /// Whether the daemon was not there, went away during the call, or is stopping.
    pub fn is_daemon_away(&self) -> bool {
        self.code == Code::Unavailable
    }

    /// Whether a write may have been carried out although no reply came.
    pub fn is_outcome_unknown(&self) -> bool {
        self.reason == Self::CONNECTION_LOST || self.reason == "OUTCOME_UNKNOWN"
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        let (code, message) = (status.code(), status.message());
        if let Some(mut info) =
            status.get_details_error_info().filter(|info| info.domain == ERROR_DOMAIN)
        {
            return Self::new(
                code,
                &info.reason,
                message,
                info.metadata.remove(REMEDY_KEY).unwrap_or_default(),
            );
        }
        let mut causes =
            std::iter::successors(std::error::Error::source(&status), |cause| cause.source());
        if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Self>()) {
            return own.clone();
        }
        match code {
            Code::Unimplemented => Self::new(
                code,
                "DAEMON_TOO_OLD",
                format!(
                    "the running daemon is older than this client ({VERSION}) and does not have this call"
                ),
                "Restart it with `hermesctl daemon restart`.",
            ),
            Code::OutOfRange => {
                Self::new(code, "TOO_LARGE", message, "Send or ask for less at a time.")
            }
            Code::DeadlineExceeded => {
                Self::new(code, "TIMEOUT", message, "Run `hermesctl doctor`.")
            }
            _ => Self::new(
                Code::Unavailable,
                Self::CONNECTION_LOST,
                format!("the connection to the daemon was lost ({message})"),
                "Run `hermesctl status`, and look whether a write landed before you repeat it.",
            ),
        }
    }
}
