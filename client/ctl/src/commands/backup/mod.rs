//! `hermesctl backup`.

mod create;
mod delete;
mod list;
mod restore;
mod rewind;
mod verify;

use std::path::{self, Path, PathBuf};

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, backups_client::BackupsClient},
};
use serde_json::{Value, json};

use crate::{
    context::Context,
    exit,
    output::{self, counted, plain, say},
};

const CHECK_SETTINGS: &str = "Check [backup] in hermesd/config.toml.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Take a verified backup of the databases, cron jobs, settings, memories and skills, while clients keep writing
    Create(create::Args),
    /// List backups, newest first
    #[command(visible_alias = "ls")]
    List(list::Args),
    /// Check that a backup can be restored
    Verify(verify::Args),
    /// Restore a backup, some sessions from it, or an earlier moment. This can be undone
    Restore(restore::Args),
    /// Delete backups for good
    #[command(visible_alias = "rm")]
    Delete(delete::Args),
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    match args.command {
        Command::Create(args) => create::run(args, context).await,
        Command::List(args) => list::run(args, context).await,
        Command::Verify(args) => verify::run(args, context).await,
        Command::Restore(args) => restore::run(args, context).await,
        Command::Delete(args) => delete::run(args, context).await,
    }
}

#[derive(clap::Args)]
struct Target {
    /// A folder or s3://bucket/prefix [default: backup.target in config.toml, else hermesd/backups]
    #[arg(long, value_name = "TARGET", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    target: Option<String>,
}

impl Target {
    fn for_daemon(&self) -> Result<String> {
        match &self.target {
            Some(address) if address.contains("://") || address.starts_with("~/") => {
                Ok(address.clone())
            }
            Some(folder) => absolute(Path::new(folder)),
            None => Ok(String::new()),
        }
    }
}

#[derive(clap::Args)]
struct Source {
    /// A backup's id or a prefix of it; or the path of a backup archive, a SQLite file, or a zip or
    /// snapshot folder made by `hermes backup`
    #[arg(value_name = "BACKUP", default_value = "latest", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    #[command(flatten)]
    target: Target,
    /// The age identity file that opens an encrypted backup [default: backup.identity_file]
    #[arg(short, long, value_name = "FILE")]
    identity: Option<PathBuf>,
    /// The latest backup of every profile that has one there
    #[arg(long, conflicts_with = "name")]
    all_profiles: bool,
}

impl Source {
    /// The profiles to work on.
    async fn profiles(&self, client: &Client, context: &Context) -> Result<Vec<String>> {
        if !self.all_profiles {
            return Ok(vec![context.profile.clone()]);
        }
        let request = v1::ListBackupsRequest {
            all_profiles: true,
            target: self.target.for_daemon()?,
            ..Default::default()
        };
        let listed = stub!(BackupsClient, client).list_backups(request).await?.into_inner();
        if !listed.target_error.is_empty() {
            let message = format!("the target cannot be read: {}", listed.target_error);
            return Err(exit::failed(message, CHECK_SETTINGS));
        }
        let usable =
            listed.backups.into_iter().filter(|it| !it.orphaned && it.kind != "pre-restore");
        let mut profiles: Vec<_> = usable.map(|backup| backup.profile).collect();
        profiles.dedup();
        if profiles.is_empty() {
            return Err(exit::failed(
                "no profile has a backup",
                "See `hermesctl backup list --all-profiles`.",
            ));
        }
        Ok(profiles)
    }

    /// Ends a command that has a result or an error for each of [`Source::profiles`]. `show` prints
    /// a result, unless the output is JSON.
    fn report<T>(
        &self,
        context: &Context,
        results: Vec<(String, Result<T>)>,
        to_json: impl Fn(&T) -> Value,
        show: impl Fn(&str, &T) -> Result<()>,
    ) -> Result<()> {
        let (mut values, mut failure) = (Vec::new(), None);
        for (profile, result) in results {
            let result = match result {
                Ok(result) => result,
                Err(error) if !self.all_profiles => return Err(error),
                Err(error) => {
                    exit::report(
                        &error.context(format!("profile {profile}")),
                        context.json,
                        Some(context),
                    );
                    failure = Some(exit::quietly(1));
                    continue;
                }
            };
            let mut value = to_json(&result);
            value["profile"] = json!(profile);
            values.push(value);
            if !context.json {
                if self.all_profiles {
                    say!("Profile {}:", plain(&profile));
                }
                show(&profile, &result)?;
            }
        }
        if context.json {
            output::json(&if self.all_profiles {
                json!({ "profiles": values })
            } else {
                values.remove(0)
            })?;
        }
        failure.map_or(Ok(()), Err)
    }

    fn for_daemon(&self) -> Result<v1::BackupSource> {
        let path = Path::new(&self.name);
        let is_path = self.name != "latest" && (self.name.contains(['/', '.']) || path.exists());
        if self.name.contains("://") {
            return Err(exit::usage(
                "a backup in a bucket is named by its id",
                "Give the id, and the bucket with --target.",
            ));
        }
        Ok(v1::BackupSource {
            name: if is_path { absolute(path)? } else { self.name.clone() },
            target: self.target.for_daemon()?,
            identity_file: self.identity.as_deref().map(absolute).transpose()?.unwrap_or_default(),
            as_taken: false,
        })
    }
}

/// The daemon has another working folder.
pub(super) fn absolute(path: &Path) -> Result<String> {
    let text = path::absolute(path)?.into_os_string().into_string();
    text.map_err(|_| exit::usage(format!("{} is not valid UTF-8", path.display()), "Rename it."))
}

fn backup_json(backup: &v1::Backup) -> Value {
    let v1::Backup {
        id,
        profile,
        created_at,
        kind,
        label,
        location,
        size_bytes,
        encrypted,
        sessions,
        messages,
        cron_jobs,
        files,
        notes,
        orphaned,
        of_another_home,
        home_files,
        left_out,
    } = backup;
    let files: Vec<_> =
        files.iter().map(|file| json!({ "path": file.path, "size_bytes": file.size_bytes, "sha256": file.sha256 })).collect();
    json!({
        "id": id, "profile": profile, "created_at": created_at, "kind": kind, "label": label, "location": location,
        "size_bytes": size_bytes, "encrypted": encrypted, "sessions": sessions, "messages": messages,
        "cron_jobs": cron_jobs, "files": files, "notes": notes, "orphaned": orphaned, "of_another_home": of_another_home,
        "home_files": home_files, "left_out": output::wire::array!(left_out; path, reason),
    })
}

pub(super) fn history(sessions: u64, messages: u64) -> String {
    format!("{} and {}", counted(sessions, "session"), counted(messages, "message"))
}

/// Shows a job's progress until its stream gives a result, or None at its end.
macro_rules! next_result {
    ($stream:expr, $events:ident) => {{
        use hermesd_client::v1::$events::Event;
        let mut bar = $crate::output::Progress::default();
        loop {
            match $stream.message().await?.map(|reply| reply.event) {
                Some(Some(Event::Progress(progress))) => bar.update(&progress),
                Some(Some(Event::Result(result))) => break Some(result),
                Some(None) => {}
                None => break None,
            }
        }
    }};
}
pub(super) use next_result;

pub(super) fn no_result() -> anyhow::Error {
    exit::failed("the daemon ended the job without a result", "Run `hermesctl doctor`.")
}
