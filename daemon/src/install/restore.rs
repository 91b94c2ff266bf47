//! Puts the bridge back by running hermesctl, which carries it.

use std::env;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base::sys::service;
use base::{At, Error, Reason, Result, Services};
use tokio::process::Command;

use super::inspect;

const TIME_LIMIT: Duration = Duration::from_secs(180);

/// `python` is one more interpreter to give a `hermesd.pth`.
pub fn run(services: &Services, python: Option<&Path>) -> Result<()> {
    let Some(setup) = services.root.setup().filter(|_| inspect::is_installed(&services.root))
    else {
        return Err(Error::new(Reason::Io, "this home is not set up"));
    };
    // The record of an `external` service names no program.
    let hermesctl = &match setup.hermesctl {
        Some(recorded) => recorded,
        None => env::current_exe()?.with_file_name("hermesctl"),
    };
    let mut command = Command::new(hermesctl);
    command.arg("--home").arg(services.root.path()).args(["setup", "--restore"]);
    if let Some(python) = python {
        command.arg("--python").arg(python);
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    for variable in service::PRIVATE_VARIABLES {
        command.env_remove(variable);
    }
    let output = services.runtime.block_on(async {
        tokio::select! {
            output = tokio::time::timeout(TIME_LIMIT, command.output()) => {
                output.map_err(|_| Error::new(Reason::Io, "hermesctl did not finish"))?.at(hermesctl)
            }
            () = services.shutdown.cancelled() => Err(Error::cancelled()),
        }
    })?;
    // A loader that cannot be written is only a warning there.
    let complaint = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() || !complaint.is_empty() {
        let complaint = complaint.split_whitespace().collect::<Vec<_>>().join(" ");
        return Err(Error::new(Reason::Io, complaint));
    }
    tracing::info!("the bridge is up to date");
    Ok(())
}
