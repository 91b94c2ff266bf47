//! `hermesctl sessions append`.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal, Read},
};

use anyhow::{Context as _, Result, bail};
use hermesd_client::v1::{self, new_message::Body};
use hermesd_proto::MAX_MESSAGE_BYTES;
use serde::de::DeserializeOwned;
use serde_json::{json, value::RawValue};

use super::{
    common::{Named, sessions},
    when,
};
use crate::{
    context::Context,
    exit,
    output::{self, counted, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// An id, a unique start of one, a title, or @session:PROFILE/ID
    session: String,
    /// The message; without it, or with -, standard input
    text: Vec<String>,
    /// Who speaks: user, assistant, tool or system
    #[arg(long, default_value = "user")]
    role: String,
    /// When, as Unix seconds or an ISO time [default: now]
    #[arg(long, value_name = "TIME", value_parser = when::at, allow_negative_numbers = true)]
    timestamp: Option<f64>,
    /// Read several messages from standard input, one JSON object to a line as in an export, and store all or none
    #[arg(long, conflicts_with_all = ["text", "role", "timestamp"])]
    jsonl: bool,
    /// Makes a repeat of this command within a day do nothing new
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let named = Named::find(&client, context, &args.session).await?;
    let text = if args.text.is_empty() || args.text == ["-"] {
        read_input()?
    } else {
        args.text.join(" ")
    };
    let messages = if args.jsonl {
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .enumerate()
            .filter(|(_, line)| !line.trim().is_empty());
        lines
            .map(|(index, line)| parse(line).with_context(|| format!("line {}", index + 1)))
            .collect::<Result<_>>()?
    } else if text.is_empty() {
        return Err(exit::usage(
            "the message is empty",
            "Give its text as an argument or on standard input.",
        ));
    } else {
        vec![v1::NewMessage {
            role: args.role,
            body: Some(Body::Content(text)),
            timestamp: args.timestamp,
            ..Default::default()
        }]
    };
    let session_id = named.tip().id.clone();
    let request = v1::AppendMessagesRequest {
        profile: named.profile,
        request_id: args.request_id.unwrap_or_default(),
        session_id: session_id.clone(),
        messages,
    };
    let ids = sessions(&client).append_messages(request).await?.into_inner().message_ids;
    if context.json {
        return output::json(&json!({ "session_id": session_id, "message_ids": ids }));
    }
    say!("Appended {} to {}.", counted(ids.len(), "message"), output::plain(&session_id));
    Ok(())
}

fn read_input() -> Result<String> {
    if io::stdin().is_terminal() {
        output::note("Type the message, then press Ctrl-D.");
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_MESSAGE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_MESSAGE_BYTES {
        let message = format!("the input is over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
        return Err(exit::failed(
            message,
            "Split it, or keep the data in a file and store the file's name.",
        ));
    }
    String::from_utf8(bytes).map_err(|error| {
        exit::failed(
            format!("the input is not text: {}", error.utf8_error()),
            "Convert it to UTF-8.",
        )
    })
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn parse(line: &str) -> Result<v1::NewMessage> {
    let mut fields: Fields =
        serde_json::from_str(line).map_err(|_| anyhow::anyhow!("not one JSON object"))?;
    fields.retain(|name, json| {
        json.get() != "null" && !["id", "session_id"].contains(&name.as_str())
    });
    // An export has these on every message, and a new message is always live.
    if take(&mut fields, "active")? == Some(0) || take::<u8>(&mut fields, "compacted")? == Some(1) {
        bail!("a compacted or rewound message cannot be appended");
    }
    let body = match fields.get("content").map(|json| json.get()) {
        Some(json) if json.starts_with(['[', '{']) => {
            fields.remove("content").map(|_| Body::ContentJson(json.to_owned()))
        }
        _ => take(&mut fields, "content")?.map(Body::Content),
    };
    let time = fields.remove("timestamp").map(|json| json.get().trim_matches('"'));
    Ok(v1::NewMessage {
        role: take(&mut fields, "role")?.context("`role` is missing")?,
        body,
        timestamp: time.and_then(|time| when::at(time).ok()),
        tool_calls_json: fields
            .remove("tool_calls")
            .map(|json| json.get().to_owned())
            .unwrap_or_default(),
        tool_call_id: take(&mut fields, "tool_call_id")?.unwrap_or_default(),
        tool_name: take(&mut fields, "tool_name")?.unwrap_or_default(),
        reasoning: take(&mut fields, "reasoning")?.unwrap_or_default(),
        finish_reason: take(&mut fields, "finish_reason")?.unwrap_or_default(),
        token_count: take(&mut fields, "token_count")?,
        columns_json: serde_json::to_string(&fields)?,
    })
}

fn take<T: DeserializeOwned>(fields: &mut Fields<'_>, name: &str) -> Result<Option<T>> {
    let value = fields.remove(name).map(|json| serde_json::from_str(json.get())).transpose();
    value.map_err(|_| anyhow::anyhow!("`{name}` has the wrong type"))
}
