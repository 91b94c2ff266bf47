//! `hermesctl watch`.

use std::time::Duration;

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{self, watch_client::WatchClient},
};
use serde_json::json;

use crate::{
    context::Context,
    output::{self, plain, say, wire::enum_word},
};

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// Only these kinds of change [default: all]
    #[arg(value_enum, value_delimiter = ',', ignore_case = true)]
    topics: Vec<Topic>,
    /// Resume after a position that an earlier --json line gave
    #[arg(long, value_name = "EPOCH:REVISION", value_parser = position)]
    after: Option<v1::Position>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Topic {
    #[value(alias = "session")]
    Sessions = v1::Topic::Session as isize,
    #[value(alias = "message")]
    Messages = v1::Topic::Message as isize,
    #[value(alias = "job")]
    Jobs = v1::Topic::Job as isize,
    #[value(alias = "run")]
    Runs = v1::Topic::Run as isize,
    #[value(alias = "lease")]
    Leases = v1::Topic::Lease as isize,
    Status = v1::Topic::Status as isize,
    #[value(alias = "finding")]
    Findings = v1::Topic::Finding as isize,
}

fn position(text: &str) -> Result<v1::Position, &'static str> {
    let parsed = text
        .split_once(':')
        .and_then(|(epoch, revision)| Some((epoch.to_owned(), revision.parse().ok()?)));
    parsed
        .map(|(epoch, revision)| v1::Position { epoch, revision })
        .ok_or("expected EPOCH:REVISION")
}

/// Runs until interrupted, and follows the daemon through restarts.
pub async fn run(args: Args, context: &Context) -> Result<()> {
    let topics = args.topics.into_iter().map(|topic| topic as i32).collect();
    let mut request =
        v1::WatchChangesRequest { profile: context.profile.clone(), topics, after: args.after };
    let mut client = context.connect().await?;
    // A watcher must not bring back a daemon that somebody has stopped.
    let endpoint = context.endpoint.clone().without_starting();
    loop {
        if let Some(error) = follow(&client, &mut request, context.json)
            .await?
            .filter(|error| !error.is_daemon_away())
        {
            return Err(error.into());
        }
        output::warn("the daemon is away; waiting for it");
        client = loop {
            tokio::time::sleep(RECONNECT_PAUSE).await;
            if let Ok(client) = endpoint.connect().await {
                break client;
            }
        };
    }
}

/// Prints changes until the stream ends, and gives the daemon's reason if there is one.
async fn follow(
    client: &Client,
    request: &mut v1::WatchChangesRequest,
    json: bool,
) -> Result<Option<hermesd_client::Error>> {
    let mut replies = match stub!(WatchClient, client).watch_changes(request.clone()).await {
        Ok(replies) => replies.into_inner(),
        Err(status) => return Ok(Some(status.into())),
    };
    loop {
        let reply = match replies.message().await {
            Ok(Some(reply)) => reply,
            ended => return Ok(ended.err().map(Into::into)),
        };
        if request.after.is_none() {
            output::note(&format!("Watching profile {}.", request.profile));
        }
        print(&reply, json)?;
        request.after = reply.position;
    }
}

fn print(reply: &v1::WatchChangesResponse, json: bool) -> Result<()> {
    let v1::Position { epoch, revision } = reply.position.clone().unwrap_or_default();
    match (reply.resync, json) {
        (true, true) => output::json_line(
            &json!({ "resync": true, "position": format!("{epoch}:{revision}") }),
        )?,
        (true, false) => {
            say!("{}  resync: changes were missed", output::local_time(output::now(), "%T"))
        }
        (false, _) => {}
    }
    for change in &reply.changes {
        let topic = enum_word(change.topic().as_str_name(), "TOPIC_");
        let operation = enum_word(change.operation().as_str_name(), "OPERATION_");
        let v1::Change { revision, profile, id, parent_id, time, .. } = change;
        if json {
            let position = format!("{epoch}:{revision}");
            let line = json!({
                "position": position, "time": time, "profile": profile, "topic": topic, "operation": operation,
                "id": id, "parent_id": parent_id,
            });
            output::json_line(&line)?;
        } else {
            let within = if parent_id.is_empty() {
                String::new()
            } else {
                format!(" in {}", plain(parent_id))
            };
            say!(
                "{}  {topic:<7}  {operation:<7}  {}{within}",
                output::local_time(*time, "%T"),
                plain(id)
            );
        }
    }
    Ok(())
}
