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
    async fn search_messages(&self, request: Request<pb::SearchMessagesRequest>) -> Result<Response<pb::SearchMessagesResponse>, Status> {
        search::search_messages(self, request).await
    }

    async fn get_stats(&self, request: Request<pb::GetStatsRequest>) -> Result<Response<pb::GetStatsResponse>, Status> {
        insights::get_stats(self, request).await
    }

    async fn get_insights(&self, request: Request<pb::GetInsightsRequest>) -> Result<Response<pb::GetInsightsResponse>, Status> {
        insights::get_insights(self, request).await
    }
}
