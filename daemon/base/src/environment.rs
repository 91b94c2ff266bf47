//! What the daemon passes on to the programs that it starts.

use std::path;
use std::sync::OnceLock;

use layout::Setup;
use rustix::fs::Mode;

/// Holds the daemon's pid once it has started afresh.
pub const SETTLED: &str = "HERMESD_SETTLED";

pub const SERVICE_UMASK: Mode = Mode::from_raw_mode(0o022);

/// Set once, before the daemon tightens its own.
pub static JOBS_UMASK: OnceLock<Mode> = OnceLock::new();

/// The daemon's own is tighter, but a job's files should come out as they do in Hermes.
pub fn jobs_umask() -> Mode {
    JOBS_UMASK.get().copied().unwrap_or(SERVICE_UMASK)
}

/// Whether setup, rather than the user, arranged how the daemon starts.
pub fn is_arranged_by(setup: &Setup) -> bool {
    !matches!(setup.service.as_str(), "" | "external")
}

/// Where the user's systemd manager and session bus listen, if there are any.
pub fn runtime_folder() -> path::PathBuf {
    format!("/run/user/{}", rustix::process::getuid().as_raw()).into()
}
