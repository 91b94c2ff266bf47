//! `hermesctl sessions stats`.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use hermesd_client::v1;
use serde_json::json;

use super::common::sessions;
use crate::{
    context::Context,
    output::{self, plain, say},
};

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args, context: &Context) -> Result<()> {
    let request = v1::GetStatsRequest { profile: context.profile.clone() };
    let v1::GetStatsResponse { total, active_store, archived, messages, by_source, size_bytes } =
        sessions(&context.connect().await?).get_stats(request).await?.into_inner();
    let by_source: BTreeMap<_, _> = by_source.into_iter().collect();
    if context.json {
        return output::json(&json!({
            "total": total, "active_store": active_store, "archived": archived, "messages": messages,
            "by_source": by_source, "size_bytes": size_bytes,
        }));
    }
    let count = |number: i64| output::count(number.unsigned_abs());
    say!("Total sessions: {}", count(active_store));
    let mut sources: Vec<_> = by_source.into_iter().collect();
    sources.sort_by_key(|(_, sessions)| Reverse(*sessions));
    for (source, sessions) in sources {
        say!("  {}: {}", plain(&source), count(sessions));
    }
    if archived > 0 {
        say!("Archived besides: {}", count(archived));
    }
    say!("Total messages: {}", count(messages));
    say!("Database size: {}", output::bytes(size_bytes.unsigned_abs()));
    Ok(())
}
