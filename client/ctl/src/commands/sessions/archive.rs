//! `hermesctl sessions archive` and `unarchive`.

use anyhow::Result;
use hermesd_client::v1::{self, ArchivedSessions};
use serde_json::json;

use super::{
    common::{Named, sessions},
    filters::{Filters, SHOWN_BEFORE_ASKING, matches_json, print_matches},
};
use crate::{
    context::Context,
    exit,
    output::{self, counted, say},
};

/// Each call is one write, which this keeps short.
const PER_CALL: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// Ids, unique starts of ids, titles, or @session:PROFILE/ID; or use filters
    #[arg(value_name = "SESSION", conflicts_with_all = ["Filters", "dry_run"])]
    sessions: Vec<String>,
    /// Show what the filters select, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    filters: Filters,
}

pub async fn run(args: Args, context: &Context, unarchive: bool) -> Result<()> {
    let verb = if unarchive { "Unarchive" } else { "Archive" };
    if args.sessions.is_empty() && !args.filters.any() {
        return Err(exit::usage(
            "no session is named",
            "Name sessions, or give a filter such as --older-than 90d or --source cron.",
        ));
    }
    let client = context.connect().await?;
    let (profile, named) = Named::find_all(&client, context, &args.sessions).await?;
    let mut ids: Vec<String> = named.iter().map(|named| named.tip().id.clone()).collect();
    if args.filters.any() {
        // A filter never hides a conversation that is still going on.
        let archived = if unarchive { ArchivedSessions::Only } else { ArchivedSessions::Exclude };
        let matches = args.filters.select(&client, &profile, archived, unarchive).await?;
        match (args.dry_run, context.json) {
            (true, true) => {
                return output::json(
                    &json!({ "dry_run": true, "sessions": matches_json(&matches) }),
                );
            }
            (true, false) => return print_matches(&matches, usize::MAX),
            (false, false) if !args.yes => print_matches(&matches, SHOWN_BEFORE_ASKING)?,
            (false, _) => {}
        }
        output::confirm(
            &format!("{verb} {}?", counted(matches.len(), "session")),
            args.yes || matches.is_empty(),
        )?;
        ids.extend(matches.into_iter().map(|found| found.id));
    }

    let (mut changed, mut progress) = (0, output::Progress::default());
    for (index, some) in ids.chunks(PER_CALL).enumerate() {
        progress.set("Updating sessions", (index * PER_CALL) as u64, ids.len() as u64);
        let request = v1::ArchiveSessionsRequest {
            profile: profile.clone(),
            session_ids: some.to_vec(),
            unarchive,
            ..Default::default()
        };
        changed += sessions(&client).archive_sessions(request).await?.into_inner().changed;
    }
    drop(progress);
    if context.json {
        return output::json(
            &json!({ "archived": !unarchive, "changed": changed, "session_ids": ids }),
        );
    }
    say!("{verb}d {}.", counted(changed, "session"));
    Ok(())
}
