//! Keeps the cached record and its file in step, and notices when the gateway dies. It sleeps between events.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;

use super::cache::StatusCache;
use super::file;
use super::gateway::Gateway;
use crate::holder::{Exits, Liveness};

/// A read or write of the file that takes longer than this is reported.
const STALL: Duration = Duration::from_secs(5);

pub async fn run(cache: Arc<StatusCache>) {
    let watched = Arc::clone(&cache);
    let subscribe = move || watched.context.watch(&watched.context.profile.home, file::NAME);
    let _subscription = spawn_blocking(subscribe).await;
    let mut was_alive = false;
    loop {
        let looked_at = Arc::clone(&cache);
        let mut looking = spawn_blocking(move || look(&looked_at));
        let looked = match tokio::time::timeout(STALL, &mut looking).await {
            Ok(looked) => looked,
            Err(_) => {
                let message = format!(
                    "the disk has kept {} waiting for over {} s",
                    file::NAME,
                    STALL.as_secs()
                );
                cache.context.warn(
                    "gateway_status_stalled",
                    Some((message, "Check the disk. Updates are kept in memory meanwhile.")),
                );
                looking.await
            }
        };
        cache.context.warn("gateway_status_stalled", None);
        let Ok((exits, alive)) = looked else { return };
        if std::mem::replace(&mut was_alive, alive) && !alive {
            cache.hurry();
            cache.announce();
        }
        tokio::select! {
            () = cache.context.changed.notified() => {}
            () = exits.first() => {}
            () = write_is_due(&cache) => {}
        }
    }
}

/// Never returns while there is nothing to write.
async fn write_is_due(cache: &StatusCache) {
    loop {
        match cache.due() {
            Some(due) if due <= Instant::now() => return,
            Some(due) => tokio::time::sleep_until(due.into()).await,
            None => std::future::pending().await,
        }
    }
}

/// Does what the file needs. Returns the gateway's exit to wait for, and whether it is alive.
fn look(cache: &StatusCache) -> (Exits, bool) {
    if cache.due().is_some_and(|due| due <= Instant::now()) {
        let failure = cache.write().err();
        let problem = failure.as_ref().map(|error| {
            (format!("the gateway's status is not on disk: {error}"), error.what_to_do())
        });
        cache.context.warn("gateway_status_unwritten", problem);
    }
    let remedy = "Fix or remove the file; a running gateway writes it anew with its next update.";
    cache.context.warn(
        "gateway_status_unreadable",
        cache.reread().map(|why| (format!("cannot read {why}"), remedy)),
    );

    let gateway = Gateway::of(cache.record().as_ref());
    let death = gateway.holder.filter(|_| gateway.died()).map(|holder| {
        let message = format!(
            "the gateway (pid {}) is gone, but its last state was {:?}",
            holder.pid, gateway.recorded_state
        );
        (message, "See logs/gateway.log in the Hermes home, then run `hermes gateway start`.")
    });
    cache.context.warn("gateway_dead", death);
    let alive = gateway.liveness == Some(Liveness::Alive);
    (Exits::of(gateway.holder.filter(|_| alive)), alive)
}
