//! hermesd: the only writer of Hermes Agent's state. `docs/architecture.md` has the map.

mod alerts;
mod app;
mod claim;
mod cli;
mod doctor;
mod install;
mod logging;
mod metrics;
mod own_folder;
mod rpc;
mod server;
mod settings;

fn main() -> std::process::ExitCode {
    cli::main()
}
