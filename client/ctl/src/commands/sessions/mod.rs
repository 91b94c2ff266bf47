//! `hermesctl sessions`.

mod append;
mod archive;
mod browse;
mod common;
mod create;
mod delete;
mod end;
mod export;
mod filters;
mod import;
mod list;
mod optimize;
mod optimize_storage;
mod pin;
mod prune;
mod rename;
pub mod render;
mod repair;
pub mod search;
mod show;
mod stats;
pub mod when;

use anyhow::Result;

use crate::context::Context;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    /// List sessions, newest first
    List(list::Args),
    /// Print a session
    Show(show::Args),
    /// The same as `hermesctl search`
    Search(search::Args),
    /// Pick a session from a list with a preview
    Browse(browse::Args),
    /// Start an empty session and print its id
    Create(create::Args),
    /// Add a message to a session
    Append(append::Args),
    /// Mark a session as ended
    End(end::Args),
    /// Set a session's title
    Rename(rename::Args),
    /// Hide sessions from lists
    Archive(archive::Args),
    /// Bring archived sessions back
    Unarchive(archive::Args),
    /// Keep sessions from being pruned
    Pin(pin::Args),
    /// Remove a pin
    Unpin(pin::Args),
    /// Delete whole sessions, with their subagent runs
    Delete(delete::Args),
    /// Delete ended sessions by filter. Without a filter, those last active over 90 days ago
    Prune(prune::Args),
    /// Write sessions as JSONL, Markdown or HTML
    Export(export::Args),
    /// Store the sessions of a JSONL export
    Import(import::Args),
    /// Count sessions and messages
    Stats(stats::Args),
    /// Merge or rebuild the search indexes while writes go on
    Optimize(optimize::Args),
    /// Move the search indexes to Hermes's compact layout
    OptimizeStorage(optimize_storage::Args),
    /// Check the store, and repair it if it is damaged
    Repair(repair::Args),
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    match args.command {
        Command::List(args) => list::run(args, context).await,
        Command::Show(args) => show::run(args, context).await,
        Command::Create(args) => create::run(args, context).await,
        Command::Append(args) => append::run(args, context).await,
        Command::End(args) => end::run(args, context).await,
        Command::Rename(args) => rename::run(args, context).await,
        Command::Archive(args) => archive::run(args, context, false).await,
        Command::Unarchive(args) => archive::run(args, context, true).await,
        Command::Pin(args) => pin::run(args, context, false).await,
        Command::Unpin(args) => pin::run(args, context, true).await,
        Command::Delete(args) => delete::run(args, context).await,
        Command::Prune(args) => prune::run(args, context).await,
        Command::Export(args) => export::run(args, context).await,
        Command::Import(args) => import::run(args, context).await,
        Command::Search(args) => search::run(args, context).await,
        Command::Browse(args) => browse::run(args, context).await,
        Command::Stats(args) => stats::run(args, context).await,
        Command::Optimize(args) => optimize::run(args, context).await,
        Command::OptimizeStorage(args) => optimize_storage::run(args, context).await,
        Command::Repair(args) => repair::run(args, context).await,
    }
}
