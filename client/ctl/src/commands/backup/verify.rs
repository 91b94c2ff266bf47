//! `hermesctl backup verify`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, backups_client::BackupsClient},
};
use serde_json::json;

use super::{Source, counted, history, next_result, no_result};
use crate::{
    context::Context,
    exit,
    output::{self, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let request = v1::VerifyBackupRequest {
        profile: context.profile.clone(),
        source: Some(args.source.for_daemon()?),
    };
    let client = context.connect().await?;
    let mut stream = stub!(BackupsClient, client).verify_backup(request).await?.into_inner();
    let v1::VerifyBackupResult { ok, source, sessions, messages, cron_jobs, problems, notes } =
        next_result!(stream, verify_backup_response).ok_or_else(no_result)?;
    if context.json {
        output::json(&json!({
            "ok": ok, "source": source, "sessions": sessions, "messages": messages, "cron_jobs": cron_jobs,
            "problems": problems, "notes": notes,
        }))?;
    } else if ok {
        say!(
            "{} can be restored: {}, {}.",
            plain(&source),
            history(sessions, messages),
            counted(cron_jobs, "cron job")
        );
        notes.iter().for_each(|note| output::note(note));
    } else {
        say!("{} cannot be restored: {}", plain(&source), plain(&problems.join("; ")));
    }
    if ok { Ok(()) } else { Err(exit::quietly(1)) }
}
