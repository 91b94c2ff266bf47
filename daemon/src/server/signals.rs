//! SIGTERM and SIGINT stop the daemon; SIGHUP reloads its settings.

use std::sync::Arc;

use base::sys::service;
use base::{Result, wakeup};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};

use crate::app::App;

pub struct Signals(signal_hook::iterator::Signals);

impl Signals {
    /// From here on signals are kept until [`Signals::forward`] acts on them. SIGXFSZ is caught so
    /// that a file size limit fails the write instead of killing the daemon.
    pub fn register() -> Result<Self> {
        Ok(Self(signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP, SIGXFSZ])?))
    }

    pub fn forward(mut self, app: &Arc<App>) -> Result<()> {
        let app = Arc::clone(app);
        wakeup::spawn("signals", move || {
            let _context = app.services.runtime.enter();
            for signal in self.0.forever() {
                match signal {
                    SIGHUP => {
                        service::reloading();
                        // A mistake has been raised as a finding.
                        _ = app.reload();
                        service::ready();
                    }
                    SIGTERM | SIGINT => app.services.shutdown.cancel(),
                    _ => {}
                }
            }
        })?;
        Ok(())
    }
}
