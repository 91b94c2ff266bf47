//! `hermesctl sessions end`.

use anyhow::Result;
use hermesd_client::v1;
use serde_json::json;

use super::common::{Named, minute, sessions};
use crate::{
    context::Context,
    output::{self, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// An id, a unique start of one, a title, or @session:PROFILE/ID
    session: String,
    /// Why it ended
    #[arg(long, default_value = "user_exit")]
    reason: String,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let named = Named::find(&client, context, &args.session).await?;
    let session_id = named.tip().id.clone();
    let request = v1::EndSessionRequest {
        profile: named.profile,
        session_id,
        end_reason: args.reason,
        ..Default::default()
    };
    let session =
        sessions(&client).end_session(request).await?.into_inner().session.unwrap_or_default();
    if context.json {
        return output::json(
            &json!({ "id": session.id, "ended_at": session.ended_at, "end_reason": session.end_reason }),
        );
    }
    say!(
        "Session {} ended at {} ({}).",
        plain(&session.id),
        minute(session.ended_at),
        plain(&session.end_reason)
    );
    Ok(())
}
