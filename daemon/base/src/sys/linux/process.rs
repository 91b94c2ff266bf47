//! Facts about other processes. A pid alone is no identity: pair it with the start time.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::{fs, io};

use procfs::process::Process;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::sys::Invocation;

/// When a process started, in both forms that Hermes records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    /// Clock ticks since boot, as in the gateway's status and the cron ledger.
    pub ticks: u64,
    /// Unix seconds as psutil computes them, as in leases.
    pub epoch: f64,
}

/// How far `ticks` may be from what Hermes recorded for the same process.
pub const TICKS_TOLERANCE: u64 = 0;

fn open(pid: u32) -> Option<Process> {
    Process::new(i32::try_from(pid).ok()?).ok()
}

/// `None` if no such process is running. A zombie is not running.
pub fn start(pid: u32) -> Option<Start> {
    let stat = open(pid)?.stat().ok().filter(|stat| !matches!(stat.state, 'Z' | 'X'))?;
    let since_boot = stat.starttime as f64 / procfs::ticks_per_second() as f64;
    Some(Start { ticks: stat.starttime, epoch: procfs::boot_time_secs().ok()? as f64 + since_boot })
}

/// The start of the command line. The rest is left out, since arguments can hold prompts and keys.
pub fn command(pid: u32) -> Option<String> {
    let process = open(pid)?;
    let words = process.cmdline().ok().filter(|words| !words.is_empty());
    words
        .map(|words| crate::sys::summarize_command(&words))
        .or_else(|| Some(process.stat().ok()?.comm))
}

pub fn invocation(pid: u32) -> Option<Invocation> {
    let process = open(pid)?;
    // Not `Process::cmdline`, which fails on an argument that is not UTF-8.
    let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let line = String::from_utf8_lossy(&line);
    Some(Invocation {
        program: process.exe().unwrap_or_default(),
        arguments: line.trim_end_matches('\0').split('\0').map(str::to_owned).collect(),
        folder: process.cwd().unwrap_or_default(),
    })
}

/// The threads that are in a timed sleep now, each with how often it has given up the processor.
pub fn sleeping_threads(pid: u32) -> BTreeMap<u32, u64> {
    let threads = open(pid).and_then(|process| process.tasks().ok());
    let sleeping = threads.into_iter().flatten().flatten().filter_map(|thread| {
        let place = fs::read_to_string(format!("/proc/{pid}/task/{}/wchan", thread.tid)).ok();
        place.filter(|place| place.contains("nanosleep"))?;
        Some((thread.tid.unsigned_abs(), thread.status().ok()?.voluntary_ctxt_switches?))
    });
    sleeping.collect()
}

/// Tells when one process ends, without polling.
pub struct Exit(OwnedFd);

impl Exit {
    /// Check [`start`] after this call, not before, to be sure that it is the process you meant.
    pub fn watch(pid: u32) -> io::Result<Self> {
        let pid =
            i32::try_from(pid).ok().and_then(Pid::from_raw).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self(pidfd_open(pid, PidfdFlags::empty())?))
    }

    pub async fn wait(self) -> io::Result<()> {
        // SAFETY: an `OwnedFd` stays open, and stays the same descriptor, until it is dropped.
        #[allow(unsafe_code)]
        let descriptor = unsafe { AsyncFd::register_with_interest(self.0, Interest::READABLE) }?;
        descriptor.readable().await.map(drop)
    }
}
