//! The `Profiles` service.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use base::Error;
use care::backup::survey;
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

    type ReleaseBoardStream = ReplyStream<pb::ReleaseBoardResponse>;

    async fn release_board(
        &self,
        request: Request<pb::ReleaseBoardRequest>,
    ) -> Result<Response<Self::ReleaseBoardStream>, Status> {
        let path = PathBuf::from(OsString::from_vec(request.into_inner().path));
        self.streaming(move |profiles, _, replies| {
            if path.is_relative() {
                return Err(Error::invalid("the board's path must be absolute"));
            }
            let _released = profiles.release_store(&path)?;
            replies.send(pb::ReleaseBoardResponse {})?;
            profiles.services.runtime.block_on(replies.ended());
            Ok(())
        })
    }

    async fn list_kept_databases(
        &self,
        request: Request<pb::ListKeptDatabasesRequest>,
    ) -> Result<Response<pb::ListKeptDatabasesResponse>, Status> {
        let name = request.into_inner().profile;
        self.blocking(move |profiles, _| {
            let kept = survey::list(&*profiles.get(&name)?);
            Ok(pb::ListKeptDatabasesResponse {
                databases: kept.into_iter().map(Convert::convert).collect(),
            })
        })
        .await
    }
}
