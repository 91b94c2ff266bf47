//! Reads a `hermes` command to learn which Python it starts.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use super::program;

/// Launchers that start launchers are followed this far.
const MOST_HOPS: usize = 4;
const LONGEST_LAUNCHER: u64 = 256 << 10;

/// The interpreter behind a console script (pip, pipx, uv) or a shell wrapper (Hermes's installer).
pub fn interpreter(launcher: &Path) -> Option<PathBuf> {
    let mut launcher = launcher.canonicalize().ok()?;
    for _ in 0..MOST_HOPS {
        let mut script = Vec::new();
        File::open(&launcher).ok()?.take(LONGEST_LAUNCHER).read_to_end(&mut script).ok()?;
        let next = started_by(&String::from_utf8_lossy(&script)).and_then(|word| {
            match word.contains('/') {
                true => Some(PathBuf::from(word)),
                false => program::on_path(&word).into_iter().next(),
            }
        });
        match next.filter(|next| next.is_absolute() && next.exists()) {
            Some(python) if is_python(&python) => return Some(python),
            Some(next) => launcher = next.canonicalize().ok()?,
            None => break,
        }
    }
    // A relocatable script works its interpreter out when it runs: the one beside it.
    Some(launcher.with_file_name("python")).filter(|python| python.exists())
}

pub fn is_python(program: &Path) -> bool {
    program
        .file_name()
        .is_some_and(|name| name.to_string_lossy().to_lowercase().starts_with("python"))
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
    shlex::Shlex::new(command).next()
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
            ("#!/bin/sh\necho hello\n", None),
            ("\x7fELF", None),
        ] {
            assert_eq!(started_by(script).as_deref(), program, "{script}");
        }
    }
}
