//! `hermesctl sessions optimize-storage`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, maintenance_client::MaintenanceClient},
};

use crate::{commands::db::job, context::Context};

#[derive(clap::Args)]
pub struct Args {
    /// Keep the freed pages in the file, so that no write has to wait
    #[arg(long)]
    no_vacuum: bool,
    /// Hermes asks about disk space unless given this; here the space is checked instead
    #[arg(short, long, hide = true)]
    yes: bool,
    /// Hermes needs this while others have the store open; here it changes nothing
    #[arg(long, hide = true)]
    force: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let request =
        v1::OptimizeStorageRequest { profile: context.profile.clone(), no_vacuum: args.no_vacuum };
    let replies =
        stub!(MaintenanceClient, context.connect().await?).optimize_storage(request).await?;
    job::follow(replies.into_inner(), context).await
}
