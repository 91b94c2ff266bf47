//! `hermesctl sessions prune`.

use anyhow::{Context as _, Result};
use hermesd_client::{
    Client,
    v1::{self, prune_sessions_response::Event},
};
use serde_json::{Value, json};

use super::{
    common::sessions,
    delete::{describe, for_good, removed_json},
    filters::{Filters, SHOWN_BEFORE_ASKING, matches_json, print_matches, warn_spared},
};
use crate::{
    commands::trash,
    context::Context,
    output::{self, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Archived sessions too
    #[arg(long)]
    include_archived: bool,
    /// Also cron, subagent and tool runs that never ended and have been silent for a day
    #[arg(long)]
    include_abandoned: bool,
    /// Only those runs, and nothing that has ended
    #[arg(long)]
    only_abandoned: bool,
    /// Keep no copy in the trash or the history. It rewrites the store, so it takes longer
    #[arg(long)]
    forever: bool,
    /// Show what would go, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Default)]
struct Pruned {
    matches: Vec<v1::MatchedSession>,
    spared: Vec<v1::SparedSession>,
    removed: v1::RemovedSessions,
    batch: String,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut filter = args.filters.to_wire()?;
    // A conversation is as old as its last activity, whichever flag asks.
    filter.active_before =
        filter.active_before.into_iter().chain(filter.started_before).reduce(f64::min);
    let client = context.connect().await?;
    let mut request = v1::PruneSessionsRequest {
        profile: context.profile.clone(),
        filter: Some(filter),
        include_archived: args.include_archived,
        include_abandoned: args.include_abandoned,
        only_abandoned: args.only_abandoned,
        dry_run: true,
        forever: args.forever,
        only_session_ids: Vec::new(),
    };
    let mut pruned = call(&client, request.clone()).await?;
    warn_spared(&pruned.spared);
    if !context.json && (args.dry_run || !args.yes || pruned.matches.is_empty()) {
        print_matches(
            &pruned.matches,
            if args.dry_run { usize::MAX } else { SHOWN_BEFORE_ASKING },
        )?;
    }
    let anything = !pruned.matches.is_empty();
    if anything && !args.dry_run {
        output::confirm(
            &format!("Delete {}{}?", describe(&pruned.removed), for_good(args.forever)),
            args.yes,
        )?;
        // Only what was shown goes, however long the answer took.
        request.only_session_ids = pruned.matches.iter().map(|found| found.id.clone()).collect();
        let done = call(&client, v1::PruneSessionsRequest { dry_run: false, ..request }).await?;
        warn_spared(&done.spared);
        pruned.matches.retain(|found| {
            !done.spared.iter().any(|spared| found.session_ids.contains(&spared.id))
        });
        pruned.spared.extend(done.spared);
        (pruned.removed, pruned.batch) = (done.removed, done.batch);
    }
    if context.json {
        let spared: Value = pruned
            .spared
            .iter()
            .map(|spared| json!({ "id": spared.id, "reason": spared.reason }))
            .collect();
        let (removed, sessions) = (removed_json(&pruned.removed), matches_json(&pruned.matches));
        return output::json(
            &json!({ "dry_run": args.dry_run, "removed": removed, "sessions": sessions, "spared": spared, "batch": Some(pruned.batch).filter(|it| !it.is_empty()) }),
        );
    }
    if anything {
        say!(
            "{} {}.",
            if args.dry_run { "Would delete" } else { "Deleted" },
            describe(&pruned.removed)
        );
        trash::say_after_deleting(
            context,
            &context.profile,
            &pruned.batch,
            args.forever && !args.dry_run,
        );
    }
    Ok(())
}

async fn call(client: &Client, request: v1::PruneSessionsRequest) -> Result<Pruned> {
    let mut replies = sessions(client).prune_sessions(request).await?.into_inner();
    let (mut pruned, mut progress) = (Pruned::default(), output::Progress::default());
    loop {
        let mut reply = replies.message().await?.context("the daemon gave no result")?;
        pruned.matches.append(&mut reply.sessions);
        pruned.spared.append(&mut reply.spared);
        match reply.event {
            Some(Event::Removed(removed)) => {
                return Ok(Pruned { removed, batch: reply.batch, ..pruned });
            }
            Some(Event::Progress(step)) => progress.update(&step),
            None => {}
        }
    }
}
