//! Finds and runs other programs.

use std::{env, fs, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use hermesd_proto::launcher::{is_executable, on_path};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::exit;

/// Above the time that a service manager gives the daemon to stop.
const TIME_LIMIT: Duration = Duration::from_secs(150);

/// Runs a command to its end and returns what it printed. A failure carries its complaint.
pub async fn output(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let mut printed = String::new();
    let outcome = tokio::time::timeout(TIME_LIMIT, follow(command, |line| printed += line)).await;
    outcome
        .with_context(|| format!("{name} did not finish within {} s", TIME_LIMIT.as_secs()))??;
    Ok(printed)
}

/// Runs a command with no time limit, and passes on each line that it prints, with its line break.
pub async fn follow(command: &mut Command, mut take: impl FnMut(&str)) -> Result<()> {
    let name = command.as_std().get_program().display().to_string();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().with_context(|| format!("cannot run {name}"))?;
    let mut stdout = BufReader::new(child.stdout.take().context("no pipe to read")?);
    let reading = async {
        let mut line = Vec::new();
        while stdout.read_until(b'\n', &mut line).await? > 0 {
            take(&String::from_utf8_lossy(&line));
            line.clear();
        }
        Ok(())
    };
    let ((), output) = tokio::try_join!(reading, child.wait_with_output())?;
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
    Ok(())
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
