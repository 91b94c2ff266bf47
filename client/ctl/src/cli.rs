//! The command line.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Parser, Subcommand, builder::Styles};

use crate::{commands, context::Context};

/// Search, manage and protect Hermes Agent's sessions, through the hermesd daemon.
#[derive(Parser)]
#[command(
    name = "hermesctl",
    version,
    help_template = help_template(),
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

/// Declares each command once: its group and line in the help, its name, and the module with its `Args` and `run`.
macro_rules! commands {
    ($($group:literal { $(#[doc = $help:literal] $name:ident => $($module:ident)::+,)* })*) => {
        // Deferred, so that only the options of the command in use are built.
        #[derive(Subcommand)]
        #[command(defer = true)]
        pub enum Command {
            $($(#[doc = $help] $name(Box<commands::$($module)::+::Args>),)*)*
        }

        impl Command {
            pub async fn run(self, context: &Context) -> Result<()> {
                match self {
                    $($(Self::$name(args) => commands::$($module)::+::run(*args, context).await,)*)*
                }
            }
        }

        const GROUPS: &[(&str, &[(&str, &str)])] = &[$(($group, &[$((stringify!($name), $help)),*])),*];
    };
}

commands! {
    "Everyday" {
        /// Find a session by its words, its title or a question
        Search => sessions::search,
        /// List, read, export and delete sessions
        Sessions => sessions,
        /// Open the web dashboard
        Dashboard => dashboard,
        /// Show what is running, and whether all is well
        Status => status,
        /// Report messages, tokens, cost and activity
        Insights => insights,
        /// Manage scheduled jobs
        Cron => cron,
    }
    "Look after your history" {
        /// List deleted sessions, and bring them back
        Trash => trash,
        /// Create, check and restore backups, or go back to an earlier time
        Backup => backup,
        /// Remove a secret from the stores, the history and the backups
        Erase => erase,
        /// Keep the same sessions on several machines, through PostgreSQL
        Sync => sync,
        /// See what takes the space in the store, and shrink it
        Db => db,
    }
    "When something is wrong" {
        /// Check everything, and say what to do about each finding
        Doctor => doctor,
        /// Print the daemon's log
        Logs => logs,
        /// Dismiss findings about something that was lost or refused
        Dismiss => dismiss,
        /// Print a summary for a bug report, with no messages or secrets
        Dump => dump,
    }
    "Set up" {
        /// Connect Hermes to the daemon, and start it
        Setup => setup,
        /// Undo setup. Hermes keeps every session
        Uninstall => uninstall,
        /// Start, stop, reload or inspect the daemon
        Daemon => daemon,
        /// List the profiles
        Profiles => profiles,
        /// Print shell completions, or write man pages
        Completions => completions,
    }
    "For scripts" {
        /// Run a SQL statement through the daemon
        Sql => sql,
        /// Print changes as they are committed
        Watch => watch,
        /// See which process is using a session, or reserve one
        Leases => leases,
    }
}

/// clap lists commands under one heading only.
fn help_template() -> String {
    let styles = Styles::default();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (group, commands) in GROUPS {
        template += &format!("\n{heading}{group}:{heading:#}\n");
        for (name, help) in *commands {
            template += &format!("  {literal}{:<12}{literal:#}{help}\n", name.to_lowercase());
        }
    }
    template + &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_options_clash() {
        super::Cli::command().debug_assert();
    }
}
