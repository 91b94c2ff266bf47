//! The `Sessions` service.

mod convert;
mod streams;

use std::mem::take;

use hermesd_proto::v1 as pb;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sessions::append::Batch;
use sessions::edit::{self, Flag};
use sessions::get::{self, SessionDetails};
use sessions::messages;
use store::Who;
use store::receipts::Once;
use tonic::{Request, Response, Status, Streaming};

use super::common::{Convert, ConvertFrom};
use super::error::to_status;
use super::{ReplyStream, Rpc, insights, search, who};
use crate::rpc::session_parts::SessionParts;

type Reply<T> = Result<Response<T>, Status>;

/// Where a write goes, on whose behalf, and under which request id.
struct Target {
    profile: String,
    who: Who,
    once: Option<Once>,
}

impl Target {
    /// `rest` is the request without its profile and id. `kind` tells apart calls that encode alike.
    fn new(
        who: Who,
        profile: String,
        request_id: &str,
        kind: &str,
        rest: &impl prost::Message,
    ) -> base::Result<Self> {
        let once = Once::new("request", request_id, || {
            let mut bytes = rest.encode_to_vec();
            bytes.extend_from_slice(kind.as_bytes());
            bytes
        })?;
        Ok(Self { profile, who, once })
    }
}

/// The [`Target`] of a request, from which it takes `profile` and `request_id`.
macro_rules! target {
    ($who:expr, $kind:literal, $request:ident) => {
        Target::new(
            $who,
            take(&mut $request.profile),
            &take(&mut $request.request_id),
            $kind,
            &$request,
        )
    };
}

impl Rpc<SessionParts> {
    /// Makes one write to a profile's store. `write` is given the profile's name.
    async fn write<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        target: Target,
        mut write: impl FnMut(&rusqlite::Connection, &str) -> base::Result<T> + Send + 'static,
    ) -> Reply<T> {
        self.blocking(move |sessions, cancel| {
            let store = sessions.store(&target.profile)?;
            let profile = store.profile.clone();
            store.write_once(target.who.until(cancel), target.once, move |conn| {
                write(conn, &profile)
            })
        })
        .await
    }

    /// As `write`, for one that gives a session's id; answers with that session.
    async fn write_session(
        &self,
        target: Target,
        mut write: impl FnMut(&rusqlite::Connection, &str) -> base::Result<String> + Send + 'static,
    ) -> Reply<Option<pb::Session>> {
        // In one call: a second would be refused if the daemon began to stop after the write.
        self.blocking(move |sessions, cancel| {
            let store = sessions.store(&target.profile)?;
            let (profile, who) = (store.profile.clone(), target.who.until(cancel));
            let id = store.write_once(who, target.once, move |conn| write(conn, &profile))?;
            store.read(cancel, |conn| Ok(Some(SessionDetails::by_id(conn, &id)?.convert())))
        })
        .await
    }
}

#[tonic::async_trait]
impl pb::sessions_server::Sessions for Rpc<SessionParts> {
    type MatchSessionsStream = ReplyStream<pb::MatchSessionsResponse>;
    type DeleteSessionsStream = ReplyStream<pb::DeleteSessionsResponse>;
    type PruneSessionsStream = ReplyStream<pb::PruneSessionsResponse>;
    type ExportSessionsStream = ReplyStream<pb::ExportSessionsResponse>;
    type ImportSessionsStream = ReplyStream<pb::ImportSessionsResponse>;

    async fn list_sessions(
        &self,
        request: Request<pb::ListSessionsRequest>,
    ) -> Reply<pb::ListSessionsResponse> {
        let request = request.into_inner();
        self.blocking(move |sessions, cancel| {
            let store = sessions.store(&request.profile)?;
            let page = sessions.list(&store, &request.convert(), cancel)?;
            Ok(pb::ListSessionsResponse {
                sessions: convert::all(page.sessions),
                next_cursor: page.next_cursor,
            })
        })
        .await
    }

    async fn get_session(
        &self,
        request: Request<pb::GetSessionRequest>,
    ) -> Reply<pb::GetSessionResponse> {
        let request = request.into_inner();
        self.blocking(move |sessions, cancel| {
            let (profile, reference) = get::split_reference(&request.session);
            let store = sessions.store(profile.unwrap_or(&request.profile))?;
            let found = store.read(cancel, |conn| {
                get::get(conn, reference, request.include_row_json, request.include_totals)
            })?;
            Ok(pb::GetSessionResponse {
                profile: store.profile.clone(),
                session: Some(found.session.convert()),
                lineage: convert::all(found.lineage),
                children: convert::all(found.children),
                resume_id: found.resume_id,
            })
        })
        .await
    }

    async fn list_messages(
        &self,
        request: Request<pb::ListMessagesRequest>,
    ) -> Reply<pb::ListMessagesResponse> {
        let request = request.into_inner();
        self.blocking(move |sessions, cancel| {
            let store = sessions.store(&request.profile)?;
            let page = store.read(cancel, |conn| messages::page(conn, &request.convert()))?;
            Ok(pb::ListMessagesResponse {
                messages: convert::all(page.messages),
                has_more: page.has_more,
                located_id: page.located_id,
            })
        })
        .await
    }

    async fn create_session(
        &self,
        request: Request<pb::CreateSessionRequest>,
    ) -> Reply<pb::CreateSessionResponse> {
        let (who, mut request) = (who(&request, "creating a session"), request.into_inner());
        let target = target!(who, "create", request).map_err(to_status)?;
        let new = edit::NewSession::convert_from(request);
        let reply = self
            .write_session(target, move |conn, profile| edit::create(conn, profile, new.clone()))
            .await?;
        Ok(reply.map(|session| pb::CreateSessionResponse { session }))
    }

    async fn append_messages(
        &self,
        request: Request<pb::AppendMessagesRequest>,
    ) -> Reply<pb::AppendMessagesResponse> {
        let (who, mut request) = (who(&request, "appending messages"), request.into_inner());
        self.blocking(move |sessions, cancel| {
            let Target { profile, who, once } = target!(who, "append", request)?;
            let pb::AppendMessagesRequest { session_id, messages, .. } = request;
            let (store, batch) = (sessions.store(&profile)?, Batch::new(convert::all(messages))?);
            let message_ids = store.write_once(who.until(cancel), once, move |conn| {
                batch.clone().store(conn, &session_id)
            })?;
            Ok(pb::AppendMessagesResponse { message_ids })
        })
        .await
    }

    async fn end_session(
        &self,
        request: Request<pb::EndSessionRequest>,
    ) -> Reply<pb::EndSessionResponse> {
        let (who, mut request) = (who(&request, "ending a session"), request.into_inner());
        let target = target!(who, "end", request).map_err(to_status)?;
        let pb::EndSessionRequest { session_id, end_reason, .. } = request;
        let end = move |conn: &_, _: &_| {
            edit::end(conn, &session_id, &end_reason).map(|()| session_id.clone())
        };
        let reply = self.write_session(target, end).await?;
        Ok(reply.map(|session| pb::EndSessionResponse { session }))
    }

    async fn rename_session(
        &self,
        request: Request<pb::RenameSessionRequest>,
    ) -> Reply<pb::RenameSessionResponse> {
        let (who, mut request) = (who(&request, "renaming a session"), request.into_inner());
        let target = target!(who, "rename", request).map_err(to_status)?;
        let pb::RenameSessionRequest { session_id, title, .. } = request;
        let rename = move |conn: &_, _: &_| {
            edit::rename(conn, &session_id, &title).map(|()| session_id.clone())
        };
        let reply = self.write_session(target, rename).await?;
        Ok(reply.map(|session| pb::RenameSessionResponse { session }))
    }

    async fn archive_sessions(
        &self,
        request: Request<pb::ArchiveSessionsRequest>,
    ) -> Reply<pb::ArchiveSessionsResponse> {
        let (who, mut request) = (who(&request, "archiving sessions"), request.into_inner());
        let target = target!(who, "archive", request).map_err(to_status)?;
        let pb::ArchiveSessionsRequest { session_ids, unarchive, .. } = request;
        let archive =
            move |conn: &_, _: &_| edit::flag(conn, &session_ids, Flag::Archived, !unarchive);
        let reply = self.write(target, archive).await?;
        Ok(reply.map(|changed| pb::ArchiveSessionsResponse { changed }))
    }

    async fn pin_sessions(
        &self,
        request: Request<pb::PinSessionsRequest>,
    ) -> Reply<pb::PinSessionsResponse> {
        let (who, mut request) = (who(&request, "pinning sessions"), request.into_inner());
        let target = target!(who, "pin", request).map_err(to_status)?;
        let pb::PinSessionsRequest { session_ids, unpin, .. } = request;
        let pin = move |conn: &_, _: &_| edit::flag(conn, &session_ids, Flag::Pinned, !unpin);
        let reply = self.write(target, pin).await?;
        Ok(reply.map(|changed| pb::PinSessionsResponse { changed }))
    }

    async fn match_sessions(
        &self,
        request: Request<pb::MatchSessionsRequest>,
    ) -> Reply<Self::MatchSessionsStream> {
        streams::match_sessions(self, request.into_inner())
    }

    async fn delete_sessions(
        &self,
        request: Request<pb::DeleteSessionsRequest>,
    ) -> Reply<Self::DeleteSessionsStream> {
        streams::delete(self, who(&request, "deleting sessions"), request.into_inner())
    }

    async fn prune_sessions(
        &self,
        request: Request<pb::PruneSessionsRequest>,
    ) -> Reply<Self::PruneSessionsStream> {
        streams::prune(self, who(&request, "pruning sessions"), request.into_inner())
    }

    async fn export_sessions(
        &self,
        request: Request<pb::ExportSessionsRequest>,
    ) -> Reply<Self::ExportSessionsStream> {
        streams::export(self, request.into_inner())
    }

    async fn import_sessions(
        &self,
        request: Request<Streaming<pb::ImportSessionsRequest>>,
    ) -> Reply<Self::ImportSessionsStream> {
        streams::import(self, who(&request, "importing sessions"), request.into_inner())
    }

    async fn search_messages(
        &self,
        request: Request<pb::SearchMessagesRequest>,
    ) -> Reply<pb::SearchMessagesResponse> {
        search::search_messages(self, request).await
    }

    async fn get_stats(
        &self,
        request: Request<pb::GetStatsRequest>,
    ) -> Reply<pb::GetStatsResponse> {
        insights::get_stats(self, request).await
    }

    async fn get_insights(
        &self,
        request: Request<pb::GetInsightsRequest>,
    ) -> Reply<pb::GetInsightsResponse> {
        insights::get_insights(self, request).await
    }
}
