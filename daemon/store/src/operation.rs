//! Names the work that a write belongs to, so that the history can group and undo it.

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
