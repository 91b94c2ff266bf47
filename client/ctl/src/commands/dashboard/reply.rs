//! The forms that an HTTP response takes.

use std::io;

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    Response, StatusCode,
    body::Frame,
    header::{CONTENT_TYPE, HeaderValue},
};
use serde_json::{Value, json};
use tonic::Code;

pub type Reply = Response<UnsyncBoxBody<Bytes, io::Error>>;

pub fn whole(status: StatusCode, content_type: &'static str, content: impl Into<Bytes>) -> Reply {
    let mut reply = Reply::new(Full::new(content.into()).map_err(io::Error::other).boxed_unsync());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

/// An error in `pieces` breaks the connection, so that a part cannot pass for the whole.
pub fn streamed(
    content_type: &'static str,
    pieces: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Reply {
    whole(StatusCode::OK, content_type, "")
        .map(|_| StreamBody::new(pieces.map_ok(Frame::data)).boxed_unsync())
}

/// A request that failed, in the form that the page shows.
pub struct Failure {
    status: StatusCode,
    reason: String,
    message: String,
    remedy: String,
}

impl Failure {
    /// The reason is the status's name, such as `UNAUTHORIZED`.
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        let reason = status.canonical_reason().unwrap_or_default().to_uppercase().replace(' ', "_");
        Self { status, reason, message: message.to_string(), remedy: String::new() }
    }

    pub fn to_json(&self) -> Value {
        json!({ "failure": { "reason": self.reason, "message": self.message, "remedy": self.remedy } })
    }

    pub fn into_reply(self) -> Reply {
        whole(self.status, "application/json", self.to_json().to_string())
    }
}

impl From<hermesd_client::Error> for Failure {
    fn from(error: hermesd_client::Error) -> Self {
        let status = match error.code {
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::AlreadyExists | Code::FailedPrecondition | Code::Aborted => StatusCode::CONFLICT,
            _ => StatusCode::BAD_GATEWAY,
        };
        let reason = if error.is_daemon_away() { "DAEMON_AWAY".to_owned() } else { error.reason };
        Self { status, reason, message: error.message, remedy: error.remedy }
    }
}
