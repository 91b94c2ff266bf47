//! A runner: one process of Hermes's Python that carries out the runs it is given, and exits.
//! `runner.py` is its program.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use rustix::fs::Mode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ledger::Ending;
use super::{Owner, Status};
use crate::cron::hermes::{Hermes, readable_within};
use crate::cron::jobs::python_json;
use crate::cron::time;
use crate::error::{At, Error, Reason, Result};

pub const RESULT_SUFFIX: &str = ".result";
const PROGRAM: &str = include_str!("runner.py");
/// `-c` puts the working folder on the import path. That is the Hermes home, where any `random.py`
/// would stand in for Python's own, and `cron/` for Hermes's package.
const BOOTSTRAP: &str = "import sys;sys.path[:]=filter(None,sys.path);import json;exec(json.loads(sys.stdin.readline()))";
const START_PATIENCE: Duration = Duration::from_secs(120);

/// What a runner needs from the daemon's environment where it does not inherit it.
const PASSED_ON: [&str; 6] =
    ["PATH", "PYTHONPATH", "LANG", "TZ", "HERMES_TIMEZONE", "HERMESD_SOCKET"];
/// What the service manager told the daemon, and would mislead Hermes.
const WITHHELD: [&str; 7] = [
    "NOTIFY_SOCKET",
    "LISTEN_FDS",
    "LISTEN_PID",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
    "INVOCATION_ID",
    "JOURNAL_STREAM",
];

/// The daemon's umask before it tightened it. A job's files should come out as they do in Hermes.
pub static USERS_UMASK: OnceLock<Mode> = OnceLock::new();

/// A process that has loaded Hermes and waits for its runs. Dropping it waits for it to exit.
pub struct Runner {
    child: Child,
    pub owner: Owner,
}

impl Runner {
    /// Starts a service of the user's systemd, which is outside the daemon's unit and its sandbox.
    pub fn start_as_service(hermes: &Hermes, home: &Path) -> Result<Self> {
        let mut command = Command::new("systemd-run");
        command.args([
            "--user",
            "--pipe",
            "--quiet",
            "--collect",
            "--same-dir",
            "--description=Hermes cron run",
        ]);
        let passed = PASSED_ON.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        for (name, value) in passed.chain([("HERMES_HOME", home.into())]) {
            let mut setting = std::ffi::OsString::from(format!("--setenv={name}="));
            setting.push(value);
            command.arg(setting);
        }
        // A system unit has no such variable, although its user may have a manager.
        if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
            command.env(
                "XDG_RUNTIME_DIR",
                format!("/run/user/{}", rustix::process::getuid().as_raw()),
            );
        }
        command.arg("--").arg(&hermes.python);
        Self::start_with(command, home)
    }

    pub fn start(hermes: &Hermes, home: &Path) -> Result<Self> {
        let mut command = Command::new(&hermes.python);
        command.envs(
            USERS_UMASK.get().map(|umask| ("HERMESD_UMASK", umask.as_raw_mode().to_string())),
        );
        Self::start_with(command, home)
    }

    fn start_with(mut command: Command, home: &Path) -> Result<Self> {
        command
            .args(["-c", BOOTSTRAP, "hermesd-cron-runner"])
            .env("HERMES_HOME", home)
            .current_dir(home);
        // Its own group, so that a signal meant for the daemon's does not end the run.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for name in WITHHELD {
            command.env_remove(name);
        }
        let program = PathBuf::from(command.get_program());
        let mut child = command.spawn().at(&program)?;
        if let Some(pid) = handshake(&mut child) {
            return Ok(Self {
                child,
                owner: Owner::new(&uuid::Uuid::new_v4().simple().to_string(), pid),
            });
        }
        _ = child.kill();
        _ = child.wait();
        let mut said = [0; 2000];
        let stderr = child.stderr.as_mut().filter(|stderr| readable_within(stderr, Duration::ZERO));
        let length = stderr.and_then(|stderr| stderr.read(&mut said).ok()).unwrap_or(0);
        let said = String::from_utf8_lossy(&said[..length]);
        let why = said.lines().next_back().unwrap_or("it gave no answer");
        Err(Error::new(Reason::Io, format!("{} failed: {why}", program.display())))
    }

    pub fn send(&mut self, jobs: &[Value], results: &Path) {
        let orders = json!({"process_id": self.owner.name, "results": results.to_string_lossy(), "jobs": jobs});
        if let Some(stdin) = &mut self.child.stdin {
            // If it has died, its runs end as unknown like those of any dead owner.
            _ = stdin.write_all(format!("{orders}\n").as_bytes());
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        // Waiting closes its input, which ends a runner that was given nothing.
        _ = self.child.wait();
    }
}

/// Sends the program and reads the pid, which under `systemd-run` is not the child's.
fn handshake(child: &mut Child) -> Option<u32> {
    child.stdin.as_mut()?.write_all(format!("{}\n", Value::from(PROGRAM)).as_bytes()).ok()?;
    let mut stdout = BufReader::new(child.stdout.as_mut()?.take(4096));
    // A site customisation may print before the program starts.
    loop {
        let mut line = String::new();
        let ready = !stdout.buffer().is_empty()
            || readable_within(stdout.get_ref().get_ref(), START_PATIENCE);
        if !ready || stdout.read_line(&mut line).ok()? == 0 {
            return None;
        }
        if let Ok(pid) = line.trim().parse() {
            return Some(pid);
        }
    }
}

/// A result that a runner left.
pub struct Report {
    pub path: PathBuf,
    pub ending: Ending,
    pub delivery_error: Option<String>,
}

/// The results waiting in `folder`. One that cannot be read is as good as none: its run ends as unknown.
pub fn reports(folder: &Path) -> Vec<Report> {
    #[derive(Deserialize)]
    struct Written {
        process_id: String,
        started_at: f64,
        finished_at: f64,
        error: Option<String>,
        delivery_error: Option<String>,
    }
    let report = |path: PathBuf| {
        let written =
            Written::deserialize(python_json(&fs::read_to_string(&path).ok()?).ok()?).ok()?;
        let ending = Ending {
            run_id: path.file_stem()?.to_str()?.to_owned(),
            owner: written.process_id,
            status: if written.error.is_some() { Status::Failed } else { Status::Completed },
            error: written.error.unwrap_or_default(),
            started_at: time::from_unix(written.started_at),
            finished_at: time::from_unix(written.finished_at)?,
        };
        Some(Report { path, ending, delivery_error: written.delivery_error })
    };
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| path.to_string_lossy().ends_with(RESULT_SUFFIX))
        .filter_map(report)
        .collect()
}
