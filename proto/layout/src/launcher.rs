//! Finds a `hermes` command, and reads it to learn which Python it starts.

use std::{
    env,
    fs::File,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// Launchers that start launchers are followed this far.
const MOST_HOPS: usize = 4;
const LONGEST_LAUNCHER: u64 = 256 << 10;

/// The launcher of Hermes's standard install, if `command` is that or leads to it.
pub fn managed(command: &Path) -> Option<PathBuf> {
    let mut launcher = command.canonicalize().ok()?;
    for _ in 0..MOST_HOPS {
        let script = read_script(&launcher)?;
        if script.starts_with("#!") && script.contains("--print-runtime-command") {
            return Some(launcher);
        }
        let next = PathBuf::from(started_by(&script)?);
        launcher = Some(next)
            .filter(|next| next.is_absolute() && !is_python(next))?
            .canonicalize()
            .ok()?;
    }
    None
}

fn read_script(path: &Path) -> Option<String> {
    let mut script = Vec::new();
    File::open(path).ok()?.take(LONGEST_LAUNCHER).read_to_end(&mut script).ok()?;
    Some(String::from_utf8_lossy(&script).into_owned())
}

/// The interpreter behind a console script (pip, pipx, uv) or a shell wrapper (Hermes's installer).
pub fn interpreter(launcher: &Path) -> Option<PathBuf> {
    let mut launcher = launcher.canonicalize().ok()?;
    for _ in 0..MOST_HOPS {
        let script = read_script(&launcher)?;
        let started = started_by(&script).and_then(|word| match word.contains('/') {
            true => Some(PathBuf::from(word)),
            false => on_path(&word).into_iter().next(),
        });
        let leads_on = |next: &PathBuf| {
            next.is_absolute()
                && next.is_file()
                && next.canonicalize().is_ok_and(|next| next != launcher)
        };
        match started.into_iter().chain(mentioned_in(&script)).find(leads_on) {
            Some(python) if is_python(&python) => return Some(python),
            Some(next) => launcher = next.canonicalize().ok()?,
            None => break,
        }
    }
    // A relocatable script works its interpreter out when it runs: the one beside it.
    ["python", "python3"]
        .map(|name| launcher.with_file_name(name))
        .into_iter()
        .find(|python| python.exists())
}

pub fn is_script(path: &Path) -> bool {
    read_script(path).is_some_and(|script| script.starts_with("#!"))
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Every program of this name on `PATH`, in order.
pub fn on_path(name: &str) -> Vec<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .filter(|path| path.is_absolute() && is_executable(path))
        .collect()
}

pub fn is_python(program: &Path) -> bool {
    program
        .file_name()
        .is_some_and(|name| name.to_string_lossy().to_lowercase().starts_with("python"))
}

fn is_python_or_hermes(word: &str) -> bool {
    is_python(Path::new(word)) || Path::new(word).ends_with("hermes")
}

/// For a script that keeps its program's path in a variable, or runs it without `exec`.
fn mentioned_in(script: &str) -> impl Iterator<Item = PathBuf> {
    let body = script.strip_prefix("#!").unwrap_or_default();
    let words = body.split(|c: char| c.is_whitespace() || "=\"'".contains(c));
    words.chain(body.split(['"', '\''])).filter(|word| is_python_or_hermes(word)).map(PathBuf::from)
}

/// The program that a script hands itself to.
fn started_by(script: &str) -> Option<String> {
    let first_line = script.strip_prefix("#!")?.lines().next()?;
    let mut words = first_line
        .split_whitespace()
        .filter(|word| !word.ends_with("/env") && !word.starts_with('-'));
    let interpreter = words.next()?;
    if is_python(Path::new(interpreter)) {
        return Some(interpreter.to_owned());
    }
    // pip writes the second form when the interpreter's path is long or has a space.
    let command = script
        .lines()
        .map(str::trim)
        .find_map(|line| line.strip_prefix("exec ").or(line.strip_prefix("'''exec' ")))?;
    // `env`, `nice` and the like come before the program, and so do their settings.
    let words: Vec<_> = shlex::Shlex::new(command)
        .filter(|word| word.starts_with('/') || !word.contains('='))
        .collect();
    words
        .iter()
        .find(|word| word.contains('/') && is_python_or_hermes(word))
        .or(words.first())
        .cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_installers_launcher_names_its_program() {
        for (script, program) in [
            ("#!/v/bin/python3.11\nimport sys\n", Some("/v/bin/python3.11")),
            ("#!/v/bin/python -E\r\n", Some("/v/bin/python")),
            ("#!/usr/bin/env -S python3 -u\n", Some("python3")),
            (
                "#!/bin/sh\n'''exec' \"/my v/bin/python\" \"$0\" \"$@\"\n' '''\n",
                Some("/my v/bin/python"),
            ),
            (
                "#!/usr/bin/env bash\nunset PYTHONPATH\nexec \"/a/venv/bin/hermes\" \"$@\"\n",
                Some("/a/venv/bin/hermes"),
            ),
            (
                "#!/bin/sh\nexec /tools/bin/python3 -I -c 'import os\nimport re' \"$@\"\n",
                Some("/tools/bin/python3"),
            ),
            ("#!/bin/sh\nexec env A=/b/hermes /v/bin/hermes \"$@\"\n", Some("/v/bin/hermes")),
            ("#!/bin/sh\necho hello\n", None),
            ("\x7fELF", None),
        ] {
            assert_eq!(started_by(script).as_deref(), program, "{script}");
        }
    }
}
