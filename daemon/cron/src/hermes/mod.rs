//! Finds the Hermes that runs jobs: the one that the user's `hermes` command leads to now.

mod command;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::files::FileVersion;
use base::{Cancel, child};
use layout::environments::bridge_entry;
use layout::{Root, Setup, launcher};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use self::command::RUN_PROGRAM;

/// Prints the interpreter and the folder of Hermes's source. Importing Hermes would take seconds.
const PROBE: &str = r#"
import importlib.util, json, os, sys
assert importlib.util.find_spec("hermes_constants")
source = os.path.dirname(os.path.dirname(importlib.util.find_spec("cron").origin))
print(json.dumps([sys.executable, source, "hermesd._boot" in sys.modules]))
"#;
/// How long to go on without the preferred Hermes before trying it again. One that is being
/// installed can start to work without a change to any of the files that are compared.
const MISS_KEPT: Duration = Duration::from_secs(10);
const PROBE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Hermes {
    pub python: PathBuf,
    /// What makes `python` load this Hermes and run the daemon's program.
    arguments: Vec<String>,
    /// The folder that holds Hermes's packages.
    source: PathBuf,
    /// Later than 0.19: a bare `30m` recurs, a late one-shot is dropped, and jobs with a working
    /// folder no longer block all others.
    pub newer: bool,
    /// False only where setup has not put the bridge into the root, and this Hermes has none of its own.
    pub bridged: bool,
    /// The file that loads the root's bridge.
    bridge: PathBuf,
    setup: Setup,
}

/// A program that may lead to a working Hermes.
#[derive(PartialEq)]
enum Candidate {
    Python(PathBuf),
    /// The launcher of Hermes's standard install, which picks the source and packages at each start.
    Launcher(PathBuf),
}

/// Remembers which Hermes it found, until one of the files that led to it changes.
#[derive(Default)]
pub struct Finder {
    last: Mutex<Option<Found>>,
}

struct Found {
    at: Instant,
    candidates: Vec<Candidate>,
    hermes: Option<Arc<Hermes>>,
    /// Whether the first candidate works.
    is_first: bool,
    versions: Vec<Option<FileVersion>>,
}

impl Finder {
    pub fn find(&self, root: &Root) -> Option<Arc<Hermes>> {
        let setup = root.setup().unwrap_or_default();
        let candidates = candidates(root, &setup);
        let versions = |candidates: &[Candidate], hermes: &Option<Arc<Hermes>>| {
            let programs = candidates
                .iter()
                .map(|(Candidate::Python(program) | Candidate::Launcher(program))| program.clone());
            let installed = hermes.iter().flat_map(|hermes| {
                [hermes.python.clone(), hermes.source.clone(), hermes.source.join("cron/jobs.py")]
            });
            let files = programs.chain([root.setup_file(), bridge_entry(root)]).chain(installed);
            files.map(|file| FileVersion::of(&file)).collect::<Vec<_>>()
        };
        let mut last = self.last.lock();
        if let Some(found) = last.as_ref().filter(|found| {
            (found.is_first || found.at.elapsed() < MISS_KEPT)
                && found.candidates == candidates
                && found.versions == versions(&candidates, &found.hermes)
        }) {
            return found.hermes.clone();
        }
        let (place, hermes) = (candidates.iter().enumerate())
            .find_map(|(place, candidate)| Some((place, Arc::new(candidate.probe(root, &setup)?))))
            .unzip();
        *last = Some(Found {
            at: Instant::now(),
            versions: versions(&candidates, &hermes),
            candidates,
            hermes: hermes.clone(),
            is_first: place == Some(0),
        });
        hermes
    }
}

/// The Python of every Hermes that is known to use this root, whether or not it runs the jobs.
pub fn known_pythons(root: &Root) -> BTreeSet<PathBuf> {
    let setup = root.setup().unwrap_or_default();
    let pythons = candidates(root, &setup).into_iter().filter_map(|candidate| match candidate {
        Candidate::Python(python) => Some(python),
        Candidate::Launcher(launcher) => launcher::interpreter(&launcher),
    });
    pythons.chain(setup.environments.into_iter().map(|environment| environment.python)).collect()
}

/// The likeliest first, and only those that exist.
fn candidates(root: &Root, setup: &Setup) -> Vec<Candidate> {
    let behind = |command: PathBuf| {
        let managed = launcher::managed(&command).map(Candidate::Launcher);
        managed.or_else(|| launcher::interpreter(&command).map(Candidate::Python))
    };
    let noted = fs::read_to_string(root.hermes_command_file()).ok().map(PathBuf::from);
    let chosen = noted.into_iter().chain(setup.hermes.clone()).filter_map(behind);
    let recorded = setup.python.clone().filter(|python| python.exists()).map(Candidate::Python);
    let inside = root.path().join("hermes-agent/.hermes/bin/hermes");
    let others = launcher::on_path("hermes").into_iter().chain([inside]).filter_map(behind);
    let mut candidates: Vec<_> = chosen.chain(recorded).chain(others).collect();
    // The Python of one of the standard install's generations has a stale copy of the source.
    let generations = root.path().join("installs");
    candidates.sort_by_key(
        |candidate| matches!(candidate, Candidate::Python(python) if python.starts_with(&generations)),
    );
    candidates
}

impl Candidate {
    fn probe(&self, root: &Root, setup: &Setup) -> Option<Hermes> {
        let (python, arguments, source, bridged) = match self {
            Self::Python(python) => {
                let (python, source, bridged) = answer_of(python, &["-c", PROBE])?;
                (python, vec!["-c".to_owned(), RUN_PROGRAM.to_owned()], source, bridged)
            }
            Self::Launcher(launcher) => {
                // The answer is `python -I -c CODE`, where CODE loads Hermes and runs a module.
                // That module does nothing, and the daemon's program comes after it.
                let question = ["--print-runtime-command", "--module", "__future__"];
                let words: Vec<String> = answer_of(launcher, &question)?;
                let [python, options @ .., code] = &words[..] else { return None };
                let arguments = [options, &[format!("{code}\n{RUN_PROGRAM}")]].concat();
                // It is `SOURCE/.hermes/bin/hermes`.
                (python.into(), arguments, launcher.ancestors().nth(3)?.to_path_buf(), false)
            }
        };
        // The `in 30m` form arrived together with the other changes that `newer` stands for.
        let newer =
            fs::read_to_string(source.join("cron/jobs.py")).ok()?.contains(r#"startswith("in ")"#);
        let bridge = bridge_entry(root);
        let bridged = bridged || bridge.is_file();
        Some(Hermes { python, arguments, source, newer, bridged, bridge, setup: setup.clone() })
    }
}

/// One installation, whatever has changed in it.
impl PartialEq for Hermes {
    fn eq(&self, other: &Self) -> bool {
        (&self.python, &self.source) == (&other.python, &other.source)
    }
}

impl Hermes {
    /// Its Python, unless that needs the standard install's launcher to import Hermes.
    pub fn importing_python(&self) -> Option<PathBuf> {
        (self.arguments == ["-c", RUN_PROGRAM]).then(|| self.python.clone())
    }

    /// Whether systemd runs the daemon.
    pub fn under_systemd(&self) -> bool {
        self.setup.service.starts_with("systemd") && std::env::var_os("INVOCATION_ID").is_some()
    }
}

/// The JSON on the last line that a program prints.
fn answer_of<T: DeserializeOwned>(program: &Path, arguments: &[&str]) -> Option<T> {
    let mut command = Command::new(program);
    command.args(arguments).current_dir("/");
    let output = child::run(&mut command, "", PROBE_PATIENCE, &Cancel::new()).ok()?;
    serde_json::from_str(child::last_line(&output.stdout)?).ok()
}
