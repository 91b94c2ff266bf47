//! The gateway's status: held in memory, and written to `gateway_state.json` a moment later.

mod cache;
mod file;
mod gateway;
mod inherited;
mod watcher;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base::clients::Clients;
use base::sys::process;
use futures_util::future::join_all;
use store::profiles::Profiles;

pub use self::cache::StatusCache;
pub use self::gateway::{Gateway, Platform};
use crate::PerProfile;

/// How long a stopping daemon waits for the files.
const LAST_WRITE: Duration = Duration::from_secs(2);

pub type Gateways = PerProfile<StatusCache>;

impl Gateways {
    pub fn new(profiles: &Arc<Profiles>) -> Arc<Self> {
        Self::with(profiles, |profile| {
            let cache = Arc::new(StatusCache::new(profile));
            cache.context.spawn(watcher::run(Arc::clone(&cache)));
            Ok(cache)
        })
    }

    /// Writes what is still only in memory, before a stop.
    pub fn flush(&self) {
        let caches = self.all();
        let written = join_all(caches.iter().map(|cache| cache.flush(LAST_WRITE)));
        if self.profiles.services.runtime.block_on(written).contains(&false) {
            tracing::warn!("stopping before the gateway's latest status is on disk");
        }
    }
}

/// The connections of one process.
pub struct Client {
    /// `None` stands for all processes that the daemon cannot see.
    pub pid: Option<u32>,
    pub command: String,
    pub connections: u32,
    pub connected_at: f64,
}

/// What a home's file says of its gateway, for use without a running daemon.
pub fn saved_gateway(home: &Path) -> Gateway {
    match file::read(&home.join(file::NAME)) {
        Ok(file::Stored::Record(record)) => Gateway::of(Some(&record)),
        _ => Gateway::of(None),
    }
}

/// By pid.
pub fn clients(connected: &Clients) -> Vec<Client> {
    let mut clients = BTreeMap::new();
    for peer in connected.all() {
        let command = || peer.pid.and_then(process::command).unwrap_or_default();
        let first = || Client {
            pid: peer.pid,
            command: command(),
            connections: 0,
            connected_at: peer.connected_at,
        };
        clients.entry(peer.pid).or_insert_with(first).connections += 1;
    }
    clients.into_values().collect()
}
