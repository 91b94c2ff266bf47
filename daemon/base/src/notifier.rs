//! Calls back when files change, so that nothing has to poll them.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub use crate::sys::Interest;
use crate::sys::{FileEvents, WatchId};
use crate::{At, Result, wakeup};

type Callback = dyn Fn(Option<&OsStr>) + Send + Sync;

pub struct Notifier {
    events: FileEvents,
    callbacks: Mutex<HashMap<WatchId, Vec<Arc<Callback>>>>,
}

/// Keeps a callback registered until it is dropped.
pub struct Subscription {
    notifier: Weak<Notifier>,
    id: WatchId,
    callback: Arc<Callback>,
}

impl Notifier {
    pub fn start() -> Result<Arc<Self>> {
        let events = FileEvents::new().map_err(|error| {
            crate::Error::from(error)
                .context("cannot watch files")
                .remedy("Raise fs.inotify.max_user_instances.")
        })?;
        let notifier = Arc::new(Self { events, callbacks: Mutex::default() });
        let running = Arc::clone(&notifier);
        wakeup::spawn("notifier", move || running.run())?;
        Ok(notifier)
    }

    /// Calls `callback` with the name of the entry that changed, or with `None` when the watched
    /// path itself did or the kernel cannot say. All callbacks share one thread, so they should
    /// only wake another. A watch follows the inode: renew it if the path is replaced.
    pub fn watch(
        self: &Arc<Self>,
        path: &Path,
        interest: Interest,
        callback: impl Fn(Option<&OsStr>) + Send + Sync + 'static,
    ) -> Result<Subscription> {
        let mut callbacks = self.callbacks.lock();
        let id = self.events.add(path, interest).at(path)?;
        let callback: Arc<Callback> = Arc::new(callback);
        callbacks.entry(id).or_default().push(Arc::clone(&callback));
        Ok(Subscription { notifier: Arc::downgrade(self), id, callback })
    }

    fn run(&self) {
        let error = self.events.run(|id, name| {
            let callbacks = self.callbacks.lock();
            let due: Vec<_> = match id {
                Some(id) => callbacks.get(&id).cloned().unwrap_or_default(),
                None => callbacks.values().flatten().cloned().collect(),
            };
            drop(callbacks);
            due.iter().for_each(|callback| callback(name));
        });
        tracing::error!(%error, "file changes are no longer noticed; restart the daemon");
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let Some(notifier) = self.notifier.upgrade() else { return };
        let mut callbacks = notifier.callbacks.lock();
        let Some(registered) = callbacks.get_mut(&self.id) else { return };
        registered.retain(|callback| !Arc::ptr_eq(callback, &self.callback));
        if registered.is_empty() {
            callbacks.remove(&self.id);
            notifier.events.remove(self.id);
        }
    }
}
