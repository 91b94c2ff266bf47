//! `hermesctl backup restore --at`.

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, history_client::HistoryClient},
};
use jiff::Timestamp;
use serde_json::json;

use super::{next_result, no_result};
use crate::{
    commands::trash::{NAMED, label, restored_json, some_of},
    context::Context,
    exit,
    output::{self, counted, plain, say, shell_word},
};

pub async fn run(context: &Context, request: v1::RestoreToTimeRequest, yes: bool) -> Result<()> {
    let client = &context.connect().await?;
    let time = output::local_time(request.time, "%Y-%m-%d %H:%M:%S");
    if !yes && !request.dry_run {
        let plan =
            call(client, v1::RestoreToTimeRequest { dry_run: true, ..request.clone() }).await?;
        if !plan.changes.is_empty() {
            describe(&plan, &time, NAMED).iter().for_each(|line| output::note(line));
            output::confirm("Go ahead? It can be undone.", false)?;
        }
    }
    let result = call(client, request.clone()).await?;
    if context.json {
        let mut value = restored_json(&result);
        (value["at"], value["undo_at"]) = (json!(request.time), json!(result.undo_time.map(exact)));
        output::json(&value)?;
    } else {
        for line in describe(&result, &time, if result.dry_run { usize::MAX } else { NAMED }) {
            say!("{}", plain(&line));
        }
        if let Some(time) = result.undo_time {
            // A title may mean another conversation by now, or none.
            let mut ids: Vec<_> = result.changes.iter().map(|it| &it.conversation_id).collect();
            ids.dedup();
            ids.retain(|_| !request.sessions.is_empty());
            let sessions: String =
                ids.iter().map(|id| format!(" --session {}", shell_word(id))).collect();
            let command = context.aim("`hermesctl backup restore`");
            say!("To undo: {} --at {}{}", command.trim_matches('`'), exact(time), plain(&sessions));
        }
    }
    if result.in_use.is_empty() || result.dry_run {
        return Ok(());
    }
    Err(exit::failed(
        format!("Hermes is working in {}, which stayed as it is", result.in_use.join(", ")),
        "Close that chat, or let its turn finish, and run the same command again.",
    ))
}

async fn call(client: &Client, request: v1::RestoreToTimeRequest) -> Result<v1::RestoredSessions> {
    let mut stream = stub!(HistoryClient, client).restore_to_time(request).await?.into_inner();
    next_result!(stream, restore_to_time_response).ok_or_else(no_result)
}

/// As `--at` takes it.
fn exact(time: f64) -> String {
    Timestamp::from_microsecond((time * 1e6) as i64)
        .map_or_else(|_| time.to_string(), |it| it.to_string())
}

fn describe(result: &v1::RestoredSessions, time: &str, most: usize) -> Vec<String> {
    let sessions = counted(result.changes.len(), "session");
    let mut lines = vec![match (result.changes.is_empty(), result.dry_run) {
        (true, _) if result.in_use.is_empty() => format!("Nothing differs from {time}."),
        (_, true) => format!("Going back to {time} would change {sessions}:"),
        (_, false) => format!("Went back to {time}, which changed {sessions}:"),
    }];
    let changes = result.changes.iter().map(|it| {
        let (before, after) =
            (counted(it.messages_before, "message"), counted(it.messages_after, "message"));
        let change = match it.action.as_str() {
            "restored" => format!("comes back, with {after}"),
            "removed" => format!("was begun later, and goes to the trash with {before}"),
            _ if before == after => format!("is as it was, still with {after}"),
            _ => format!("goes from {before} to {after}"),
        };
        format!("{}: {change}", label(&it.id, &it.title))
    });
    lines.extend(some_of(changes.collect(), most));
    lines.extend(
        result
            .in_use
            .iter()
            .map(|id| format!("  {id}: Hermes is working in it, so it stays as it is")),
    );
    lines.extend(result.notes.iter().cloned());
    if result.changes.iter().any(|it| it.action == "changed") {
        lines.push(
            "A chat that is open remembers its later turns until you resume it anew.".to_owned(),
        );
    }
    if !result.changes.is_empty() {
        lines.push(
            "Cron jobs and everything else stay as they are; only a backup brings those back."
                .to_owned(),
        );
    }
    lines
}
