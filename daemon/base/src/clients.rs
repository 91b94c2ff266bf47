//! The processes connected to the socket.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::clock;

/// One connection.
#[derive(Clone, Debug)]
pub struct Peer {
    pub connection: u64,
    /// `None` for a process in a pid namespace that the daemon cannot see into.
    pub pid: Option<u32>,
    pub connected_at: f64,
}

#[derive(Default)]
pub struct Clients {
    connected: Mutex<BTreeMap<u64, Peer>>,
    serial: AtomicU64,
}

/// Keeps a connection listed until it is dropped.
pub struct Registration {
    pub peer: Peer,
    clients: Arc<Clients>,
}

impl Clients {
    pub fn register(self: &Arc<Self>, pid: Option<u32>) -> Registration {
        let peer = Peer {
            connection: self.serial.fetch_add(1, Ordering::Relaxed),
            pid,
            connected_at: clock::now(),
        };
        self.connected.lock().insert(peer.connection, peer.clone());
        Registration { peer, clients: Arc::clone(self) }
    }

    pub fn all(&self) -> Vec<Peer> {
        self.connected.lock().values().cloned().collect()
    }

    pub fn count(&self) -> usize {
        self.connected.lock().len()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.clients.connected.lock().remove(&self.peer.connection);
    }
}
