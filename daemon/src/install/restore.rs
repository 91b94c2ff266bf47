//! Puts the bridge back by running hermesctl, which carries it.

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base::{Error, Reason, Result, Services, child};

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
    let output = child::run(&mut command, "", TIME_LIMIT, &services.shutdown)?;
    // To hermesctl, a loader that cannot be written is only a warning.
    if !output.status.success() || !output.stderr.is_empty() {
        let complaint = output.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        return Err(Error::new(Reason::Io, complaint));
    }
    tracing::info!("the bridge is up to date");
    Ok(())
}
