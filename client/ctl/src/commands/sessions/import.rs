//! `hermesctl sessions import`.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
    sync::mpsc as blocking,
};

use anyhow::{Context as _, Result};
use hermesd_client::v1::{self, import_sessions_response::Event};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::common::sessions;
use crate::{
    context::Context,
    exit,
    output::{self, counted, say},
};

const PART_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A JSONL export from hermesctl or Hermes; - is standard input
    file: PathBuf,
    /// Import the good lines even if some are bad
    #[arg(long)]
    skip_bad_lines: bool,
    /// Leave out what this store cannot hold, and new messages of sessions that it has, rather than import nothing
    #[arg(long)]
    allow_loss: bool,
    /// Check the file and report, and store nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let unreadable = |error| {
        exit::failed(
            format!("cannot read {}: {error}", args.file.display()),
            "Give the path of a JSONL export. Nothing was imported.",
        )
    };
    let input: Box<dyn Read + Send> = match args.file.as_os_str() == "-" {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(&args.file).map_err(unreadable)?),
    };
    let client = context.connect().await?;
    let first = v1::ImportSessionsRequest {
        profile: context.profile.clone(),
        skip_bad_lines: args.skip_bad_lines,
        allow_loss: args.allow_loss,
        dry_run: args.dry_run,
        ..Default::default()
    };
    let ((parts, upload), (failed, failure)) = (mpsc::channel(2), blocking::sync_channel(1));
    // The error is posted before `parts` is dropped, which is what makes the daemon give up.
    std::thread::spawn(move || send(input, first, &parts).map_err(|error| failed.send(error)));

    let outcome = async {
        let mut replies =
            sessions(&client).import_sessions(ReceiverStream::new(upload)).await?.into_inner();
        let mut progress = output::Progress::default();
        loop {
            match replies.message().await?.context("the daemon gave no result")?.event {
                Some(Event::Imported(imported)) => return anyhow::Ok(imported),
                Some(Event::Progress(step)) => progress.update(&step),
                None => {}
            }
        }
    };
    let imported = outcome.await.map_err(|error| failure.try_recv().map_or(error, unreadable))?;
    report(&imported, args.dry_run, context)
}

fn send(
    mut input: impl Read,
    mut part: v1::ImportSessionsRequest,
    parts: &mpsc::Sender<v1::ImportSessionsRequest>,
) -> io::Result<()> {
    loop {
        let last = input.by_ref().take(PART_BYTES).read_to_end(&mut part.jsonl)? == 0;
        part.last = last;
        if parts.blocking_send(std::mem::take(&mut part)).is_err() || last {
            return Ok(());
        }
    }
}

fn report(imported: &v1::ImportedSessions, dry_run: bool, context: &Context) -> Result<()> {
    let v1::ImportedSessions { sessions, messages, skipped, bad_lines, warnings } = imported;
    warnings.iter().for_each(|warning| output::warn(warning));
    if context.json {
        return output::json(&json!({
            "dry_run": dry_run, "imported": sessions, "messages": messages, "skipped": skipped, "bad_lines": bad_lines, "warnings": warnings,
        }));
    }
    say!(
        "{} {} with {}.",
        if dry_run { "Would import" } else { "Imported" },
        counted(*sessions, "session"),
        counted(*messages, "message")
    );
    if *skipped > 0 {
        say!("Skipped {} that the store already has.", counted(*skipped, "session"));
    }
    if *bad_lines > 0 {
        say!("Skipped {}.", counted(*bad_lines, "bad line"));
    }
    Ok(())
}
