//! What the parts of one daemon share.

use std::sync::Arc;

use layout::Root;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use crate::clients::Clients;
use crate::findings::Findings;
use crate::notifier::Notifier;
use crate::watch::Feed;
use crate::{Cancel, Result, clock};

pub struct Services {
    pub root: Root,
    pub started_at: f64,
    pub feed: Arc<Feed>,
    pub findings: Arc<Findings>,
    pub notifier: Arc<Notifier>,
    pub clients: Arc<Clients>,
    /// Cancelled when the daemon begins to stop.
    pub shutdown: Cancel,
    /// Calls under way. A stop waits for them, within a bound.
    pub calls: TaskTracker,
    /// For threads that need to start async work.
    pub runtime: Handle,
}

impl Services {
    pub fn start(root: Root, runtime: Handle) -> Result<Arc<Self>> {
        // From here on, a jump of the clock is noticed.
        clock::bounds();
        let feed = Arc::default();
        Ok(Arc::new(Self {
            started_at: clock::now(),
            findings: Arc::new(Findings::start(&root, Arc::clone(&feed))?),
            notifier: Notifier::start()?,
            clients: Arc::default(),
            shutdown: Cancel::new(),
            calls: TaskTracker::new(),
            root,
            feed,
            runtime,
        }))
    }
}
