//! Tells a Hermes process from any other, by what its Python was asked to run.
//!
//! This keeps scripts from being let in by accident. It is no defence against a program that poses
//! as Hermes: that runs as the same user, and could as well stop the daemon.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::launcher::is_python;

/// What Hermes and its launchers start with `-m`. A package stands for its modules too.
const MODULES: [&str; 7] = [
    "hermes_cli",
    "acp_adapter",
    "tui_gateway",
    "gateway.run",
    "cron.scheduler",
    "run_agent",
    "agent.transports.hermes_tools_mcp_server",
];

/// The files of Hermes's source that can be run as scripts.
const SCRIPTS: [&str; 4] = ["hermes_cli/main.py", "gateway/run.py", "run_agent.py", "cli.py"];

/// How a statement begins in Hermes's console scripts, and in the code of its own launchers.
const ENTRIES: [&str; 6] = [
    "from hermes_cli.main import main",
    "from hermes_cli.iot_cli import main",
    "from acp_adapter.entry import main",
    "from agent.legacy_cli import main",
    "from run_agent import main",
    "import hermes_bootstrap",
];

const LONGEST_CONSOLE_SCRIPT: u64 = 64 << 10;

/// How a process was started. Never show it: arguments can hold prompts and keys.
pub struct Invocation {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// The working folder, or empty where that is unknown.
    pub folder: PathBuf,
}

#[derive(Debug, PartialEq)]
enum Target<'a> {
    Module(&'a str),
    Code(&'a str),
    Script(&'a str),
}

pub fn is_hermes(Invocation { program, arguments, folder }: &Invocation) -> bool {
    let Some((name, rest)) = arguments.split_first() else { return false };
    if !is_python(program) && !is_python(Path::new(name)) {
        return false;
    }
    match target(rest) {
        Some(Target::Module(module)) => MODULES.iter().any(|known| {
            module.strip_prefix(known).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        }),
        Some(Target::Code(code)) => enters_hermes(code),
        Some(Target::Script(script)) => {
            folder.join(script).canonicalize().is_ok_and(|script| is_hermes_script(&script))
        }
        // Where `setproctitle` is installed, Hermes replaces its whole command line with this.
        None => name.trim_end() == "hermes",
    }
}

/// What Python runs, given the arguments after its own name.
fn target(arguments: &[String]) -> Option<Target<'_>> {
    let mut words = arguments.iter().map(String::as_str);
    loop {
        let word = words.next()?;
        let Some(letters) = word.strip_prefix('-') else { return Some(Target::Script(word)) };
        match letters {
            "" => return None,
            "-" => return words.next().map(Target::Script),
            "-check-hash-based-pycs" => _ = words.next(),
            _ if letters.starts_with('-') => {}
            _ => {
                // These take a value: the rest of the word, or else the next word.
                let Some(at) = letters.find(['c', 'm', 'W', 'X']) else { continue };
                let (option, attached) = letters[at..].split_at(1);
                let value = if attached.is_empty() { words.next()? } else { attached };
                match option {
                    "c" => return Some(Target::Code(value)),
                    "m" => return Some(Target::Module(value)),
                    _ => {}
                }
            }
        }
    }
}

fn enters_hermes(code: &str) -> bool {
    code.split(['\n', ';']).any(|statement| ENTRIES.contains(&statement.trim()))
}

fn is_hermes_script(script: &Path) -> bool {
    let in_source = |known: &&str| {
        let source = script.ancestors().nth(known.split('/').count());
        script.ends_with(known) && source.is_some_and(|it| it.join("hermes_state.py").exists())
    };
    // Nix renames a console script to `.hermes-wrapped`. No other file is opened: were it a
    // database, closing it would drop the daemon's locks.
    let name = script.file_name().unwrap_or_default().to_string_lossy();
    let is_console_script = || {
        name.trim_start_matches('.').starts_with("hermes")
            && script.extension().is_none()
            && script.metadata().is_ok_and(|it| it.is_file() && it.len() < LONGEST_CONSOLE_SCRIPT)
            && fs::read_to_string(script).is_ok_and(|code| enters_hermes(&code))
    };
    SCRIPTS.iter().any(in_source) || is_console_script()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hermes_is_known_by_what_runs_and_not_by_a_name_in_passing() {
        let folder = tempfile::tempdir().unwrap();
        let entry = "import sys\r\nfrom hermes_cli.main import main\r\n";
        for (file, code) in [
            ("bin/hermes", entry),
            ("bin/.hermes-wrapped", entry),
            ("mine/hermes", "import sqlite3"),
            ("mine/cli.py", ""),
            ("source/hermes_state.py", ""),
            ("source/cli.py", ""),
            ("source/gateway/run.py", ""),
            ("source/tidy.py", ""),
        ] {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, code).unwrap();
        }
        // `~` is a space within an argument.
        for (program, line, expected) in [
            ("python3.11", "python bin/hermes chat -q hi", true),
            ("python3.11", "python -sE -X utf8 -Wignore bin/.hermes-wrapped", true),
            ("python3.11", "python -m hermes_cli.main gateway run", true),
            ("python3.11", "python -Imtui_gateway.entry", true),
            ("python3.11", "python source/gateway/run.py", true),
            ("python3.11", "python -- source/cli.py --gateway", true),
            ("python3.11", "python -I -c import~os;~import~hermes_bootstrap;~run() chat", true),
            ("python3.11", "python -I -c try:\n~~import~hermes_bootstrap\n", true),
            ("python3.11", "hermes~~~", true),
            ("python3.11", "/hermes/bin/python", false),
            ("python3.11", "python mine/hermes", false),
            ("python3.11", "python mine/cli.py", false),
            ("python3.11", "python source/tidy.py bin/hermes -m hermes_cli.main", false),
            ("python3.11", "python -m hermes_client", false),
            ("python3.11", "python - bin/hermes", false),
            ("python3.11", "python -c from~hermes_state~import~SessionDB hermes", false),
            ("sqlite3", "hermes", false),
            ("sqlite3", "sqlite3 bin/hermes", false),
        ] {
            let arguments = line.split(' ').map(|word| word.replace('~', " ")).collect();
            let folder = folder.path().to_owned();
            let invocation = Invocation { program: program.into(), arguments, folder };
            assert_eq!(is_hermes(&invocation), expected, "{line}");
        }
    }
}
