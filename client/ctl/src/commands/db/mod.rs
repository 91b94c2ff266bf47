//! `hermesctl db`.

pub mod job;
mod shrink;
mod usage;

use std::path::Path;

use anyhow::Result;
use hermesd_client::{
    layout::databases::{NAMES, StoreId},
    stub,
    v1::{self, maintenance_client::MaintenanceClient},
};

use crate::{
    context::Context,
    exit,
    output::{self, Progress, plain, say, wire::object},
};

#[derive(clap::Args)]
pub struct Args {
    /// state, cron, shared, board, board:NAME, deliveries, notepad or memory; or its path
    #[arg(long, global = true, default_value = "state", value_parser = database)]
    database: String,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show where the bytes are
    Usage {
        /// List every table and index too
        #[arg(long)]
        all: bool,
    },
    /// Make state.db as small as your Hermes allows; it first says what that would save
    Shrink(shrink::Args),
    /// Move the write-ahead log into the database and empty it
    Checkpoint,
    /// Give free pages back to the filesystem; writes wait meanwhile
    Vacuum,
    /// Show the journal mode, or change it
    JournalMode {
        #[arg(value_parser = ["wal", "delete"], ignore_case = true)]
        mode: Option<String>,
    },
}

/// Checks the value of `--database`. The daemon has another working folder, so a path is made absolute.
pub fn database(typed: &str) -> Result<String, String> {
    match (StoreId::named(typed), Path::new(typed).canonicalize()) {
        (Some(id), _) if !typed.contains('.') => Ok(id.name()),
        (_, Ok(path)) => Ok(path.display().to_string()),
        _ if typed.ends_with(".db") => Ok(typed.to_owned()),
        _ => Err(format!("expected {NAMES}, or the path of a database")),
    }
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut maintenance = stub!(MaintenanceClient, context.connect().await?);
    let (profile, database) = (context.profile.clone(), args.database);
    match args.command {
        Command::Usage { all } => {
            let call =
                maintenance.get_database_usage(v1::GetDatabaseUsageRequest { profile, database });
            let reply = Progress::during("Measuring", call).await?;
            usage::print(reply.get_ref(), all, context)
        }
        Command::Shrink(args) if database == "state" => shrink::run(args, context).await,
        Command::Shrink(_) => Err(exit::usage(
            "only state.db has a search index to shrink",
            "Use `hermesctl db vacuum` for the others.",
        )),
        Command::Checkpoint => {
            let call = maintenance
                .checkpoint_database(v1::CheckpointDatabaseRequest { profile, database });
            let reply = Progress::during("Emptying the write-ahead log", call).await?;
            checkpointed(reply.into_inner(), context)
        }
        Command::Vacuum => {
            let replies = maintenance
                .vacuum_database(v1::VacuumDatabaseRequest { profile, database })
                .await?;
            job::follow(replies.into_inner(), context).await
        }
        Command::JournalMode { mode } => {
            let request =
                v1::SetJournalModeRequest { profile, database, mode: mode.unwrap_or_default() };
            let reply = Progress::during(
                "Changing the journal mode",
                maintenance.set_journal_mode(request),
            )
            .await?;
            journal_mode(reply.into_inner(), context)
        }
    }
}

fn checkpointed(reply: v1::CheckpointDatabaseResponse, context: &Context) -> Result<()> {
    let v1::CheckpointDatabaseResponse {
        wal_bytes_before, wal_bytes_after, outcome, reason, ..
    } = &reply;
    let sizes = format!("{}K → {}K", wal_bytes_before >> 10, wal_bytes_after >> 10);
    match outcome.as_str() {
        _ if context.json => {
            output::json(&object!(reply; path, outcome, reason, wal_bytes_before, wal_bytes_after))?
        }
        "done" => say!("Checkpointed the WAL: {sizes}"),
        "skipped" => say!("Checkpoint skipped: {}.", plain(reason)),
        _ => say!(
            "The WAL was not emptied ({sizes}): {}.\nIt shrinks by itself once that read ends.",
            plain(reason)
        ),
    }
    if outcome == "blocked" { Err(exit::quietly(1)) } else { Ok(()) }
}

fn journal_mode(reply: v1::SetJournalModeResponse, context: &Context) -> Result<()> {
    let v1::SetJournalModeResponse { previous_mode, mode, notes, .. } = &reply;
    if context.json {
        return output::json(&object!(reply; path, previous_mode, mode, notes));
    }
    if previous_mode == mode {
        say!("{mode}");
    } else {
        say!("{previous_mode} → {mode}");
    }
    notes.iter().for_each(|note| output::note(note));
    Ok(())
}
