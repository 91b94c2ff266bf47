//! A runner: one process of Hermes's Python that carries out the runs it is given, and exits.
//! `runner.py` is its program.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base::child::{last_line, read_available, readable_within};
use base::{At, Error, Reason, Result, environment, sys};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ledger::Ending;
use super::{Owner, Status};
use crate::hermes::Hermes;
use crate::jobs::python_json;
use crate::time;

const RESULT_SUFFIX: &str = ".result";
const PROGRAM: &str = include_str!("runner.py");
/// Reads a command and its environment, and becomes it. On `systemd-run`'s own command line,
/// every user could read the variables.
const RELAY: &str = "import json,os,sys;a,e=json.loads(sys.stdin.buffer.raw.readline());os.execve(a[0],a,os.environ|e)";
/// What a runner's answers start with. Hermes and site customisations print too.
const ANSWER: &str = "hermesd-runner: ";
const START_PATIENCE: Duration = Duration::from_secs(120);

/// Why runs cannot start, and what the user can do about it.
#[derive(Clone, Debug, Deserialize)]
pub struct Refusal {
    pub cause: String,
    pub remedy: String,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let remedy = "Check that `hermes --version` works, then run `hermesctl setup`.";
        Self { cause: error.message, remedy: remedy.into() }
    }
}

/// A process that has loaded Hermes and waits for its runs. Dropping it waits for it to exit.
pub struct Runner {
    child: Child,
    pub owner: Owner,
}

impl Runner {
    /// Starts a service of the user's systemd, which is outside the daemon's unit and its sandbox.
    pub fn start_as_service(hermes: &Hermes, home: &Path) -> Result<Self> {
        let runner = runner_command(hermes, home);
        let words = [runner.get_program()].into_iter().chain(runner.get_args());
        let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
        let variables: BTreeMap<_, _> = runner
            .get_envs()
            .filter_map(|(name, value)| Some((name.to_str()?, value?.to_string_lossy())))
            .collect();

        let mut command = Command::new("systemd-run");
        command
            .args(["--user", "--pipe", "--quiet", "--collect", "--same-dir"])
            .args(["--description=Hermes cron run", "--"])
            .arg(&hermes.python)
            .args(["-I", "-S", "-c", RELAY])
            .current_dir(home)
            .process_group(0);
        for name in sys::service::PRIVATE_VARIABLES {
            command.env_remove(name);
        }
        // A system unit has no such variable, although its user may have a manager.
        if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
            command.env("XDG_RUNTIME_DIR", environment::runtime_folder());
        }
        Self::start_with(command, &format!("{}\n", json!([words, variables])))
    }

    pub fn start(hermes: &Hermes, home: &Path) -> Result<Self> {
        Self::start_with(runner_command(hermes, home), "")
    }

    fn start_with(mut command: Command, input: &str) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let program = PathBuf::from(command.get_program());
        let mut child = command.spawn().at(&program)?;
        // Under `systemd-run` the pid is not the child's.
        let pid = ask(&mut child, input).map_err(|why| {
            Error::new(Reason::Io, format!("{} failed: {why}", program.display()))
        })?;
        Ok(Self { child, owner: Owner::new(&uuid::Uuid::new_v4().simple().to_string(), pid) })
    }

    /// Has the runner load what an agent needs. After a refusal it can still run scripts.
    pub fn prepare_for_agents(&mut self) -> Result<Option<Refusal>> {
        ask(&mut self.child, "agents\n").map_err(|why| {
            Error::new(Reason::Io, format!("Hermes ended while its agent was loaded: {why}"))
        })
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

fn runner_command(hermes: &Hermes, home: &Path) -> Command {
    let mut command = hermes.command(home, PROGRAM);
    command.arg("hermesd-cron-runner");
    command
}

/// Sends `input` and reads the answer. If there is none, ends the child and returns the last
/// line of its standard error.
fn ask<T: DeserializeOwned>(child: &mut Child, input: &str) -> std::result::Result<T, String> {
    let mut exchange = || {
        child.stdin.as_mut()?.write_all(input.as_bytes()).ok()?;
        // The runner says nothing after an answer, so nothing is lost with this buffer.
        let mut stdout = BufReader::new(child.stdout.as_mut()?);
        let deadline = Instant::now() + START_PATIENCE;
        loop {
            let (mut line, left) = (Vec::new(), deadline.checked_duration_since(Instant::now())?);
            let ready = !stdout.buffer().is_empty() || readable_within(stdout.get_ref(), left);
            if !ready || stdout.read_until(b'\n', &mut line).ok()? == 0 {
                return None;
            }
            if let Some(answer) = line.strip_prefix(ANSWER.as_bytes()) {
                return serde_json::from_slice(answer).ok();
            }
        }
    };
    exchange().ok_or_else(|| {
        _ = child.kill();
        _ = child.wait();
        let mut stderr = Vec::new();
        read_available(&mut child.stderr, &mut stderr);
        let stderr = String::from_utf8_lossy(&stderr);
        last_line(&stderr).unwrap_or("it gave no answer").chars().take(1000).collect()
    })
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
