//! The two ways in which findings leave the daemon: the user's command, and Hermes's own delivery.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use base::findings::Finding;
use base::{Error, Reason, Result, child};

use super::Alerts;

const DELIVER: &str = include_str!("deliver.py");

/// A command or a delivery that takes longer is ended.
const PATIENCE: Duration = Duration::from_secs(120);

/// One message names this many findings and counts the rest. With the next limit it fits a pipe.
const FINDINGS_IN_A_MESSAGE: usize = 6;
const BYTES_IN_A_FIELD: usize = 1000;

#[derive(Clone, Copy)]
pub enum Channel<'a> {
    Command(&'a str),
    Deliver { target: &'a str, profile: &'a str },
}

impl Channel<'_> {
    /// The setting that asks for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Command(_) => "command",
            Self::Deliver { .. } => "deliver",
        }
    }

    /// Sends the first of `findings`, or more of them, and returns how many.
    pub fn send(self, alerts: &Alerts, findings: &[Finding]) -> Result<usize> {
        match (self, findings) {
            (_, []) => Ok(0),
            (Self::Command(line), [finding, ..]) => {
                run(alerts, shell(alerts, line, finding), &describe(finding)).map(|()| 1)
            }
            (Self::Deliver { target, profile }, _) => {
                let home = alerts.profiles.get(profile)?.home.clone();
                let hermes = alerts.cron.hermes().ok_or_else(|| {
                    Error::new(Reason::NotFound, "no Hermes was found to send it")
                })?;
                let mut command = hermes.command(&home, DELIVER);
                command.arg(target);
                run(alerts, command, &summarise(findings)).map(|()| findings.len())
            }
        }
    }
}

/// The finding travels in variables, so that no text of it is ever read by the shell as code.
fn shell(alerts: &Alerts, line: &str, finding: &Finding) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).current_dir(alerts.services.root.path()).process_group(0);
    command.env("HERMES_HOME", alerts.services.root.path());
    for (name, value) in [
        ("ID", finding.id),
        ("SEVERITY", finding.severity.word()),
        ("PROFILE", &finding.profile),
        ("SUBJECT", &finding.subject),
        ("MESSAGE", &finding.message),
        ("REMEDY", &finding.remedy),
    ] {
        command.env(format!("HERMESD_FINDING_{name}"), one_line(value));
    }
    command
}

fn describe(Finding { id, severity, profile, message, remedy, .. }: &Finding) -> String {
    let place = if profile.is_empty() { String::new() } else { format!(" in profile {profile}") };
    let (message, remedy) = (one_line(message), one_line(remedy));
    let text = format!("hermesd {} [{id}]{place}: {message}\n{remedy}", severity.word());
    format!("{}\n", text.trim_end())
}

fn summarise(findings: &[Finding]) -> String {
    let (named, rest) = findings.split_at(findings.len().min(FINDINGS_IN_A_MESSAGE));
    let more =
        (!rest.is_empty()).then(|| format!("And {} more: run `hermesctl status`.", rest.len()));
    named.iter().map(describe).chain(more).collect::<Vec<_>>().join("\n")
}

/// A finding can quote a job's name or error, which must not pass for a line of its own.
fn one_line(text: &str) -> String {
    text[..text.floor_char_boundary(BYTES_IN_A_FIELD)].replace(char::is_control, " ")
}

fn run(alerts: &Alerts, mut command: Command, input: &str) -> Result<()> {
    let child::Output { status, stderr, .. } =
        child::run(&mut command, input, PATIENCE, &alerts.services.shutdown)?;
    if status.success() {
        return Ok(());
    }
    let why = child::last_line(&stderr).map(one_line);
    Err(Error::new(Reason::Io, why.map_or(status.to_string(), |why| format!("{why} ({status})"))))
}
