//! Finds the Hermes that runs jobs: the one that `setup` recorded, or else the one on `PATH`.

use std::io::Read;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hermesd_proto::launcher;
use hermesd_proto::layout::Root;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Deserialize;

use super::stamp::Stamp;

/// Looks at Hermes without importing it, which would take seconds. The `in 30m` form arrived
/// together with the other changes that `Hermes::newer` stands for.
const PROBE: &str = r#"
import importlib.util, json, os, sys
assert importlib.util.find_spec("hermes_constants")
jobs = os.path.join(os.path.dirname(importlib.util.find_spec("cron").origin), "jobs.py")
newer = b'startswith("in ")' in open(jobs, "rb").read()
print(json.dumps({"python": sys.executable, "jobs": jobs, "newer": newer, "bridged": "hermesd._boot" in sys.modules}))
"#;
/// A Hermes that is being installed can come right without any of the evidence changing.
const MISS_KEPT: Duration = Duration::from_secs(10);
const PROBE_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Debug, Deserialize)]
pub struct Hermes {
    pub python: PathBuf,
    /// Later than 0.19: a bare `30m` recurs, a late one-shot is dropped, and jobs with a working
    /// folder no longer take turns with all others.
    pub newer: bool,
    pub bridged: bool,
    /// Its `cron/jobs.py`.
    jobs: PathBuf,
    /// Whether systemd runs the daemon.
    #[serde(default)]
    pub under_systemd: bool,
}

/// Remembers the answer for as long as the files that it rests on stay the same.
#[derive(Default)]
pub struct Finder {
    last: Mutex<Option<Found>>,
}

struct Found {
    at: Instant,
    hermes: Option<Arc<Hermes>>,
    evidence: Vec<Option<Stamp>>,
}

impl Finder {
    pub fn find(&self, root: &Root) -> Option<Arc<Hermes>> {
        let (setup, setup_file) = (root.setup().unwrap_or_default(), root.setup_file());
        let on_path = launcher::on_path("hermes");
        let commands = setup.hermes.iter().chain(on_path.first());
        let candidates: Vec<_> = setup
            .python
            .iter()
            .cloned()
            .chain(commands.filter_map(|command| launcher::interpreter(command)))
            .collect();
        let evidence = |hermes: &Option<Arc<Hermes>>| {
            // The folder of packages changes when the bridge comes or goes.
            let installed = hermes.iter().flat_map(|hermes| hermes.jobs.ancestors().take(3));
            candidates
                .iter()
                .map(PathBuf::as_path)
                .chain([setup_file.as_path()])
                .chain(installed)
                .map(Stamp::of)
                .collect::<Vec<_>>()
        };
        let mut last = self.last.lock();
        if let Some(found) = last.as_ref().filter(|found| {
            (found.hermes.is_some() || found.at.elapsed() < MISS_KEPT)
                && found.evidence == evidence(&found.hermes)
        }) {
            return found.hermes.clone();
        }
        let under_systemd =
            setup.service.starts_with("systemd") && std::env::var_os("INVOCATION_ID").is_some();
        let hermes = candidates
            .iter()
            .find_map(|python| probe(python))
            .map(|hermes| Arc::new(Hermes { under_systemd, ..hermes }));
        *last =
            Some(Found { at: Instant::now(), evidence: evidence(&hermes), hermes: hermes.clone() });
        hermes
    }
}

fn probe(python: &Path) -> Option<Hermes> {
    let mut command = Command::new(python);
    command
        .args(["-c", PROBE])
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let mut said = Vec::new();
    if let Some(stdout) = &mut child.stdout {
        let mut chunk = [0; 4096];
        while said.len() < 1 << 16 && readable_within(stdout, PROBE_PATIENCE) {
            let Ok(length @ 1..) = stdout.read(&mut chunk) else { break };
            said.extend(&chunk[..length]);
        }
    }
    _ = child.kill();
    _ = child.wait();
    serde_json::from_str(String::from_utf8_lossy(&said).lines().next_back()?).ok()
}

/// Whether a read from `pipe` would return, given some patience.
pub fn readable_within(pipe: &impl AsFd, patience: Duration) -> bool {
    let timeout = Timespec::try_from(patience).ok();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(pipe, PollFlags::IN)], timeout.as_ref()))
        .is_ok_and(|ready| ready > 0)
}
