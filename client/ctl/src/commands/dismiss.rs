//! `hermesctl dismiss`.

use anyhow::Result;
use hermesd_client::{
    stub,
    v1::{self, daemon_client::DaemonClient},
};
use serde_json::{Value, json};

use crate::{
    context::Context,
    output::{self, plain, say, wire},
};

#[derive(clap::Args)]
pub struct Args {
    /// The ids that doctor shows, such as disk_full
    #[arg(value_name = "ID", required_unless_present = "all")]
    ids: Vec<String>,
    /// Every finding of the profile that can be dismissed
    #[arg(long, conflicts_with = "ids")]
    all: bool,
    /// Only the findings about this subject, as in `doctor --json`
    #[arg(long)]
    subject: Option<String>,
}

pub async fn run(Args { ids, all, subject }: Args, context: &Context) -> Result<()> {
    let ids = ids.iter().map(|id| id.to_ascii_lowercase()).collect();
    let request =
        v1::DismissFindingsRequest { profile: context.profile.clone(), ids, subject, all };
    let mut daemon = stub!(DaemonClient, context.connect().await?);
    let dismissed = daemon.dismiss_findings(request).await?.into_inner().dismissed;
    if context.json {
        let dismissed = Value::from_iter(dismissed.iter().map(wire::finding));
        return output::json(&json!({ "dismissed": dismissed }));
    }
    if dismissed.is_empty() {
        say!("No finding of profile {} waits to be dismissed.", plain(&context.profile));
    }
    for finding in &dismissed {
        say!("Dismissed {}: {}", plain(&finding.id), plain(&finding.message));
    }
    Ok(())
}
