//! Checks the `hermes` that the user would start. Only this process has that user's `PATH`.

use std::{os::unix::fs::MetadataExt, path::Path, process::Stdio, time::Duration};

use hermesd_client::v1;
use hermesd_proto::{launcher, layout::Root};
use tokio::process::Command;

use super::offline::finding;
use crate::output::shell_word;

/// With this variable set, the bridge answers and ends the process as soon as it is loaded.
const VARIABLE: &str = "HERMESD_CHECK";
const ANSWER: &str = "hermesd-check: ";
const PATIENCE: Duration = Duration::from_secs(60);

/// The interpreter behind it.
pub fn python() -> Option<String> {
    launcher::interpreter(launcher::on_path("hermes").first()?)?.to_str().map(str::to_owned)
}

pub async fn examine(root: &Root, diagnosis: &mut v1::Diagnosis) {
    let uid = rustix::process::geteuid().as_raw();
    let is_own = root.path().metadata().is_ok_and(|folder| folder.uid() == uid);
    let summary = match launcher::on_path("hermes").first() {
        None => "none on PATH".to_owned(),
        // It would run that user's plugins, and leave files that the user cannot write.
        Some(_) if !is_own => "not started: the home is another user's".to_owned(),
        Some(_) if !root.is_set_up() && root.owner().is_none() => return,
        Some(hermes) => match start(hermes, root, &diagnosis.profile).await {
            Ok(Some(python)) => format!("{} is bridged ({python})", hermes.display()),
            Ok(None) => format!("{} is another program of that name", hermes.display()),
            Err(cause) => {
                let message = format!(
                    "{}, the `hermes` on PATH, would start without the bridge: {cause}",
                    hermes.display()
                );
                let remedy = format!("Run `hermesctl setup --python {}`.", shell_word(hermes));
                diagnosis.findings.push(finding(
                    "hermes_unbridged",
                    v1::Severity::Error,
                    message,
                    &remedy,
                ));
                diagnosis.healthy = false;
                format!("{} is not bridged", hermes.display())
            }
        },
    };
    let place = diagnosis.checks.iter().position(|check| check.topic == "bridge");
    let check = v1::DoctorCheck { topic: "hermes".to_owned(), summary };
    diagnosis.checks.insert(place.unwrap_or(diagnosis.checks.len()), check);
}

/// Returns the Python that loaded the bridge, or why none did. `None` if it is not Hermes Agent.
async fn start(hermes: &Path, root: &Root, profile: &str) -> Result<Option<String>, String> {
    let mut command = Command::new(hermes);
    // Unlike `--version`, this goes through all of Hermes's start. It opens no database.
    command.args(["-p", profile, "sessions", "--help"]);
    command.env("HERMES_HOME", root.path()).env(VARIABLE, "1");
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = (tokio::time::timeout(PATIENCE, output).await)
        .map_err(|_| format!("it did not answer within {} s", PATIENCE.as_secs()))?
        .map_err(|error| format!("it cannot be run ({error})"))?;
    let (printed, complaint) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    match printed.lines().filter_map(|line| line.strip_prefix(ANSWER)).next_back() {
        Some(answer) => answer
            .strip_prefix("bridged ")
            .map(|python| Some(python.to_owned()))
            .ok_or(answer.to_owned()),
        // A compiled program may be a shim for Hermes, but then Hermes's help or Python's error shows.
        None if !launcher::is_script(hermes)
            && !printed.contains("hermes sessions")
            && !complaint.contains("Traceback") =>
        {
            Ok(None)
        }
        None if output.status.success() => Err("it does not run the loader in the home".to_owned()),
        None => {
            Err(format!("it fails to start ({})", complaint.lines().last().unwrap_or_default()))
        }
    }
}
