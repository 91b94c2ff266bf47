//! `hermesctl sessions repair`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, backups_client::BackupsClient},
};
use serde_json::{Value, json};

use crate::{
    commands::backup::{history, next_result},
    context::Context,
    exit,
    output::{self, counted, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only check; exit with 1 if something is wrong
    #[arg(long)]
    check_only: bool,
    /// Accepted because Hermes has it. A copy of damaged files is kept regardless
    #[arg(long)]
    no_backup: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    if args.no_backup {
        output::warn("--no-backup has no effect: nothing is replaced before a copy of it exists");
    }
    let request =
        v1::RepairStoreRequest { profile: context.profile.clone(), check_only: args.check_only };
    let client = context.connect().await?;
    let mut stream = stub!(BackupsClient, client).repair_store(request).await?.into_inner();
    let mut results = Vec::new();
    while let Some(result) = next_result!(stream, repair_store_response) {
        if !context.json {
            print(&result)?;
        }
        results.push(result);
    }
    let healthy = results.iter().all(|result| result.healthy);
    if context.json {
        let (state, others): (Vec<_>, Vec<_>) =
            results.into_iter().partition(|result| result.database == "state.db");
        let absent = v1::RepairStoreResult {
            database: "state.db".into(),
            action: "none".into(),
            losses_exact: true,
            ..Default::default()
        };
        let mut value = to_json(state.first().unwrap_or(&absent));
        value["healthy"] = json!(healthy);
        value["other_databases"] = others.iter().map(to_json).collect();
        output::json(&value)?;
    } else if results.is_empty() {
        say!("This profile has no database yet.");
    }
    if healthy { Ok(()) } else { Err(exit::quietly(1)) }
}

fn to_json(result: &v1::RepairStoreResult) -> Value {
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    json!({
        "database": result.database, "healthy": result.healthy, "action": result.action, "problems": result.problems,
        "sessions_recovered": result.sessions_recovered, "messages_recovered": result.messages_recovered,
        "sessions_lost": result.sessions_lost, "messages_lost": result.messages_lost, "losses_exact": result.losses_exact,
        "sessions_from_backup": result.sessions_from_backup, "messages_from_backup": result.messages_from_backup,
        "messages_partial": result.messages_partial, "backup": given(&result.backup),
        "kept_damaged": given(&result.kept_damaged), "notes": result.notes, "remedy": given(&result.remedy),
    })
}

fn print(result: &v1::RepairStoreResult) -> Result<()> {
    let name = &result.database;
    let held = history(result.sessions_recovered, result.messages_recovered);
    let has_sessions = name == "state.db";
    if result.problems.is_empty() {
        say!(
            "{name} is healthy{}.",
            if has_sessions { format!(": {held}") } else { String::new() }
        );
        return Ok(());
    }
    say!("{name} {} problems:", if result.healthy { "had" } else { "has" });
    for problem in &result.problems {
        say!("  {}", plain(problem));
    }
    match result.action.as_str() {
        "reopened" => say!("The file that is there now is sound, and is in use again."),
        "rebuilt_index" => {
            say!("The search index was rebuilt. The transcripts were intact: {held}.")
        }
        "salvaged" if has_sessions => print_salvage(result)?,
        "salvaged" if result.backup.is_empty() => {
            say!("It was rebuilt. Rows that could not be read are lost.")
        }
        "salvaged" => say!(
            "It was rebuilt, and backup {} filled the gaps. Changes since then that could not be read are lost.",
            plain(&result.backup)
        ),
        _ => {}
    }
    for note in &result.notes {
        say!("{}", plain(note));
    }
    if !result.kept_damaged.is_empty() {
        say!("A copy of the damaged files is in {}", plain(&result.kept_damaged));
    }
    if !result.remedy.is_empty() {
        say!("{}", plain(&result.remedy));
    }
    Ok(())
}

fn print_salvage(result: &v1::RepairStoreResult) -> Result<()> {
    say!("It was rebuilt from what could be read, and verified.");
    say!("  Recovered: {}", history(result.sessions_recovered, result.messages_recovered));
    if !result.backup.is_empty() {
        say!(
            "  Of those, from backup {}: {}",
            result.backup,
            history(result.sessions_from_backup, result.messages_from_backup)
        );
    }
    if result.messages_partial > 0 {
        say!("  Of those, only in part: {}", counted(result.messages_partial, "message"));
    }
    let lost = history(result.sessions_lost, result.messages_lost);
    match result.losses_exact {
        true => say!("  Lost: {lost}"),
        false => say!("  Lost: at least {lost}; the damage hides whether there were more"),
    }
    Ok(())
}
