//! The gRPC edge. Each file here converts between wire types and a part's own, and delegates.

mod backup;
mod call;
mod common;
mod cron;
mod daemon;
mod doctor;
mod error;
mod insights;
mod leases;
mod maintenance;
mod profiles;
mod search;
mod sessions;
mod sql;
mod status;
mod watch;

use std::sync::Arc;

use base::{Error, Result};
use tonic::service::{Routes, RoutesBuilder};

pub use self::call::{Replies, ReplyStream, Rpc, peer_pid, who};
use crate::Daemon;

/// Serves `Rpc` as one generated service, such as `serve!(routes, SessionsServer, rpc)`.
macro_rules! serve {
    ($routes:expr, $server:ident, $rpc:expr) => {
        _ = $routes.add_service(
            $server::new($rpc.clone()).max_decoding_message_size(layout::limits::MAX_FRAME_BYTES),
        )
    };
}
pub(crate) use serve;

pub async fn routes(daemon: &Arc<Daemon>) -> Result<Routes> {
    let rpc = Rpc { daemon: Arc::clone(daemon) };
    let mut routes = RoutesBuilder::default();
    let services = [
        backup::add,
        cron::add,
        daemon::add,
        doctor::add,
        leases::add,
        maintenance::add,
        profiles::add,
        sessions::add,
        sql::add,
        status::add,
        watch::add,
    ];
    services.iter().for_each(|add| add(&mut routes, &rpc));

    let (health, health_service) = tonic_health::server::health_reporter();
    for service in hermesd_proto::SERVICES {
        health.set_service_status(service, tonic_health::ServingStatus::Serving).await;
    }
    routes.add_service(health_service);

    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(hermesd_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    routes.add_service(reflection().build_v1().map_err(Error::internal)?);
    routes.add_service(reflection().build_v1alpha().map_err(Error::internal)?);
    Ok(routes.routes())
}
