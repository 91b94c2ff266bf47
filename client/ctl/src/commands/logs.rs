//! `hermesctl logs`.

use std::{os::unix::process::CommandExt, process::Command};

use anyhow::{Context as _, Result};
use serde_json::json;

use super::setup::service::{Log, Service};
use crate::{context::Context, exit, output};

#[derive(clap::Args)]
pub struct Args {
    /// How many of the last lines to print
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    lines: u32,
    /// Keep printing new lines
    #[arg(short, long)]
    follow: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    if args.follow && context.json {
        return Err(exit::usage("--follow has no JSON form", "Leave out --follow or --json."));
    }
    let root = context.endpoint.root();
    let service = root.setup().map_or(Service::OnDemand, |setup| Service::recorded(root, &setup));
    let mut command = match service.log(root) {
        Log::Journal(selection) => {
            let mut command = Command::new("journalctl");
            command.args(selection).args(["--no-pager", "--output=cat"]);
            command.args(args.follow.then_some("--follow"));
            command
        }
        Log::File(path) if path.is_file() => {
            let mut command = Command::new("tail");
            command.stdin(std::fs::File::open(path)?).args(args.follow.then_some("-f"));
            command
        }
        Log::File(path) => {
            return Err(exit::failed(
                format!("there is no log at {}", path.display()),
                "The daemon has not run yet, or it was started by hand and logs to its standard error.",
            ));
        }
        Log::Elsewhere => {
            return Err(exit::failed(
                "the daemon is run by something that setup does not manage, and logs to its standard error",
                "Read it there, for example with `docker compose logs hermesd`.",
            ));
        }
    };
    command.args(["-n", &args.lines.to_string()]);
    let failure = format!("cannot run {}", command.get_program().display());
    if !context.json {
        return Err(command.exec()).context(failure);
    }
    let printed = command.output().context(failure.clone())?;
    anyhow::ensure!(
        printed.status.success(),
        "{failure}: {}",
        String::from_utf8_lossy(&printed.stderr).trim()
    );
    output::json(
        &json!({ "lines": String::from_utf8_lossy(&printed.stdout).lines().collect::<Vec<_>>() }),
    )
}
