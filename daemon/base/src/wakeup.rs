//! How a background thread sleeps until there is work for it.

use std::time::Instant;

use parking_lot::{Condvar, Mutex};

/// A level-triggered signal: any number of calls to `wake` before a `wait` count as one.
#[derive(Default)]
pub struct Wakeup {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    woken: bool,
    stopped: bool,
}

impl Wakeup {
    pub fn wake(&self) {
        self.state.lock().woken = true;
        self.changed.notify_all();
    }

    /// Makes this and every later `wait` return false.
    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.changed.notify_all();
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    /// Sleeps until woken, or until `deadline` if there is one. Returns false once stopped.
    pub fn wait(&self, deadline: Option<Instant>) -> bool {
        let mut state = self.state.lock();
        let asleep = |state: &mut State| !state.woken && !state.stopped;
        match deadline {
            Some(deadline) => _ = self.changed.wait_while_until(&mut state, asleep, deadline),
            None => self.changed.wait_while(&mut state, asleep),
        }
        state.woken = false;
        !state.stopped
    }
}

/// Starts a named thread.
pub fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> crate::Result<std::thread::JoinHandle<()>> {
    Ok(std::thread::Builder::new().name(name.to_owned()).spawn(body)?)
}
