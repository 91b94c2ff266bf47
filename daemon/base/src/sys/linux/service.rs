//! The service manager: systemd's notifications, socket activation and journal.

use std::io;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use sd_notify::NotifyState;

/// What systemd tells this process alone. Remove these from the environment of a child.
pub const PRIVATE_VARIABLES: [&str; 11] = [
    "INVOCATION_ID",
    "SYSTEMD_EXEC_PID",
    "MEMORY_PRESSURE_WATCH",
    "MEMORY_PRESSURE_WRITE",
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
    "LISTEN_FDS",
    "LISTEN_PID",
    "LISTEN_FDNAMES",
    "JOURNAL_STREAM",
];

/// Whether the environment is a unit's for this very process, and not inherited from another service.
pub fn started_this_process() -> bool {
    let pid = std::process::id().to_string();
    let names = ["SYSTEMD_EXEC_PID", "LISTEN_PID", "WATCHDOG_PID"];
    names.into_iter().any(|name| std::env::var(name).is_ok_and(|named| named == pid))
}

pub fn is_supervised() -> bool {
    std::env::var_os("NOTIFY_SOCKET").is_some()
}

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn status(text: &str) {
    notify(&[NotifyState::Status(text)]);
}

pub fn reloading() {
    if let Ok(now) = NotifyState::monotonic_usec_now() {
        notify(&[NotifyState::Reloading, now]);
    }
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// How long the service manager waits for [`alive`] before it kills the daemon.
pub fn watchdog() -> Option<Duration> {
    sd_notify::watchdog_enabled()
}

pub fn alive() {
    notify(&[NotifyState::Watchdog]);
}

fn notify(state: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(state) {
        tracing::warn!(%error, "cannot notify the service manager");
    }
}

/// The socket that the service manager passed in. Call this before any thread starts.
pub fn inherited_listener() -> io::Result<Option<UnixListener>> {
    listenfd::ListenFd::from_env().take_unix_listener(0)
}

/// Whether standard error leads to the journal.
pub fn logs_to_journal() -> bool {
    let stream = rustix::fs::fstat(io::stderr()).map(|it| format!("{}:{}", it.st_dev, it.st_ino));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}
