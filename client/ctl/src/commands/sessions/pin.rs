//! `hermesctl sessions pin` and `unpin`.

use anyhow::Result;
use hermesd_client::v1;
use serde_json::json;

use super::common::{Named, sessions};
use crate::{
    context::Context,
    output::{self, counted, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Ids, unique starts of ids, titles, or @session:PROFILE/ID
    #[arg(required = true, value_name = "SESSION")]
    sessions: Vec<String>,
}

pub async fn run(args: Args, context: &Context, unpin: bool) -> Result<()> {
    let client = context.connect().await?;
    let (profile, named) = Named::find_all(&client, context, &args.sessions).await?;
    let session_ids: Vec<String> = named.iter().map(|named| named.tip().id.clone()).collect();
    let request = v1::PinSessionsRequest {
        profile,
        session_ids: session_ids.clone(),
        unpin,
        ..Default::default()
    };
    let changed = sessions(&client).pin_sessions(request).await?.into_inner().changed;
    if context.json {
        return output::json(
            &json!({ "pinned": !unpin, "changed": changed, "session_ids": session_ids }),
        );
    }
    say!("{} {}.", if unpin { "Unpinned" } else { "Pinned" }, counted(changed, "session"));
    Ok(())
}
