//! The service manager. launchd takes no notifications, has no watchdog, and keeps standard error
//! in a file; the agent's definition leaves the socket to the daemon.

use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

/// What launchd tells this process alone. Remove these from the environment of a child.
pub const PRIVATE_VARIABLES: [&str; 1] = ["XPC_SERVICE_NAME"];

/// Whether the environment is that of the daemon's own agent, and not inherited from another.
pub fn started_this_process() -> bool {
    std::env::var("XPC_SERVICE_NAME").is_ok_and(|label| label.contains("hermesd"))
}

pub fn is_supervised() -> bool {
    false
}

pub fn ready() {}

pub fn status(_text: &str) {}

pub fn reloading() {}

pub fn stopping() {}

pub fn watchdog() -> Option<Duration> {
    None
}

pub fn alive() {}

pub fn inherited_listener() -> io::Result<Option<UnixListener>> {
    Ok(None)
}

pub fn logs_to_journal() -> bool {
    false
}
