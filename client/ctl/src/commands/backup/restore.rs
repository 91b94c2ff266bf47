//! `hermesctl backup restore`.

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, backups_client::BackupsClient},
};
use serde_json::{Value, json};

use super::{Source, history, next_result, no_result};
use crate::{
    context::Context,
    output::{self, counted, plain, say, shell_word},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Bring back only this session (an id or a title), from
    /// the newest backup that has it unless one is named; may be repeated
    #[arg(long = "session", visible_alias = "session-id", value_name = "SESSION", conflicts_with_all = ["only", "all_profiles"], value_parser = clap::builder::NonEmptyStringValueParser::new())]
    sessions: Vec<String>,
    /// Use no backup, and put sessions back as they were at this moment of the last 30 days: 10m,
    /// 2h, 14:30, "2026-07-05 14:30" or Unix seconds
    #[arg(long, value_name = "TIME", value_parser = crate::commands::sessions::when::moment, conflicts_with_all = ["name", "target", "identity", "all_profiles", "only", "as_taken"])]
    at: Option<f64>,
    /// Leave out the changes that were sent to the target after the backup
    #[arg(long)]
    as_taken: bool,
    /// Restore only this: sessions, cron, boards, board:NAME, files, a path in the home, or all
    /// [default: all, or what is damaged if a database is]
    #[arg(long, value_name = "PART", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    only: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long, short_alias = 'f', alias = "force")]
    yes: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    if let Some(time) = args.at {
        let (profile, sessions, dry_run) = (context.profile.clone(), args.sessions, args.dry_run);
        let request = v1::RestoreToTimeRequest { profile, time, sessions, dry_run };
        return super::rewind::run(context, request, args.yes).await;
    }
    let request = v1::RestoreBackupRequest {
        source: Some(v1::BackupSource { as_taken: args.as_taken, ..args.source.for_daemon()? }),
        sessions: args.sessions,
        or_older: args.source.name == "latest",
        only: args.only.unwrap_or_default(),
        dry_run: args.dry_run,
        ..Default::default()
    };
    let client = context.connect().await?;
    let profiles = args.source.profiles(&client, context).await?.into_iter();
    let mut requests: Vec<_> =
        profiles.map(|profile| v1::RestoreBackupRequest { profile, ..request.clone() }).collect();
    if !args.yes && !args.dry_run {
        ask(&client, &mut requests).await?;
    }
    let mut results = Vec::new();
    for request in requests {
        results.push((request.profile.clone(), restore(&client, request).await));
    }
    args.source.report(context, results, to_json, |profile, result| {
        for line in describe(result) {
            say!("{}", plain(&line));
        }
        let replaced: Vec<_> = result.sessions.iter().filter(|session| session.replaces).collect();
        if !result.kept_backup.is_empty() && (result.sessions.is_empty() || !replaced.is_empty()) {
            let undo = format!("`hermesctl backup restore {}`", result.kept_backup);
            let mut undo = context.aim_at(profile, &undo).trim_matches('`').to_owned();
            // That backup holds the whole store, of which only these sessions are to go back.
            for session in replaced {
                undo += &format!(" --session={}", shell_word(&session.id));
            }
            say!("What was replaced is kept. To undo: {}", plain(&undo));
        }
        for folder in &result.kept_damaged {
            say!("The damaged files that were replaced are kept in {}", plain(folder));
        }
        Ok(())
    })
}

/// Shows what would happen and asks, unless only sessions that are not there would be added.
async fn ask(client: &Client, requests: &mut [v1::RestoreBackupRequest]) -> Result<()> {
    let (mut lines, mut profiles, several) = (Vec::new(), Vec::new(), requests.len() > 1);
    for request in requests {
        let plan =
            restore(client, v1::RestoreBackupRequest { dry_run: true, ..request.clone() }).await?;
        if !plan.files.is_empty()
            || (plan.sessions_replaced, plan.messages_replaced) != (Some(0), Some(0))
        {
            lines.extend(several.then(|| format!("Profile {}:", request.profile)));
            lines.extend(describe(&plan));
            profiles.push(request.profile.clone());
        }
        // A newer backup may be taken while the user thinks.
        request.source.get_or_insert_default().name = plan.source;
    }
    lines.iter().for_each(|line| output::note(line));
    let question =
        format!("Restore it into profile {}? What it replaces is kept.", profiles.join(" and "));
    output::confirm(&question, profiles.is_empty())
}

fn to_json(result: &v1::RestoreBackupResult) -> Value {
    let sessions = result.sessions.iter().map(|v1::RestoredSession { id, title, messages, source, replaces }| {
        json!({ "id": id, "title": title, "messages": messages, "source": source, "replaces": replaces })
    });
    let changes = result.cron_changes.iter().map(|v1::CronJobChange { id, name, change }| {
        json!({ "id": id, "name": name, "change": change })
    });
    json!({
        "source": result.source, "dry_run": result.dry_run, "files": result.files,
        "sessions_restored": result.sessions_restored, "messages_restored": result.messages_restored,
        "sessions_replaced": result.sessions_replaced, "messages_replaced": result.messages_replaced,
        "cron_jobs_restored": result.cron_jobs_restored,
        "kept_backup": Some(&result.kept_backup).filter(|id| !id.is_empty()),
        "kept_damaged": result.kept_damaged, "notes": result.notes, "creates_profile": result.creates_profile,
        "sessions": sessions.collect::<Vec<_>>(), "cron_changes": changes.collect::<Vec<_>>(),
    })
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
    if !result.sessions.is_empty() || result.files.iter().any(|file| file == "state.db") {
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
    for session in &result.sessions {
        let title = if session.title.is_empty() { "untitled" } else { &session.title };
        let from = if session.source == result.source {
            String::new()
        } else {
            format!(", from {}", session.source)
        };
        lines.push(format!(
            "    {}  {title} ({}{from})",
            session.id,
            counted(session.messages, "message")
        ));
    }
    lines.extend(
        result
            .cron_jobs_restored
            .map(|jobs| format!("  {}, in place of the present ones", counted(jobs, "cron job"))),
    );
    for job in &result.cron_changes {
        let change = match job.change.as_str() {
            "added" => "comes back, and runs",
            "resumed" => "was paused or finished, and runs again",
            "paused" => "stops running",
            "resting" => "belongs to another home, and does not run here",
            "edited" => "gets back its earlier schedule, prompt, script or delivery",
            _ => "is removed",
        };
        lines.push(format!("    {}  {}: {change}", job.id, job.name));
    }
    let is_counted = |file: &str| matches!(file, "state.db" | "cron/jobs.json" | "cron/admissions");
    let others: Vec<_> = result.files.iter().filter(|file| !is_counted(file)).collect();
    let folder = |file: &str| {
        file.split_once('/').filter(|_| !file.ends_with(".db")).map(|it| it.0.to_owned())
    };
    for group in others.chunk_by(|a, b| folder(a).is_some() && folder(a) == folder(b)) {
        match folder(group[0]).filter(|_| group.len() > 3) {
            Some(folder) => lines.push(format!("  {} files in {folder}", group.len())),
            None => lines.extend(group.iter().map(|file| format!("  {file}"))),
        }
    }
    if result.creates_profile {
        lines.push("There was no such profile, so the restore creates it.".to_owned());
    }
    lines.extend(result.notes.iter().cloned());
    lines
}
