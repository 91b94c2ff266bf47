//! The `Daemon` service.

use base::Error;
use base::findings::Finding;
use hermesd_proto::v1 as pb;
use hermesd_proto::v1::daemon_server::{self, DaemonServer};
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::common::Convert;
use super::{Rpc, serve};
use crate::{Daemon, alerts};

pub fn add(routes: &mut RoutesBuilder, rpc: &Rpc) {
    serve!(routes, DaemonServer, rpc);
}

impl From<&Daemon> for pb::DaemonInfo {
    fn from(daemon: &Daemon) -> Self {
        Self {
            version: hermesd_proto::VERSION.to_owned(),
            pid: std::process::id(),
            root: daemon.services.root.path().display().to_string(),
            socket: daemon.socket.display().to_string(),
            started_at: daemon.services.started_at,
            sqlite_version: rusqlite::version().to_owned(),
        }
    }
}

#[tonic::async_trait]
impl daemon_server::Daemon for Rpc {
    async fn get_daemon(
        &self,
        _: Request<pb::GetDaemonRequest>,
    ) -> Result<Response<pb::GetDaemonResponse>, Status> {
        Ok(Response::new(pb::GetDaemonResponse { daemon: Some(self.daemon.as_ref().into()) }))
    }

    async fn list_findings(
        &self,
        _: Request<pb::ListFindingsRequest>,
    ) -> Result<Response<pb::ListFindingsResponse>, Status> {
        let findings =
            self.daemon.services.findings.all().into_iter().map(Convert::convert).collect();
        Ok(Response::new(pb::ListFindingsResponse { findings }))
    }

    async fn dismiss_findings(
        &self,
        request: Request<pb::DismissFindingsRequest>,
    ) -> Result<Response<pb::DismissFindingsResponse>, Status> {
        let pb::DismissFindingsRequest { profile, ids, subject, all } = request.into_inner();
        self.blocking(move |daemon, _| {
            let profile = layout::profile_name(&profile)
                .ok_or_else(|| Error::invalid(format!("{profile:?} is not a profile's name")))?;
            if all != ids.is_empty() {
                return Err(Error::invalid("give either the ids of findings or `all`"));
            }
            let in_scope = |finding: &Finding| {
                finding.concerns(&profile)
                    && subject.as_ref().is_none_or(|it| *it == finding.subject)
            };
            let dismissed =
                daemon.services.findings.dismiss((!all).then_some(&ids[..]), in_scope)?;
            let dismissed = dismissed.into_iter().map(Convert::convert).collect();
            Ok(pb::DismissFindingsResponse { dismissed })
        })
        .await
    }

    async fn send_test_alert(
        &self,
        _: Request<pb::SendTestAlertRequest>,
    ) -> Result<Response<pb::SendTestAlertResponse>, Status> {
        self.blocking(|daemon, _| Ok(pb::SendTestAlertResponse { channels: alerts::test(daemon)? }))
            .await
    }

    async fn reload_daemon(
        &self,
        _: Request<pb::ReloadDaemonRequest>,
    ) -> Result<Response<pb::ReloadDaemonResponse>, Status> {
        self.blocking(|daemon, _| daemon.reload().map(|()| pb::ReloadDaemonResponse {})).await
    }

    async fn stop_daemon(
        &self,
        _: Request<pb::StopDaemonRequest>,
    ) -> Result<Response<pb::StopDaemonResponse>, Status> {
        self.daemon.services.shutdown.cancel();
        Ok(Response::new(pb::StopDaemonResponse { pid: std::process::id() }))
    }
}
