//! The `Sessions` service.

use hermesd_proto::v1::{
    self as pb,
    sessions_server::{Sessions, SessionsServer},
};
use tonic::{Request, Response, Status, service::RoutesBuilder};

use super::{Rpc, insights, search, serve};

pub fn add(routes: &mut RoutesBuilder, rpc: &Rpc) {
    serve!(routes, SessionsServer, rpc);
}

#[tonic::async_trait]
impl Sessions for Rpc {
    async fn list_sessions(
        &self,
        _: Request<pb::ListSessionsRequest>,
    ) -> Result<Response<pb::ListSessionsResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn get_session(
        &self,
        _: Request<pb::GetSessionRequest>,
    ) -> Result<Response<pb::GetSessionResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn list_messages(
        &self,
        _: Request<pb::ListMessagesRequest>,
    ) -> Result<Response<pb::ListMessagesResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn create_session(
        &self,
        _: Request<pb::CreateSessionRequest>,
    ) -> Result<Response<pb::CreateSessionResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn append_messages(
        &self,
        _: Request<pb::AppendMessagesRequest>,
    ) -> Result<Response<pb::AppendMessagesResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn end_session(
        &self,
        _: Request<pb::EndSessionRequest>,
    ) -> Result<Response<pb::EndSessionResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn rename_session(
        &self,
        _: Request<pb::RenameSessionRequest>,
    ) -> Result<Response<pb::RenameSessionResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn archive_sessions(
        &self,
        _: Request<pb::ArchiveSessionsRequest>,
    ) -> Result<Response<pb::ArchiveSessionsResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn pin_sessions(
        &self,
        _: Request<pb::PinSessionsRequest>,
    ) -> Result<Response<pb::PinSessionsResponse>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    type MatchSessionsStream = super::ReplyStream<pb::MatchSessionsResponse>;
    async fn match_sessions(
        &self,
        _: Request<pb::MatchSessionsRequest>,
    ) -> Result<Response<Self::MatchSessionsStream>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    type DeleteSessionsStream = super::ReplyStream<pb::DeleteSessionsResponse>;
    async fn delete_sessions(
        &self,
        _: Request<pb::DeleteSessionsRequest>,
    ) -> Result<Response<Self::DeleteSessionsStream>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    type PruneSessionsStream = super::ReplyStream<pb::PruneSessionsResponse>;
    async fn prune_sessions(
        &self,
        _: Request<pb::PruneSessionsRequest>,
    ) -> Result<Response<Self::PruneSessionsStream>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    type ExportSessionsStream = super::ReplyStream<pb::ExportSessionsResponse>;
    async fn export_sessions(
        &self,
        _: Request<pb::ExportSessionsRequest>,
    ) -> Result<Response<Self::ExportSessionsStream>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    type ImportSessionsStream = super::ReplyStream<pb::ImportSessionsResponse>;
    async fn import_sessions(
        &self,
        _: Request<tonic::Streaming<pb::ImportSessionsRequest>>,
    ) -> Result<Response<Self::ImportSessionsStream>, Status> {
        Err(Status::unimplemented("placeholder"))
    }
    async fn search_messages(
        &self,
        request: Request<pb::SearchMessagesRequest>,
    ) -> Result<Response<pb::SearchMessagesResponse>, Status> {
        search::search_messages(self, request).await
    }

    async fn get_stats(
        &self,
        request: Request<pb::GetStatsRequest>,
    ) -> Result<Response<pb::GetStatsResponse>, Status> {
        insights::get_stats(self, request).await
    }

    async fn get_insights(
        &self,
        request: Request<pb::GetInsightsRequest>,
    ) -> Result<Response<pb::GetInsightsResponse>, Status> {
        insights::get_insights(self, request).await
    }
}
