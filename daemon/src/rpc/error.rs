//! The one place where errors become gRPC statuses.

use std::collections::HashMap;

use base::{Error, Reason};
use hermesd_proto::{ERROR_DOMAIN, REMEDY_KEY};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

/// A status travels in headers, which clients cap at 8 KiB, escaped and with a copy in its details.
const MAX_MESSAGE_BYTES: usize = 1000;

pub fn to_status(error: Error) -> Status {
    let code = match error.reason {
        Reason::InvalidArgument | Reason::Ambiguous => Code::InvalidArgument,
        Reason::NotFound | Reason::ProfileNotFound => Code::NotFound,
        Reason::AlreadyExists => Code::AlreadyExists,
        Reason::Conflict | Reason::ReadOnly | Reason::Unsupported => Code::FailedPrecondition,
        Reason::TooLarge | Reason::DiskFull => Code::ResourceExhausted,
        Reason::Busy => Code::Aborted,
        Reason::Unavailable => Code::Unavailable,
        Reason::Cancelled => Code::Cancelled,
        Reason::NotADatabase | Reason::StoreDamaged | Reason::IndexDamaged => Code::DataLoss,
        Reason::OutcomeUnknown => Code::Unknown,
        Reason::Io | Reason::Internal => Code::Internal,
    };
    let metadata = HashMap::from([(REMEDY_KEY.to_owned(), shorten(error.what_to_do()))]);
    let details = ErrorDetails::with_error_info(error.name(), ERROR_DOMAIN, metadata);
    Status::with_error_details(code, shorten(&error.message), details)
}

fn shorten(text: &str) -> String {
    let end = text.floor_char_boundary(MAX_MESSAGE_BYTES);
    if end == text.len() { text.to_owned() } else { format!("{}…", &text[..end]) }
}
