//! A folder with some of a profile's files in it: what it holds.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use base::{At, Result, files};
use cron::jobs::Document;
use format::schema;

use super::dbfile::{self, Counts};
use super::manifest::{FileEntry, LastMessage, Manifest};
use super::part::Part;
use super::{BackupTask, admissions, home_files, stream};

/// In order.
pub fn parts_in(folder: &Path) -> Vec<Part> {
    let (mut parts, mut unread) = (BTreeSet::new(), vec![folder.to_owned()]);
    while let Some(next) = unread.pop() {
        for path in fs::read_dir(next).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if path.is_dir() {
                unread.push(path);
            } else {
                parts.extend(
                    path.strip_prefix(folder).ok().and_then(Path::to_str).and_then(Part::at),
                );
            }
        }
    }
    parts.into_iter().collect()
}

pub fn counts(folder: &Path, task: &BackupTask) -> Result<Counts> {
    let path = folder.join(Part::State.path());
    if path.exists() { Counts::of(&dbfile::open(&path, task)?) } else { Ok(Counts::default()) }
}

/// The number of cron jobs, or None if their file cannot be understood.
pub fn cron_jobs(folder: &Path) -> Result<Option<u64>> {
    let path = folder.join(Part::Jobs.path());
    if !path.exists() {
        return Ok(Some(0));
    }
    Ok(Document::parse(&fs::read(&path).at(&path)?).ok().map(|document| document.jobs.len() as u64))
}

/// Lists the folder's files in the manifest, with their checksums and what they hold.
pub fn describe(folder: &Path, manifest: &mut Manifest, task: &BackupTask) -> Result<()> {
    Counts { sessions: manifest.sessions, messages: manifest.messages } = counts(folder, task)?;
    let state = folder.join(Part::State.path());
    if state.exists() {
        // A store that lacks these tables, or has them damaged, is still worth its backup.
        let conn = dbfile::open(&state, task)?;
        manifest.schema_version = schema::version(&conn).unwrap_or(0);
        manifest.last_message = LastMessage::up_to(&conn, i64::MAX).unwrap_or(None);
    }
    match cron_jobs(folder)? {
        Some(count) => manifest.cron_jobs = count,
        None => manifest.notes.push(format!(
            "{} could not be understood; it is stored as it was.",
            Part::Jobs.path()
        )),
    }
    let mut paths = Vec::new();
    for part in parts_in(folder) {
        match part {
            Part::Admissions => paths.extend(admissions::list(folder)?),
            _ => paths.push(part.path().to_owned()),
        }
        if part == Part::Files {
            manifest.home_files = home_files::top_level(&folder.join(part.path()))?;
        }
    }
    for path in paths {
        let file = folder.join(&path);
        let sha256 = stream::sha256(&file, task)?;
        manifest.files.push(FileEntry { path, size_bytes: files::size(&file), sha256 });
    }
    Ok(())
}
