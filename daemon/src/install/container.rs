//! Says what a daemon in a container cannot see.

use base::Services;
use base::findings::{Finding, Severity};

pub const PID_NAMESPACE: &str = "pid_namespace";

/// For a container's main process, and for any daemon that has a client it cannot see. Otherwise
/// the daemon and Hermes are most likely in the same container, and nothing is hidden.
pub fn finding(services: &Services) -> Option<Finding> {
    if !base::sys::hides_processes() {
        return None;
    }
    let is_main = std::os::unix::process::parent_id() <= 1;
    (is_main || services.clients.all().iter().any(|peer| peer.pid.is_none())).then(|| {
        let message = "the daemon has a pid namespace of its own, so processes of the host and of other \
                       containers are missing from the holders; the fence refuses their writes all the same";
        Finding::new(PID_NAMESPACE, Severity::Info, message)
            .remedy("To see them, run them in the daemon's pid namespace, or the daemon in the host's.")
    })
}
