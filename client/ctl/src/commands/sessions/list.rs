//! `hermesctl sessions list`.

use anyhow::Result;
use hermesd_client::v1::{self, ArchivedSessions, SessionOrder};
use serde_json::{Map, Value};

use super::{
    common::{list, raw},
    filters::Conditions,
};
use crate::{
    all_profiles,
    context::Context,
    output::{self, Table},
};

#[derive(clap::Args)]
pub struct Args {
    /// Only these sources, such as cli or telegram [default: all but tool]
    #[arg(long, value_delimiter = ',')]
    source: Vec<String>,
    /// How many to show; 0 shows all
    #[arg(long, value_name = "N", default_value_t = 20)]
    limit: usize,
    /// Skip this many first
    #[arg(long, value_name = "N", default_value_t = 0)]
    offset: u32,
    /// Order by last activity rather than by start
    #[arg(long)]
    recent: bool,
    /// Only those with this text in their Git repository or working directory
    #[arg(long, value_name = "TEXT")]
    workspace: Option<String>,
    /// Only those run in this directory or below it
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Only those with this text in an id or title
    #[arg(long, value_name = "TEXT")]
    query: Option<String>,
    /// Only archived ones
    #[arg(long, conflicts_with = "include_archived")]
    archived: bool,
    /// Only pinned ones
    #[arg(long)]
    pinned: bool,
    /// Archived ones too
    #[arg(long)]
    include_archived: bool,
    /// Those that Hermes hides too, such as a bot's own chat
    #[arg(long)]
    include_hidden: bool,
    /// Subagent runs too
    #[arg(long)]
    include_subagents: bool,
    /// Show each part of a compressed session as a row of its own
    #[arg(long)]
    include_children: bool,
    #[command(flatten)]
    profiles: all_profiles::Choice,
    #[command(flatten)]
    conditions: Conditions,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    let archived = match (args.archived, args.include_archived || args.pinned) {
        (true, _) => ArchivedSessions::Only,
        (_, true) => ArchivedSessions::Include,
        _ => ArchivedSessions::Exclude,
    };
    let request = v1::ListSessionsRequest {
        filter: Some(args.conditions.to_wire()?).filter(|it| *it != Default::default()),
        order: if args.recent { SessionOrder::Recent } else { SessionOrder::Started }.into(),
        sources: args.source,
        cwd: args.cwd.unwrap_or_default(),
        workspace: args.workspace.unwrap_or_default(),
        query: args.query.unwrap_or_default(),
        archived: archived.into(),
        only_pinned: args.pinned,
        include_hidden: args.include_hidden,
        include_subagents: args.include_subagents,
        include_children: args.include_children,
        include_row_json: context.json,
        ..Default::default()
    };
    let wanted = if args.limit == 0 { usize::MAX } else { args.limit };
    let client = context.connect().await?;
    if args.profiles.all_profiles {
        let (skipped, mut lists) = (args.offset as usize, Vec::new());
        for profile in args.profiles.names(&client, context).await? {
            let request = v1::ListSessionsRequest { profile: profile.clone(), ..request.clone() };
            let found = list(&client, request, wanted.saturating_add(skipped)).await?;
            lists.push(found.into_iter().map(|session| (profile.clone(), session)).collect());
        }
        let all =
            all_profiles::merged(
                lists,
                |(_, it)| if args.recent { it.last_active } else { it.started_at },
            );
        return print_with_profiles(all.into_iter().skip(skipped).take(wanted), context);
    }
    let request = v1::ListSessionsRequest {
        profile: context.profile.clone(),
        offset: args.offset,
        ..request
    };
    let found = list(&client, request, wanted).await?;
    if context.json {
        return output::json(
            &found.into_iter().map(|session| raw(session.row_json)).collect::<Result<Vec<_>>>()?,
        );
    }
    if found.is_empty() {
        return context.say_none(if args.offset > 0 {
            "There are no more sessions."
        } else {
            "No sessions found."
        });
    }
    print(&found)
}

fn print_with_profiles(
    found: impl Iterator<Item = (String, v1::Session)>,
    context: &Context,
) -> Result<()> {
    if context.json {
        let row = |(profile, session): (String, v1::Session)| {
            let mut row: Map<String, Value> = serde_json::from_str(&session.row_json)?;
            row.insert("profile".to_owned(), profile.into());
            Ok(row)
        };
        return output::json(&found.map(row).collect::<Result<Vec<_>>>()?);
    }
    let named = |(profile, it): (String, v1::Session)| v1::Session {
        id: all_profiles::reference(&profile, &it.id),
        ..it
    };
    let found: Vec<_> = found.map(named).collect();
    if found.is_empty() {
        output::say!("No sessions found.");
        return Ok(());
    }
    print(&found)
}

fn print(found: &[v1::Session]) -> Result<()> {
    let with_workspace = found.iter().any(|session| !session.workspace.is_empty());
    let shown = |mut cells: Vec<String>| {
        if !with_workspace {
            cells.remove(1);
        }
        cells
    };
    let header =
        shown(["Title", "Workspace", "Source", "Last Active", "ID"].map(str::to_owned).into());
    let last = header.len() - 1;
    let mut table = Table::new(header).whole([last - 1, last]);
    for session in found {
        let marks = [(session.pinned, "[pinned] "), (session.archived, "[archived] ")];
        let marks: String =
            marks.into_iter().filter_map(|(set, mark)| set.then_some(mark)).collect();
        let name = [&session.title, &session.preview].into_iter().find(|name| !name.is_empty());
        let folder = session
            .workspace
            .rsplit(['/', '\\'])
            .find(|part| !part.is_empty())
            .unwrap_or(&session.workspace);
        table.row(shown(vec![
            marks + name.map_or("—", String::as_str),
            if folder.is_empty() { "—" } else { folder }.to_owned(),
            session.source.clone(),
            session.last_active.map_or("?".to_owned(), output::ago),
            session.id.clone(),
        ]));
    }
    Ok(table.print()?)
}
