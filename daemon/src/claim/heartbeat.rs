//! Keeps two daemons apart on a VM or network mount, where a lock reaches no further than one kernel.
//!
//! There, and only there, the daemon writes `owner.json` again every few seconds.

use std::fs;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use base::wakeup::{self, Wakeup};
use base::{Error, Reason, Result, Services, clock, files};
use layout::{Owner, Root};
use serde::{Deserialize, Serialize};

const PERIOD: Duration = Duration::from_secs(2);
/// A record written this recently has a live daemon behind it.
const FRESH: Duration = Duration::from_secs(20);
/// Long enough to see the next beat.
const LISTEN: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Beat {
    #[serde(flatten)]
    owner: Owner,
    /// Makes each write differ from the last.
    #[serde(default)]
    refreshed_at: f64,
}

/// The record, whichever path its daemon knows the root by, and whether it is fresh.
fn read(root: &Root) -> Option<(Beat, bool)> {
    let beat = serde_json::from_slice(&fs::read(root.owner_file()).ok()?).ok()?;
    let age = root
        .owner_file()
        .metadata()
        .ok()?
        .modified()
        .ok()?
        .elapsed()
        .unwrap_or_else(|ahead| ahead.duration());
    Some((beat, age < FRESH))
}

pub fn refuse_if_served(root: &Root, host: &str) -> Result<()> {
    let Some((seen, fresh)) = read(root) else { return Ok(()) };
    // Two machines can share a name, and their clocks can disagree. A record that changes settles it.
    let changes = || {
        thread::sleep(LISTEN);
        read(root).is_some_and(|(now, _)| now.refreshed_at != seen.refreshed_at)
    };
    if !(fresh && seen.owner.host != host || changes()) {
        return Ok(());
    }
    let Owner { pid, host, .. } = seen.owner;
    let message =
        format!("another hermesd (pid {pid} on {host}) already serves {}", root.path().display());
    let remedy = format!(
        "Use or stop that one. If it has crashed, its claim lapses within {} s.",
        FRESH.as_secs()
    );
    Err(Error::new(Reason::AlreadyExists, message).remedy(remedy))
}

/// Whether `owner.json` is another daemon's, and that one is alive.
pub fn is_taken_from(owner: &Owner, root: &Root) -> bool {
    read(root).is_some_and(|(Beat { owner: now, .. }, fresh)| {
        fresh && (&now.host, now.pid, now.started_at) != (&owner.host, owner.pid, owner.started_at)
    })
}

/// Beats until dropped.
pub struct Heartbeat {
    wakeup: Arc<Wakeup>,
    thread: Option<JoinHandle<()>>,
}

impl Heartbeat {
    pub fn start(owner: Owner, services: &Services) -> Result<Self> {
        let wakeup = Arc::new(Wakeup::default());
        let (timer, root, shutdown) =
            (Arc::clone(&wakeup), services.root.clone(), services.shutdown.clone());
        let mut beat = Beat { owner, refreshed_at: 0.0 };
        let thread = wakeup::spawn("heartbeat", move || {
            let mut failing = false;
            while timer.wait(Some(Instant::now() + PERIOD)) {
                // After a suspend, or when two started at once.
                if is_taken_from(&beat.owner, &root) {
                    tracing::error!("another hermesd has taken this root over; stopping");
                    return shutdown.cancel();
                }
                beat.refreshed_at = clock::now();
                let written = serde_json::to_vec_pretty(&beat).map_err(Error::from);
                let written = written.and_then(|json| files::replace(&root.owner_file(), &json));
                if let (Err(error), false) = (&written, failing) {
                    tracing::error!(%error, "cannot refresh owner.json, so a daemon on another host would not be refused");
                }
                failing = written.is_err();
            }
        })?;
        Ok(Self { wakeup, thread: Some(thread) })
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.wakeup.stop();
        _ = self.thread.take().map(JoinHandle::join);
    }
}
