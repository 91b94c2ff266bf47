//! Tells a busy thread from a wedged one: a thread that is getting somewhere keeps beating.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

thread_local! {
    static OWN: Pulse = Pulse::default();
}

#[derive(Clone, Default)]
pub struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub fn of_this_thread() -> Self {
        OWN.with(Self::clone)
    }

    pub fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Call this from a progress handler that replaces a write connection's own.
pub fn beat() {
    // Connections can be dropped while a thread's locals are being destroyed.
    _ = OWN.try_with(|pulse| pulse.0.fetch_add(1, Ordering::Relaxed));
}
