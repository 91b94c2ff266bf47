//! What setup or uninstall did: said step by step, or as one JSON object at the end.

use std::{
    io::{self, Write},
    process::Stdio,
};

use anyhow::{Context, Result};
use hermesd_proto::layout::Root;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{dormant, processes::Process};
use crate::{
    exit,
    output::{self, plain, say},
};

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    /// `changed`, `unchanged`, or for a dry run `planned`.
    status: String,
    root: String,
    pub service: Option<String>,
    /// The interpreters that have the bridge.
    pub pythons: Vec<String>,
    steps: Vec<String>,
    warnings: Vec<String>,
    /// The Hermes processes to restart.
    pub restart: Vec<Process>,
    /// The cron jobs that the daemon wakes, or leaves to rest.
    pub cron_jobs: Vec<dormant::Job>,
    #[serde(skip)]
    pub dry_run: bool,
    #[serde(skip)]
    json: bool,
    /// Another hermesctl has said the closing words.
    #[serde(skip)]
    closed: bool,
}

/// The closing words of a command.
pub struct Closing {
    changed: &'static str,
    unchanged: &'static str,
    restart: &'static str,
}

impl Report {
    pub const SETUP: Closing = Closing {
        changed: "hermesd is set up.",
        unchanged: "hermesd is set up already; nothing needed changing.",
        restart: "These Hermes processes started without the bridge. Restart them, or they may be unable to save:",
    };
    pub const BRIDGE: Closing =
        Closing { changed: "Done.", unchanged: "Nothing needed changing.", ..Self::SETUP };
    pub const UNINSTALL: Closing = Closing {
        changed: "Hermes writes its own files again. Every session and every backup stays.",
        unchanged: "hermesd is not set up for this home; nothing needed changing.",
        restart: "These Hermes processes still look for the daemon. Restart them, or they cannot save:",
    };

    pub fn new(root: &Root, dry_run: bool, json: bool) -> Self {
        let status = if dry_run { "planned" } else { "unchanged" }.to_owned();
        Self { status, root: root.path().display().to_string(), dry_run, json, ..Self::default() }
    }

    /// Whether to carry an action out. A dry run only names it.
    pub fn intends(&mut self, action: impl AsRef<str>) -> bool {
        if self.dry_run {
            self.note(format!("Would {}", action.as_ref()));
        }
        !self.dry_run
    }

    pub fn did(&mut self, change: impl Into<String>) {
        self.status = "changed".to_owned();
        self.note(change);
    }

    /// A closed pipe must not end the work halfway.
    pub fn note(&mut self, line: impl Into<String>) {
        let line = line.into();
        if !self.json {
            _ = writeln!(io::stdout(), "{}", plain(&line));
        }
        self.steps.push(line);
    }

    pub fn warn(&mut self, line: String) {
        if !self.json {
            output::warn(&line);
        }
        self.warnings.push(line);
    }

    /// Leaves the rest of the work to another hermesctl, which reports its own failure.
    pub async fn delegate(&mut self, mut command: Command) -> Result<()> {
        command.args(self.dry_run.then_some("--dry-run")).args(self.json.then_some("--json"));
        let child =
            command.stdout(if self.json { Stdio::piped() } else { Stdio::inherit() }).spawn();
        let output = child
            .context("the home's owner cannot run this hermesctl; install it for all users")?
            .wait_with_output()
            .await?;
        if !output.status.success() {
            return Err(exit::quietly(output.status.code().map_or(1, |code| code as u8)));
        }
        self.closed = true;
        if self.json {
            let rest: Self = serde_json::from_slice(&output.stdout)?;
            if self.status == "unchanged" {
                self.status = rest.status;
            }
            self.steps.extend(rest.steps);
            self.warnings.extend(rest.warnings);
            self.cron_jobs = rest.cron_jobs;
            (self.service, self.pythons, self.restart) = (rest.service, rest.pythons, rest.restart);
        }
        Ok(())
    }

    pub fn finish(self, closing: Closing) -> Result<()> {
        if self.json {
            return output::json(&self);
        }
        if self.closed {
            return Ok(());
        }
        match self.status.as_str() {
            "planned" => say!("This was a dry run; nothing was changed."),
            "changed" => say!("{}", closing.changed),
            _ => say!("{}", closing.unchanged),
        }
        if !self.restart.is_empty() {
            say!(
                "\n{}",
                if self.dry_run {
                    "These Hermes processes would need a restart:"
                } else {
                    closing.restart
                }
            );
            for process in &self.restart {
                say!("  pid {}  {}", process.pid, plain(&process.command));
            }
        }
        Ok(())
    }
}
