//! `hermesctl search`.

mod print;

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
};

use anyhow::Result;
use hermesd_client::{
    Client,
    v1::{self, SearchMode, SearchOrder},
};

use self::print::Entry;
use super::{
    common::{Named, sessions},
    when::ago_or_at,
};
use crate::{
    all_profiles,
    context::Context,
    output::{self, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// Words or a question. Also: '"a phrase"', 'prefix*', a OR b, a NOT b. Put -- before a term that starts with -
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
    #[arg(long, conflicts_with = "all_profiles")]
    session: Option<String>,
    /// Rewound messages too
    #[arg(long)]
    include_inactive: bool,
    /// Match in this way only [default: exact matches first, then ever looser ones]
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
    /// What one entry is [default: a session on a terminal, a message in a pipe and in JSON]
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    #[command(flatten)]
    profiles: all_profiles::Choice,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    /// A session with its best passages
    Session,
    /// One message
    Message,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mode {
    /// Every term as a whole word
    Words,
    /// Every term, in any form or with a typo; titles too
    Similar,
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
    let (profiles, session_id) = match &args.session {
        Some(reference) => Named::find(&client, context, reference)
            .await
            .map(|named| (vec![named.profile], named.session.id))?,
        None => (args.profiles.names(&client, context).await?, String::new()),
    };
    let mode = match args.mode {
        None => SearchMode::Unspecified,
        Some(Mode::Words) => SearchMode::Words,
        Some(Mode::Similar) => SearchMode::Similar,
        Some(Mode::Substring) => SearchMode::Substring,
        Some(Mode::Any) => SearchMode::AnyTerm,
    };
    let order = match args.sort {
        Sort::Relevance => SearchOrder::Relevance,
        Sort::Newest => SearchOrder::Newest,
        Sort::Oldest => SearchOrder::Oldest,
    };
    let is_for_a_person = io::stdout().is_terminal() && !context.json;
    let by_conversation =
        args.by.map_or(is_for_a_person && args.session.is_none(), |by| by == By::Session);
    let request = v1::SearchMessagesRequest {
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
        by_conversation,
        ..Default::default()
    };

    // The daemon can skip entries only if it has the whole list.
    let (offset, skipped) =
        if profiles.len() == 1 { (args.offset, 0) } else { (0, args.offset as usize) };
    let wanted = if args.limit == 0 { usize::MAX } else { args.limit.saturating_add(skipped) };
    let (mut lists, mut has_more) = (Vec::new(), false);
    for profile in profiles {
        let request = v1::SearchMessagesRequest { profile, offset, ..request.clone() };
        let (entries, is_cut) = fetch(&client, request, wanted).await?;
        lists.push(entries);
        has_more |= is_cut;
    }
    let all = all_profiles::merged(lists, |entry| place(&entry.hits[0], args.sort));
    has_more |= all.len() > wanted;
    let entries: Vec<_> = all.into_iter().take(wanted).skip(skipped).collect();

    match entries.first().filter(|_| args.mode.is_none()).map(|entry| entry.hits[0].mode()) {
        Some(SearchMode::Substring) => {
            output::note("No whole word matches, so these match inside words.")
        }
        Some(SearchMode::AnyTerm) => {
            output::note("No message has every word, so these have some of them.")
        }
        _ => {}
    }
    let names_profiles = args.profiles.all_profiles;
    if context.json {
        return print::json(&entries, names_profiles);
    }
    match (entries.is_empty(), names_profiles) {
        (true, _) if args.offset > 0 => say!("There are no more results."),
        (true, true) => say!("No messages found."),
        (true, false) => context.say_none("No messages found.")?,
        _ if by_conversation => print::sessions(&entries, names_profiles)?,
        _ => print::messages(&entries, names_profiles)?,
    }
    if has_more {
        let next = args.offset as usize + entries.len();
        output::note(&format!("There are more: add --offset {next}, or raise --limit."));
    }
    Ok(())
}

/// The first `wanted` entries of one profile, and whether there are more.
async fn fetch(
    client: &Client,
    mut request: v1::SearchMessagesRequest,
    wanted: usize,
) -> Result<(Vec<Entry>, bool)> {
    let (mut entries, mut warnings) = (Vec::new(), BTreeSet::new());
    loop {
        request.limit =
            (wanted - entries.len()).min(hermesd_proto::max_search_page(entries.len())) as u32;
        let page = sessions(client).search_messages(request.clone()).await?.into_inner();
        let together = |left: &v1::SearchHit, right: &v1::SearchHit| {
            request.by_conversation && left.conversation_id == right.conversation_id
        };
        let entry = |hits: &[v1::SearchHit]| Entry {
            profile: request.profile.clone(),
            hits: hits.to_vec(),
        };
        entries.extend(page.hits.chunk_by(together).map(entry));
        warnings.extend(page.warnings);
        request.cursor = page.next_cursor;
        if request.cursor.is_empty() || entries.len() >= wanted {
            warnings.iter().for_each(|warning| output::warn(warning));
            return Ok((entries, !request.cursor.is_empty()));
        }
    }
}

/// Of two profiles' hits, the one with the greater place comes first.
fn place(hit: &v1::SearchHit, sort: Sort) -> (u8, Option<f64>) {
    let nearness = match hit.mode() {
        SearchMode::Words => 3,
        SearchMode::Similar => 2,
        SearchMode::AnyTerm => 1,
        SearchMode::Substring | SearchMode::Unspecified => 0,
    };
    match sort {
        Sort::Relevance => (nearness, Some(hit.score)),
        Sort::Newest => (0, hit.timestamp),
        Sort::Oldest => (0, hit.timestamp.map(|time| -time)),
    }
}
