//! The `Status` service.

use std::sync::Arc;
use std::time::Duration;

use base::Error;
use coordination::status::{self, Gateway, Gateways, Platform, StatusCache};
use hermesd_proto::v1 as pb;
use tonic::{Request, Response, Status};

use super::Rpc;
use super::common::{Convert, ConvertFrom};
use super::error::to_status;
use super::leases::caller;

const DEFAULT_FLUSH_SECONDS: f64 = 2.0;
const MAX_FLUSH_SECONDS: f64 = 60.0;

async fn cache(rpc: &Rpc<Gateways>, profile: String) -> Result<Arc<StatusCache>, Status> {
    Ok(rpc.blocking(move |gateways, _| gateways.get(&profile)).await?.into_inner())
}

#[tonic::async_trait]
impl pb::status_server::Status for Rpc<Gateways> {
    async fn get_gateway(
        &self,
        request: Request<pb::GetGatewayRequest>,
    ) -> Result<Response<pb::GetGatewayResponse>, Status> {
        let record =
            cache(self, request.into_inner().profile).await?.loaded().await.map_err(to_status)?;
        self.blocking(move |_, _| {
            let record_json =
                record.as_ref().map(serde_json::to_string).transpose()?.unwrap_or_default();
            Ok(pb::GetGatewayResponse {
                gateway: Some(Gateway::of(record.as_ref()).convert()),
                record_json,
            })
        })
        .await
    }

    async fn publish_gateway(
        &self,
        request: Request<pb::PublishGatewayRequest>,
    ) -> Result<Response<pb::PublishGatewayResponse>, Status> {
        let caller = caller(&request, request.get_ref().caller_pid);
        let request = request.into_inner();
        self.blocking(move |gateways, _| {
            gateways.get(&request.profile)?.publish(&request.fields_json, &caller)?;
            Ok(pb::PublishGatewayResponse {})
        })
        .await
    }

    async fn flush_gateway(
        &self,
        request: Request<pb::FlushGatewayRequest>,
    ) -> Result<Response<pb::FlushGatewayResponse>, Status> {
        let request = request.into_inner();
        let seconds = request.timeout_seconds.unwrap_or(DEFAULT_FLUSH_SECONDS);
        if !(0.0..=MAX_FLUSH_SECONDS).contains(&seconds) {
            return Err(to_status(Error::invalid(format!(
                "the timeout must be from 0 to {MAX_FLUSH_SECONDS} seconds"
            ))));
        }
        let flushed =
            cache(self, request.profile).await?.flush(Duration::from_secs_f64(seconds)).await;
        Ok(Response::new(pb::FlushGatewayResponse { flushed }))
    }

    async fn list_clients(
        &self,
        _: Request<pb::ListClientsRequest>,
    ) -> Result<Response<pb::ListClientsResponse>, Status> {
        self.blocking(|gateways, _| {
            let clients =
                status::clients(&gateways.profiles.services.clients).into_iter().map(|client| {
                    let status::Client { pid, command, connections, connected_at } = client;
                    pb::ConnectedClient { pid, command, connections, connected_at }
                });
            Ok(pb::ListClientsResponse { clients: clients.collect() })
        })
        .await
    }
}

impl ConvertFrom<Gateway> for pb::Gateway {
    fn convert_from(gateway: Gateway) -> Self {
        let platforms = gateway.platforms.into_iter().map(|platform| {
            let Platform { name, state, error_code, error_message, updated_at } = platform;
            pb::GatewayPlatform { name, state, error_code, error_message, updated_at }
        });
        Self {
            state: gateway.state,
            recorded_state: gateway.recorded_state,
            liveness: gateway.liveness.map_or(pb::Liveness::Unspecified, Convert::convert).into(),
            pid: gateway.holder.map_or(0, |holder| holder.pid),
            exit_reason: gateway.exit_reason,
            desired_state: gateway.desired_state,
            active_agents: gateway.active_agents,
            platforms: platforms.collect(),
            served_profiles: gateway.served_profiles,
            updated_at: gateway.updated_at,
        }
    }
}
