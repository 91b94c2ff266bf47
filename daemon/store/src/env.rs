//! What every store of a daemon shares, and the only calls that go from a store to the parts above it.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use base::{Result, Services};
use parking_lot::Mutex;

use crate::{Observer, Store};

pub struct Env {
    pub services: Arc<Services>,
    /// Keep the fence up even though another process has the file open for writing.
    pub force: bool,
    /// Share a store with a Hermes that has no bridge, rather than refuse its writes.
    pub admit_hermes: AtomicBool,
    /// Set before the first store opens.
    pub hooks: OnceLock<Box<dyn Hooks>>,
    pub auxiliary: Mutex<Auxiliary>,
}

/// The auxiliary databases of all profiles.
#[derive(Default)]
pub struct Auxiliary {
    pub stores: Vec<Weak<Store>>,
    /// The resolved paths of those that a client is moving or deleting.
    pub released: Vec<PathBuf>,
}

pub trait Hooks: Send + Sync {
    /// Decides what corruption means. Returns true if only a search index was hurt and has been put
    /// out of the way, so that the failed write can be tried again; otherwise marks the store damaged.
    fn triage(&self, store: &Arc<Store>) -> bool;

    /// Has [`Hooks::triage`] run in the background.
    fn request_triage(&self, store: &Arc<Store>);

    /// Told of each Hermes that has no bridge, with its interpreter if that is known. It must not block.
    fn unbridged_hermes_seen(&self, python: Option<PathBuf>);

    /// Called with the write slot held, just before such a Hermes may write to sessions that have a WAL.
    fn before_sharing(&self, store: &Arc<Store>) -> Result<()>;

    /// Who follows the commits to this store, which is about to be opened for the first time.
    fn observer(&self, store: &Arc<Store>) -> Option<Arc<dyn Observer>>;

    /// The folder of this profile has gone.
    fn profile_removed(&self, name: &str);
}
