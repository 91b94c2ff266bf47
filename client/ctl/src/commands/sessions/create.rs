//! `hermesctl sessions create`.

use anyhow::Result;
use hermesd_client::v1;
use serde_json::json;

use super::{
    common::{Named, sessions},
    when,
};
use crate::{
    context::Context,
    output::{self, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Its id [default: a new one]
    #[arg(long)]
    id: Option<String>,
    /// Where it runs
    #[arg(long, default_value = "cli")]
    source: String,
    /// Its title
    #[arg(long)]
    title: Option<String>,
    /// The model's name
    #[arg(long)]
    model: Option<String>,
    /// The model's settings, as a JSON object
    #[arg(long, value_name = "JSON")]
    model_config: Option<String>,
    /// The system prompt
    #[arg(long, value_name = "TEXT")]
    system_prompt: Option<String>,
    /// The user's id
    #[arg(long)]
    user: Option<String>,
    /// The session that it comes from
    #[arg(long, value_name = "SESSION")]
    parent: Option<String>,
    /// Its working directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// When it started, as Unix seconds or an ISO time [default: now]
    #[arg(long, value_name = "TIME", value_parser = when::at)]
    started_at: Option<f64>,
    /// Makes a repeat of this command within a day do nothing new
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let (profile, parent) = Named::find_all(&client, context, args.parent.as_slice()).await?;
    let request = v1::CreateSessionRequest {
        profile,
        request_id: args.request_id.unwrap_or_default(),
        session_id: args.id.unwrap_or_default(),
        source: args.source,
        title: args.title.unwrap_or_default(),
        model: args.model.unwrap_or_default(),
        model_config_json: args.model_config.unwrap_or_default(),
        system_prompt: args.system_prompt.unwrap_or_default(),
        user_id: args.user.unwrap_or_default(),
        parent_session_id: parent
            .into_iter()
            .next()
            .map(|parent| parent.session.id)
            .unwrap_or_default(),
        cwd: args.cwd.unwrap_or_default(),
        started_at: args.started_at,
    };
    let session =
        sessions(&client).create_session(request).await?.into_inner().session.unwrap_or_default();
    if context.json {
        let title = Some(&session.title).filter(|title| !title.is_empty());
        return output::json(
            &json!({ "id": session.id, "source": session.source, "title": title, "started_at": session.started_at }),
        );
    }
    say!("{}", output::plain(&session.id));
    Ok(())
}
