//! Ends a profile's leases when their processes do. It sleeps until the kernel reports an exit or a change of the file.

use std::sync::Arc;
use std::time::Duration;

use base::Reason;
use base::notifier::Subscription;
use tokio::task::spawn_blocking;

use super::file::{FOLDER, NAME};
use super::registry::Registry;
use crate::holder::Exits;

const RETRY: Duration = Duration::from_secs(5);

pub async fn run(registry: Arc<Registry>) {
    let mut _subscriptions;
    loop {
        let looking = Arc::clone(&registry);
        let Ok((subscriptions, exits, failed)) = spawn_blocking(move || look(&looking)).await
        else {
            return;
        };
        _subscriptions = subscriptions;
        tokio::select! {
            () = registry.context.changed.notified() => {}
            () = exits.first() => {}
            () = tokio::time::sleep(RETRY), if failed => {}
        }
    }
}

/// Also says whether something failed that is worth another try.
fn look(registry: &Registry) -> (Vec<Subscription>, Exits, bool) {
    // Watched afresh each time, since the folder may be new. Until it exists, its parent tells.
    let home = &registry.context.profile.home;
    let subscriptions =
        [registry.context.watch(home, FOLDER), registry.context.watch(&home.join(FOLDER), NAME)]
            .into_iter()
            .flatten()
            .collect();

    let some_ended = match registry.refresh() {
        Ok(some_ended) => some_ended,
        // An unreadable file has a finding of its own, and stays as it is until someone changes it.
        Err(error) => return (subscriptions, Exits::default(), error.reason == Reason::Busy),
    };
    let failure = if some_ended { registry.edit(|_| Ok(())).err() } else { None };
    let problem = failure.as_ref().map(|error| {
        (format!("ended leases are still in the lease file: {error}"), error.what_to_do())
    });
    registry.context.warn("leases_unwritten", problem);
    (
        subscriptions,
        Exits::of(registry.leases().iter().filter_map(|lease| lease.holder)),
        failure.is_some(),
    )
}
