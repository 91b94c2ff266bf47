//! Asks an installed Hermes what differs between releases: its retention defaults, and whether it
//! understands the compact index layout. An older one would fail to search that, and could corrupt it.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use base::{At, Error, Reason, Result, sys};
use serde::Deserialize;
use serde_json::Value;

/// The first schema that is known to come with layout 3.
const COMPACT_SCHEMA: i64 = 31;

const PROBE_WAIT: Duration = Duration::from_secs(30);

/// Looks for the layout's view in Hermes's source, without importing it.
const COMPACT_PROBE: &str = "\
import importlib.util, pathlib, sys
folder = pathlib.Path(importlib.util.find_spec('hermes_state').origin).parent
sources = [*folder.glob('hermes_state*.py'), *folder.glob('*state*/*.py')]
sys.exit(0 if any(b'messages_fts_src' in path.read_bytes() for path in sources) else 1)";

/// What a release of Hermes assumes when config.yaml says nothing.
#[derive(Deserialize)]
pub struct Defaults {
    /// The version to which it migrates a store.
    pub schema: i64,
    pub sessions: Value,
}

impl Defaults {
    /// None if that Python has no Hermes, or one whose source is not understood.
    pub fn of(python: &Path) -> Option<Self> {
        serde_json::from_str(&probe(python, include_str!("hermes_defaults.py")).ok()??).ok()
    }
}

pub fn schema_allows_compact(version: i64) -> bool {
    version >= COMPACT_SCHEMA
}

/// The store must have been opened by such a Hermes. That one may since have been downgraded, so
/// the interpreter now in use is asked too.
pub fn require_compact_support(schema: i64, python: Option<&Path>) -> Result<()> {
    let cause = match python {
        _ if !schema_allows_compact(schema) => {
            format!("it has only brought this store to schema {schema}")
        }
        Some(python) if probe(python, COMPACT_PROBE)?.is_none() => {
            format!("{} has an older release, or none", python.display())
        }
        _ => return Ok(()),
    };
    let message = format!(
        "the installed Hermes does not understand the compact layout ({cause}); nothing was changed"
    );
    Err(Error::new(Reason::Unsupported, message)
        .remedy("Run `hermes update`, start Hermes once, and try again."))
}

/// The few bytes that the program printed, if it succeeded.
fn probe(python: &Path, program: &str) -> Result<Option<String>> {
    let mut command = Command::new(python);
    command
        .args(["-I", "-B", "-c", program])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    for variable in sys::service::PRIVATE_VARIABLES {
        command.env_remove(variable);
    }
    let mut child =
        command.spawn().at(python).map_err(|error| error.remedy("Run `hermesctl setup`."))?;
    let deadline = Instant::now() + PROBE_WAIT;
    while Instant::now() < deadline {
        if let Some(status) = child.try_wait()? {
            let printed = child.stdout.take().filter(|_| status.success());
            return Ok(printed.map(io::read_to_string).transpose()?);
        }
        thread::sleep(Duration::from_millis(20));
    }
    child.kill().and_then(|()| child.wait())?;
    Err(Error::new(Reason::Io, format!("{} did not answer", python.display())))
}
