//! The gRPC edge. Each file here converts between wire types and a part's own, and delegates.

mod backup;
mod call;
mod common;
mod cron;
mod daemon;
mod doctor;
mod error;
mod history;
mod insights;
mod leases;
mod maintenance;
mod profiles;
mod search;
mod session_parts;
mod sessions;
mod sql;
mod status;
mod sync;
mod watch;

use std::sync::Arc;

use base::{Error, Result};
use hermesd_proto::v1 as pb;
use layout::limits::MAX_FRAME_BYTES;
use tonic::service::{Routes, RoutesBuilder};

pub use self::call::{Replies, ReplyStream, Rpc, peer_pid, who};
use self::session_parts::SessionParts;
use crate::app::App;

pub async fn routes(app: &Arc<App>) -> Result<Routes> {
    let mut routes = RoutesBuilder::default();
    macro_rules! serve {
        ($server:ty, $part:expr) => {
            let rpc = Rpc { services: Arc::clone(&app.services), part: Arc::clone($part) };
            routes.add_service(<$server>::new(rpc).max_decoding_message_size(MAX_FRAME_BYTES));
        };
    }
    let (upkeep, sql, cron) =
        (Arc::clone(&app.upkeep), Arc::clone(&app.sql), Arc::clone(&app.cron));
    serve!(pb::backups_server::BackupsServer<_>, &app.recovery);
    serve!(pb::cron_server::CronServer<_>, &Arc::new(cron::Parts::of(app)));
    serve!(pb::daemon_server::DaemonServer<_>, app);
    serve!(pb::doctor_server::DoctorServer<_>, &app.doctor);
    let (log, sync) = (Arc::clone(&app.history), Arc::clone(&app.sync));
    serve!(pb::history_server::HistoryServer<_>, &Arc::new(history::Parts { history: log, sync }));
    serve!(pb::leases_server::LeasesServer<_>, &app.leases);
    serve!(
        pb::maintenance_server::MaintenanceServer<_>,
        &Arc::new(maintenance::Parts { upkeep, sql, cron })
    );
    serve!(pb::profiles_server::ProfilesServer<_>, &app.profiles);
    serve!(pb::sessions_server::SessionsServer<_>, &Arc::new(SessionParts::of(app)));
    serve!(pb::sql_server::SqlServer<_>, &app.sql);
    serve!(pb::status_server::StatusServer<_>, &app.gateways);
    serve!(pb::sync_server::SyncServer<_>, &app.sync);
    serve!(pb::watch_server::WatchServer<_>, &app.profiles);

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
