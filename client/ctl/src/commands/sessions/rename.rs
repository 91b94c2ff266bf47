//! `hermesctl sessions rename`.

use anyhow::Result;
use hermesd_client::v1;
use serde_json::json;

use super::common::{Named, sessions};
use crate::{
    context::Context,
    output::{self, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// An id, a unique start of one, a title, or @session:PROFILE/ID
    session: String,
    /// The new title; "" clears it
    #[arg(required = true)]
    title: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let named = Named::find(&client, context, &args.session).await?;
    let session_id = named.tip().id.clone();
    let request = v1::RenameSessionRequest {
        profile: named.profile,
        session_id,
        title: args.title.join(" "),
        ..Default::default()
    };
    let session =
        sessions(&client).rename_session(request).await?.into_inner().session.unwrap_or_default();
    let title = Some(&session.title).filter(|title| !title.is_empty());
    match title {
        _ if context.json => output::json(&json!({ "id": session.id, "title": title }))?,
        Some(title) => say!("Session {} is now titled: {}", plain(&session.id), plain(title)),
        None => say!("Session {} now has no title.", plain(&session.id)),
    }
    Ok(())
}
