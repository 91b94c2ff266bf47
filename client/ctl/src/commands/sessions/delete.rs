//! `hermesctl sessions delete`.

use anyhow::{Context as _, Result};
use hermesd_client::{
    Client,
    v1::{self, delete_sessions_response::Event},
};
use serde_json::{Value, json};

use super::common::{Named, sessions};
use crate::{
    commands::trash,
    context::Context,
    output::{self, counted, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Ids, unique starts of ids, titles, or @session:PROFILE/ID
    #[arg(required = true, value_name = "SESSION")]
    sessions: Vec<String>,
    /// Keep no copy in the trash or the history. It rewrites the store, so it takes longer
    #[arg(long)]
    forever: bool,
    /// Show what would go, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let (profile, named) = Named::find_all(&client, context, &args.sessions).await?;
    for (named, reference) in named.iter().zip(&args.sessions) {
        named.check_is_meant_by(reference)?;
    }
    let labels: Vec<String> = named.iter().map(Named::label).collect();
    let session_ids = named.iter().map(|named| named.session.id.clone()).collect();
    let request = v1::DeleteSessionsRequest {
        profile: profile.clone(),
        session_ids,
        forever: args.forever,
        ..Default::default()
    };
    let Deleted { mut removed, session_ids, mut batch } =
        call(&client, v1::DeleteSessionsRequest { dry_run: true, ..request.clone() }).await?;
    if !args.dry_run {
        let question = format!(
            "Delete {}: {}{}?",
            labels.join("; "),
            describe(&removed),
            for_good(args.forever)
        );
        output::confirm(&question, args.yes)?;
        Deleted { removed, batch, .. } = call(&client, request).await?;
    }
    if context.json {
        return output::json(
            &json!({ "dry_run": args.dry_run, "removed": removed_json(&removed), "session_ids": session_ids, "batch": Some(batch).filter(|it| !it.is_empty()) }),
        );
    }
    say!("{} {}.", if args.dry_run { "Would delete" } else { "Deleted" }, describe(&removed));
    for line in if args.dry_run { &session_ids } else { &labels } {
        say!("  {}", output::plain(line));
    }
    trash::say_after_deleting(context, &profile, &batch, args.forever && !args.dry_run);
    Ok(())
}

pub fn for_good(forever: bool) -> &'static str {
    if forever { ", with no way back" } else { "" }
}

/// What was removed; for a dry run, what would be, with the sessions' ids.
pub struct Deleted {
    pub removed: v1::RemovedSessions,
    pub session_ids: Vec<String>,
    batch: String,
}

pub async fn call(client: &Client, request: v1::DeleteSessionsRequest) -> Result<Deleted> {
    let mut replies = sessions(client).delete_sessions(request).await?.into_inner();
    let mut progress = output::Progress::default();
    loop {
        let reply = replies.message().await?.context("the daemon gave no result")?;
        match reply.event {
            Some(Event::Removed(removed)) => {
                return Ok(Deleted { removed, session_ids: reply.session_ids, batch: reply.batch });
            }
            Some(Event::Progress(step)) => progress.update(&step),
            None => {}
        }
    }
}

pub fn describe(removed: &v1::RemovedSessions) -> String {
    let v1::RemovedSessions { conversations, sessions, messages, transcript_messages } = *removed;
    let shown = transcript_messages.unwrap_or(messages);
    let more = match messages - shown {
        ..=0 => String::new(),
        more => format!(", and {more} more in copies, undone turns or subagent runs"),
    };
    let parts =
        if sessions > conversations { format!("{sessions} parts, ") } else { String::new() };
    format!("{} ({parts}{}{more})", counted(conversations, "session"), counted(shown, "message"))
}

pub fn removed_json(removed: &v1::RemovedSessions) -> Value {
    json!({ "conversations": removed.conversations, "sessions": removed.sessions, "messages": removed.messages })
}
