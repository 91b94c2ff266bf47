//! The command line.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::{commands, context::Context};

/// The command-line client of hermesd, the only writer of Hermes Agent's state.
#[derive(Parser)]
#[command(
    name = "hermesctl",
    version,
    after_help = "Exit status: 0 done, 1 failed or unhealthy, 2 usage, 3 daemon not reachable."
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

// Accepted before or after the command.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The Hermes home [default: $HERMES_HOME, else ~/.hermes]
    #[arg(long, global = true, value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// The daemon's socket [default: $HERMESD_SOCKET, else the one that the daemon recorded]
    #[arg(long, global = true, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// The profile [default: the one that hermes would use]
    #[arg(short, long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// Print one JSON value
    #[arg(long, global = true)]
    pub json: bool,
}

/// Declares each command once: its help, its name, and the module with its `Args` and `run`.
macro_rules! commands {
    ($($(#[$help:meta])* $name:ident => $module:ident,)*) => {
        // Deferred, so that only the options of the command in use are built.
        #[derive(Subcommand)]
        #[command(defer = true)]
        pub enum Command {
            $($(#[$help])* $name(Box<commands::$module::Args>),)*
        }

        impl Command {
            pub async fn run(self, context: &Context) -> Result<()> {
                match self {
                    $(Self::$name(args) => commands::$module::run(*args, context).await,)*
                }
            }
        }
    };
}

commands! {
    /// List, read, search and manage conversations
    Sessions => sessions,
    /// List deleted conversations, and bring them back
    Trash => trash,
    /// Remove a secret from the stores, the history and the backups
    Erase => erase,
    /// Report usage: messages, tokens, cost, tools and activity
    Insights => insights,
    /// Manage scheduled jobs
    Cron => cron,
    /// List and manage session leases
    Leases => leases,
    /// Show the daemon, stores, gateway, clients, leases, next jobs and findings
    Status => status,
    /// List the profiles
    Profiles => profiles,
    /// Check everything, and say what to do about each finding
    Doctor => doctor,
    /// Dismiss findings about something that was lost or refused
    Dismiss => dismiss,
    /// Print a plain-text report for a bug report, with no content or secrets
    Dump => dump,
    /// Create, list, verify and restore backups
    Backup => backup,
    /// Keep the same conversations on several machines, through PostgreSQL
    Sync => sync,
    /// Inspect and maintain the database file
    Db => db,
    /// Run a SQL statement through the daemon
    Sql => sql,
    /// Print changes as they are committed
    Watch => watch,
    /// Serve the web dashboard on loopback
    Dashboard => dashboard,
    /// Install the bridge into Hermes and start the daemon
    Setup => setup,
    /// Undo setup, leaving every session to stock Hermes
    Uninstall => uninstall,
    /// Start, stop, reload or inspect the daemon
    Daemon => daemon,
    /// Print shell completions
    Completions => completions,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_options_clash() {
        super::Cli::command().debug_assert();
    }
}
