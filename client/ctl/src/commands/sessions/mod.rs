//! `hermesctl sessions`.

mod browse;
mod optimize;
mod optimize_storage;
mod repair;
mod search;
mod stats;

use anyhow::Result;

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find messages by their text
    Search(search::Args),
    /// Pick a session from a list with a preview
    Browse(browse::Args),
    /// Count sessions and messages
    Stats(stats::Args),
    /// Merge the search indexes and give free space back
    Optimize(optimize::Args),
    /// Move the search indexes to Hermes's compact layout
    OptimizeStorage(optimize_storage::Args),
    /// Check the store, and mend it with the lightest cure that works
    Repair(repair::Args),
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    match args.command {
        Command::Search(args) => search::run(args, context).await,
        Command::Browse(args) => browse::run(args, context).await,
        Command::Stats(args) => stats::run(args, context).await,
        Command::Optimize(args) => optimize::run(args, context).await,
        Command::OptimizeStorage(args) => optimize_storage::run(args, context).await,
        Command::Repair(args) => repair::run(args, context).await,
    }
}
