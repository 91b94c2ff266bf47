//! `hermesctl backup create`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, backups_client::BackupsClient},
};
use serde_json::{Value, json};

use super::{Target, backup_json, history, next_result, no_result};
use crate::{
    context::Context,
    exit,
    output::{self, counted, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Back up every profile, one backup each
    #[arg(long)]
    all_profiles: bool,
    /// A note to show in the list
    #[arg(short, long, value_name = "TEXT")]
    label: Option<String>,
    #[command(flatten)]
    target: Target,
    /// Encrypt to this age public key; may be repeated [default: backup.recipients]
    #[arg(short, long = "recipient", value_name = "KEY")]
    recipients: Vec<String>,
    /// Take none if the newest backup holds the same data
    #[arg(long)]
    if_changed: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let request = v1::CreateBackupRequest {
        profile: context.profile.clone(),
        all_profiles: args.all_profiles,
        label: args.label.unwrap_or_default(),
        target: args.target.for_daemon()?,
        recipients: args.recipients,
        if_changed: args.if_changed,
    };
    let client = context.connect().await?;
    let mut stream = stub!(BackupsClient, client).create_backup(request).await?.into_inner();
    let mut results = Vec::new();
    while let Some(result) = next_result!(stream, create_backup_response) {
        if !context.json {
            print(&result)?;
        }
        results.push(result);
    }
    let first = results.first().ok_or_else(no_result)?;
    if context.json {
        let all = || json!({ "profiles": results.iter().map(to_json).collect::<Vec<_>>() });
        output::json(&if args.all_profiles { all() } else { to_json(first) })?;
    }
    if results.iter().any(|result| !result.error.is_empty()) {
        Err(exit::quietly(1))
    } else {
        Ok(())
    }
}

fn to_json(result: &v1::CreateBackupResult) -> Value {
    let mut value = result
        .backup
        .as_ref()
        .map_or_else(|| json!({ "id": null, "profile": result.profile }), backup_json);
    value["status"] = json!(result.status);
    value["removed"] = json!(result.removed);
    value["error"] = json!(Some(&result.error).filter(|error| !error.is_empty()));
    value
}

fn print(result: &v1::CreateBackupResult) -> Result<()> {
    let profile = &result.profile;
    let Some(backup) = &result.backup else {
        match result.error.as_str() {
            "" => say!("Profile {profile} has nothing to back up yet."),
            error => output::note(&format!("Profile {profile}: {error}")),
        }
        return Ok(());
    };
    if result.status == "unchanged" {
        say!("Profile {profile} has not changed since backup {}.", backup.id);
        backup.notes.iter().for_each(|note| output::warn(note));
        return Ok(());
    }
    let (held, jobs) =
        (history(backup.sessions(), backup.messages()), counted(backup.cron_jobs(), "cron job"));
    let encrypted = if backup.encrypted { ", encrypted" } else { "" };
    let verdict = if backup.notes.is_empty() { "verified" } else { "had faults" };
    say!("Backup {} of profile {profile}: {held}, {jobs}.", backup.id);
    say!(
        "  {} ({}, {verdict}{encrypted})",
        plain(&backup.location),
        output::bytes(backup.size_bytes)
    );
    print_contents(backup)?;
    if !result.removed.is_empty() {
        say!("  Rotated out: {}", result.removed.join(", "));
    }
    backup.notes.iter().for_each(|note| output::warn(note));
    Ok(())
}

fn print_contents(backup: &v1::Backup) -> Result<()> {
    let paths = backup.files.iter().map(|file| file.path.trim_start_matches("kept/"));
    let is_counted = |path: &str| {
        matches!(path, "state.db" | "cron/jobs.json" | "files.tar")
            || path.starts_with("cron/admissions/")
    };
    let others: Vec<_> = paths
        .filter(|path| !is_counted(path))
        .chain(backup.home_files.iter().map(String::as_str))
        .collect();
    if !others.is_empty() {
        say!("  Also holds: {}", plain(&others.join(", ")));
    }
    for group in backup.left_out.chunk_by(|a, b| a.reason == b.reason) {
        let why = match group[0].reason.as_str() {
            "credentials" => ", as it is not encrypted: the credentials in",
            "too_large" => " as too large:",
            "link" => " as links:",
            "unreadable" => " as unreadable:",
            _ => ":",
        };
        let paths: Vec<_> = group.iter().map(|it| it.path.as_str()).collect();
        say!("  Left out{why} {}", plain(&paths.join(", ")));
    }
    Ok(())
}
