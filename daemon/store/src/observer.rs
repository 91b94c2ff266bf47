//! Lets one part above follow every commit to a store's sessions. The history does.

use std::collections::HashMap;
use std::sync::Arc;

use base::Result;

use crate::{Conn, Store};

/// What a transaction has done to each session, by its id. A statement that was undone still counts.
pub type Touches = HashMap<String, Touch>;

#[derive(Clone, Copy, Debug, Default)]
pub struct Touch {
    /// Its row was inserted.
    pub created: bool,
    /// The lowest and the highest id of the messages that were inserted.
    pub added: Option<(i64, i64)>,
    /// The lowest id among the older messages that were updated or deleted.
    pub rewritten_from: Option<i64>,
}

/// Why a write is made, where that is more than a client's own business.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Delete,
    Prune,
    Retention,
    /// Of these no copy is to be kept.
    DeleteForever,
    PruneForever,
    Restore,
    Erase,
    Sync,
}

/// One piece of work, which may take many transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub purpose: Purpose,
    /// Random.
    pub id: u32,
}

impl Operation {
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, id: uuid::Uuid::new_v4().as_fields().0 }
    }
}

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
