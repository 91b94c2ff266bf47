//! Names the running Hermes processes of a root. Python loads the bridge only when it starts.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use hermesd_proto::{
    environments::Environment,
    invocation::{Invocation, is_hermes},
    launcher::is_python,
    layout::{self, Root},
};
use serde::{Deserialize, Serialize};

const COMMANDS: [&str; 4] = ["hermes", "hermes-agent", "hermes-acp", "run_agent.py"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    /// Without its options, which can hold prompts and keys.
    pub command: String,
}

struct Listed {
    pid: u32,
    started: SystemTime,
    invocation: Invocation,
    /// The Hermes home that its environment names, where the system tells.
    home: Option<PathBuf>,
}

/// The Hermes processes of user `uid` that started before `before`.
pub fn running(
    root: &Root,
    uid: u32,
    environments: &[Environment],
    before: SystemTime,
) -> Vec<Process> {
    let in_root = |home: &PathBuf| layout::resolve(home).is_ok_and(|home| Root::of(&home) == *root);
    let in_venv = |program: &Path| {
        let mut folders = environments.iter().filter_map(|environment| environment.python.parent());
        folders
            .any(|bin| bin.with_file_name("pyvenv.cfg").exists() && program.parent() == Some(bin))
    };
    let ours = list(uid).into_iter().filter(|process| {
        let is_hermes = may_be_hermes(&process.invocation)
            || process.invocation.arguments.first().is_some_and(|first| in_venv(first.as_ref()));
        is_hermes && process.started < before && process.home.as_ref().is_none_or(in_root)
    });
    ours.map(|process| Process {
        pid: process.pid,
        command: summary(&process.invocation.arguments),
    })
    .collect()
}

fn is_command(word: &str) -> bool {
    COMMANDS.iter().any(|command| Path::new(word).ends_with(command))
}

/// Wider than the fence's test: it takes in a command whose file is gone, and code that uses Hermes.
fn may_be_hermes(invocation: &Invocation) -> bool {
    let Some((program, rest)) = invocation.arguments.split_first() else { return false };
    // The script, the module or the code is the first word that is not an option.
    let subject = rest.iter().find(|word| !word.starts_with('-'));
    let names_hermes = |word: &String| {
        is_command(word) || word.contains("hermes_cli") || word.contains("hermes_state")
    };
    is_hermes(invocation)
        || is_command(program)
        || is_python(program.as_ref()) && subject.is_some_and(names_hermes)
}

fn summary(arguments: &[String]) -> String {
    let is_subcommand = |word: &&String| {
        word.starts_with(char::is_alphabetic)
            && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    };
    let subject =
        arguments.iter().position(|word| !word.starts_with('-') && !is_python(word.as_ref()));
    let (name, rest) = match subject.map(|index| (&arguments[index], &arguments[index + 1..])) {
        Some((word, rest)) if is_command(word) || word.contains("hermes_cli") => {
            ("hermes".to_owned(), rest)
        }
        Some((word, _)) if !word.contains(char::is_whitespace) => {
            (format!("python {word}"), &[][..])
        }
        _ => ("python".to_owned(), &[][..]),
    };
    rest.iter().take(2).take_while(is_subcommand).fold(name, |line, word| line + " " + word)
}

#[cfg(target_os = "linux")]
fn list(uid: u32) -> Vec<Listed> {
    use std::{ffi::OsStr, time::Duration};

    let since_boot = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    let boot = SystemTime::now() - Duration::try_from(since_boot).unwrap_or_default();
    let processes = procfs::process::all_processes().into_iter().flatten().flatten();
    let listed = processes
        .filter(|process| process.uid().is_ok_and(|owner| owner == uid))
        .filter_map(|process| {
            let variables = process.environ().unwrap_or_default();
            let path = |name| {
                variables.get(OsStr::new(name)).filter(|value| !value.is_empty()).map(PathBuf::from)
            };
            Some(Listed {
                pid: process.pid.try_into().ok()?,
                started: boot
                    + Duration::from_millis(
                        process.stat().ok()?.starttime * 1000 / procfs::ticks_per_second(),
                    ),
                invocation: Invocation {
                    program: process.exe().unwrap_or_default(),
                    arguments: process.cmdline().ok()?,
                    folder: process.cwd().unwrap_or_default(),
                },
                home: path("HERMES_HOME")
                    .or_else(|| Some(path("HOME")?.join(".hermes")))
                    .filter(|home| home.is_absolute()),
            })
        });
    listed.collect()
}

#[cfg(not(target_os = "linux"))]
fn list(uid: u32) -> Vec<Listed> {
    let ps = std::process::Command::new("/bin/ps")
        .args(["-ww", "-U", &uid.to_string(), "-o", "pid=,etime=,args="])
        .output();
    let table =
        ps.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let listed = table.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let pid = words.next()?.parse().ok()?;
        // [[days-]hours:]minutes:seconds
        let parts = words.next()?.rsplit([':', '-']).zip([1, 60, 3600, 86400]);
        let age = parts
            .map(|(part, unit)| Some(part.parse::<u64>().ok()? * unit))
            .sum::<Option<u64>>()?;
        let started = SystemTime::now() - std::time::Duration::from_secs(age);
        let arguments = words.map(str::to_owned).collect();
        let invocation = Invocation { program: PathBuf::new(), arguments, folder: PathBuf::new() };
        Some(Listed { pid, started, invocation, home: None })
    });
    listed.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hermes_is_told_from_other_programs_and_named_without_its_prompt() {
        for (arguments, name) in [
            (&["/v/bin/python3", "/v/bin/hermes", "chat", "-q", "secret"][..], Some("hermes chat")),
            (
                &["python", "-m", "hermes_cli.main", "gateway", "run", "--replace"],
                Some("hermes gateway run"),
            ),
            (
                &["python3", "-I", "-c", "import os\nfrom hermes_cli.main import main", "serve"],
                Some("hermes serve"),
            ),
            (&["python", "-m", "tui_gateway.entry"], Some("python tui_gateway.entry")),
            (&["python", "-m", "cron.scheduler"], Some("python cron.scheduler")),
            (&["hermes"], Some("hermes")),
            (&["vim", "hermes"], None),
            (&["python", "lint.py", "hermes_cli"], None),
            (&["hermesctl", "setup"], None),
            (&[], None),
        ] {
            let arguments: Vec<_> = arguments.iter().map(|word| word.to_string()).collect();
            let found = Invocation { program: PathBuf::new(), arguments, folder: PathBuf::new() };
            assert_eq!(
                may_be_hermes(&found).then(|| summary(&found.arguments)).as_deref(),
                name,
                "{:?}",
                found.arguments
            );
        }
    }
}
