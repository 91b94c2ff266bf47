//! `hermesctl sessions export`.

mod folder;
mod output_file;

use std::path::PathBuf;

use anyhow::Result;
use hermesd_client::{Client, v1};
use serde_json::json;

use self::output_file::OutputFile;
use super::{
    common::Named,
    filters::{Filters, matches_json, print_matches},
    render::{
        self, Exported, Source, html::Html, markdown::Markdown, prompts::Prompts, trace::Trace,
    },
};
use crate::{
    context::Context,
    exit,
    output::{self, counted, plain, say},
};

#[derive(clap::Args)]
pub struct Args {
    /// A file, or - for standard output [default: -]. For md, qmd and several traces, a folder [default: session-exports in the home]
    output: Option<PathBuf>,
    /// What to write
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,
    /// Only this session: an id, a unique start of one, a title, or @session:PROFILE/ID
    #[arg(long, value_name = "SESSION", conflicts_with = "Filters")]
    session_id: Option<String>,
    /// Take the parts of a compressed session one by one, or together
    #[arg(long, value_enum, default_value_t = Lineage::Single)]
    lineage: Lineage,
    /// Only what the user said, as jsonl or md
    #[arg(long, value_parser = ["user-prompts"])]
    only: Option<String>,
    /// Leave out compacted and rewound messages
    #[arg(long)]
    only_live: bool,
    /// Mask what looks like a key, token or password
    #[arg(long)]
    redact: bool,
    /// Do not mask a trace, which is masked by default
    #[arg(long, conflicts_with = "redact")]
    no_redact: bool,
    /// Overwrite files in the folder, or a file with an export of nothing
    #[arg(long)]
    force: bool,
    /// With md or qmd: write the whole session, read the file back, then delete the session
    #[arg(long, requires = "session_id", conflicts_with_all = ["only", "only_live"])]
    delete_after_verified: bool,
    /// Show what would be exported, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before deleting
    #[arg(short, long)]
    yes: bool,
    #[arg(long, alias = "public", hide = true)]
    upload: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// Everything, one session to a line; `sessions import` reads it
    Jsonl,
    /// Markdown, one file for each session
    #[value(alias = "markdown")]
    Md,
    /// The same for Quarto
    Qmd,
    /// One self-contained page
    Html,
    /// An agent trace, one turn to a line
    Trace,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Lineage {
    Single,
    Logical,
}

/// The sessions of one Markdown file.
struct Document {
    /// The session that names it.
    subject: String,
    title: String,
    session_ids: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<()> {
    args.check()?;
    let client = context.connect().await?;
    let mut source = Source {
        profile: context.profile.clone(),
        redact: args.redact || (args.format == Format::Trace && !args.no_redact),
        only_live: args.only_live || args.only.is_some() || args.format == Format::Trace,
        progress: true,
        ..Source::default()
    };
    let is_markdown = matches!(args.format, Format::Md | Format::Qmd) && args.only.is_none();
    let to_stdout = args.output.as_ref().is_some_and(|path| path.as_os_str() == "-");

    let (mut documents, mut label) = (Vec::new(), String::new());
    if let Some(reference) = args.reference(&client, context).await? {
        let named = Named::find(&client, context, &reference).await?;
        if args.delete_after_verified {
            named.check_is_meant_by(&reference)?;
        }
        source.profile.clone_from(&named.profile);
        documents.push(args.document(&named));
        label = named.label();
    } else if args.filters.any() || args.dry_run || is_markdown {
        let matches = args
            .filters
            .select(&client, &source.profile, v1::ArchivedSessions::Include, true)
            .await?;
        match (args.dry_run, context.json) {
            (true, true) => {
                return output::json(
                    &json!({ "dry_run": true, "sessions": matches_json(&matches) }),
                );
            }
            (true, false) => return print_matches(&matches, usize::MAX),
            (false, _) => matches.into_iter().for_each(|found| args.split(found, &mut documents)),
        }
    } else {
        return write_one(&args, context, &client, &source).await;
    }
    let ids: Vec<String> =
        documents.iter().flat_map(|document| document.session_ids.clone()).collect();
    if args.dry_run && context.json {
        return output::json(
            &json!({ "dry_run": true, "sessions": ids.iter().map(|id| json!({ "id": id })).collect::<Vec<_>>() }),
        );
    } else if args.dry_run {
        say!("Would export {}.", plain(&ids.join(", ")));
        return Ok(());
    }
    if !to_stdout && (is_markdown || (args.format == Format::Trace && args.filters.any())) {
        return folder::write(&args, context, &client, source, documents, &label).await;
    }
    if is_markdown && documents.len() != 1 {
        return Err(exit::usage(
            "Markdown on standard output is one document",
            "Pass --session-id, or name a folder.",
        ));
    }
    write_one(&args, context, &client, &Source { session_ids: Some(ids), ..source }).await
}

impl Args {
    fn check(&self) -> Result<()> {
        let to_folder = matches!(self.format, Format::Md | Format::Qmd)
            && self.output.as_ref().is_none_or(|path| path.as_os_str() != "-");
        let (message, remedy) = match self {
            Self { upload: true, .. } => (
                "hermesctl uploads nothing",
                "Write the trace to a file, or use `hermes sessions export`.",
            ),
            Self { only: Some(_), format: Format::Qmd | Format::Html | Format::Trace, .. } => {
                ("--only user-prompts is for jsonl and md", "Pass --format jsonl or --format md.")
            }
            Self { delete_after_verified: true, .. } if !to_folder => (
                "--delete-after-verified needs Markdown files to verify",
                "Pass --format md or --format qmd, and a folder.",
            ),
            _ => return Ok(()),
        };
        Err(exit::usage(message, remedy))
    }

    /// The one session asked for. As in Hermes, a trace is by default of the latest.
    async fn reference(&self, client: &Client, context: &Context) -> Result<Option<String>> {
        if self.session_id.is_some() || self.format != Format::Trace || self.filters.any() {
            return Ok(self.session_id.clone());
        }
        let request = v1::ListSessionsRequest {
            profile: context.profile.clone(),
            limit: 1,
            order: v1::SessionOrder::Recent.into(),
            ..Default::default()
        };
        let latest = super::common::sessions(client)
            .list_sessions(request)
            .await?
            .into_inner()
            .sessions
            .pop();
        Ok(Some(
            latest
                .ok_or_else(|| {
                    exit::failed(
                        "there is no session to export",
                        "Check the profile with `hermesctl profiles`.",
                    )
                })?
                .id,
        ))
    }

    fn document(&self, named: &Named) -> Document {
        let whole = self.lineage == Lineage::Logical || self.delete_after_verified;
        if !whole && named.lineage.len() > 1 {
            output::note(&format!(
                "This is one of {} parts of a session; --lineage logical exports them all.",
                named.lineage.len()
            ));
        }
        let (subject, sessions) = if whole {
            (named.tip(), &named.lineage[..])
        } else {
            (&named.session, std::slice::from_ref(&named.session))
        };
        let title =
            sessions.iter().rev().map(|session| &session.title).find(|title| !title.is_empty());
        Document {
            subject: subject.id.clone(),
            title: title.cloned().unwrap_or_default(),
            session_ids: sessions.iter().map(|session| session.id.clone()).collect(),
        }
    }

    fn split(&self, found: v1::MatchedSession, documents: &mut Vec<Document>) {
        match self.lineage {
            Lineage::Logical => documents.push(Document {
                subject: found.id,
                title: found.title,
                session_ids: found.session_ids,
            }),
            Lineage::Single => documents.extend(found.session_ids.into_iter().map(|id| Document {
                subject: id.clone(),
                title: found.title.clone(),
                session_ids: vec![id],
            })),
        }
    }
}

/// Writes everything to one file, or to standard output.
async fn write_one(args: &Args, context: &Context, client: &Client, source: &Source) -> Result<()> {
    let path = args.output.as_deref().filter(|path| path.as_os_str() != "-");
    let mut file = OutputFile::create(path)?;
    let out = &mut file;
    let mut prompts = None;
    let Exported { sessions, warnings, .. } = match args.format {
        format if args.only.is_some() => {
            let mut renderer = Prompts::new(out, format == Format::Md);
            let exported = render::render(client, source, &mut renderer).await?;
            prompts = Some(renderer.count);
            exported
        }
        Format::Jsonl => render::jsonl(client, source, out).await?,
        Format::Html => render::render(client, source, &mut Html::new(out)).await?,
        Format::Trace => render::render(client, source, &mut Trace::new(out)).await?,
        format => {
            render::render(client, source, &mut Markdown::new(out, format == Format::Qmd, ""))
                .await?
        }
    };
    if (prompts.map_or(sessions == 0, |count| count == 0) || file.is_empty())
        && !args.force
        && let Some(path) = file.replaces()
    {
        return Err(exit::failed(
            format!("there is nothing to export, so {} is left as it is", path.display()),
            "Check the filters and the profile, or pass --force to overwrite the file.",
        ));
    }
    file.keep(false)?;
    warnings.iter().for_each(|warning| output::warn(warning));
    match path.map(|path| path.display().to_string()) {
        None => {}
        Some(path) if context.json => {
            output::json(&json!({ "path": path, "sessions": sessions, "warnings": warnings }))?
        }
        Some(path) => say!(
            "Exported {} to {}.",
            prompts.map_or(counted(sessions, "session"), |count| counted(count, "prompt")),
            plain(&path)
        ),
    }
    Ok(())
}
