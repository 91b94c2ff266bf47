//! Placeholder.

use hermesd_proto::v1 as pb;
use tonic::{Request, Response, Status};

use super::Rpc;

pub async fn get_stats(
    _rpc: &Rpc,
    _request: Request<pb::GetStatsRequest>,
) -> Result<Response<pb::GetStatsResponse>, Status> {
    Err(Status::unimplemented("not built yet"))
}

pub async fn get_insights(
    _rpc: &Rpc,
    _request: Request<pb::GetInsightsRequest>,
) -> Result<Response<pb::GetInsightsResponse>, Status> {
    Err(Status::unimplemented("not built yet"))
}
