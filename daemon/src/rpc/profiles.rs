//! The `Profiles` service.

use hermesd_proto::v1 as pb;
use store::profiles::Profiles;
use tonic::{Request, Response, Status};

use super::common::Convert;
use super::{ReplyStream, Rpc};

#[tonic::async_trait]
impl pb::profiles_server::Profiles for Rpc<Profiles> {
    async fn list_profiles(
        &self,
        _: Request<pb::ListProfilesRequest>,
    ) -> Result<Response<pb::ListProfilesResponse>, Status> {
        self.blocking(|profiles, _| {
            let profiles = profiles.current().into_iter().map(|profile| pb::Profile {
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
        self.streaming(move |profiles, _, replies| {
            let _released = profiles.release(&name)?;
            replies.send(pb::ReleaseProfileResponse {})?;
            profiles.services.runtime.block_on(replies.ended());
            Ok(())
        })
    }
}
