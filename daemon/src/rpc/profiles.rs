//! The `Profiles` service.

use hermesd_proto::v1 as pb;
use hermesd_proto::v1::profiles_server::{Profiles, ProfilesServer};
use tonic::service::RoutesBuilder;
use tonic::{Request, Response, Status};

use super::common::Convert;
use super::{ReplyStream, Rpc, serve};

pub fn add(routes: &mut RoutesBuilder, rpc: &Rpc) {
    serve!(routes, ProfilesServer, rpc);
}

#[tonic::async_trait]
impl Profiles for Rpc {
    async fn list_profiles(
        &self,
        _: Request<pb::ListProfilesRequest>,
    ) -> Result<Response<pb::ListProfilesResponse>, Status> {
        self.blocking(|daemon, _| {
            let profiles = daemon.profiles.current().into_iter().map(|profile| pb::Profile {
                name: profile.name.clone(),
                home: profile.home.display().to_string(),
                stores: profile.stores().iter().map(|store| store.as_ref().convert()).collect(),
            });
            Ok(pb::ListProfilesResponse { profiles: profiles.collect() })
        })
        .await
    }

    type ReleaseProfileStream = ReplyStream<pb::ReleaseProfileResponse>;

    async fn release_profile(
        &self,
        request: Request<pb::ReleaseProfileRequest>,
    ) -> Result<Response<Self::ReleaseProfileStream>, Status> {
        let name = request.into_inner().profile;
        self.streaming(move |daemon, _, replies| {
            let _released = daemon.profiles.release(&name)?;
            replies.send(pb::ReleaseProfileResponse {})?;
            daemon.services.runtime.block_on(replies.ended());
            Ok(())
        })
    }
}
