//! hermesd: the only writer of Hermes Agent's state. `docs/architecture.md` has the map.

mod alerts;
mod cli;
mod daemon;
mod doctor;
mod install;
mod metrics;
mod own_folder;
mod rpc;
mod server;
mod settings;
mod sql;

use self::daemon::Daemon;

fn main() -> std::process::ExitCode {
    cli::main()
}
