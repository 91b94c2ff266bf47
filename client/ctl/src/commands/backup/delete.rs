//! `hermesctl backup delete`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, backups_client::BackupsClient},
};
use serde_json::json;

use super::{Target, backup_json, list};
use crate::{
    context::Context,
    output::{self, counted, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// The ids of backups, or prefixes of them
    #[arg(value_name = "ID", required_unless_present = "orphaned", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    ids: Vec<String>,
    /// Every backup of a deleted profile of this name
    #[arg(long)]
    orphaned: bool,
    #[command(flatten)]
    target: Target,
    /// Say what would go, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long, short_alias = 'f', alias = "force")]
    yes: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let request = v1::DeleteBackupsRequest {
        profile: context.profile.clone(),
        target: args.target.for_daemon()?,
        ids: args.ids,
        orphaned: args.orphaned,
        dry_run: true,
    };
    let client = context.connect().await?;
    let mut stub = stub!(BackupsClient, client);
    let mut backups = stub.delete_backups(request.clone()).await?.into_inner().backups;
    let what = format!(
        "{} of profile {}",
        counted(backups.len() as u64, "backup"),
        plain(&context.profile)
    );
    if !backups.is_empty() && !context.json {
        list::print(&backups)?;
    }
    if !backups.is_empty() && !args.dry_run {
        output::confirm(&format!("Delete {what} for good?"), args.yes)?;
        // Only what was shown, whatever has been taken since.
        let ids = backups.into_iter().map(|backup| backup.id).collect();
        let request = v1::DeleteBackupsRequest { ids, orphaned: false, dry_run: false, ..request };
        backups = stub.delete_backups(request).await?.into_inner().backups;
    }
    if context.json {
        let deleted: Vec<_> = backups.iter().map(backup_json).collect();
        return output::json(&json!({ "dry_run": args.dry_run, "deleted": deleted }));
    }
    say!("{} {what}.", if args.dry_run { "Would delete" } else { "Deleted" });
    Ok(())
}
