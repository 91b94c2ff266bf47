//! The `Backups` service.

use std::path::PathBuf;

use base::{Error, Result, Task};
use care::backup::create::{self, Outcome};
use care::backup::{Address, Catalog, Kind, Recipient, Source, Stored, delete};
use care::repair::{self, Action};
use care::restore::{self, Recovery, Scope};
use hermesd_proto::v1 as pb;
use tonic::{Request, Response, Status};

use super::{ReplyStream, Rpc};

type Streamed<T> = Result<Response<ReplyStream<T>>, Status>;

#[tonic::async_trait]
impl pb::backups_server::Backups for Rpc<Recovery> {
    type CreateBackupStream = ReplyStream<pb::CreateBackupResponse>;
    type VerifyBackupStream = ReplyStream<pb::VerifyBackupResponse>;
    type RestoreBackupStream = ReplyStream<pb::RestoreBackupResponse>;
    type RepairStoreStream = ReplyStream<pb::RepairStoreResponse>;

    async fn create_backup(
        &self,
        request: Request<pb::CreateBackupRequest>,
    ) -> Streamed<pb::CreateBackupResponse> {
        let pb::CreateBackupRequest {
            profile,
            all_profiles,
            label,
            target,
            recipients,
            if_changed,
        } = request.into_inner();
        use pb::create_backup_response::Event;
        let reply = |event| pb::CreateBackupResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |recovery, task, replies| {
                let task = recovery.backups.task(task);
                let send = |result| replies.send(reply(Event::Result(result)));
                let profiles = if all_profiles {
                    recovery.profiles.current()
                } else {
                    vec![recovery.profiles.get(&profile)?]
                };
                let recipients: Vec<_> = recipients
                    .into_iter()
                    .map(Recipient::try_from)
                    .collect::<Result<_, _>>()
                    .map_err(Error::invalid)?;
                // This is how `hermesctl setup` asks a running daemon for its backup.
                let is_setup = all_profiles && !target.is_empty() && label == Kind::Setup.name();
                let request = create::Request {
                    kind: if is_setup { Kind::Setup } else { Kind::Manual },
                    label: create::label(label)?,
                    target: address(target)?.unwrap_or_else(|| recovery.backups.target()),
                    recipients: if recipients.is_empty() {
                        task.settings.recipients.clone()
                    } else {
                        recipients
                    },
                    if_changed,
                };
                let lock = recovery.backups.area.lock(&task)?;
                for profile in profiles {
                    match recovery.backups.back_up(&profile, None, &lock, &request, &task) {
                        Err(error) if !all_profiles => return Err(error),
                        outcome => send(created(&profile.name, outcome))?,
                    }
                }
                Ok(())
            },
        )
    }

    async fn list_backups(
        &self,
        request: Request<pb::ListBackupsRequest>,
    ) -> Result<Response<pb::ListBackupsResponse>, Status> {
        let pb::ListBackupsRequest { profile, target, all_profiles } = request.into_inner();
        self.blocking(move |recovery, _| {
            let (area, settings) = (&recovery.backups.area, recovery.backups.settings());
            let target = address(target)?;
            let names = match all_profiles {
                true => Catalog::profiles(area, target.as_ref(), &settings)?,
                false => [profile_name(recovery, &profile)?].into(),
            };
            let mut reply = pb::ListBackupsResponse::default();
            for name in names {
                let catalog = Catalog::read(area, &name, target.as_ref(), &settings)?;
                reply.backups.extend(listed(&name, &catalog));
                reply.target_error =
                    catalog.target_error.map_or(reply.target_error, |error| error.message);
            }
            // The name is then likelier to be a slip than that of a profile to bring back.
            if !all_profiles && reply.backups.is_empty() {
                recovery.profiles.get(&profile)?;
            }
            Ok(reply)
        })
        .await
    }

    async fn delete_backups(
        &self,
        request: Request<pb::DeleteBackupsRequest>,
    ) -> Result<Response<pb::DeleteBackupsResponse>, Status> {
        let pb::DeleteBackupsRequest { profile, target, ids, orphaned, dry_run } =
            request.into_inner();
        self.blocking(move |recovery, cancel| {
            let (name, backups) = (profile_name(recovery, &profile)?, &recovery.backups);
            let request = delete::Request { target: address(target)?, ids, orphaned, dry_run };
            let deleted =
                delete::run(backups, &name, &request, &backups.task(&Task::quiet(cancel)))?;
            Ok(pb::DeleteBackupsResponse { backups: listed(&name, &deleted) })
        })
        .await
    }

    async fn verify_backup(
        &self,
        request: Request<pb::VerifyBackupRequest>,
    ) -> Streamed<pb::VerifyBackupResponse> {
        let pb::VerifyBackupRequest { profile, source } = request.into_inner();
        use pb::verify_backup_response::Event;
        let reply = |event| pb::VerifyBackupResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |recovery, task, replies| {
                let task = recovery.backups.task(task);
                let send = |result| replies.send(reply(Event::Result(result)));
                let (source, checked) = restore::verify(
                    recovery,
                    &profile_name(recovery, &profile)?,
                    &source_of(source)?,
                    &task,
                )?;
                send(match checked {
                    Ok(checked) => pb::VerifyBackupResult {
                        ok: true,
                        source,
                        sessions: checked.counts.sessions,
                        messages: checked.counts.messages,
                        cron_jobs: checked.cron_jobs,
                        problems: Vec::new(),
                        notes: checked.notes,
                    },
                    Err(problem) => pb::VerifyBackupResult {
                        source,
                        problems: vec![problem],
                        ..Default::default()
                    },
                })
            },
        )
    }

    async fn restore_backup(
        &self,
        request: Request<pb::RestoreBackupRequest>,
    ) -> Streamed<pb::RestoreBackupResponse> {
        let pb::RestoreBackupRequest {
            profile,
            source,
            session_id,
            only,
            dry_run,
            sessions,
            or_older,
        } = request.into_inner();
        use pb::restore_backup_response::Event;
        let reply = |event| pb::RestoreBackupResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |recovery, task, replies| {
                let task = recovery.backups.task(task);
                let send = |result| replies.send(reply(Event::Result(result)));
                let mut wanted = sessions;
                wanted.splice(..0, Some(session_id).filter(|id| !id.is_empty()));
                let scope = match (only.as_str(), wanted.is_empty()) {
                    (only, true) => Scope::only(
                        only,
                        &recovery.services.root.home_of(&profile_name(recovery, &profile)?),
                    )?,
                    ("" | "sessions", false) => Scope::Sessions { wanted, or_older },
                    _ => {
                        return Err(Error::invalid(
                            "with a session, `only` is `sessions` or empty",
                        ));
                    }
                };
                let request = restore::Request { source: source_of(source)?, scope, dry_run };
                send(restored(
                    restore::run(recovery, &profile_name(recovery, &profile)?, &request, &task)?,
                    dry_run,
                ))
            },
        )
    }

    async fn repair_store(
        &self,
        request: Request<pb::RepairStoreRequest>,
    ) -> Streamed<pb::RepairStoreResponse> {
        let pb::RepairStoreRequest { profile, check_only } = request.into_inner();
        use pb::repair_store_response::Event;
        let reply = |event| pb::RepairStoreResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |recovery, task, replies| {
                let task = recovery.backups.task(task);
                let send = |result| replies.send(reply(Event::Result(result)));
                repair::run(
                    recovery,
                    &*recovery.profiles.get(&profile)?,
                    check_only,
                    &task,
                    &|report| send(repaired(report)),
                )
            },
        )
    }
}

/// A profile's backups can outlive it, or come to a new machine before it.
fn profile_name(recovery: &Recovery, typed: &str) -> Result<String> {
    layout::profile_name(typed).map_or_else(|| Ok(recovery.profiles.get(typed)?.name.clone()), Ok)
}

fn address(target: String) -> Result<Option<Address>> {
    (!target.is_empty()).then(|| Address::try_from(target).map_err(Error::invalid)).transpose()
}

fn source_of(source: Option<pb::BackupSource>) -> Result<Source> {
    let pb::BackupSource { name, target, identity_file, as_taken } = source.unwrap_or_default();
    let identity_file = (!identity_file.is_empty()).then(|| PathBuf::from(identity_file));
    if identity_file.as_ref().is_some_and(|file| file.is_relative()) {
        return Err(Error::invalid("the identity file's path must be absolute"));
    }
    Ok(Source { name, target: address(target)?, identity_file, as_taken })
}

fn listed(profile: &str, catalog: &Catalog) -> Vec<pb::Backup> {
    let marked = catalog.backups.iter().map(|backup| pb::Backup {
        orphaned: catalog.is_orphaned(backup),
        of_another_home: catalog.is_of_another_home(backup),
        ..stored(profile, backup.clone())
    });
    marked.collect()
}

fn stored(profile: &str, stored: Stored) -> pb::Backup {
    let location = stored.location();
    let Stored { id, created_at, size_bytes, encrypted, description, .. } = stored;
    let bare = pb::Backup {
        id,
        profile: profile.to_owned(),
        created_at,
        location,
        size_bytes,
        encrypted,
        ..Default::default()
    };
    let Some(manifest) = description.map(|description| description.manifest) else { return bare };
    let files = manifest.files.into_iter();
    pb::Backup {
        kind: manifest.kind,
        label: manifest.label,
        sessions: Some(manifest.sessions),
        messages: Some(manifest.messages),
        cron_jobs: Some(manifest.cron_jobs),
        files: files
            .map(|file| pb::BackupFile {
                path: file.path,
                size_bytes: file.size_bytes,
                sha256: file.sha256,
            })
            .collect(),
        notes: manifest.notes,
        home_files: manifest.home_files,
        left_out: (manifest.left_out.into_iter())
            .map(|it| pb::LeftOut { path: it.path, reason: it.reason })
            .collect(),
        ..bare
    }
}

fn created(profile: &str, outcome: Result<Outcome>) -> pb::CreateBackupResult {
    let mut result = pb::CreateBackupResult { profile: profile.to_owned(), ..Default::default() };
    let (status, backup) = match outcome {
        Ok(Outcome::Created { backup, removed, .. }) => {
            result.removed = removed;
            ("created", Some(backup))
        }
        Ok(Outcome::Unchanged(backup)) => ("unchanged", Some(backup)),
        Ok(Outcome::Empty) => ("empty", None),
        Err(error) => {
            result.error = format!("{error}. {}", error.what_to_do());
            ("failed", None)
        }
    };
    pb::CreateBackupResult {
        status: status.to_owned(),
        backup: backup.map(|backup| stored(profile, backup)),
        ..result
    }
}

fn restored(report: restore::Restored, dry_run: bool) -> pb::RestoreBackupResult {
    pb::RestoreBackupResult {
        source: report.source,
        dry_run,
        files: report.files,
        sessions_restored: report.restored.sessions,
        messages_restored: report.restored.messages,
        sessions_replaced: report.replaced.counts.map(|replaced| replaced.sessions),
        messages_replaced: report.replaced.counts.map(|replaced| replaced.messages),
        cron_jobs_restored: report.cron_jobs,
        kept_backup: report.replaced.backup.unwrap_or_default(),
        kept_damaged: report
            .replaced
            .damaged
            .iter()
            .map(|folder| folder.display().to_string())
            .collect(),
        notes: report.notes,
        sessions: (report.sessions.into_iter())
            .map(|it| pb::RestoredSession {
                id: it.id,
                title: it.title,
                messages: it.messages,
                source: it.source,
                replaces: it.replaces,
            })
            .collect(),
        cron_changes: (report.job_changes.into_iter())
            .map(|it| pb::CronJobChange { id: it.id, name: it.name, change: it.change.to_owned() })
            .collect(),
        creates_profile: report.creates_profile,
    }
}

fn repaired(report: repair::Report) -> pb::RepairStoreResult {
    let action = match report.action {
        Action::None => "none",
        Action::Reopened => "reopened",
        Action::RebuiltIndex => "rebuilt_index",
        Action::Salvaged => "salvaged",
        Action::Failed => "failed",
    };
    pb::RepairStoreResult {
        database: report.database,
        healthy: report.healthy,
        action: action.to_owned(),
        problems: report.problems,
        sessions_recovered: report.tally.sessions,
        messages_recovered: report.tally.messages,
        sessions_lost: report.tally.sessions_lost,
        messages_lost: report.tally.messages_lost,
        losses_exact: report.tally.exact,
        sessions_from_backup: report.tally.sessions_from_backup,
        messages_from_backup: report.tally.messages_from_backup,
        messages_partial: report.tally.messages_partial,
        backup: report.backup.unwrap_or_default(),
        kept_damaged: report.kept.map(|folder| folder.display().to_string()).unwrap_or_default(),
        notes: report.notes,
        remedy: report.remedy,
    }
}
