//! The `hermesctl` command.

mod all_profiles;
mod cli;
mod commands;
mod context;
mod exit;
mod hidden_input;
mod output;

use std::{env, process::ExitCode};

use clap::Parser;

use crate::{cli::Cli, context::Context};

fn main() -> ExitCode {
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && asks_for_json() => {
            return exit::report(&exit::from_clap(&error), true, None);
        }
        Err(error) => error.exit(),
    };
    let json = global.json;
    let context = match Context::new(global) {
        Ok(context) => context,
        Err(error) => return exit::report(&error, json, None),
    };
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(command.run(&context));
            runtime.shutdown_background();
            outcome
        });
    outcome.map_or_else(|error| exit::report(&error, json, Some(&context)), |()| ExitCode::SUCCESS)
}

/// For a command line that does not parse.
fn asks_for_json() -> bool {
    env::args_os().take_while(|word| word != "--").any(|word| word == "--json")
}
