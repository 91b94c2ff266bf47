//! Runs a program to its end within a time limit, and keeps what it printed.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{At, Cancel, Error, Reason, Result, sys, wakeup};

/// Of each stream, only this many bytes at the end are kept.
const KEPT_BYTES: usize = 128 << 10;
const CHECK_EVERY: Duration = Duration::from_millis(10);

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Blocks until the program exits. If that takes longer than `limit`, or `cancel` comes first, it is
/// killed, along with its process group if it leads one. `input` must fit in a pipe.
pub fn run(command: &mut Command, input: &str, limit: Duration, cancel: &Cancel) -> Result<Output> {
    for name in sys::service::PRIVATE_VARIABLES {
        command.env_remove(name);
    }
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().at(Path::new(command.get_program()))?;
    // The program need not read it.
    _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    wait(&mut child, limit, cancel).inspect_err(|_| {
        _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
        _ = child.kill().and_then(|()| child.wait());
    })
}

fn wait(child: &mut Child, limit: Duration, cancel: &Cancel) -> Result<Output> {
    let (began, mut stdout, mut stderr) = (Instant::now(), Vec::new(), Vec::new());
    loop {
        let status = child.try_wait()?;
        read_available(&mut child.stdout, &mut stdout);
        read_available(&mut child.stderr, &mut stderr);
        if let Some(status) = status {
            discard_rest(child.stdout.take());
            discard_rest(child.stderr.take());
            let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into());
            return Ok(Output { status, stdout, stderr });
        }
        if cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        if began.elapsed() >= limit {
            let message = format!("it had not ended after {} s", limit.as_secs());
            return Err(Error::new(Reason::Io, message));
        }
        thread::sleep(CHECK_EVERY);
    }
}

/// Appends what a pipe holds now to `bytes`, and closes the pipe if it has ended.
pub fn read_available(pipe: &mut Option<impl Read + AsFd>, bytes: &mut Vec<u8>) {
    let mut chunk = [0; 16 << 10];
    // Bounded, or a program that never stops printing would escape its time limit.
    for _ in 0..64 {
        let Some(ready) = pipe.as_mut().filter(|pipe| readable_within(pipe, Duration::ZERO)) else {
            break;
        };
        match ready.read(&mut chunk) {
            Ok(length @ 1..) => bytes.extend(&chunk[..length]),
            _ => *pipe = None,
        }
    }
    bytes.drain(..bytes.len().saturating_sub(KEPT_BYTES));
}

/// A process that the program left behind would be killed by writing to a closed pipe.
fn discard_rest(pipe: Option<impl Read + Send + 'static>) {
    if let Some(mut pipe) = pipe {
        _ = wakeup::spawn("child-output", move || _ = io::copy(&mut pipe, &mut io::sink()));
    }
}

/// Whether a read from `pipe` would return at once, after waiting up to `limit` for that.
pub fn readable_within(pipe: &impl AsFd, limit: Duration) -> bool {
    let timeout = Timespec::try_from(limit).ok();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(pipe, PollFlags::IN)], timeout.as_ref()))
        .is_ok_and(|ready| ready > 0)
}

/// The last line that is not blank. A program's answer or its reason for failing is there.
pub fn last_line(text: &str) -> Option<&str> {
    text.lines().rfind(|line| !line.trim().is_empty())
}
