//! `hermesctl daemon metrics`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, maintenance_client::MaintenanceClient},
};
use serde_json::json;

use crate::{
    context::Context,
    output::{self, say},
};

#[derive(clap::Args)]
pub struct Args {}

/// A scraper must not keep starting a daemon that someone stopped.
pub async fn run(_args: Args, context: &Context) -> Result<()> {
    let client = context.endpoint.clone().without_starting().connect().await?;
    let text = stub!(MaintenanceClient, client)
        .get_metrics(v1::GetMetricsRequest {})
        .await?
        .into_inner()
        .text;
    if context.json {
        return output::json(&json!({ "text": text }));
    }
    say!("{}", text.trim_end());
    Ok(())
}
