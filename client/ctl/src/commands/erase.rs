//! `hermesctl erase`.

use std::path::PathBuf;

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, history_client::HistoryClient},
};
use serde_json::{Value, json};

use super::backup::{absolute, next_result, no_result};
use crate::{
    context::Context,
    exit, hidden_input,
    output::{self, plain, say},
};

#[derive(clap::Args)]
#[command(after_help = "It covers every profile, or the one given with -p. \
It exits 0 only if the search afterwards finds the secret nowhere within the daemon's reach.")]
pub struct Args {
    /// Say where the secret is, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Accept a text of fewer than 8 characters
    #[arg(long)]
    force: bool,
    /// The age identity file that opens encrypted backups [default: backup.identity_file]
    #[arg(short, long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// Take a new backup, and delete the backups and rescued copies in which it cannot be masked
    #[arg(long)]
    delete_unreadable: bool,
    /// Only here so that the parser's error does not repeat a secret that was given as an argument
    #[arg(hide = true)]
    arguments: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    if !args.arguments.is_empty() {
        return Err(exit::usage(
            "the secret is read from standard input, since other users can see a command's arguments",
            "Run `hermesctl erase` and paste it. Remove the last command from your shell's history too.",
        ));
    }
    let client = &context.connect().await?;
    let request = v1::EraseSecretRequest {
        profile: context.profile.clone(),
        all_profiles: !context.profile_given,
        secret: hidden_input::read("secret")?,
        force: args.force,
        dry_run: args.dry_run,
        identity_file: args.identity.as_deref().map(absolute).transpose()?.unwrap_or_default(),
        delete_unreadable: args.delete_unreadable,
    };
    if !args.yes && !args.dry_run {
        let plan =
            call(client, v1::EraseSecretRequest { dry_run: true, ..request.clone() }).await?;
        describe(&plan).iter().for_each(|line| output::note(line));
        let question = match plan.found.is_empty() {
            true => "Rewrite the stores all the same, in case deleted text has left pieces of it?",
            false => "Replace it with [erased] everywhere? This cannot be undone.",
        };
        output::confirm(question, false)?;
    }
    let result = call(client, request).await?;
    if context.json {
        output::json(&to_json(&result))?;
    } else {
        for line in describe(&result) {
            say!("{}", plain(&context.aim(&line)));
        }
    }
    if result.gone || result.dry_run { Ok(()) } else { Err(exit::quietly(1)) }
}

async fn call(client: &Client, request: v1::EraseSecretRequest) -> Result<v1::ErasedSecret> {
    let mut stream = stub!(HistoryClient, client).erase_secret(request).await?.into_inner();
    next_result!(stream, erase_secret_response).ok_or_else(no_result)
}

const BEYOND: &str = "Also out of reach: old blocks of the disk, snapshots, a bucket's earlier versions, exports, \
backups kept elsewhere, a sync server's own log and backups, and whoever has seen it, such as the model's provider. Revoke the secret.";

fn to_json(result: &v1::ErasedSecret) -> Value {
    let places = |places: &[v1::SecretPlace]| -> Value {
        let place = |it: &v1::SecretPlace| json!({ "profile": it.profile, "kind": it.kind, "name": it.name, "detail": it.detail });
        places.iter().map(place).collect()
    };
    json!({
        "dry_run": result.dry_run, "gone": result.gone, "found": places(&result.found),
        "left": places(&result.left), "out_of_reach": places(&result.out_of_reach),
        "deleted": places(&result.deleted), "client_pids": result.client_pids, "notes": [BEYOND],
    })
}

fn describe(result: &v1::ErasedSecret) -> Vec<String> {
    let mut lines = Vec::new();
    if result.found.is_empty() {
        lines.push(
            "It was not found in the stores, the history, the cron files or the backups."
                .to_owned(),
        );
    }
    let sections = [
        (if result.dry_run { "It is in:" } else { "It was in:" }, &result.found),
        ("Deleted:", &result.deleted),
        (
            if result.dry_run {
                "These cannot be searched or masked:"
            } else {
                "It is NOT proven gone from:"
            },
            &result.left,
        ),
        (
            "These files hold it too. The daemon does not write them, so edit or delete them yourself:",
            &result.out_of_reach,
        ),
    ];
    for (heading, places) in sections.into_iter().filter(|(_, places)| !places.is_empty()) {
        lines.push(heading.to_owned());
        lines.extend(places.iter().map(|it| {
            let name = match it.kind.as_str() {
                "backup" => format!("backup {} of profile {}", it.name, it.profile),
                _ => it.name.clone(),
            };
            if it.detail.is_empty() {
                format!("  {name}")
            } else {
                format!("  {name}: {}", it.detail)
            }
        }));
    }
    if result.gone {
        lines.push(
            "A search of every cell, index, revision and backup now finds it nowhere.".to_owned(),
        );
    }
    if !result.client_pids.is_empty() {
        let pids: Vec<_> = result.client_pids.iter().map(u32::to_string).collect();
        lines.push(format!(
            "Other processes are connected (pid {}). A Hermes that has the chat open remembers the secret and can store it again, so restart it.",
            pids.join(", ")
        ));
    }
    lines.extend((!result.dry_run).then(|| BEYOND.to_owned()));
    lines
}
