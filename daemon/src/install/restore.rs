//! Puts the bridge back by running hermesctl, which carries it.

use std::{process::Stdio, time::Duration};

use hermesd_proto::layout::Setup;
use tokio::process::Command;

use super::inspect;
use crate::{Daemon, Error, Reason, Result, error::At, sys::service};

const TIME_LIMIT: Duration = Duration::from_secs(180);

pub fn run(daemon: &Daemon, setup: &Setup) -> Result<()> {
    let Some(hermesctl) = &setup.hermesctl else { return Ok(()) };
    let mut command = Command::new(hermesctl);
    command.arg("--home").arg(daemon.root.path()).args(["setup", "--restore"]);
    command.stdin(Stdio::null()).kill_on_drop(true);
    for variable in service::PRIVATE_VARIABLES {
        command.env_remove(variable);
    }
    let output = daemon.runtime.block_on(async {
        tokio::select! {
            output = tokio::time::timeout(TIME_LIMIT, command.output()) => {
                output.map_err(|_| Error::new(Reason::Io, "hermesctl did not finish"))?.at(hermesctl)
            }
            () = daemon.shutdown.cancelled() => Err(Error::cancelled()),
        }
    })?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Error::new(
            Reason::Io,
            complaint.split_whitespace().collect::<Vec<_>>().join(" "),
        ));
    }
    if inspect::needs_restoring(&daemon.root).is_some() {
        return Err(Error::new(Reason::Io, "that Python does not start"));
    }
    tracing::info!("Hermes's environment changed, and has the bridge again");
    Ok(())
}
