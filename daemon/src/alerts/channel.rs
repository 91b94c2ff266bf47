//! The two ways in which findings leave the daemon: the user's command, and Hermes's own delivery.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use base::findings::Finding;
use base::{Error, Reason, Result, sys, wakeup};
use rustix::process::{Pid, Signal, kill_process_group};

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
    for name in sys::service::PRIVATE_VARIABLES {
        command.env_remove(name);
    }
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

/// Runs a command that leads its own process group, with `input` on its standard input.
fn run(alerts: &Alerts, mut command: Command, input: &str) -> Result<()> {
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    // A command need not read it.
    _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let (stderr, (said, last_words)) = (child.stderr.take(), mpsc::sync_channel(1));
    _ = wakeup::spawn("alert", move || _ = said.send(stderr.and_then(last_line)));

    let status = wait(alerts, &mut child).inspect_err(|_| {
        _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        _ = child.wait();
    })?;
    if status.success() {
        return Ok(());
    }
    // A process that it left behind may keep the pipe open.
    let why = last_words.recv_timeout(Duration::from_secs(1)).ok().flatten();
    Err(Error::new(Reason::Io, why.map_or(status.to_string(), |why| format!("{why} ({status})"))))
}

fn wait(alerts: &Alerts, child: &mut Child) -> Result<ExitStatus> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match child.try_wait()? {
            Some(status) => return Ok(status),
            None if alerts.services.shutdown.is_cancelled() => return Err(Error::cancelled()),
            None if Instant::now() >= deadline => {
                let message = format!("it had not ended after {} s", PATIENCE.as_secs());
                return Err(Error::new(Reason::Io, message));
            }
            None => thread::sleep(Duration::from_millis(20)),
        }
    }
}

/// The last line with text, among the first 16 MiB.
fn last_line(pipe: impl Read) -> Option<String> {
    let lines = BufReader::new(pipe.take(16 << 20)).split(b'\n').map_while(Result::ok);
    let line = lines.filter(|line| !line.trim_ascii().is_empty()).last()?;
    Some(one_line(&String::from_utf8_lossy(&line)))
}
