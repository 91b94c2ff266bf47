//! The calls of the `Sessions` service that stream.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use base::{Cancel, Error, Reason, Result};
use hermesd_proto::v1 as pb;
use hermesd_proto::v1::delete_sessions_response::Event as DeleteEvent;
use hermesd_proto::v1::import_sessions_response::Event as ImportEvent;
use hermesd_proto::v1::prune_sessions_response::Event as PruneEvent;
use sessions::Sessions;
use sessions::delete::{self, Delete};
use sessions::export::{self, Export};
use sessions::filter::{self, Selection};
use sessions::import::{self, Import};
use sessions::prune::{self, Prune};
use store::{Purpose, Who};
use tonic::Streaming;

use super::{Reply, convert};
use crate::rpc::common::{Convert, ConvertFrom};
use crate::rpc::session_parts::{SessionParts, deletion};
use crate::rpc::{ReplyStream, Rpc};

const MATCHES_PER_REPLY: usize = 1000;

/// How long an upload may pause.
const STALLED_UPLOAD: Duration = Duration::from_secs(600);

fn send_selection(
    selection: Selection,
    send: impl Fn(Vec<pb::MatchedSession>, Vec<pb::SparedSession>) -> Result<()>,
) -> Result<()> {
    for matches in selection.matches.chunks(MATCHES_PER_REPLY) {
        send(convert::all(matches.to_vec()), Vec::new())?;
    }
    selection
        .spared
        .chunks(MATCHES_PER_REPLY)
        .try_for_each(|spared| send(Vec::new(), spared.iter().map(convert::spared).collect()))
}

pub fn match_sessions(
    rpc: &Rpc<SessionParts>,
    request: pb::MatchSessionsRequest,
) -> Reply<ReplyStream<pb::MatchSessionsResponse>> {
    rpc.streaming(move |sessions, cancel, replies| {
        let store = sessions.store(&request.profile)?;
        let (archived, filter) =
            (request.archived().convert(), request.filter.unwrap_or_default().convert());
        let selection = store
            .read(cancel, |conn| filter::matching(conn, &filter, archived, request.include_open))?;
        send_selection(selection, |sessions, spared| {
            replies.send(pb::MatchSessionsResponse { sessions, spared })
        })
    })
}

pub fn delete(
    rpc: &Rpc<SessionParts>,
    who: Who,
    request: pb::DeleteSessionsRequest,
) -> Reply<ReplyStream<pb::DeleteSessionsResponse>> {
    let pb::DeleteSessionsRequest {
        profile,
        request_id,
        session_ids,
        dry_run,
        expected_messages,
        forever,
    } = request;
    let operation = deletion(Purpose::Delete, forever, &request_id);
    let request = Delete { request_id, session_ids, expected_messages };
    let reply = |event, session_ids| pb::DeleteSessionsResponse {
        event: Some(event),
        session_ids,
        batch: String::new(),
    };
    let progress = move |progress| reply(DeleteEvent::Progress(progress), Vec::new());
    rpc.task(progress, move |sessions, task, replies| {
        let store = sessions.store(&profile)?;
        if dry_run {
            let plan = delete::plan(sessions, &store, &request, false, task.cancel())?;
            return replies
                .send(reply(DeleteEvent::Removed(plan.totals.convert()), plan.session_ids));
        }
        let removed = delete::run(sessions, &store, who.doing(operation), &request, task)?;
        let batch = sessions.after_deleting(&store, operation, removed.sessions, task)?;
        replies.send(pb::DeleteSessionsResponse {
            batch,
            ..reply(DeleteEvent::Removed(removed.convert()), Vec::new())
        })
    })
}

pub fn prune(
    rpc: &Rpc<SessionParts>,
    who: Who,
    request: pb::PruneSessionsRequest,
) -> Reply<ReplyStream<pb::PruneSessionsResponse>> {
    let prune = Prune {
        filter: request.filter.unwrap_or_default().convert(),
        include_archived: request.include_archived,
        include_abandoned: request.include_abandoned,
        only_abandoned: request.only_abandoned,
        only: request.only_session_ids.into_iter().collect(),
    };
    let reply = |event| pb::PruneSessionsResponse { event: Some(event), ..Default::default() };
    let progress = move |progress| reply(PruneEvent::Progress(progress));
    rpc.task(progress, move |sessions, task, replies| {
        let store = sessions.store(&request.profile)?;
        let mut batch = String::new();
        let (selection, removed) = if request.dry_run {
            let plan = prune::plan(sessions, &store, &prune, task.cancel())?;
            (plan.selection, plan.totals)
        } else {
            let operation = deletion(Purpose::Prune, request.forever, "");
            let outcome = prune::run(sessions, &store, who.doing(operation), &prune, task)?;
            batch = sessions.after_deleting(&store, operation, outcome.removed.sessions, task)?;
            (Selection { matches: Vec::new(), spared: outcome.spared }, outcome.removed)
        };
        send_selection(selection, |sessions, spared| {
            replies.send(pb::PruneSessionsResponse { sessions, spared, ..Default::default() })
        })?;
        replies.send(pb::PruneSessionsResponse {
            batch,
            ..reply(PruneEvent::Removed(removed.convert()))
        })
    })
}

pub fn export(
    rpc: &Rpc<SessionParts>,
    request: pb::ExportSessionsRequest,
) -> Reply<ReplyStream<pb::ExportSessionsResponse>> {
    let as_records = request.encoding() == pb::ExportEncoding::Records;
    let export = Export {
        session_ids: request.session_ids,
        as_records,
        redact: request.redact,
        only_live: request.only_live,
    };
    rpc.streaming(move |sessions, cancel, replies| {
        let store = sessions.store(&request.profile)?;
        export::run(&store, &export, cancel, &mut |piece| replies.send(piece.convert()))
    })
}

pub fn import(
    rpc: &Rpc<SessionParts>,
    who: Who,
    mut upload: Streaming<pb::ImportSessionsRequest>,
) -> Reply<ReplyStream<pb::ImportSessionsResponse>> {
    let reply = |event| pb::ImportSessionsResponse { event: Some(event) };
    let progress = move |progress| reply(ImportEvent::Progress(progress));
    rpc.task(progress, move |sessions, task, replies| {
        let first = next_part(sessions, task.cancel(), &mut upload)?;
        let store = sessions.store(&first.profile)?;
        let options = Import::convert_from(&first);
        let file = receive(sessions, task.cancel(), first, &mut upload)?;
        let imported = import::run(sessions, &store, who, &file, options, task)?;
        replies.send(reply(ImportEvent::Imported(imported.convert())))
    })
}

/// Puts the upload in a file with no name, which goes with the call even if the daemon is killed.
fn receive(
    sessions: &Sessions,
    cancel: &Cancel,
    mut part: pb::ImportSessionsRequest,
    upload: &mut Streaming<pb::ImportSessionsRequest>,
) -> Result<File> {
    let mut file = tempfile::tempfile_in(sessions.services.root.daemon_dir())?;
    loop {
        file.write_all(&part.jsonl)?;
        if part.last {
            return Ok(file);
        }
        part = next_part(sessions, cancel, upload)?;
    }
}

fn next_part(
    sessions: &Sessions,
    cancel: &Cancel,
    upload: &mut Streaming<pb::ImportSessionsRequest>,
) -> Result<pb::ImportSessionsRequest> {
    let next = sessions.services.runtime.block_on(cancel.run_until_cancelled(async {
        tokio::time::timeout(STALLED_UPLOAD, upload.message()).await
    }));
    match next.ok_or_else(Error::cancelled)? {
        Ok(Ok(Some(part))) => Ok(part),
        _ => Err(Error::new(
            Reason::InvalidArgument,
            "the upload broke off before its last part; nothing was imported",
        )
        .remedy("Send it again, with `last` set in its last request.")),
    }
}
