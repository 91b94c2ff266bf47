//! `hermesctl sessions optimize`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, maintenance_client::MaintenanceClient},
};

use crate::{commands::db::job, context::Context};

#[derive(clap::Args)]
pub struct Args {
    /// Build the indexes anew from the messages; search is slower meanwhile
    #[arg(long)]
    rebuild: bool,
    /// Then give free pages back to the filesystem; writes wait for that step
    #[arg(long)]
    vacuum: bool,
    /// Hermes needs this while others have the store open; here it changes nothing
    #[arg(long, hide = true)]
    force: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let request = v1::OptimizeIndexRequest {
        profile: context.profile.clone(),
        rebuild: args.rebuild,
        vacuum: args.vacuum,
    };
    let replies =
        stub!(MaintenanceClient, context.connect().await?).optimize_index(request).await?;
    job::follow(replies.into_inner(), context).await
}
