//! `hermesctl sessions delete`.

use anyhow::{Context as _, Result};
use hermesd_client::{
    Client,
    v1::{self, delete_sessions_response::Event},
};
use serde_json::{Value, json};

use super::common::{Named, counted, sessions};
use crate::{
    context::Context,
    output::{self, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Ids, unique starts of ids, titles, or @session:PROFILE/ID
    #[arg(required = true, value_name = "SESSION")]
    sessions: Vec<String>,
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
    let request = v1::DeleteSessionsRequest { profile, session_ids, ..Default::default() };
    let (mut removed, session_ids) =
        call(&client, v1::DeleteSessionsRequest { dry_run: true, ..request.clone() }).await?;
    if !args.dry_run {
        let question = format!("Delete {}: {}?", labels.join("; "), describe(&removed));
        output::confirm(&question, args.yes)?;
        (removed, _) = call(&client, request).await?;
    }
    if context.json {
        return output::json(
            &json!({ "dry_run": args.dry_run, "removed": removed_json(&removed), "session_ids": session_ids }),
        );
    }
    say!("{} {}.", if args.dry_run { "Would delete" } else { "Deleted" }, describe(&removed));
    for line in if args.dry_run { &session_ids } else { &labels } {
        say!("  {}", output::plain(line));
    }
    Ok(())
}

/// What was removed; for a dry run, what would be, with the sessions' ids.
pub async fn call(
    client: &Client,
    request: v1::DeleteSessionsRequest,
) -> Result<(v1::RemovedSessions, Vec<String>)> {
    let mut replies = sessions(client).delete_sessions(request).await?.into_inner();
    let mut progress = output::Progress::default();
    loop {
        let reply = replies.message().await?.context("the daemon gave no result")?;
        match reply.event {
            Some(Event::Removed(removed)) => return Ok((removed, reply.session_ids)),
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
    format!(
        "{} ({}, {}{more})",
        counted(conversations, "conversation"),
        counted(sessions, "session"),
        counted(shown, "message")
    )
}

pub fn removed_json(removed: &v1::RemovedSessions) -> Value {
    json!({ "conversations": removed.conversations, "sessions": removed.sessions, "messages": removed.messages })
}
