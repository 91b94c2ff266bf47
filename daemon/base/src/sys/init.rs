//! The duties of process 1, for a daemon that is a container's first process.
//!
//! Orphans are handed to process 1, and stay zombies unless it waits for them. Waiting for any
//! child would steal the exit statuses of the daemon's own, so the daemon runs one level down.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::{env, io};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

/// As process 1, runs this program again as a child, passes signals on, collects orphans, and
/// returns the child's exit status. Anywhere else it returns `None` at once.
pub fn supervise() -> io::Result<Option<ExitCode>> {
    if std::process::id() != 1 {
        return Ok(None);
    }
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    // In a group of its own, or a terminal's Ctrl-C would reach it twice.
    let daemon = Pid::from_child(
        &Command::new(env::current_exe()?).args(env::args_os().skip(1)).process_group(0).spawn()?,
    );
    for signal in signals.forever() {
        if signal != SIGCHLD {
            // The daemon may just have ended; its SIGCHLD comes next.
            _ = Signal::from_named_raw(signal).map(|signal| kill_process(daemon, signal));
            continue;
        }
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == daemon => {
                    let code = status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal));
                    return Ok(Some(
                        code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)),
                    ));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => break,
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(Some(ExitCode::FAILURE))
}
