//! Placeholder.

use hermesd_proto::v1 as pb;
use tonic::{Request, Response, Status};

use super::Rpc;

pub async fn search_messages(
    _rpc: &Rpc,
    _request: Request<pb::SearchMessagesRequest>,
) -> Result<Response<pb::SearchMessagesResponse>, Status> {
    Err(Status::unimplemented("not built yet"))
}
