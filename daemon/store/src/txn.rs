//! The one way to write to a store: a transaction that owns the write slot.

use std::borrow::Borrow;
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use base::watch::Op;
use base::{Cancel, Reason, Result};
use rusqlite::TransactionState;

use crate::gate::{Reservation, Slot};
use crate::{Conn, JournalMode, Store, Ticket, Wait, Who, changes, reopening};

/// A connection together with the write slot. Dropping it, also in a panic, rolls back what has not been
/// committed and only then lets the next writer in.
///
/// `C` is a [`Conn`] or a reference to one.
pub struct Txn<C: Borrow<Conn> = Conn> {
    /// Before `slot`, so that a connection that could not roll back closes while the slot is held.
    conn: C,
    slot: Slot,
    /// Whether the store's observer has seen the transaction.
    observed: Cell<bool>,
}

impl Store {
    /// Waits for the write slot, with a new connection. `what` names the work to those who wait for it.
    pub fn txn(self: &Arc<Self>, what: &'static str, cancel: &Cancel) -> Result<Txn> {
        self.txn_after(&Wait::default(), what, cancel)
    }

    pub(crate) fn txn_after(
        self: &Arc<Self>,
        wait: &Wait,
        what: &'static str,
        cancel: &Cancel,
    ) -> Result<Txn> {
        let acquire = || Txn::acquire(self.connect(Who::daemon(what).until(cancel))?, wait);
        // Whoever had the slot before may have reopened the store.
        acquire().or_else(
            |error| if error.reason == Reason::Unavailable { acquire() } else { Err(error) },
        )
    }
}

impl<C: Borrow<Conn>> Txn<C> {
    /// Waits for the write slot. `Reason::Unavailable` means that the connection is finished.
    pub fn acquire(conn: C, wait: &Wait) -> Result<Self> {
        let Conn { store, who, live, .. } = conn.borrow();
        store.writes_asked.fetch_add(1, Relaxed);
        let slot = store.gate.enter(who, wait, Some(&live.opener.revoked))?;
        Self::with_slot(conn, slot, wait)
    }

    pub(crate) fn with_slot(conn: C, slot: Slot, wait: &Wait) -> Result<Self> {
        let Conn { handle, store, live, .. } = conn.borrow();
        if live.opener.revoked.is_cancelled() {
            return Err(reopening());
        }
        if let Some(damage) = store.damage().filter(|_| !wait.despite_damage) {
            return Err(damage);
        }
        if live.tampering().is_some() {
            drop(slot);
            return Err(store.hand_to_keeper(live));
        }
        handle.follow_schema()?;
        handle.changes.rewind(0);
        handle.touches.take();
        handle.permit.granted.store(true, Relaxed);
        Ok(Self { conn, slot, observed: Cell::new(false) })
    }

    /// Begins SQLite's transaction. A vacuum, a copy of pages and a client's SQL begin their own.
    pub fn begin(&self) -> Result<()> {
        Ok(self.prepare_cached("BEGIN IMMEDIATE")?.execute([]).map(drop)?)
    }

    /// Shows the transaction to the store's observer, which may refuse it. Call it before a client's
    /// own `COMMIT`.
    pub fn before_commit(&self) -> Result<()> {
        let touches = self.handle.touches.get();
        if let Some(observer) = self.store.observer.get().filter(|_| !touches.is_empty()) {
            observer.committing(self, &touches)?;
            self.observed.set(true);
        }
        Ok(())
    }

    /// Call it before the whole database is replaced.
    pub fn before_replacing(&self) {
        self.store.tell_observer(|observer| observer.replacing());
    }

    /// Commits, unless a client's own `COMMIT` just has, and gives up the slot. Acknowledge nothing until
    /// the ticket has been waited for.
    pub fn commit(self) -> Result<Ticket> {
        if !self.is_autocommit() {
            self.before_commit()?;
            self.prepare_cached("COMMIT")?.execute([])?;
        }
        Ok(self.finish())
    }

    /// Ends a vacuum, which SQLite has committed by itself. It may have renumbered rows.
    pub fn vacuumed(self) -> Ticket {
        self.store.announce_to_feed(Op::Updated);
        self.finish()
    }

    /// Ends a restore, which SQLite has committed by itself, and of which the change feed has seen no row.
    pub fn replaced_everything(self) -> Ticket {
        self.store.announce(Op::Updated);
        self.finish()
    }

    fn finish(self) -> Ticket {
        let Conn { handle, store, live, .. } = &*self;
        store.latencies.commit.observe(self.slot.held_for().as_secs_f64());
        store.keeper.wrote(live.opener.wal_frames.load(Relaxed));
        match (handle.touches.take().is_empty(), self.observed.get()) {
            (true, _) => {}
            (false, true) => store.tell_observer(|observer| observer.committed()),
            (false, false) => store.tell_observer(|observer| observer.changed_unseen()),
        }
        let changes = handle.changes.take(&store.name);
        if changes::remove_text(&changes) {
            store.keeper.removed_text();
        }
        live.syncer.committed(store, changes)
    }

    /// Whether another client's write is waiting for this one.
    pub fn has_waiters(&self) -> bool {
        self.slot.has_waiters()
    }

    /// Declares work that cannot be sliced: other writes wait for it without timing out.
    pub fn expect_long_work(&self) {
        self.slot.expect_long_work();
    }

    /// Keeps other writes out between this thread's transactions too.
    pub fn reserve(&self) -> Reservation {
        self.slot.reserve()
    }

    /// The watchdog takes a holder that runs no SQL for stuck. Turn that off for anything else that
    /// takes long, such as waiting for a client.
    pub fn set_watched(&self, watched: bool) {
        self.slot.set_watched(watched);
    }
}

impl<C: Borrow<Conn>> Deref for Txn<C> {
    type Target = Conn;

    fn deref(&self) -> &Conn {
        self.conn.borrow()
    }
}

impl DerefMut for Txn {
    fn deref_mut(&mut self) -> &mut Conn {
        &mut self.conn
    }
}

impl<C: Borrow<Conn>> Drop for Txn<C> {
    fn drop(&mut self) {
        // A client's transaction that has only read goes on without the slot.
        if !self.is_autocommit()
            && self.transaction_state(Some("main")) == Ok(TransactionState::Write)
        {
            _ = self.execute_batch("ROLLBACK");
        }
        self.handle.permit.granted.store(false, Relaxed);
        if self.live.mode == JournalMode::Delete {
            self.live.restamp(&mut self.live.stamp.lock());
        }
    }
}
