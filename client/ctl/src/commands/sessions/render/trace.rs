//! A session as an agent trace: the JSONL of linked turns that trace viewers read.

use std::io::{self, Write};

use hermesd_client::v1::{Message, Session};
use serde_json::{Value, json};

use super::{Renderer, utc};
use crate::output::plain_json;

pub struct Trace<W> {
    out: W,
    session: Session,
    previous: Option<String>,
}

impl<W: Write> Trace<W> {
    pub fn new(out: W) -> Self {
        Self { out, session: Session::default(), previous: None }
    }
}

impl<W: Write> Renderer for Trace<W> {
    fn session(&mut self, session: Session) -> io::Result<()> {
        (self.session, self.previous) = (session, None);
        Ok(())
    }

    fn message(&mut self, message: Message) -> io::Result<()> {
        let turn = match message.role.as_str() {
            "system" => return Ok(()),
            "assistant" => {
                let calls: Vec<Value> =
                    serde_json::from_str(&message.tool_calls_json).unwrap_or_default();
                let text = (calls.is_empty() || !message.content.is_empty())
                    .then(|| json!({"type": "text", "text": message.content}));
                let blocks: Vec<Value> =
                    text.into_iter().chain(calls.iter().map(tool_use)).collect();
                json!({"role": "assistant", "model": self.session.model, "content": blocks})
            }
            "tool" => {
                let result = json!({"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content});
                json!({"role": "user", "content": [result]})
            }
            _ => json!({"role": "user", "content": message.content}),
        };
        let id = uuid::Uuid::new_v4().to_string();
        let line = json!({
            "parentUuid": self.previous.replace(id.clone()),
            "isSidechain": false,
            "userType": "external",
            "cwd": self.session.cwd,
            "sessionId": self.session.id,
            "version": "hermes-agent",
            "gitBranch": self.session.git_branch,
            "uuid": id,
            "timestamp": message.timestamp.map(utc),
            "type": turn["role"],
            "message": turn,
        });
        writeln!(self.out, "{}", plain_json(&line.to_string()))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn tool_use(call: &Value) -> Value {
    let input = match &call["function"]["arguments"] {
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| json!({"_raw": text})),
        Value::Null => json!({}),
        other => other.clone(),
    };
    json!({"type": "tool_use", "id": call["id"], "name": call["function"]["name"].as_str().or(call["name"].as_str()), "input": input})
}
