//! `hermesctl backup restore`.

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, backups_client::BackupsClient},
};
use serde_json::json;

use super::{Source, counted, history, next_result, no_result};
use crate::{
    context::Context,
    output::{self, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Bring back only this session, with the parts of its conversation that are missing
    #[arg(long, visible_alias = "session-id", value_name = "ID", conflicts_with = "only", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Restore only this part
    #[arg(long, value_name = "PART", value_parser = ["sessions", "cron"])]
    only: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long, short_alias = 'f', alias = "force")]
    yes: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let mut request = v1::RestoreBackupRequest {
        profile: context.profile.clone(),
        source: Some(args.source.for_daemon()?),
        session_id: args.session.unwrap_or_default(),
        only: args.only.unwrap_or_default(),
        dry_run: args.dry_run,
    };
    let client = context.connect().await?;
    if !args.yes && !args.dry_run {
        let plan =
            restore(&client, v1::RestoreBackupRequest { dry_run: true, ..request.clone() }).await?;
        // Adding a session that is not there replaces nothing.
        let only_adds = plan.files.is_empty()
            && plan.sessions_replaced == Some(0)
            && plan.messages_replaced == Some(0);
        if !only_adds {
            describe(&plan).iter().for_each(|line| output::note(line));
            output::confirm(
                &format!("Restore it into profile {}? What it replaces is kept.", context.profile),
                false,
            )?;
        }
        // A newer backup may be taken while the user thinks.
        request.source.get_or_insert_default().name = plan.source;
    }
    let result = restore(&client, request).await?;
    if context.json {
        let v1::RestoreBackupResult {
            source,
            dry_run,
            files,
            sessions_restored,
            messages_restored,
            sessions_replaced,
            messages_replaced,
            cron_jobs_restored,
            kept_backup,
            kept_damaged,
            notes,
        } = result;
        return output::json(&json!({
            "source": source, "dry_run": dry_run, "files": files,
            "sessions_restored": sessions_restored, "messages_restored": messages_restored,
            "sessions_replaced": sessions_replaced, "messages_replaced": messages_replaced,
            "cron_jobs_restored": cron_jobs_restored, "kept_backup": Some(kept_backup).filter(|id| !id.is_empty()),
            "kept_damaged": kept_damaged, "notes": notes,
        }));
    }
    for line in describe(&result) {
        say!("{}", plain(&line));
    }
    if !result.kept_backup.is_empty() {
        let undo = format!("`hermesctl backup restore {}`", result.kept_backup);
        say!("What was replaced is kept. To undo: {}", context.aim(&undo).trim_matches('`'));
    }
    for folder in &result.kept_damaged {
        say!("The damaged files that were replaced are kept in {}", plain(folder));
    }
    Ok(())
}

async fn restore(
    client: &Client,
    request: v1::RestoreBackupRequest,
) -> Result<v1::RestoreBackupResult> {
    let mut stream = stub!(BackupsClient, client).restore_backup(request).await?.into_inner();
    next_result!(stream, restore_backup_response).ok_or_else(no_result)
}

fn describe(result: &v1::RestoreBackupResult) -> Vec<String> {
    let mut lines = vec![format!(
        "{} from {}:",
        if result.dry_run { "Would restore" } else { "Restored" },
        result.source
    )];
    if result.files.is_empty() || result.files.iter().any(|file| file == "state.db") {
        let before = match result.sessions_replaced.zip(result.messages_replaced) {
            Some((0, 0)) => String::new(),
            Some((sessions, messages)) => format!(", in place of {}", history(sessions, messages)),
            None => ", in place of a damaged store".to_owned(),
        };
        lines.push(format!(
            "  {}{before}",
            history(result.sessions_restored, result.messages_restored)
        ));
    }
    lines.extend(
        result
            .cron_jobs_restored
            .map(|jobs| format!("  {}, in place of the present ones", counted(jobs, "cron job"))),
    );
    lines.extend(
        result
            .files
            .iter()
            .filter(|file| file.ends_with(".db") && *file != "state.db")
            .map(|file| format!("  {file}")),
    );
    lines.extend(result.notes.iter().cloned());
    lines
}
