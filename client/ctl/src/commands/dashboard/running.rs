//! The record of running dashboards, for `--status` and `--stop`.
//!
//! Each keeps a locked file in the user's private socket folder. The lock, not the pid, says that
//! it is alive, so a pid that has been used again is never signalled.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use hermesd_client::layout::Root;
use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::exit;

const STOP_WAIT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub struct Running {
    pub pid: u32,
    /// With the token.
    pub url: String,
}

fn prefix(root: &Root) -> String {
    format!("{}.dashboard.", root.fingerprint())
}

fn folder(root: &Root) -> io::Result<PathBuf> {
    let mut folder = root.default_socket();
    folder.pop();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = fs::symlink_metadata(&folder)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
        return Err(io::Error::other(format!("{} is not private to this user", folder.display())));
    }
    Ok(folder)
}

/// Lists this dashboard until the result is dropped.
pub fn record(root: &Root, dashboard: &Running) -> io::Result<NamedTempFile> {
    let file = NamedTempFile::with_prefix_in(prefix(root), folder(root)?)?;
    file.as_file().lock()?;
    serde_json::to_writer(file.as_file(), dashboard)?;
    Ok(file)
}

pub fn list(root: &Root) -> Vec<Running> {
    let prefix = prefix(root);
    let entries = folder(root).and_then(fs::read_dir).into_iter().flatten().flatten();
    let ours = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
    ours.filter_map(|entry| alive(&entry.path())).collect()
}

/// Removes the record of a dashboard that was killed.
fn alive(path: &Path) -> Option<Running> {
    let file = File::open(path).ok()?;
    let dashboard = serde_json::from_reader(&file).ok()?;
    if file.try_lock_shared().is_ok() {
        _ = fs::remove_file(path);
        return None;
    }
    Some(dashboard)
}

/// Returns those that were running, once they are gone.
pub async fn stop(root: &Root) -> Result<Vec<Running>> {
    let dashboards = list(root);
    for pid in
        dashboards.iter().filter_map(|dashboard| Pid::from_raw(dashboard.pid.try_into().ok()?))
    {
        // One that has just ended by itself is no failure, and the wait below finds any other.
        _ = kill_process(pid, Signal::TERM);
    }
    let deadline = Instant::now() + STOP_WAIT;
    while let Some(Running { pid, .. }) = list(root).first() {
        if Instant::now() > deadline {
            return Err(exit::failed(
                format!("the dashboard with pid {pid} did not stop"),
                format!("Run `kill -9 {pid}`."),
            ));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(dashboards)
}
