//! Exports to a folder: one file for each document, and a manifest.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use hermesd_client::{Client, v1};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Args, Document, Format, OutputFile};
use crate::{
    commands::sessions::{
        delete,
        render::{
            self, Source,
            markdown::{Hashing, Markdown},
            trace::Trace,
        },
    },
    context::Context,
    exit,
    output::{self, counted, plain, say},
};

struct Written {
    path: PathBuf,
    sha256: String,
    messages: u64,
}

/// `label` names the conversation in the question before a delete.
pub async fn write(
    args: &Args,
    context: &Context,
    client: &Client,
    mut source: Source,
    mut documents: Vec<Document>,
    label: &str,
) -> Result<()> {
    let folder = args.output.clone().unwrap_or_else(|| {
        context.endpoint.root().home_of(&source.profile).join("session-exports")
    });
    let mut deletion = None;
    if let Some(document) = documents.first_mut().filter(|_| args.delete_after_verified) {
        // Everything that the delete takes must be in the file: subagent runs and rewound messages too.
        let request = v1::DeleteSessionsRequest {
            profile: source.profile.clone(),
            session_ids: vec![document.subject.clone()],
            ..Default::default()
        };
        let delete::Deleted { removed: totals, session_ids: ids, .. } =
            delete::call(client, v1::DeleteSessionsRequest { dry_run: true, ..request.clone() })
                .await?;
        let copy = if source.redact { " with secrets masked" } else { "" };
        let question = format!("Export{copy}, then delete {label}: {}?", delete::describe(&totals));
        output::confirm(&question, args.yes)?;
        (document.session_ids, source.rewound, deletion) = (ids, true, Some(request));
    }
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;

    let (mut written, mut skipped, mut progress) = (Vec::new(), 0, output::Progress::default());
    for (index, document) in documents.iter().enumerate() {
        progress.set("writing files", index as u64, documents.len() as u64);
        let path = folder.join(file_name(document, args.format, source.redact));
        if args.force || path.symlink_metadata().is_err() {
            let source = Source {
                session_ids: Some(document.session_ids.clone()),
                progress: false,
                ..source.clone()
            };
            written.push(write_file(args, client, &source, document, path).await?);
        } else if args.session_id.is_some() {
            return Err(exit::failed(
                format!("{} exists", path.display()),
                "Pass --force to overwrite it.",
            ));
        } else {
            skipped += 1;
        }
    }
    drop(progress);

    let removed = match (deletion, written.first()) {
        (Some(request), Some(file)) => {
            verify(file)?;
            let request = v1::DeleteSessionsRequest {
                expected_messages: Some(file.messages.try_into()?),
                ..request
            };
            Some(
                delete::call(client, request)
                    .await
                    .with_context(|| format!("exported to {}", file.path.display()))?
                    .removed,
            )
        }
        _ => None,
    };
    if context.json {
        let files: Vec<_> = written.iter().map(|file| file.path.to_string_lossy()).collect();
        let removed = removed.as_ref().map(delete::removed_json);
        return output::json(
            &json!({ "path": folder.to_string_lossy(), "files": files, "skipped": skipped, "removed": removed }),
        );
    }
    match written.as_slice() {
        [file] => say!(
            "Exported {} to {}.",
            counted(file.messages, "message"),
            plain(&file.path.to_string_lossy())
        ),
        files => say!(
            "Exported {} to {}.",
            counted(files.len(), "file"),
            plain(&folder.to_string_lossy())
        ),
    }
    if skipped > 0 {
        say!("Left {} as found; --force overwrites.", counted(skipped, "existing file"));
    }
    if let Some(removed) = removed {
        say!("Deleted {}.\n  {label}", delete::describe(&removed));
    }
    Ok(())
}

async fn write_file(
    args: &Args,
    client: &Client,
    source: &Source,
    document: &Document,
    path: PathBuf,
) -> Result<Written> {
    let mut file = OutputFile::create(Some(&path))?;
    let mut out = Hashing::new(&mut file);
    let exported = match args.format {
        Format::Trace => render::render(client, source, &mut Trace::new(&mut out)).await?,
        format => {
            render::render(
                client,
                source,
                &mut Markdown::new(&mut out, format == Format::Qmd, &document.subject),
            )
            .await?
        }
    };
    let written = Written { path, sha256: out.hex(), messages: exported.messages };
    file.keep(args.delete_after_verified)?;
    exported.warnings.iter().for_each(|warning| output::warn(warning));
    let entry = json!({
        "exported_at": output::now(),
        "format": extension(args.format).split('.').next(),
        "lineage_session_ids": document.session_ids,
        "message_count": written.messages,
        "path": written.path.to_string_lossy(),
        "session_id": document.subject,
        "sha256": written.sha256,
    });
    let manifest = written.path.with_file_name("manifest.jsonl");
    let appended = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&manifest)
        .and_then(|mut file| file.write_all(format!("{entry}\n").as_bytes()));
    appended.with_context(|| format!("cannot write {}", manifest.display()))?;
    Ok(written)
}

fn verify(file: &Written) -> Result<()> {
    if sum_of(&file.path).is_ok_and(|sum| sum == file.sha256) {
        return Ok(());
    }
    Err(exit::failed(
        format!(
            "{} does not read back as it was written; nothing was deleted",
            file.path.display()
        ),
        "Export to another disk.",
    ))
}

fn sum_of(path: &Path) -> io::Result<String> {
    let mut hashing = Hashing::new(io::sink());
    io::copy(&mut File::open(path)?, &mut hashing)?;
    Ok(hashing.hex())
}

fn extension(format: Format) -> &'static str {
    match format {
        Format::Qmd => "qmd",
        Format::Trace => "trace.jsonl",
        _ => "md",
    }
}

/// `ID-SLUG.md`, as in Hermes. An id that is not safe as a name is cleaned, and told apart by its hash.
fn file_name(document: &Document, format: Format, redact: bool) -> String {
    let clean = |text: &str, length: usize| {
        let words: Vec<&str> = text
            .split(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c))
            .filter(|word| !word.is_empty())
            .collect();
        words.join("-").trim_matches(['.', '-', '_']).chars().take(length).collect::<String>()
    };
    let mut id = clean(&document.subject, 120);
    if id != document.subject {
        id += &format!("_{}", hex::encode(&Sha256::digest(&document.subject)[..4]));
    }
    // The title here is not masked.
    let slug =
        Some(clean(&document.title, 60).to_lowercase()).filter(|slug| !slug.is_empty() && !redact);
    match format {
        Format::Trace => format!("{id}.{}", extension(format)),
        _ => format!("{id}-{}.{}", slug.as_deref().unwrap_or("session"), extension(format)),
    }
}
