//! Asks an installed Hermes whether it understands the compact index layout. An older one would fail
//! to search that, and could corrupt it.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base::{Cancel, Error, Reason, Result, child};

/// The first schema that is known to come with layout 3.
const COMPACT_SCHEMA: i64 = 31;

const PROBE_WAIT: Duration = Duration::from_secs(30);

/// Looks for the layout's view in Hermes's source, without importing it.
const COMPACT_PROBE: &str = "\
import importlib.util, pathlib, sys
folder = pathlib.Path(importlib.util.find_spec('hermes_state').origin).parent
sources = [*folder.glob('hermes_state*.py'), *folder.glob('*state*/*.py')]
sys.exit(0 if any(b'messages_fts_src' in path.read_bytes() for path in sources) else 1)";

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
        Some(python) if !has_compact_layout(python)? => {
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

fn has_compact_layout(python: &Path) -> Result<bool> {
    let mut command = Command::new(python);
    child::run(command.args(["-I", "-B", "-c", COMPACT_PROBE]), "", PROBE_WAIT, &Cancel::new())
        .map(|output| output.status.success())
        .map_err(|error| error.remedy("Run `hermesctl setup`."))
}
