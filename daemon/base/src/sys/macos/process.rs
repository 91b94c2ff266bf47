//! Facts about other processes. A pid alone is no identity: pair it with the start time.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::kqueue::Kqueue;
use super::libproc;
use crate::sys::Invocation;

/// When a process started, in both forms that Hermes records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    /// Hundredths of a second since 1970, as in the gateway's status and the cron ledger.
    pub ticks: u64,
    /// Unix seconds as psutil computes them, as in leases.
    pub epoch: f64,
}

/// How far `ticks` may be from what Hermes recorded for the same process. psutil shifts a start time
/// by whole seconds after the clock is adjusted, and Hermes allows two.
pub const TICKS_TOLERANCE: u64 = 200;

/// `None` if no such process is running. A zombie is not running.
pub fn start(pid: u32) -> Option<Start> {
    let info = libproc::info(pid.try_into().ok()?).filter(|info| info.pbi_status != libc::SZOMB)?;
    let epoch = info.pbi_start_tvsec as f64 + info.pbi_start_tvusec as f64 / 1e6;
    // Python's round() sends a half to the even side.
    Some(Start { ticks: (epoch * 100.0).round_ties_even() as u64, epoch })
}

/// The start of the command line. The rest is left out, since arguments can hold prompts and keys.
pub fn command(pid: u32) -> Option<String> {
    libproc::arguments(pid.try_into().ok()?).map(|words| crate::sys::summarize_command(&words))
}

pub fn invocation(pid: u32) -> Option<Invocation> {
    let pid = pid.try_into().ok()?;
    let program = libproc::program(pid).unwrap_or_default();
    Some(Invocation { program, arguments: libproc::arguments(pid)?, folder: PathBuf::new() })
}

/// None is known: macOS tells what a thread waits for to a debugger alone.
pub fn sleeping_threads(_pid: u32) -> BTreeMap<u32, u64> {
    BTreeMap::new()
}

/// Tells when one process ends, without polling.
pub struct Exit(Kqueue);

impl Exit {
    /// Check [`start`] after this call, not before, to be sure that it is the process you meant.
    pub fn watch(pid: u32) -> io::Result<Self> {
        let queue = Kqueue::new()?;
        queue.register(pid as usize, libc::EVFILT_PROC, libc::NOTE_EXIT)?;
        Ok(Self(queue))
    }

    pub async fn wait(self) -> io::Result<()> {
        // SAFETY: a `Kqueue` owns its descriptor, which stays open and the same until it is dropped.
        #[allow(unsafe_code)]
        let queue = unsafe { AsyncFd::register_with_interest(self.0, Interest::READABLE) }?;
        queue.readable().await.map(drop)
    }
}
