//! `hermesctl sessions search`.

use anyhow::Result;
use hermesd_client::v1::{self, SearchMode, SearchOrder};
use serde_json::{Value, json};

use super::{
    common::{Named, minute, sessions},
    when::ago_or_at,
};
use crate::{
    context::Context,
    output::{self, Style, fit, paint, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Terms that must all occur. Also: '"a phrase"', 'prefix*', a OR b, a NOT b. Put -- before a term that starts with -
    #[arg(required = true)]
    query: Vec<String>,
    /// Only sessions from these sources
    #[arg(long, value_delimiter = ',')]
    source: Vec<String>,
    /// No sessions from these sources
    #[arg(long, value_name = "SOURCE", value_delimiter = ',')]
    exclude_source: Vec<String>,
    /// Only messages with these roles, such as user, assistant or tool
    #[arg(long, value_delimiter = ',')]
    role: Vec<String>,
    /// Only messages from this time on: 5h, 2d, 1w or a date
    #[arg(long, value_name = "TIME", visible_aliases = ["since", "newer-than"], value_parser = ago_or_at)]
    after: Option<f64>,
    /// Only messages before this time
    #[arg(long, value_name = "TIME", visible_aliases = ["until", "older-than"], value_parser = ago_or_at)]
    before: Option<f64>,
    /// Only this session: an id, a unique start of one, or a title
    #[arg(long)]
    session: Option<String>,
    /// Rewound messages too
    #[arg(long)]
    include_inactive: bool,
    /// Match in this way only [default: words, and if that finds nothing, more widely]
    #[arg(long = "match", value_name = "HOW")]
    mode: Option<Mode>,
    /// Treat the last term as the start of a word
    #[arg(long)]
    prefix: bool,
    /// The order of the hits
    #[arg(long, default_value = "relevance")]
    sort: Sort,
    /// How many to show; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Skip this many first
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Every term as a whole word
    Words,
    /// Every term, also inside a word
    Substring,
    /// Any one of the terms
    Any,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    Relevance,
    Newest,
    Oldest,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let client = context.connect().await?;
    let (profile, session_id) = match &args.session {
        Some(reference) => Named::find(&client, context, reference)
            .await
            .map(|named| (named.profile, named.session.id))?,
        None => (context.profile.clone(), String::new()),
    };
    let mode = match args.mode {
        None => SearchMode::Unspecified,
        Some(Mode::Words) => SearchMode::Words,
        Some(Mode::Substring) => SearchMode::Substring,
        Some(Mode::Any) => SearchMode::AnyTerm,
    };
    let order = match args.sort {
        Sort::Relevance => SearchOrder::Relevance,
        Sort::Newest => SearchOrder::Newest,
        Sort::Oldest => SearchOrder::Oldest,
    };
    let mut request = v1::SearchMessagesRequest {
        profile,
        query: args.query.join(" "),
        prefix: args.prefix,
        mode: mode.into(),
        order: order.into(),
        sources: args.source,
        exclude_sources: args.exclude_source,
        roles: args.role.iter().map(|role| role.to_lowercase()).collect(),
        since: args.after,
        until: args.before,
        session_id,
        include_inactive: args.include_inactive,
        include_context: context.json,
        offset: args.offset,
        ..Default::default()
    };

    let wanted = if args.limit == 0 { usize::MAX } else { args.limit };
    let (mut hits, mut warnings) = (Vec::new(), Vec::new());
    loop {
        request.limit =
            (wanted - hits.len()).min(hermesd_proto::max_search_page(hits.len())) as u32;
        let page = sessions(&client).search_messages(request.clone()).await?.into_inner();
        hits.extend(page.hits);
        warnings.extend(page.warnings);
        (request.cursor, request.mode) = (page.next_cursor, page.mode);
        if request.cursor.is_empty() || hits.len() >= wanted {
            break;
        }
    }
    warnings.sort();
    warnings.dedup();
    warnings.iter().for_each(|warning| output::warn(warning));
    match (args.mode, request.mode()) {
        (None, SearchMode::Substring) => {
            output::note("No whole word matches, so these match inside words.")
        }
        (None, SearchMode::AnyTerm) => {
            output::note("No message has every term, so these have some of them.")
        }
        _ => {}
    }

    if context.json {
        return output::json(&hits.iter().map(as_json).collect::<Vec<_>>());
    }
    if hits.is_empty() {
        context.say_none("No messages found.")?;
    }
    hits.iter().try_for_each(print)?;
    if !request.cursor.is_empty() {
        output::note(&format!(
            "There are more: add --offset {}, or raise --limit.",
            args.offset as usize + hits.len()
        ));
    }
    Ok(())
}

fn print(hit: &v1::SearchHit) -> Result<()> {
    let title = &hit.conversation_name;
    let about = plain(&format!("{}  {}  {}  {title}", minute(hit.timestamp), hit.source, hit.role));
    let id = plain(&hit.session_id);
    let room = output::width().map_or(usize::MAX, |width| width.saturating_sub(id.len() + 2));
    say!("{}  {}", paint(&id, Style::Bold), paint(&fit(about.trim_end(), room), Style::Dim));
    say!("  {}", highlighted(hit));
    Ok(())
}

/// In colour where there is colour, and otherwise between Hermes's marks.
fn highlighted(hit: &v1::SearchHit) -> String {
    let mut characters = hit.snippet.chars();
    let (mut line, mut at) = (String::new(), 0);
    for range in &hit.highlights {
        let mut take =
            |count: u32| plain(&characters.by_ref().take(count as usize).collect::<String>());
        line += &take(range.start.saturating_sub(at));
        let found = take(range.end.saturating_sub(range.start));
        let painted = paint(&found, Style::Yellow);
        line +=
            &if painted == found { format!(">>>{found}<<<") } else { paint(&painted, Style::Bold) };
        at = range.end;
    }
    line + &plain(characters.as_str())
}

fn as_json(hit: &v1::SearchHit) -> Value {
    let v1::SearchHit {
        id,
        session_id,
        role,
        snippet,
        timestamp,
        tool_name,
        source,
        model,
        session_started,
        session_title,
        ..
    } = hit;
    let highlights: Vec<_> = hit
        .highlights
        .iter()
        .map(|range| json!({ "start": range.start, "end": range.end }))
        .collect();
    let context: Vec<_> = hit
        .context
        .iter()
        .map(|near| json!({ "role": near.role, "content": near.content }))
        .collect();
    json!({
        "id": id, "session_id": session_id, "role": role, "snippet": snippet, "highlights": highlights,
        "timestamp": timestamp, "tool_name": tool_name, "source": source, "model": model,
        "session_started": session_started, "session_title": session_title, "context": context,
        "conversation_name": hit.conversation_name, "line": hit.line,
    })
}
