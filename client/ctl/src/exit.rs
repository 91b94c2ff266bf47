//! How a failure is told to the user, and the exit status that goes with it.

use std::{fmt, io, io::Write, process::ExitCode};

use clap::error::ErrorKind;
use serde_json::json;

use crate::{context::Context, output};

const FAILED: u8 = 1;
const USAGE: u8 = 2;
const UNREACHABLE: u8 = 3;

/// A failure found by hermesctl itself. Errors from the daemon need no wrapping.
#[derive(Debug)]
pub struct Failure {
    status: u8,
    message: String,
    remedy: String,
}

pub fn failed(message: impl Into<String>, remedy: impl Into<String>) -> anyhow::Error {
    Failure { status: FAILED, message: message.into(), remedy: remedy.into() }.into()
}

pub fn usage(message: impl Into<String>, remedy: impl Into<String>) -> anyhow::Error {
    Failure { status: USAGE, message: message.into(), remedy: remedy.into() }.into()
}

/// The parser's complaint is its first paragraph. Tips and the usage follow.
pub fn from_clap(error: &clap::Error) -> anyhow::Error {
    let text = error.to_string();
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return usage("a command is missing", text.trim_end());
    }
    let (complaint, rest) = text.split_once("\n\n").unwrap_or((&text, ""));
    let words: Vec<_> = complaint.trim_start_matches("error:").split_whitespace().collect();
    usage(words.join(" "), rest.trim())
}

/// Ends with this status and prints nothing more, for a command that has given its own verdict.
pub fn quietly(status: u8) -> anyhow::Error {
    Failure { status, message: String::new(), remedy: String::new() }.into()
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

pub fn report(error: &anyhow::Error, json: bool, context: Option<&Context>) -> ExitCode {
    let mut said = Vec::new();
    let (mut status, mut reason, mut remedy) =
        (FAILED, "FAILED".to_owned(), "Correct that and run the command again.".to_owned());
    for cause in error.chain() {
        let io_kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        if io_kind.or_else(|| cause.downcast_ref::<serde_json::Error>()?.io_error_kind())
            == Some(io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let from_daemon = cause
            .downcast_ref::<tonic::Status>()
            .map(|status| hermesd_client::Error::from(status.clone()));
        if let Some(error) = from_daemon.or_else(|| cause.downcast_ref().cloned()) {
            status = if error.is_daemon_away() { UNREACHABLE } else { FAILED };
            (reason, remedy) = (error.reason, error.remedy);
            said.push(error.message);
            break;
        }
        if let Some(failure) = cause.downcast_ref::<Failure>() {
            (status, remedy) = (failure.status, failure.remedy.clone());
            if status == USAGE {
                reason = "USAGE".to_owned();
            }
        }
        said.push(cause.to_string());
    }
    let message = said.join(": ");
    if !message.is_empty() {
        let remedy = context.map(|context| context.aim(&remedy)).unwrap_or(remedy);
        let text = match json {
            true => output::plain_json(
                &json!({ "error": { "reason": reason, "message": message, "remedy": remedy } })
                    .to_string(),
            ),
            false => format!(
                "hermesctl: {}\n{}",
                output::plain_lines(&message),
                output::plain_lines(&remedy)
            ),
        };
        _ = writeln!(io::stderr(), "{}", text.trim_end());
    }
    ExitCode::from(status)
}
