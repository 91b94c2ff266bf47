//! `hermesctl trash`.

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, history_client::HistoryClient},
};
use serde_json::{Value, json};

use super::backup::{next_result, no_result};
use crate::{
    context::Context,
    output::{self, Table, counted, plain, say},
};

/// How many conversations a question or a result names.
pub const NAMED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the deleted sessions that can be brought back, the latest first
    #[command(visible_alias = "ls")]
    List {
        /// How many to show; 0 shows all
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Bring deleted sessions back
    #[command(group = clap::ArgGroup::new("which").args(["sessions", "batch", "all"]).required(true))]
    Restore {
        #[command(flatten)]
        selection: Selection,
        /// Everything in the trash
        #[arg(long)]
        all: bool,
        /// Say what would come back, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// It asks nothing. The flag is accepted for scripts that pass it to every command
        #[arg(short, long, hide = true)]
        yes: bool,
    },
    /// Remove everything from the trash for good, or only the sessions named
    Empty {
        #[command(flatten)]
        selection: Selection,
        /// Say what would go, and change nothing
        #[arg(long)]
        dry_run: bool,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
struct Selection {
    /// Ids, unique starts of ids, or titles
    #[arg(value_name = "SESSION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    sessions: Vec<String>,
    /// All that one prune or delete removed; `trash list` shows each session's batch
    #[arg(long, conflicts_with = "sessions", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    batch: Option<String>,
}

impl Selection {
    fn for_daemon(self) -> Option<v1::TrashSelection> {
        let all = self.sessions.is_empty() && self.batch.is_none();
        Some(v1::TrashSelection {
            sessions: self.sessions,
            batch: self.batch.unwrap_or_default(),
            all,
        })
    }
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let (client, profile) = (&context.connect().await?, context.profile.clone());
    match args.command {
        Command::List { limit } => list(client, context, limit).await,
        Command::Restore { selection, dry_run, .. } => {
            let request =
                v1::RestoreFromTrashRequest { profile, selection: selection.for_daemon(), dry_run };
            restore(client, context, request).await
        }
        Command::Empty { selection, dry_run, yes } => {
            let request =
                v1::EmptyTrashRequest { profile, selection: selection.for_daemon(), dry_run };
            empty(client, context, request, yes).await
        }
    }
}

fn to_json(it: &v1::TrashedConversation) -> Value {
    json!({
        "id": it.id, "title": Some(&it.title).filter(|title| !title.is_empty()), "preview": it.preview,
        "source": it.source, "session_ids": it.session_ids, "messages": it.messages,
        "deleted_at": it.deleted_at, "expires_at": it.expires_at, "cause": it.cause, "batch": it.batch,
    })
}

async fn list(client: &Client, context: &Context, limit: u32) -> Result<()> {
    let limit = if limit == 0 { u32::MAX } else { limit };
    let request = v1::ListTrashRequest { profile: context.profile.clone(), limit };
    let v1::ListTrashResponse { conversations, total, days } =
        stub!(HistoryClient, client).list_trash(request).await?.into_inner();
    if context.json {
        output::json(&conversations.iter().map(to_json).collect::<Vec<_>>())?;
    } else if conversations.is_empty() {
        let days = counted(days, "day");
        context.say_none(&format!("The trash is empty. It keeps deleted sessions for {days}."))?;
    } else {
        let mut table = Table::new(["ID", "Title", "Messages", "Deleted", "By", "Batch"])
            .numbers([2])
            .whole([0, 5]);
        for it in &conversations {
            let by = match it.cause.as_str() {
                "client" => "Hermes or SQL",
                "sweep" => "unknown",
                "sync" => "another machine",
                cause => cause,
            };
            let title = if it.title.is_empty() { &it.preview } else { &it.title };
            let deleted = output::local_time(it.deleted_at, "%Y-%m-%d %H:%M");
            table.row([&it.id, title, &output::count(it.messages), &deleted, by, &it.batch]);
        }
        table.print()?;
    }
    if total > conversations.len() as u64 {
        output::note(&format!(
            "These are {} of {}; --limit 0 shows all.",
            conversations.len(),
            output::count(total)
        ));
    }
    Ok(())
}

async fn restore(
    client: &Client,
    context: &Context,
    request: v1::RestoreFromTrashRequest,
) -> Result<()> {
    let mut stream = stub!(HistoryClient, client).restore_from_trash(request).await?.into_inner();
    let result = next_result!(stream, restore_from_trash_response).ok_or_else(no_result)?;
    if context.json {
        return output::json(&restored_json(&result));
    }
    let conversations = || result.changes.chunk_by(|a, b| a.conversation_id == b.conversation_id);
    let messages = |changes: &[v1::SessionChange]| {
        counted(changes.iter().map(|it| it.messages_after).sum::<u64>(), "message")
    };
    say!(
        "{} {} ({}).",
        if result.dry_run { "Would restore" } else { "Restored" },
        counted(conversations().count(), "session"),
        messages(&result.changes)
    );
    let lines = conversations().map(|changes| {
        let id = &changes[0].conversation_id;
        let title = changes.iter().find(|it| it.id == *id).map_or("", |it| &it.title);
        format!("{} ({})", label(id, title), messages(changes))
    });
    for line in some_of(lines.collect(), NAMED).iter().chain(&result.notes) {
        say!("{}", plain(line));
    }
    Ok(())
}

async fn empty(
    client: &Client,
    context: &Context,
    mut request: v1::EmptyTrashRequest,
    yes: bool,
) -> Result<()> {
    let call = async |request: v1::EmptyTrashRequest| -> Result<Vec<v1::TrashedConversation>> {
        let mut stream = stub!(HistoryClient, client).empty_trash(request).await?.into_inner();
        Ok(next_result!(stream, empty_trash_response).ok_or_else(no_result)?.conversations)
    };
    let size = |all: &[v1::TrashedConversation]| {
        let messages: u64 = all.iter().map(|it| it.messages).sum();
        format!("{} ({})", counted(all.len(), "session"), counted(messages, "message"))
    };
    let dry_run = request.dry_run;
    if !dry_run && !yes {
        let plan = call(v1::EmptyTrashRequest { dry_run: true, ..request.clone() }).await?;
        let lines = plan.iter().map(|it| label(&it.id, &it.title)).collect();
        some_of(lines, NAMED).iter().for_each(|line| output::note(line));
        output::confirm(
            &format!("Remove {} from the trash for good?", size(&plan)),
            plan.is_empty(),
        )?;
        // Only what was shown goes, however long the answer took.
        request.dry_run = plan.is_empty();
        if !plan.is_empty() {
            let sessions = plan.into_iter().map(|it| it.id).collect();
            request.selection = Some(v1::TrashSelection { sessions, ..Default::default() });
        }
    }
    let emptied = call(request).await?;
    if context.json {
        let conversations: Vec<_> = emptied.iter().map(to_json).collect();
        return output::json(&json!({ "dry_run": dry_run, "conversations": conversations }));
    }
    say!("{} {} from the trash.", if dry_run { "Would remove" } else { "Removed" }, size(&emptied));
    Ok(())
}

pub fn label(id: &str, title: &str) -> String {
    format!("{id}  {}", if title.is_empty() { "untitled" } else { title })
}

/// The first lines, indented, and how many more there are.
pub fn some_of(lines: Vec<String>, most: usize) -> Vec<String> {
    let more = (lines.len() > most)
        .then(|| format!("and {} more", output::count((lines.len() - most) as u64)));
    lines.into_iter().take(most).chain(more).map(|line| format!("  {line}")).collect()
}

pub fn restored_json(result: &v1::RestoredSessions) -> Value {
    let changes = result.changes.iter().map(|it| {
        json!({
            "id": it.id, "conversation_id": it.conversation_id, "title": it.title, "action": it.action,
            "messages_before": it.messages_before, "messages_after": it.messages_after,
        })
    });
    json!({
        "dry_run": result.dry_run, "sessions": changes.collect::<Vec<_>>(), "in_use": result.in_use,
        "notes": result.notes,
    })
}

/// What follows a delete or a prune: how to undo it, or what else has a copy.
pub fn say_after_deleting(context: &Context, profile: &str, batch: &str, forever: bool) {
    if !batch.is_empty() {
        let undo = format!("`hermesctl trash restore --batch {batch}`");
        output::note(&format!("To undo: {}", context.aim_at(profile, &undo).trim_matches('`')));
    } else if forever {
        output::note(
            &context.aim_at(profile, "Backups may still have a copy; see `hermesctl backup list`."),
        );
    }
}
