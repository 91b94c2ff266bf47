//! The `hermesctl` command.

mod cli;
mod commands;
mod context;
mod exit;
mod output;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let json = cli.global.json;
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(cli.run());
            runtime.shutdown_background();
            outcome
        });
    outcome.map_or_else(|error| exit::report(&error, json), |()| ExitCode::SUCCESS)
}
