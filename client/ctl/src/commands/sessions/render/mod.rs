//! Turns an export into JSONL, Markdown or HTML on any writer. The dashboard's downloads use it too.

pub mod html;
pub mod markdown;
pub mod prompts;
mod quarto;
pub mod trace;

use std::io::{self, Write};

use anyhow::Result;
use hermesd_client::{
    Client, stub,
    v1::{
        ExportEncoding, ExportSessionsRequest, ExportSessionsResponse, Message, MessageState,
        Session, export_record::Record, sessions_client::SessionsClient,
    },
};

use crate::output::{self, plain_lines as visible};

/// The words on the divider at a compaction.
pub const COMPACTED: &str = "Earlier messages were compacted here";

/// Is given each session, followed by its messages.
pub trait Renderer {
    fn session(&mut self, session: Session) -> io::Result<()>;
    fn message(&mut self, message: Message) -> io::Result<()>;
    fn finish(&mut self) -> io::Result<()>;
}

/// What to export.
#[derive(Clone, Default)]
pub struct Source {
    pub profile: String,
    /// Full ids, in order; `None` is every session.
    pub session_ids: Option<Vec<String>>,
    pub redact: bool,
    /// Leave out compacted and rewound messages.
    pub only_live: bool,
    /// Render rewound messages and copies too. JSONL always has them, unless `only_live` is set.
    pub rewound: bool,
    /// Show a progress bar on standard error.
    pub progress: bool,
}

#[derive(Default)]
pub struct Exported {
    pub sessions: u64,
    /// Counted by `render` only.
    pub messages: u64,
    pub warnings: Vec<String>,
}

/// Writes the JSONL that `hermesctl sessions import` reads.
pub async fn jsonl(
    client: &Client,
    source: &Source,
    out: &mut (impl Write + Send),
) -> Result<Exported> {
    let mut unwritten = Vec::new();
    let exported = fetch(client, source, ExportEncoding::Jsonl, |piece| {
        unwritten.extend_from_slice(&piece.jsonl);
        // A piece can end in the middle of a character, but never does after an ASCII byte.
        let whole = unwritten.iter().rposition(u8::is_ascii).map_or(0, |at| at + 1);
        out.write_all(&output::plain_json_bytes(&unwritten[..whole]))?;
        unwritten.drain(..whole);
        Ok(())
    })
    .await?;
    out.flush()?;
    Ok(exported)
}

/// Feeds a renderer, such as `html::Html::new(out)`, and finishes it.
pub async fn render(
    client: &Client,
    source: &Source,
    renderer: &mut (impl Renderer + Send),
) -> Result<Exported> {
    let mut messages = 0;
    let exported = fetch(client, source, ExportEncoding::Records, |piece| {
        piece.records.into_iter().filter_map(|item| item.record).try_for_each(|record| match record
        {
            Record::Session(session) => renderer.session(session),
            Record::Message(message)
                if (message.is_copy || message.state() == MessageState::Rewound)
                    && !source.rewound =>
            {
                Ok(())
            }
            Record::Message(message) => {
                messages += 1;
                renderer.message(message)
            }
        })
    })
    .await?;
    renderer.finish()?;
    Ok(Exported { messages, ..exported })
}

async fn fetch(
    client: &Client,
    source: &Source,
    encoding: ExportEncoding,
    mut take: impl FnMut(ExportSessionsResponse) -> io::Result<()>,
) -> Result<Exported> {
    let mut exported = Exported::default();
    // To the daemon, no ids would mean every session.
    if source.session_ids.as_ref().is_some_and(Vec::is_empty) {
        return Ok(exported);
    }
    let request = ExportSessionsRequest {
        profile: source.profile.clone(),
        session_ids: source.session_ids.clone().unwrap_or_default(),
        encoding: encoding.into(),
        redact: source.redact,
        only_live: source.only_live,
    };
    let mut progress = source.progress.then(output::Progress::default);
    let mut pieces = stub!(SessionsClient, client).export_sessions(request).await?.into_inner();
    while let Some(mut piece) = pieces.message().await? {
        exported.sessions = piece.sessions_done.unsigned_abs();
        exported.warnings.append(&mut piece.warnings);
        if let Some(progress) = &mut progress {
            progress.set(
                "exporting sessions",
                exported.sessions,
                piece.sessions_total.unsigned_abs(),
            );
        }
        take(piece)?;
    }
    Ok(exported)
}

/// Who wrote a message, such as `Tool — terminal (compacted)`.
pub fn speaker(message: &Message) -> String {
    let mut letters = message.role.chars();
    let mut name: String =
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
    if message.role == "tool" && !message.tool_name.is_empty() {
        name += &format!(" — {}", message.tool_name);
    }
    name + match message.state() {
        MessageState::Compacted => " (compacted)",
        MessageState::Rewound => " (rewound)",
        MessageState::Live | MessageState::Unspecified => "",
    }
}

/// ISO 8601, to the second.
fn utc(seconds: f64) -> String {
    jiff::Timestamp::from_second(seconds as i64).map_or("?".to_owned(), |time| time.to_string())
}
