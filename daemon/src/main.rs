//! hermesd: the only writer of Hermes Agent's state. `docs/architecture.md` has the map.

mod alerts;
mod backup;
mod cli;
mod clients;
mod clock;
mod cron;
mod daemon;
mod doctor;
mod error;
mod files;
mod findings;
mod hermes_config;
mod insights;
mod install;
mod leases;
mod metrics;
mod newer_schema;
mod notifier;
mod own_folder;
mod profiles;
mod repair;
mod rpc;
mod search;
mod server;
mod sessions;
mod settings;
mod sql;
mod status;
mod store;
mod sys;
mod upkeep;
mod wakeup;
mod watch;

use self::daemon::Daemon;
use self::error::{Error, Reason, Result};

fn main() -> std::process::ExitCode {
    cli::main()
}
