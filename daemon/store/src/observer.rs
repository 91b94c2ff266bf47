//! Lets one part above follow every commit to a store's sessions. The history does.

use std::sync::Arc;

use base::Result;

use crate::{Conn, Store, Touches};

pub trait Observer: Send + Sync {
    /// Called with the write slot held, perhaps more than once, before a commit that touches sessions.
    /// `conn` sees the transaction, and [`Store::read`] what came before it. An error refuses the commit.
    fn committing(&self, conn: &Conn, touches: &Touches) -> Result<()>;

    /// That transaction has been committed. The slot is still held.
    fn committed(&self);

    /// Called with the write slot held, before the whole database is replaced.
    fn replacing(&self);

    /// The store was opened, replaced, or written by another process, so anything may have changed.
    fn changed_unseen(&self);

    fn closed(&self);
}

impl Store {
    /// Call it before the store is first opened.
    pub(crate) fn attach_observer(self: &Arc<Self>) {
        if let Some(observer) = self.env.hooks.get().and_then(|hooks| hooks.observer(self)) {
            _ = self.observer.set(observer);
        }
    }

    pub(crate) fn tell_observer(&self, tell: impl FnOnce(&dyn Observer)) {
        if let Some(observer) = self.observer.get() {
            tell(&**observer);
        }
    }
}
