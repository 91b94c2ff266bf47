//! `hermesctl backup verify`.

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, backups_client::BackupsClient},
};
use serde_json::{Value, json};

use super::{Source, history, next_result, no_result};
use crate::{
    context::Context,
    exit,
    output::{self, counted, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
}

pub async fn run(Args { source }: Args, context: &Context) -> Result<()> {
    let (named, client) = (source.for_daemon()?, context.connect().await?);
    let mut results = Vec::new();
    for profile in source.profiles(&client, context).await? {
        let request =
            v1::VerifyBackupRequest { profile: profile.clone(), source: Some(named.clone()) };
        results.push((profile, verify(&client, request).await));
    }
    let all_ok = results.iter().all(|(_, result)| result.as_ref().is_ok_and(|result| result.ok));
    source.report(context, results, to_json, |_, result| print(result))?;
    if all_ok { Ok(()) } else { Err(exit::quietly(1)) }
}

async fn verify(
    client: &Client,
    request: v1::VerifyBackupRequest,
) -> Result<v1::VerifyBackupResult> {
    let mut stream = stub!(BackupsClient, client).verify_backup(request).await?.into_inner();
    next_result!(stream, verify_backup_response).ok_or_else(no_result)
}

fn to_json(result: &v1::VerifyBackupResult) -> Value {
    let v1::VerifyBackupResult { ok, source, sessions, messages, cron_jobs, problems, notes } =
        result;
    json!({
        "ok": ok, "source": source, "sessions": sessions, "messages": messages, "cron_jobs": cron_jobs,
        "problems": problems, "notes": notes,
    })
}

fn print(result: &v1::VerifyBackupResult) -> Result<()> {
    let source = plain(&result.source);
    if result.ok {
        let held = history(result.sessions, result.messages);
        say!("{source} can be restored: {held}, {}.", counted(result.cron_jobs, "cron job"));
        result.notes.iter().for_each(|note| output::note(note));
    } else {
        say!("{source} cannot be restored: {}", plain(&result.problems.join("; ")));
    }
    Ok(())
}
