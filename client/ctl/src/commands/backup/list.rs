//! `hermesctl backup list`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, backups_client::BackupsClient},
};

use super::{CHECK_SETTINGS, Target, backup_json};
use crate::{
    context::Context,
    exit,
    output::{self, Table, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Every profile that has backups there, whether or not it exists
    #[arg(long)]
    all_profiles: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let request = v1::ListBackupsRequest {
        profile: context.profile.clone(),
        target: args.target.for_daemon()?,
        all_profiles: args.all_profiles,
    };
    let client = context.connect().await?;
    let v1::ListBackupsResponse { backups, target_error } =
        stub!(BackupsClient, client).list_backups(request).await?.into_inner();
    if context.json {
        output::json(&backups.iter().map(backup_json).collect::<Vec<_>>())?;
    } else if !backups.is_empty() {
        for backups in backups.chunk_by(|a, b| a.profile == b.profile) {
            if args.all_profiles {
                say!("Profile {}:", plain(&backups[0].profile));
            }
            print(backups)?;
        }
    } else if target_error.is_empty() {
        context.say_none("No backups. `hermesctl backup create` takes one.")?;
    }
    if !target_error.is_empty() {
        let message = format!(
            "only local backups are listed, because the target cannot be read: {target_error}"
        );
        return Err(exit::failed(message, CHECK_SETTINGS));
    }
    Ok(())
}

pub fn print(backups: &[v1::Backup]) -> Result<()> {
    // The id has the time too, so a narrow terminal goes without that column.
    let skipped = usize::from(output::width().is_some_and(|width| width < 100));
    let shown = |cells: [&str; 8]| {
        let mut cells = cells.map(str::to_owned).to_vec();
        cells.drain(1..1 + skipped);
        cells
    };
    let header = shown(["ID", "Taken", "Kind", "Sessions", "Messages", "Jobs", "Size", "Notes"]);
    let mut table = Table::new(header).numbers(3 - skipped..7 - skipped).whole([0, 2 - skipped]);
    let known = |number: Option<u64>| number.map_or("?".to_owned(), output::count);
    for backup in backups {
        let marks = [
            (backup.location.starts_with("s3://"), "in the bucket"),
            (backup.orphaned, "of a deleted profile"),
            (backup.of_another_home, "of another home"),
            (backup.encrypted, "encrypted"),
            (!backup.notes.is_empty(), "had faults"),
            (!backup.label.is_empty(), &backup.label),
        ];
        table.row(shown([
            &backup.id,
            &output::local_time(backup.created_at, "%Y-%m-%d %H:%M"),
            &backup.kind,
            &known(backup.sessions),
            &known(backup.messages),
            &known(backup.cron_jobs),
            &output::bytes(backup.size_bytes),
            &marks.iter().filter(|mark| mark.0).map(|mark| mark.1).collect::<Vec<_>>().join("; "),
        ]));
    }
    table.print()?;
    for backup in backups.iter().filter(|backup| !backup.notes.is_empty()) {
        output::warn(&format!("{}: {}", backup.id, backup.notes.join(" ")));
    }
    Ok(())
}
