//! Starting and stopping the daemon.

use std::{
    fs::File,
    time::{Duration, Instant},
};

use anyhow::Result;
use hermesd_client::{
    Endpoint, stub,
    v1::{self, daemon_client::DaemonClient},
};

use crate::exit;

const START_WAIT: Duration = Duration::from_secs(30);
const STOP_WAIT: Duration = Duration::from_secs(60);

pub async fn describe(endpoint: &Endpoint) -> Result<v1::DaemonInfo> {
    let reply =
        stub!(DaemonClient, endpoint.connect().await?).get_daemon(v1::GetDaemonRequest {}).await?;
    Ok(reply.into_inner().daemon.unwrap_or_default())
}

/// In a root that is set up, connecting is what starts the daemon. Only launchd, or a container's
/// restart policy, brings it back in its own time.
pub async fn start(endpoint: &Endpoint) -> Result<v1::DaemonInfo> {
    let comes_back = endpoint
        .root()
        .setup()
        .is_some_and(|setup| ["launchd", "external"].contains(&setup.service.as_str()));
    let deadline = Instant::now() + START_WAIT;
    loop {
        // A socket that systemd holds accepts a call even if the daemon then fails to start.
        match tokio::time::timeout(START_WAIT, describe(endpoint)).await {
            Ok(Err(_)) if comes_back && Instant::now() < deadline => {
                tokio::time::sleep(Duration::from_millis(100)).await
            }
            Ok(outcome) => return outcome,
            Err(_) => {
                let message = format!("hermesd has not answered after {START_WAIT:?}");
                return Err(exit::failed(
                    message,
                    "See `hermesctl logs`, or run `hermesctl setup` again.",
                ));
            }
        }
    }
}

/// Returns false if it was not running.
pub async fn stop(endpoint: &Endpoint) -> Result<bool> {
    let Ok(client) = endpoint.clone().without_starting().connect().await else { return Ok(false) };
    let mut daemon = stub!(DaemonClient, client);
    let asking = async {
        let running = daemon.get_daemon(v1::GetDaemonRequest {}).await?.into_inner().daemon;
        daemon.stop_daemon(v1::StopDaemonRequest {}).await?;
        anyhow::Ok(running.unwrap_or_default())
    };
    let running = tokio::time::timeout(STOP_WAIT, asking).await.map_err(|_| {
        exit::failed(
            format!("hermesd has not answered after {STOP_WAIT:?}"),
            "It may be frozen. Killing it loses no acknowledged write.",
        )
    })??;
    drop((daemon, client));

    // The daemon holds a lock on the root folder until it has closed every file. A successor that
    // a client has started meanwhile holds it too, but records another start time.
    let root = endpoint.root();
    let has_gone = || {
        root.owner().is_some_and(|owner| owner.started_at != running.started_at)
            || File::open(root.path()).map_or(true, |folder| folder.try_lock_shared().is_ok())
    };
    let deadline = Instant::now() + STOP_WAIT;
    while !has_gone() {
        if Instant::now() >= deadline {
            let message =
                format!("hermesd (pid {}) has not stopped after {STOP_WAIT:?}", running.pid);
            return Err(exit::failed(
                message,
                "Its disk may be stalled. Killing it loses no acknowledged write.",
            ));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(true)
}

pub async fn restart(endpoint: &Endpoint) -> Result<v1::DaemonInfo> {
    if endpoint.root().setup().is_none() {
        let remedy = "Stop it with `hermesctl daemon stop` and run `hermesd` again, or run `hermesctl setup`.";
        return Err(exit::failed(
            "this home is not set up, so nothing would start the daemon again",
            remedy,
        ));
    }
    stop(endpoint).await?;
    start(endpoint).await
}
