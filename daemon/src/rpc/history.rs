//! The `History` service.

use std::path::PathBuf;
use std::sync::Arc;

use base::{Error, Result, Task};
use care::erase::{self, Kind, Place};
use format::secret::Secret;
use hermesd_proto::v1 as pb;
use history::restore::{Action, Restored};
use history::trash::{self, Selection, Trashed};
use history::{History, rewind};
use sync::Sync;
use tonic::{Request, Response, Status};

use super::{ReplyStream, Rpc, who};

const DEFAULT_LIMIT: u32 = 100;

type Streamed<T> = Result<Response<ReplyStream<T>>, Status>;

pub struct Parts {
    pub history: Arc<History>,
    pub sync: Arc<Sync>,
}

#[tonic::async_trait]
impl pb::history_server::History for Rpc<Parts> {
    type RestoreFromTrashStream = ReplyStream<pb::RestoreFromTrashResponse>;
    type EmptyTrashStream = ReplyStream<pb::EmptyTrashResponse>;
    type RestoreToTimeStream = ReplyStream<pb::RestoreToTimeResponse>;
    type EraseSecretStream = ReplyStream<pb::EraseSecretResponse>;

    async fn list_trash(
        &self,
        request: Request<pb::ListTrashRequest>,
    ) -> Result<Response<pb::ListTrashResponse>, Status> {
        let pb::ListTrashRequest { profile, limit } = request.into_inner();
        self.blocking(move |parts, cancel| {
            let limit = if limit == 0 { DEFAULT_LIMIT } else { limit };
            let (page, total) =
                trash::list(&parts.history, &profile, limit as usize, &Task::quiet(cancel))?;
            let conversations = page.into_iter().map(trashed).collect();
            Ok(pb::ListTrashResponse {
                conversations,
                total: total as u64,
                days: parts.history.days(),
            })
        })
        .await
    }

    async fn restore_from_trash(
        &self,
        request: Request<pb::RestoreFromTrashRequest>,
    ) -> Streamed<pb::RestoreFromTrashResponse> {
        let who = who(&request, "restoring from the trash");
        let pb::RestoreFromTrashRequest { profile, selection, dry_run } = request.into_inner();
        use pb::restore_from_trash_response::Event;
        let reply = |event| pb::RestoreFromTrashResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |parts, task, replies| {
                let done = trash::restore(
                    &parts.history,
                    &profile,
                    &selected(selection)?,
                    who,
                    dry_run,
                    task,
                )?;
                replies.send(reply(Event::Result(restored(done, dry_run, None))))
            },
        )
    }

    async fn empty_trash(
        &self,
        request: Request<pb::EmptyTrashRequest>,
    ) -> Streamed<pb::EmptyTrashResponse> {
        let pb::EmptyTrashRequest { profile, selection, dry_run } = request.into_inner();
        use pb::empty_trash_response::Event;
        let reply = |event| pb::EmptyTrashResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |parts, task, replies| {
                let emptied =
                    trash::empty(&parts.history, &profile, &selected(selection)?, dry_run, task)?;
                let conversations = emptied.into_iter().map(trashed).collect();
                replies.send(reply(Event::Result(pb::EmptiedTrash { conversations })))
            },
        )
    }

    async fn restore_to_time(
        &self,
        request: Request<pb::RestoreToTimeRequest>,
    ) -> Streamed<pb::RestoreToTimeResponse> {
        let who = who(&request, "restoring to a time");
        let pb::RestoreToTimeRequest { profile, time, sessions, dry_run } = request.into_inner();
        use pb::restore_to_time_response::Event;
        let reply = |event| pb::RestoreToTimeResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |parts, task, replies| {
                let request = rewind::Request { time, sessions, dry_run };
                let (done, before) = rewind::run(&parts.history, &profile, &request, who, task)?;
                let undo_time = (!dry_run && !done.changes.is_empty()).then_some(before);
                replies.send(reply(Event::Result(restored(done, dry_run, undo_time))))
            },
        )
    }

    async fn erase_secret(
        &self,
        request: Request<pb::EraseSecretRequest>,
    ) -> Streamed<pb::EraseSecretResponse> {
        let (caller, request) = (super::peer_pid(&request), request.into_inner());
        use pb::erase_secret_response::Event;
        let reply = |event| pb::EraseSecretResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |parts, task, replies| {
                let text = request.secret;
                let identity_file = Some(PathBuf::from(request.identity_file))
                    .filter(|it| !it.as_os_str().is_empty());
                if identity_file.as_ref().is_some_and(|file| file.is_relative()) {
                    return Err(Error::invalid("the identity file's path must be absolute"));
                }
                let request = erase::Request {
                    profile: (!request.all_profiles).then_some(request.profile),
                    secret: Secret::new(&text, request.force)?,
                    dry_run: request.dry_run,
                    identity_file,
                    delete_unreadable: request.delete_unreadable,
                };
                let report = parts.sync.erase(&request, &text, task)?;
                let pids = parts
                    .history
                    .sessions
                    .services
                    .clients
                    .all()
                    .into_iter()
                    .filter_map(|peer| peer.pid);
                let pids: std::collections::BTreeSet<_> =
                    pids.filter(|pid| Some(*pid) != caller).collect();
                replies.send(reply(Event::Result(pb::ErasedSecret {
                    dry_run: request.dry_run,
                    gone: !request.dry_run && report.left.is_empty(),
                    found: places(report.found),
                    left: places(report.left),
                    out_of_reach: places(report.out_of_reach),
                    deleted: places(report.deleted),
                    client_pids: pids.into_iter().collect(),
                })))
            },
        )
    }
}

fn selected(selection: Option<pb::TrashSelection>) -> Result<Selection> {
    let pb::TrashSelection { sessions, batch, all } = selection.unwrap_or_default();
    match (sessions.is_empty(), batch.is_empty(), all) {
        (false, true, false) => Ok(Selection::Named(sessions)),
        (true, false, false) => Ok(Selection::Batch(batch)),
        (true, true, true) => Ok(Selection::All),
        _ => Err(Error::invalid("give one of `sessions`, `batch` and `all`")),
    }
}

fn trashed(it: Trashed) -> pb::TrashedConversation {
    let Trashed {
        id,
        title,
        preview,
        source,
        session_ids,
        messages,
        deleted_at,
        expires_at,
        cause,
        batch,
    } = it;
    let cause = cause.name().to_owned();
    pb::TrashedConversation {
        id,
        title,
        preview,
        source,
        session_ids,
        messages,
        deleted_at,
        expires_at,
        cause,
        batch,
    }
}

fn restored(
    Restored { changes, in_use, notes }: Restored,
    dry_run: bool,
    undo_time: Option<f64>,
) -> pb::RestoredSessions {
    let changes = changes.into_iter().map(|change| pb::SessionChange {
        id: change.id,
        conversation_id: change.conversation,
        title: change.title,
        action: match change.action {
            Action::ComesBack => "restored",
            Action::Changes => "changed",
            Action::Goes => "removed",
        }
        .to_owned(),
        messages_before: change.messages_before,
        messages_after: change.messages_after,
    });
    pb::RestoredSessions { dry_run, changes: changes.collect(), in_use, notes, undo_time }
}

fn places(places: Vec<Place>) -> Vec<pb::SecretPlace> {
    let place = |Place { profile, kind, name, detail }| {
        let kind = match kind {
            Kind::Store => "store",
            Kind::History => "history",
            Kind::File => "file",
            Kind::Backup => "backup",
            Kind::Sync => "sync",
        };
        pb::SecretPlace { profile, kind: kind.to_owned(), name, detail }
    };
    places.into_iter().map(place).collect()
}
