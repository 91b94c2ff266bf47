//! `hermesctl sessions show`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use hermesd_client::v1;
use serde_json::{Map, Value};

use super::{
    common::{Named, minute, sessions, warn_unreadable},
    render::{COMPACTED, speaker},
};
use crate::{
    context::Context,
    output::{self, Style, counted, paint, plain, plain_lines, wire},
};

const PAGE: u32 = 2000;

#[derive(clap::Args)]
pub struct Args {
    /// An id, a unique start of one, a title, or @session:PROFILE/ID
    session: String,
    /// Only the last N messages
    #[arg(long, value_name = "N")]
    last: Option<u32>,
    /// Only the part with this id, of a session that was compressed
    #[arg(long)]
    single: bool,
    /// Compacted and rewound messages too
    #[arg(long)]
    all: bool,
    /// The model's reasoning too
    #[arg(long)]
    reasoning: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let named = Named::fetch(&client, context, &args.session, !context.json).await?;
    named.lineage.iter().for_each(warn_unreadable);
    let mut service = sessions(&client);
    let mut request = v1::ListMessagesRequest {
        profile: named.profile.clone(),
        session_id: named.session.id.clone(),
        whole_conversation: !args.single,
        include_compacted: args.all,
        include_rewound: args.all,
        as_transcript: !context.json,
        ..Default::default()
    };

    // Walks back to the first message wanted, taking next to no text on the way.
    let mut left = args.last.unwrap_or(0);
    let mut probe =
        v1::ListMessagesRequest { from_end: true, max_text_bytes: 1, ..request.clone() };
    while left > 0 {
        probe.limit = left;
        let page = service.list_messages(probe.clone()).await?.into_inner();
        let Some(first) = page.messages.first() else { break };
        (probe.before_id, request.after_id) = (Some(first.id), first.id.checked_sub(1));
        left = if page.has_more { left.saturating_sub(page.messages.len() as u32) } else { 0 };
    }

    let mut out = BufWriter::new(io::stdout());
    if context.json {
        open_json(&mut out, &named)?
    } else {
        print_head(&mut out, &named)?
    }
    (request.limit, request.include_row_json) = (PAGE, context.json);
    let (mut more, mut previous) = (args.last != Some(0), None::<String>);
    while more {
        let page = service.list_messages(request.clone()).await?.into_inner();
        more = page.has_more;
        for message in page.messages {
            if !message.unreadable_columns.is_empty() {
                let columns = message.unreadable_columns.join(", ");
                output::warn(&format!(
                    "message {} of session {} has unreadable values in {columns}",
                    message.id, message.session_id
                ));
            }
            if context.json {
                let row = output::plain_json(&message.row_json);
                write!(out, "{}\n{row}", if previous.is_some() { "," } else { "" })?;
            } else {
                if previous.is_some_and(|id| id != message.session_id) {
                    writeln!(
                        out,
                        "\n{}",
                        paint(
                            &format!(
                                "── compressed; continues in {} ──",
                                plain(&message.session_id)
                            ),
                            Style::Dim
                        )
                    )?;
                } else if message.after_compaction {
                    writeln!(out, "\n{}", paint(&format!("── {COMPACTED} ──"), Style::Dim))?;
                }
                print_message(&mut out, &message, &args)?;
            }
            (request.after_id, previous) = (Some(message.id), Some(message.session_id));
        }
    }
    if context.json {
        writeln!(out, "]}}")?;
    }
    Ok(out.flush()?)
}

/// The object up to its first message; a transcript can be too long to hold.
fn open_json(out: &mut impl Write, named: &Named) -> Result<()> {
    let ids = |sessions: &[v1::Session]| {
        sessions.iter().map(|session| session.id.as_str()).collect::<Value>()
    };
    let mut row: Map<String, Value> = serde_json::from_str(&named.session.row_json)?;
    row.insert("profile".into(), named.profile.as_str().into());
    row.insert("lineage_session_ids".into(), ids(&named.lineage));
    row.insert("child_session_ids".into(), ids(&named.children));
    row.insert("resume_id".into(), named.resume_id.as_str().into());
    let object = output::plain_json(&Value::Object(row).to_string());
    Ok(write!(out, "{},\"messages\":[", &object[..object.len() - 1])?)
}

fn print_head(out: &mut impl Write, named: &Named) -> io::Result<()> {
    let (session, tip) = (&named.session, named.tip());
    let root = named.lineage.first().unwrap_or(session);
    let kind =
        |session: &v1::Session| wire::enum_word(session.kind().as_str_name(), "SESSION_KIND_");
    let totals = session.totals.unwrap_or_default();
    let mut usage = format!(
        "{}, {}, {}",
        counted(totals.message_count, "message"),
        counted(totals.tool_call_count, "tool call"),
        counted(totals.total_tokens, "token"),
    );
    if totals.cost_usd > 0.0 {
        usage += &format!(", ${:.4}", totals.cost_usd);
    }
    let ended = if tip.ended {
        format!("ended {} ({})", minute(tip.ended_at), tip.end_reason)
    } else {
        "open".to_owned()
    };
    let marks = [
        (true, &*ended),
        (root.archived, "archived"),
        (root.pinned, "pinned"),
        (root.hidden, "hidden"),
    ];
    let chain: Vec<&str> = named.lineage.iter().map(|session| session.id.as_str()).collect();
    let children: Vec<String> =
        named.children.iter().map(|child| format!("{} ({})", child.id, kind(child))).collect();
    let parent = Some(&root.parent_session_id)
        .filter(|id| !id.is_empty())
        .map(|id| format!("{id} (this is a {})", kind(root)));
    let title = named
        .lineage
        .iter()
        .rev()
        .map(|session| session.title.as_str())
        .find(|title| !title.is_empty());
    let facts = [
        ("Title", title.unwrap_or_default().to_owned()),
        ("ID", session.id.clone()),
        ("Source", session.source.clone()),
        ("Model", tip.model.clone()),
        ("Workspace", tip.workspace.clone()),
        ("Started", minute(root.started_at)),
        ("Last active", minute(tip.last_active)),
        (
            "State",
            marks
                .iter()
                .filter_map(|(set, mark)| set.then_some(*mark))
                .collect::<Vec<_>>()
                .join(", "),
        ),
        ("Usage", usage),
        ("Chain", if chain.len() > 1 { chain.join(" → ") } else { String::new() }),
        ("Parent", parent.unwrap_or_default()),
        ("Children", children.join(", ")),
    ];
    let mut shown = facts.iter().filter(|(_, value)| !value.is_empty());
    shown.try_for_each(|(label, value)| {
        writeln!(out, "{} {}", paint(&format!("{label:<12}"), Style::Bold), plain(value))
    })
}

fn print_message(out: &mut impl Write, message: &v1::Message, args: &Args) -> io::Result<()> {
    if message.display_kind == "hidden" && !args.all {
        return Ok(());
    }
    let style = if message.role == "user" { Style::Green } else { Style::Bold };
    writeln!(
        out,
        "\n{}  {}",
        paint(&plain(&speaker(message)), style),
        paint(&minute(message.timestamp), Style::Dim)
    )?;
    if args.reasoning && !message.reasoning.is_empty() {
        writeln!(out, "{}", paint(plain_lines(&message.reasoning).trim_end(), Style::Dim))?;
    }
    if !message.content.is_empty() {
        writeln!(out, "{}", plain_lines(&message.content).trim_end())?;
    }
    let array = |json: &str| serde_json::from_str::<Vec<Value>>(json).unwrap_or_default();
    for part in array(&message.content_json)
        .iter()
        .filter(|part| part.is_object() && part.get("text").is_none())
    {
        writeln!(
            out,
            "{}",
            paint(
                &format!("[{}]", plain(part["type"].as_str().unwrap_or("attachment"))),
                Style::Dim
            )
        )?;
    }
    for call in array(&message.tool_calls_json) {
        let [name, arguments] =
            ["name", "arguments"].map(|field| call["function"][field].as_str().unwrap_or_default());
        writeln!(out, "{}", paint(&plain(&format!("→ {name} {arguments}")), Style::Yellow))?;
    }
    Ok(())
}
