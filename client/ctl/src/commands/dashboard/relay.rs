//! Passes the page's calls on to the daemon, and each reply back as a line of JSON.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hermesd_client::{Client, Endpoint};
use hyper::StatusCode;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{
    markdown,
    reply::{self, Failure, Reply},
};

/// All that the page needs. The token must not be worth more than the page: with `Sql`, a restore
/// or a new cron job it could run any command as the user.
const ALLOWED: &[&str] = &[
    "Backups/CreateBackup",
    "Backups/ListBackups",
    "Cron/AdoptJobs",
    "Cron/GetJob",
    "Cron/GetRun",
    "Cron/ListJobs",
    "Cron/ListRuns",
    "Cron/PauseJob",
    "Cron/ResumeJob",
    "Cron/RunJob",
    "Daemon/DismissFindings",
    "Daemon/GetDaemon",
    "Doctor/GetDiagnosis",
    "History/EmptyTrash",
    "History/ListTrash",
    "History/RestoreFromTrash",
    "Maintenance/GetDatabaseUsage",
    "Profiles/ListProfiles",
    "Sessions/ArchiveSessions",
    "Sessions/DeleteSessions",
    "Sessions/GetInsights",
    "Sessions/GetSession",
    "Sessions/GetStats",
    "Sessions/ListMessages",
    "Sessions/ListSessions",
    "Sessions/PinSessions",
    "Sessions/RenameSession",
    "Sessions/SearchMessages",
    "Status/GetGateway",
    "Sync/GetSyncStatus",
    "Watch/WatchChanges",
];

pub struct Relay {
    endpoint: Endpoint,
    client: OnceCell<Client>,
}

impl Relay {
    pub fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, client: OnceCell::new() }
    }

    pub async fn client(&self) -> Result<&Client, Failure> {
        Ok(self.client.get_or_try_init(|| self.endpoint.connect()).await?)
    }

    /// The daemon's call ends when the browser drops the response.
    pub async fn call(&self, method: &str, mut request: Value) -> Result<Reply, Failure> {
        let Some(&method) = ALLOWED.iter().find(|allowed| **allowed == method) else {
            return Err(Failure::new(
                StatusCode::NOT_FOUND,
                "the dashboard does not offer this call",
            ));
        };
        // Where backups go, and who can read them, is for the settings to say.
        if method.starts_with("Backups/") {
            request = json!({ "profile": request["profile"] });
        }
        let replies = self.client().await?.stream_json(method, request).await?;
        let lines = stream::try_unfold(replies, async |mut replies| {
            Ok::<_, Failure>(replies.next().await?.map(|reply| (reply, replies)))
        });
        let lines = lines.map(move |outcome| {
            let line = match outcome {
                Ok(reply) => json!({ "reply": with_markdown(method, reply) }),
                Err(failure) => failure.to_json(),
            };
            Ok(Bytes::from(format!("{line}\n")))
        });
        Ok(reply::streamed("application/x-ndjson", lines))
    }
}

/// Only a model writes Markdown. What a user typed or a program printed is shown as it is.
fn with_markdown(method: &str, mut reply: Value) -> Value {
    match method {
        "Sessions/ListMessages" => {
            let messages = reply["messages"].as_array_mut().into_iter().flatten();
            messages
                .filter(|message| message["role"] == "assistant")
                .filter(|message| message["display_kind"] != "hidden")
                .for_each(|message| add_tree(message, "content"));
        }
        "Cron/GetRun" => {
            if let Some((head, answer)) = reply["output"].as_str().and_then(split_at_answer) {
                (reply["output"], reply["answer"]) = (json!(head), json!(answer));
                add_tree(&mut reply, "answer");
            }
        }
        _ => {}
    }
    reply
}

/// Hermes saves an agent's run as a header, the prompt and the answer. A script's run has no
/// `Schedule` in its header, and a failed run has no answer.
fn split_at_answer(output: &str) -> Option<(&str, &str)> {
    const HEADING: &str = "\n## Response\n\n";
    let mut paragraphs = output.split("\n\n");
    let (title, header) = (paragraphs.next()?, paragraphs.next()?);
    if title.ends_with("(FAILED)") || !header.contains("\n**Schedule:** ") {
        return None;
    }
    // The last one, because the prompt can quote an earlier run.
    Some(output.split_at(output.rfind(HEADING)? + HEADING.len()))
}

fn add_tree(holder: &mut Value, field: &str) {
    if let Some(tree) = holder[field].as_str().and_then(markdown::tree) {
        holder["markdown"] = json!(tree);
    }
}
