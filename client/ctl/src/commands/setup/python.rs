//! The small programs that setup runs in Hermes's Python.

use std::path::Path;

use anyhow::{Context, Result};
use hermesd_proto::{
    environments::{self, Environment},
    layout::Root,
};
use serde::Deserialize;
use tokio::process::Command;

use super::program;

#[derive(Deserialize)]
pub struct Probe {
    #[serde(flatten)]
    pub environment: Environment,
    pub has_hermes: bool,
}

/// Without the caller's folder and variables, which Hermes's own launcher drops too. A dry run
/// writes nothing, so no bytecode either.
fn script(interpreter: &Path, source: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.args(["-B", "-E", "-c", source]).current_dir("/");
    command
}

pub async fn probe(interpreter: &Path) -> Result<Probe> {
    let printed = program::output(&mut script(interpreter, include_str!("probe.py"))).await?;
    serde_json::from_str(printed.lines().last().unwrap_or_default())
        .context("it does not answer as Python would")
}

/// That the interpreter starts the bridge by itself, and can load its native module.
pub async fn check_bridge(environment: &Environment) -> Result<()> {
    program::output(&mut script(&environment.python, include_str!("check_bridge.py")))
        .await
        .map(drop)
}

pub async fn prove_write(environment: &Environment, root: &Root) -> Result<()> {
    let mut command = script(&environment.python, include_str!("prove_write.py"));
    command.arg(root.path().join("state.db")).arg(environments::bridge_entry(root));
    // The record names the socket. The variable may be meant for another root.
    program::output(command.env("HERMES_HOME", root.path()).env_remove("HERMESD_SOCKET"))
        .await
        .map(drop)
}
