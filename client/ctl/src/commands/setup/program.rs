//! Finds and runs other programs.

use std::{env, fs, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use hermesd_proto::launcher::{is_executable, on_path};
use tokio::process::Command;

use crate::exit;

/// Above the time that a service manager gives the daemon to stop.
const TIME_LIMIT: Duration = Duration::from_secs(150);

/// Runs a command to its end and returns what it printed. A failure carries its complaint.
pub async fn output(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let outcome = tokio::time::timeout(TIME_LIMIT, output_unhurried(command)).await;
    outcome.with_context(|| format!("{name} did not finish within {} s", TIME_LIMIT.as_secs()))?
}

/// For work whose length goes with the size of a store.
pub async fn output_unhurried(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = output.with_context(|| format!("cannot run {name}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        // Of a Python traceback, only the exception.
        let lines = complaint
            .lines()
            .filter(|line| !line.starts_with([' ', '\t']) && !line.starts_with("Traceback"));
        let complaint = lines.collect::<Vec<_>>().join(" ");
        bail!(
            "{name} failed: {}",
            if complaint.is_empty() { output.status.to_string() } else { complaint }
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The two programs, by paths that a service definition can keep.
pub struct Programs {
    pub hermesd: PathBuf,
    pub hermesctl: PathBuf,
}

impl Programs {
    pub async fn find() -> Result<Self> {
        let hermesd = hermesd().ok_or_else(|| {
            exit::failed(
                "hermesd is neither beside hermesctl nor on PATH",
                "Install both programs into one folder.",
            )
        })?;
        let version = output(Command::new(&hermesd).arg("--version")).await?;
        let (version, own) =
            (version.trim().trim_start_matches("hermesd "), env!("CARGO_PKG_VERSION"));
        if version != own {
            let message =
                format!("{} is version {version}, but hermesctl is {own}", hermesd.display());
            return Err(exit::failed(message, "Install both programs from one release."));
        }
        Ok(Self { hermesd, hermesctl: lasting(hermesctl()?) })
    }
}

pub fn hermesctl() -> Result<PathBuf> {
    env::current_exe().and_then(fs::canonicalize).context("cannot tell where hermesctl is")
}

pub fn hermesd() -> Option<PathBuf> {
    let beside = hermesctl().ok()?.with_file_name("hermesd");
    [beside].into_iter().chain(on_path("hermesd")).find(|path| is_executable(path)).map(lasting)
}

/// Homebrew and Nix keep a program in a folder that goes with its version, and a link on `PATH`.
fn lasting(program: PathBuf) -> PathBuf {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let leads_here = |link: &PathBuf| {
        link.is_symlink() && link.canonicalize().is_ok_and(|target| target == program)
    };
    on_path(&name).into_iter().find(leads_here).unwrap_or(program)
}
