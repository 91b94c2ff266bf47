//! `db shrink`.

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, maintenance_client::MaintenanceClient},
};
use serde_json::{Value, json};

use crate::{
    commands::backup::{next_result, no_result},
    context::Context,
    output::{self, bytes, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Say what each step would save, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Leave out the step that makes the search index simpler
    #[arg(long)]
    keep_search: bool,
    /// Do not ask before that step
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(Args { dry_run, keep_search, yes }: Args, context: &Context) -> Result<()> {
    let client = &context.connect().await?;
    let request =
        v1::ShrinkDatabaseRequest { profile: context.profile.clone(), dry_run: true, keep_search };
    let mut result = call(client, request.clone()).await?;
    for line in plan(&result) {
        match (context.json, dry_run || yes) {
            (false, _) => say!("{line}"),
            (true, false) => output::note(&line),
            (true, true) => {}
        }
    }
    if !dry_run {
        if result.steps.iter().any(|step| !step.cost.is_empty()) {
            output::confirm("Make the search index simpler (--keep-search skips that)?", yes)?;
        }
        result = call(client, v1::ShrinkDatabaseRequest { dry_run, ..request }).await?;
    }
    let v1::ShrunkDatabase { steps, bytes_before, bytes_after, .. } = result;
    if context.json {
        let step = |it: &v1::ShrinkStep| json!({ "name": it.name, "description": it.description, "bytes": it.bytes, "cost": it.cost });
        let steps: Value = steps.iter().map(step).collect();
        return output::json(
            &json!({ "dry_run": dry_run, "steps": steps, "bytes_before": bytes_before, "bytes_after": bytes_after }),
        );
    }
    if !dry_run {
        say!("Done: {} → {}.", bytes(bytes_before), bytes(bytes_after));
    }
    Ok(())
}

async fn call(client: &Client, request: v1::ShrinkDatabaseRequest) -> Result<v1::ShrunkDatabase> {
    let mut stream = stub!(MaintenanceClient, client).shrink_database(request).await?.into_inner();
    next_result!(stream, shrink_database_response).ok_or_else(no_result)
}

fn plan(plan: &v1::ShrunkDatabase) -> Vec<String> {
    let mut lines =
        vec![format!("The store takes {}. These steps save about:", bytes(plan.bytes_before))];
    for step in &plan.steps {
        lines.push(format!("{:>10}  {}", bytes(step.bytes), step.description));
        lines.extend((!step.cost.is_empty()).then(|| format!("{:10}  {}", "", step.cost)));
    }
    lines.push(format!(
        "That leaves about {}. Hermes can keep running; its writes wait only at the end.",
        bytes(plan.bytes_after)
    ));
    lines
}
