//! The `Leases` service.

use base::Error;
use coordination::holder::{Caller, Liveness};
use coordination::leases::{self, Kind, Lease, Leases, Target};
use hermesd_proto::v1 as pb;
use hermesd_proto::v1::release_lease_request;
use tonic::{Request, Response, Status};

use super::common::{Convert, ConvertFrom};
use super::error::to_status;
use super::{Rpc, peer_pid, who};

/// `own_pid` is the request's `caller_pid`.
pub fn caller<T>(request: &Request<T>, own_pid: u32) -> Caller {
    Caller {
        own_pid: Some(own_pid).filter(|pid| *pid > 0),
        seen_pid: peer_pid(request),
        namespace: None,
    }
}

#[tonic::async_trait]
impl pb::leases_server::Leases for Rpc<Leases> {
    async fn list_leases(
        &self,
        request: Request<pb::ListLeasesRequest>,
    ) -> Result<Response<pb::ListLeasesResponse>, Status> {
        let request = request.into_inner();
        self.blocking(move |leases, cancel| {
            let listing = leases.list(cancel, &request.profile, request.session_leases_only)?;
            let leases = listing.leases.into_iter().map(Convert::convert).collect();
            Ok(pb::ListLeasesResponse { leases, max_concurrent_sessions: listing.limit })
        })
        .await
    }

    async fn acquire_lease(
        &self,
        request: Request<pb::AcquireLeaseRequest>,
    ) -> Result<Response<pb::AcquireLeaseResponse>, Status> {
        let caller = caller(&request, request.get_ref().caller_pid);
        let pb::AcquireLeaseRequest {
            profile,
            session_id,
            surface,
            pid,
            metadata_json,
            request_id,
            ..
        } = request.into_inner();
        let pid = Some(pid).filter(|pid| *pid > 0);
        let request =
            leases::Request { session_id, surface, pid, metadata_json, request_id, caller };
        self.blocking(move |leases, cancel| {
            Ok(pb::AcquireLeaseResponse {
                lease: Some(leases.acquire(cancel, &profile, &request)?.convert()),
            })
        })
        .await
    }

    async fn release_lease(
        &self,
        request: Request<pb::ReleaseLeaseRequest>,
    ) -> Result<Response<pb::ReleaseLeaseResponse>, Status> {
        let who = who(&request, "release a lease");
        let request = request.into_inner();
        let target = match request.target {
            Some(release_lease_request::Target::LeaseId(id)) => Target::Lease(id),
            Some(release_lease_request::Target::SessionId(id)) => Target::Session(id),
            None => return Err(to_status(Error::invalid("name a lease or a session"))),
        };
        self.blocking(move |leases, cancel| {
            let released = leases.release(cancel, who, &request.profile, &target)?;
            Ok(pb::ReleaseLeaseResponse {
                released: released.into_iter().map(Convert::convert).collect(),
            })
        })
        .await
    }

    async fn replace_leases(
        &self,
        request: Request<pb::ReplaceLeasesRequest>,
    ) -> Result<Response<pb::ReplaceLeasesResponse>, Status> {
        let mut caller = caller(&request, request.get_ref().caller_pid);
        let request = request.into_inner();
        caller.namespace = Some(request.pid_namespace).filter(|name| !name.is_empty());
        self.blocking(move |leases, _| {
            leases.replace(&request.profile, &request.entries_json, &caller)?;
            Ok(pb::ReplaceLeasesResponse {})
        })
        .await
    }
}

impl ConvertFrom<Liveness> for pb::Liveness {
    fn convert_from(liveness: Liveness) -> Self {
        match liveness {
            Liveness::Alive => Self::Alive,
            Liveness::Dead => Self::Dead,
            Liveness::Unknown => Self::Unknown,
        }
    }
}

impl ConvertFrom<Lease> for pb::Lease {
    fn convert_from(lease: Lease) -> Self {
        let kind = match lease.kind {
            Kind::Session => pb::LeaseKind::Session,
            Kind::Turn => pb::LeaseKind::Turn,
            Kind::Compression => pb::LeaseKind::Compression,
        };
        Self {
            lease_id: lease.id,
            session_id: lease.session_id,
            kind: kind.into(),
            surface: lease.surface,
            pid: lease.holder.map_or(0, |holder| holder.pid),
            liveness: pb::Liveness::convert_from(lease.liveness).into(),
            started_at: lease.started_at,
            updated_at: lease.updated_at,
            expires_at: lease.expires_at,
            metadata_json: lease.metadata.map(|metadata| metadata.to_string()).unwrap_or_default(),
        }
    }
}
