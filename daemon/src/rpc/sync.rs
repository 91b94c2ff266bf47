//! The `Sync` service.

use base::Cancel;
use hermesd_proto::v1 as pb;
use sync::status::{Conflict, Held, Machine};
use sync::{Invitation, Sync};
use tonic::{Request, Response, Status};

use super::{ReplyStream, Rpc};

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl pb::sync_server::Sync for Rpc<Sync> {
    type SyncNowStream = ReplyStream<pb::SyncNowResponse>;

    async fn init_sync(
        &self,
        request: Request<pb::InitSyncRequest>,
    ) -> Reply<pb::InitSyncResponse> {
        let pb::InitSyncRequest { profile, server } = request.into_inner();
        self.blocking(move |sync, cancel| {
            Ok(pb::InitSyncResponse { key: sync.init(invitation(profile, server), cancel)? })
        })
        .await
    }

    async fn join_sync(
        &self,
        request: Request<pb::JoinSyncRequest>,
    ) -> Reply<pb::JoinSyncResponse> {
        let pb::JoinSyncRequest { profile, server, key } = request.into_inner();
        self.blocking(move |sync, cancel| {
            sync.join(invitation(profile, server), &key, cancel).map(|()| pb::JoinSyncResponse {})
        })
        .await
    }

    async fn sync_now(&self, request: Request<pb::SyncNowRequest>) -> Reply<Self::SyncNowStream> {
        let pb::SyncNowRequest { profile, resend } = request.into_inner();
        use pb::sync_now_response::Event;
        let reply = |event| pb::SyncNowResponse { event: Some(event) };
        self.task(
            move |progress| reply(Event::Progress(progress)),
            move |sync, task, replies| {
                if resend { sync.resend(&profile, task) } else { sync.now(&profile, task) }?;
                replies.send(reply(Event::Result(status(sync, &profile, task.cancel())?)))
            },
        )
    }

    async fn get_sync_status(
        &self,
        request: Request<pb::GetSyncStatusRequest>,
    ) -> Reply<pb::GetSyncStatusResponse> {
        let profile = request.into_inner().profile;
        self.blocking(move |sync, cancel| status(sync, &profile, cancel)).await
    }

    async fn get_sync_key(
        &self,
        request: Request<pb::GetSyncKeyRequest>,
    ) -> Reply<pb::GetSyncKeyResponse> {
        let profile = request.into_inner().profile;
        self.blocking(move |sync, _| Ok(pb::GetSyncKeyResponse { key: sync.key(&profile)? })).await
    }

    async fn leave_sync(
        &self,
        request: Request<pb::LeaveSyncRequest>,
    ) -> Reply<pb::LeaveSyncResponse> {
        let profile = request.into_inner().profile;
        self.blocking(move |sync, cancel| {
            let server_error =
                sync.leave(&profile, cancel)?.map(|error| error.message).unwrap_or_default();
            Ok(pb::LeaveSyncResponse { server_error })
        })
        .await
    }

    async fn forget_machine(
        &self,
        request: Request<pb::ForgetMachineRequest>,
    ) -> Reply<pb::ForgetMachineResponse> {
        let pb::ForgetMachineRequest { profile, machine } = request.into_inner();
        self.blocking(move |sync, cancel| {
            Ok(pb::ForgetMachineResponse { name: sync.forget(&profile, &machine, cancel)? })
        })
        .await
    }
}

fn invitation(profile: String, server: Option<pb::SyncServer>) -> Invitation {
    let pb::SyncServer { url, password, machine_name } = server.unwrap_or_default();
    Invitation { profile, url, password, name: machine_name }
}

fn status(sync: &Sync, profile: &str, cancel: &Cancel) -> base::Result<pb::GetSyncStatusResponse> {
    let Some(status) = sync.status(profile, cancel)? else {
        return Ok(pb::GetSyncStatusResponse::default());
    };
    let machine =
        |Machine { id, name, is_this, seen_at, behind, lag_seconds, has_erasure_left }| {
            pb::SyncMachine { id, name, is_this, seen_at, behind, lag_seconds, has_erasure_left }
        };
    let conflict =
        |Conflict { session, branch, title }| pb::SyncConflict { session, branch, title };
    Ok(pb::GetSyncStatusResponse {
        enabled: true,
        server: status.server,
        remedy: status
            .error
            .as_ref()
            .map(|error| error.what_to_do().to_owned())
            .unwrap_or_default(),
        error: status.error.map(|error| error.message).unwrap_or_default(),
        machines: status.machines.into_iter().map(machine).collect(),
        to_send: status.to_send,
        to_fetch: status.to_fetch,
        waiting: status.waiting,
        held: status
            .held
            .into_iter()
            .map(|Held { session, why }| pb::HeldSession { session, why })
            .collect(),
        conflicts: status.conflicts.into_iter().map(conflict).collect(),
    })
}
