//! The write gate: a bounded, first-come-first-served queue for a database's one write slot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use base::pulse::Pulse;
use base::{Cancel, Error, Reason, Result};
use parking_lot::{Condvar, Mutex};

use crate::{CANCEL_CHECK, WRITE_WAIT, Who};

const MAX_WAITERS: usize = 4096;

/// The longest that a write waits behind long work, such as the vacuum of a very large store.
const LONG_WORK_WAIT: Duration = Duration::from_secs(6 * 3600);

/// A longer hold of the slot is logged, at level `debug`.
const NOTICEABLE: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Waits in order of arrival. Its timeout does not run behind long work, and a holder that stays idle
    /// while it waits is evicted.
    Normal,
    /// Waits in order of arrival, but no longer than its timeout, and has nobody evicted.
    Impatient,
    /// As `Impatient`, but goes first and ignores a [`Reservation`]. For the store's own short steps.
    Housekeeping,
}

/// How to wait for the write slot.
#[derive(Clone, Debug)]
pub struct Wait {
    pub(super) since: Instant,
    pub(super) timeout: Duration,
    /// For one request of a connection that outlives it. Otherwise see [`Who::until`].
    pub cancel: Option<Cancel>,
    pub(super) priority: Priority,
    /// For repair and restore.
    pub despite_damage: bool,
}

impl Default for Wait {
    fn default() -> Self {
        Self::at_most(WRITE_WAIT)
    }
}

impl Wait {
    fn at_most(timeout: Duration) -> Self {
        Self {
            since: Instant::now(),
            timeout,
            cancel: None,
            priority: Priority::Normal,
            despite_damage: false,
        }
    }

    pub fn or_until(self, cancel: &Cancel) -> Self {
        Self { cancel: Some(cancel.clone()), ..self }
    }

    pub fn despite_damage(self) -> Self {
        Self { despite_damage: true, ..self }
    }

    pub(super) fn housekeeping(timeout: Duration) -> Self {
        Self { priority: Priority::Housekeeping, ..Self::at_most(timeout) }
    }

    pub fn impatient(timeout: Duration) -> Self {
        Self { priority: Priority::Impatient, ..Self::at_most(timeout) }
    }
}

#[derive(Clone, Debug)]
pub struct SlotHolder {
    pub who: Who,
    pub since: Instant,
}

struct Holding {
    holder: SlotHolder,
    long_work: bool,
    /// `None` while the daemon is not the one who has to act.
    pulse: Option<Pulse>,
    last_beat: (u64, Instant),
}

struct Waiter {
    called: Arc<Condvar>,
    priority: Priority,
}

#[derive(Default)]
struct Line {
    /// The thread that has a [`Reservation`].
    reserved_for: Option<ThreadId>,
    holding: Option<Holding>,
    waiting: VecDeque<Waiter>,
    long_work_ended: Option<Instant>,
}

#[derive(Default)]
pub struct Gate(Arc<Mutex<Line>>);

/// The write slot, released on drop.
pub struct Slot(Arc<Mutex<Line>>);

/// Until this is dropped, only housekeeping and the thread that made it get the slot. The others wait as
/// behind long work.
pub struct Reservation(Arc<Mutex<Line>>, ThreadId);

impl Gate {
    /// `revoked` ends the wait of a connection that is about to be closed.
    pub fn enter(&self, who: &Who, wait: &Wait, revoked: Option<&Cancel>) -> Result<Slot> {
        let mut line = self.0.lock();
        let has_reserved = line.reserved_for.is_some_and(|it| it == thread::current().id());
        if line.is_closed_to(wait) || !line.waiting.is_empty() {
            if line.waiting.len() >= MAX_WAITERS && !has_reserved {
                return Err(Error::new(
                    Reason::Busy,
                    format!("database is busy: {MAX_WAITERS} writes are waiting"),
                ));
            }
            let called = Arc::new(Condvar::new());
            let waiter = Waiter { called: Arc::clone(&called), priority: wait.priority };
            if wait.priority == Priority::Housekeeping || has_reserved {
                line.waiting.push_front(waiter)
            } else {
                line.waiting.push_back(waiter)
            }
            let is_me = |waiter: &Waiter| Arc::ptr_eq(&waiter.called, &called);
            while line.is_closed_to(wait) || !line.waiting.front().is_some_and(is_me) {
                if let Some(refusal) = line.refusal(who, wait, revoked) {
                    line.waiting.retain(|waiter| !is_me(waiter));
                    line.call_next();
                    return Err(refusal);
                }
                called.wait_for(&mut line, CANCEL_CHECK.min(wait.timeout));
            }
            line.waiting.pop_front();
        }
        let (now, pulse) = (Instant::now(), Pulse::of_this_thread());
        line.holding = Some(Holding {
            holder: SlotHolder { who: who.clone(), since: now },
            long_work: false,
            last_beat: (pulse.count(), now),
            pulse: Some(pulse),
        });
        Ok(Slot(Arc::clone(&self.0)))
    }

    pub fn has_waiters(&self) -> bool {
        self.0.lock().has_waiters()
    }

    pub fn depth(&self) -> usize {
        self.0.lock().waiting.len()
    }

    pub fn holder(&self) -> Option<SlotHolder> {
        self.0.lock().holding.as_ref().map(|holding| holding.holder.clone())
    }

    /// For how long the holder has made no progress, as far as calls to this function have seen.
    pub fn stalled_for(&self) -> Duration {
        let mut line = self.0.lock();
        let Some(Holding { pulse: Some(pulse), last_beat, .. }) = &mut line.holding else {
            return Duration::ZERO;
        };
        if pulse.count() != last_beat.0 {
            *last_beat = (pulse.count(), Instant::now());
        }
        last_beat.1.elapsed()
    }
}

impl Line {
    /// Housekeeping and impatient writes do not count.
    fn has_waiters(&self) -> bool {
        self.waiting.iter().any(|waiter| waiter.priority == Priority::Normal)
    }

    fn is_closed_to(&self, wait: &Wait) -> bool {
        self.holding.is_some()
            || self.is_reserved_for_another() && wait.priority != Priority::Housekeeping
    }

    fn is_reserved_for_another(&self) -> bool {
        self.reserved_for.is_some_and(|it| it != thread::current().id())
    }

    fn refusal(&self, who: &Who, wait: &Wait, revoked: Option<&Cancel>) -> Option<Error> {
        if who.has_given_up() || wait.cancel.as_ref().is_some_and(Cancel::is_cancelled) {
            return Some(Error::cancelled());
        }
        if revoked.is_some_and(Cancel::is_cancelled) {
            return Some(crate::reopening());
        }
        let long_work = self.holding.as_ref().is_some_and(|holding| holding.long_work);
        let behind_long_work =
            (long_work || self.is_reserved_for_another()) && wait.priority == Priority::Normal;
        let expired = if behind_long_work {
            wait.since.elapsed() >= LONG_WORK_WAIT
        } else {
            wait.since.max(self.long_work_ended.unwrap_or(wait.since)).elapsed() >= wait.timeout
        };
        expired.then(|| {
            let cause = self
                .holding
                .as_ref()
                .map_or("other writes".to_owned(), |holding| holding.holder.who.to_string());
            Error::new(
                Reason::Busy,
                format!("database is locked: waited {:.0?} behind {cause}", wait.since.elapsed()),
            )
        })
    }

    fn call_next(&self) {
        if let (None, Some(next)) = (&self.holding, self.waiting.front()) {
            next.called.notify_one();
        }
    }
}

impl Slot {
    pub fn has_waiters(&self) -> bool {
        self.0.lock().has_waiters()
    }

    pub fn expect_long_work(&self) {
        if let Some(holding) = &mut self.0.lock().holding {
            holding.long_work = true;
        }
    }

    pub fn reserve(&self) -> Reservation {
        let me = thread::current().id();
        self.0.lock().reserved_for = Some(me);
        Reservation(Arc::clone(&self.0), me)
    }

    /// Whether the watchdog should expect this thread to make progress inside SQLite.
    pub fn set_watched(&self, watched: bool) {
        if let Some(holding) = &mut self.0.lock().holding {
            holding.pulse = watched.then(Pulse::of_this_thread);
            holding.last_beat.1 = Instant::now();
        }
    }

    pub fn held_for(&self) -> Duration {
        self.0
            .lock()
            .holding
            .as_ref()
            .map_or(Duration::ZERO, |holding| holding.holder.since.elapsed())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut line = self.0.lock();
        if line.reserved_for == Some(self.1) {
            (line.reserved_for, line.long_work_ended) = (None, Some(Instant::now()));
            line.call_next();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut line = self.0.lock();
        let Some(Holding { holder, long_work, .. }) = line.holding.take() else { return };
        if long_work {
            line.long_work_ended = Some(Instant::now());
        }
        line.call_next();
        drop(line);
        if holder.since.elapsed() >= NOTICEABLE {
            tracing::debug!(held = ?holder.since.elapsed(), "{} had the write slot", holder.who);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn who() -> Who {
        Who::client(Some(7), "a test")
    }

    #[test]
    fn writers_get_the_slot_in_order_of_arrival() {
        let (gate, order) = (Gate::default(), Mutex::new(Vec::new()));
        let first = gate.enter(&who(), &Wait::default(), None).unwrap();
        thread::scope(|scope| {
            for n in 0..8 {
                let (gate, order) = (&gate, &order);
                scope.spawn(move || {
                    let _slot = gate.enter(&who(), &Wait::default(), None).unwrap();
                    order.lock().push(n);
                });
                while gate.depth() <= n {
                    thread::yield_now();
                }
            }
            drop(first);
        });
        assert_eq!(*order.lock(), (0..8).collect::<Vec<_>>());
    }

    #[test]
    fn only_housekeeping_goes_ahead_and_only_a_normal_waiter_counts() {
        let (gate, order) = (Gate::default(), Mutex::new(Vec::new()));
        let first = gate.enter(&who(), &Wait::default(), None).unwrap();
        let (impatient, housekeeping) =
            (Wait::impatient(WRITE_WAIT), Wait::housekeeping(WRITE_WAIT));
        thread::scope(|scope| {
            for (n, wait) in [impatient.clone(), housekeeping, Wait::default(), impatient]
                .into_iter()
                .enumerate()
            {
                let (gate, order) = (&gate, &order);
                scope.spawn(move || {
                    let _slot = gate.enter(&who(), &wait, None).unwrap();
                    order.lock().push(n);
                });
                while gate.depth() <= n {
                    thread::yield_now();
                }
                assert_eq!(first.has_waiters(), n >= 2);
            }
            drop(first);
        });
        assert_eq!(*order.lock(), [1, 0, 2, 3]);
    }

    #[test]
    fn a_timeout_names_the_holder_and_leaves_the_queue() {
        let gate = Gate::default();
        let _slot = gate.enter(&who(), &Wait::default(), None).unwrap();
        let error = gate.enter(&who(), &Wait::at_most(Duration::ZERO), None).err().unwrap();
        assert!(error.message.ends_with("behind a test (pid 7)"), "{error}");
        assert_eq!(gate.depth(), 0);
    }

    #[test]
    fn nobody_times_out_behind_long_work() {
        let gate = Gate::default();
        let slot = gate.enter(&who(), &Wait::default(), None).unwrap();
        slot.expect_long_work();
        let overdue = Wait {
            since: Instant::now() - Duration::from_secs(2),
            ..Wait::at_most(Duration::from_secs(1))
        };
        assert!(gate.0.lock().refusal(&who(), &overdue, None).is_none());
    }
}
