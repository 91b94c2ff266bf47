//! Closes the gap that appends leave in the search indexes. Its thread exists only while there is one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Cancel, Reason, Result};
use format::fts::gap::{self, Gap};
use parking_lot::{Condvar, Mutex};

use crate::{Kind, SLICE, Store, Txn, Wait, Who, without_triage};

const WHAT: &str = "indexing new messages";

/// A gap is closed this long after it has opened, or as soon as it holds a slice's worth of text.
const DELAY: Duration = Duration::from_millis(100);
const SLICE_BYTES: usize = 48 << 10;

/// How long a search waits for the write slot, less the time for which its holder has had it already.
const SEARCH_PATIENCE: Duration = Duration::from_secs(2);

/// The thread ends when it has had nothing to do for this long.
const IDLE_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Indexer {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    due: Option<Instant>,
    bytes: usize,
    has_thread: bool,
}

impl Store {
    /// Call it after a commit that has left about this much text unindexed.
    pub fn index_later(self: &Arc<Self>, bytes: usize) {
        let mut state = self.indexer.state.lock();
        state.bytes += bytes;
        let due = Instant::now() + if state.bytes >= SLICE_BYTES { Duration::ZERO } else { DELAY };
        if state.due.is_none_or(|earlier| due < earlier) {
            state.due = Some(due);
            self.indexer.changed.notify_one();
        }
        // If it cannot start, the next append or search tries again.
        state.has_thread = state.has_thread || self.spawn("indexer", Self::run_indexer).is_ok();
    }

    /// Returns once the indexes have every message that has been acknowledged. It fails as busy behind long work.
    pub fn index_now(self: &Arc<Self>, cancel: &Cancel) -> Result<()> {
        let Some(wanted) = self.read(cancel, |conn| Ok(Gap::of(conn)?))? else { return Ok(()) };
        let conn = self.connect(Who::daemon(WHAT).until(cancel))?;
        loop {
            let held = self.gate.holder().map(|holder| holder.since.elapsed()).unwrap_or_default();
            let txn =
                Txn::acquire(&conn, &Wait::housekeeping(SEARCH_PATIENCE.saturating_sub(held)))?;
            txn.begin()?;
            let rest = gap::close_some(&txn, 4 * SLICE)?;
            // Nothing is lost if this commit is, so nobody waits for its sync.
            drop(txn.commit()?);
            if rest.is_none_or(|rest| rest.after >= wanted.last) {
                return Ok(());
            }
        }
    }

    /// Stock Hermes may be the next to open the file.
    pub(crate) fn index_before_closing(self: &Arc<Self>) {
        if self.kind == Kind::State && self.live_now().is_some() && self.damage().is_none() {
            _ = without_triage(|| self.index_now(&Cancel::new()));
        }
    }

    fn run_indexer(self: &Arc<Self>) {
        while self.indexer.wait() {
            let close = |conn: &rusqlite::Connection| Ok(gap::close_some(conn, SLICE * 3 / 2)?);
            match self.write_unsynced(Who::daemon(WHAT), close) {
                Ok(Some(_)) => self.index_later(SLICE_BYTES),
                Ok(None) => {}
                Err(error) if error.reason == Reason::Busy => self.index_later(0),
                // Whatever mends the store announces it, and upkeep then finds the gap.
                Err(error) => {
                    tracing::debug!(store = self.name, %error, "new messages stay unindexed for now")
                }
            }
        }
    }
}

impl Indexer {
    /// Waits until a slice is due. After false, the thread has to end.
    fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| state.due.is_none(), IDLE_AFTER);
        while let Some(due) = state.due.filter(|due| *due > Instant::now()) {
            self.changed.wait_until(&mut state, due);
        }
        (state.has_thread, state.bytes) = (state.due.take().is_some(), 0);
        state.has_thread
    }
}
