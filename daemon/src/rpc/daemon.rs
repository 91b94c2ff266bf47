//! The `Daemon` service.

use base::Error;
use base::findings::Finding;
use hermesd_proto::v1 as pb;
use tonic::{Request, Response, Status};

use super::Rpc;
use super::common::Convert;
use crate::app::App;

impl From<&App> for pb::DaemonInfo {
    fn from(app: &App) -> Self {
        Self {
            version: hermesd_proto::VERSION.to_owned(),
            pid: std::process::id(),
            root: app.services.root.path().display().to_string(),
            socket: app.socket.display().to_string(),
            started_at: app.services.started_at,
            sqlite_version: rusqlite::version().to_owned(),
        }
    }
}

#[tonic::async_trait]
impl pb::daemon_server::Daemon for Rpc<App> {
    async fn get_daemon(
        &self,
        _: Request<pb::GetDaemonRequest>,
    ) -> Result<Response<pb::GetDaemonResponse>, Status> {
        Ok(Response::new(pb::GetDaemonResponse { daemon: Some(self.part.as_ref().into()) }))
    }

    async fn list_findings(
        &self,
        _: Request<pb::ListFindingsRequest>,
    ) -> Result<Response<pb::ListFindingsResponse>, Status> {
        let findings = self.services.findings.all().into_iter().map(Convert::convert).collect();
        Ok(Response::new(pb::ListFindingsResponse { findings }))
    }

    async fn dismiss_findings(
        &self,
        request: Request<pb::DismissFindingsRequest>,
    ) -> Result<Response<pb::DismissFindingsResponse>, Status> {
        let pb::DismissFindingsRequest { profile, ids, subject, all } = request.into_inner();
        self.blocking(move |app, _| {
            let profile = layout::profile_name(&profile)
                .ok_or_else(|| Error::invalid(format!("{profile:?} is not a profile's name")))?;
            if all != ids.is_empty() {
                return Err(Error::invalid("give either the ids of findings or `all`"));
            }
            let in_scope = |finding: &Finding| {
                finding.concerns(&profile)
                    && subject.as_ref().is_none_or(|it| *it == finding.subject)
            };
            let dismissed = app.services.findings.dismiss((!all).then_some(&ids[..]), in_scope)?;
            let dismissed = dismissed.into_iter().map(Convert::convert).collect();
            Ok(pb::DismissFindingsResponse { dismissed })
        })
        .await
    }

    async fn send_test_alert(
        &self,
        _: Request<pb::SendTestAlertRequest>,
    ) -> Result<Response<pb::SendTestAlertResponse>, Status> {
        self.blocking(|app, _| Ok(pb::SendTestAlertResponse { channels: app.alerts.test()? })).await
    }

    async fn reload_daemon(
        &self,
        _: Request<pb::ReloadDaemonRequest>,
    ) -> Result<Response<pb::ReloadDaemonResponse>, Status> {
        self.blocking(|app, _| app.reload().map(|()| pb::ReloadDaemonResponse {})).await
    }

    async fn stop_daemon(
        &self,
        _: Request<pb::StopDaemonRequest>,
    ) -> Result<Response<pb::StopDaemonResponse>, Status> {
        self.services.shutdown.cancel();
        Ok(Response::new(pb::StopDaemonResponse { pid: std::process::id() }))
    }
}
