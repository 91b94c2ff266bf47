//! Only what the user said: `--only user-prompts`.

use std::io::{self, Write};

use hermesd_client::v1::{Message, Session};
use serde_json::json;

use super::{
    Renderer,
    markdown::{code, inline, prose},
    utc,
};
use crate::output::plain_json;

pub struct Prompts<W> {
    out: W,
    as_markdown: bool,
    /// Prompts so far in this session, and in all.
    index: usize,
    pub count: usize,
}

impl<W: Write> Prompts<W> {
    pub fn new(out: W, as_markdown: bool) -> Self {
        Self { out, as_markdown, index: 0, count: 0 }
    }
}

impl<W: Write> Renderer for Prompts<W> {
    fn session(&mut self, session: Session) -> io::Result<()> {
        self.index = 0;
        if self.as_markdown {
            writeln!(self.out, "# User prompts for session {}\n", code(&session.id))?;
            if !session.title.is_empty() {
                writeln!(self.out, "Title: {}\n", inline(&session.title))?;
            }
        }
        Ok(())
    }

    fn message(&mut self, message: Message) -> io::Result<()> {
        if message.role != "user" {
            return Ok(());
        }
        (self.index, self.count) = (self.index + 1, self.count + 1);
        let time = message.timestamp.map(utc);
        if self.as_markdown {
            let time = time.as_deref().unwrap_or("?");
            return writeln!(
                self.out,
                "## {}. {time}\n\nMessage ID: `{}`\n\n{}\n",
                self.index,
                message.id,
                prose(&message.content)
            );
        }
        let mut record = json!({
            "session_id": message.session_id,
            "index": self.index,
            "created_at": time,
            "role": "user",
            "text": message.content,
            "message_id": message.id,
        });
        if !message.platform_message_id.is_empty() {
            record["event_id"] = message.platform_message_id.into();
        }
        writeln!(self.out, "{}", plain_json(&record.to_string()))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
