//! The Markdown that Hermes saves for each run, in `cron/output/<job id>/<time>.md`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base::{At, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use super::{Run, Status};
use crate::jobs::is_folder_name;

const MAX_BYTES: u64 = 1 << 20;

pub struct Output {
    pub path: PathBuf,
    pub text: String,
    pub truncated: bool,
}

fn folder(cron: &Path, job_id: &str) -> Option<PathBuf> {
    is_folder_name(job_id).then(|| cron.join("output").join(job_id.trim()))
}

/// Nothing links a file to a run but its time: that of its last change, or, for a file that has
/// been copied since, the second in its name.
pub fn read(cron: &Path, run: &Run, zone: &TimeZone) -> Result<Option<Output>> {
    let entries = folder(cron, &run.job_id).and_then(|folder| fs::read_dir(folder).ok());
    let (Some(entries), Some(end), false) =
        (entries, run.finished_at, matches!(run.status, Status::Skipped | Status::Missed))
    else {
        return Ok(None);
    };
    let files: Vec<_> = entries
        .flatten()
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()))
        .collect();
    let named = |entry: &fs::DirEntry| {
        DateTime::strptime("%Y-%m-%d_%H-%M-%S.md", entry.file_name().to_str()?).ok()
    };
    let changed_during = |entry: &&fs::DirEntry| {
        let changed = entry
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .and_then(|at| Timestamp::try_from(at).ok());
        named(entry).is_some() && changed.is_some_and(|at| (run.claimed_at..=end).contains(&at))
    };
    let named_during = |entry: &&fs::DirEntry| {
        let second =
            named(entry).and_then(|wall| zone.to_timestamp(wall).ok()).map(Timestamp::as_second);
        second
            .is_some_and(|second| (run.claimed_at.as_second()..=end.as_second()).contains(&second))
    };
    let by_name = || files.iter().filter(named_during).max_by_key(|entry| entry.file_name());
    let Some(path) = files.iter().find(changed_during).or_else(by_name).map(fs::DirEntry::path)
    else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    File::open(&path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).at(&path)?;
    let truncated = base::files::size(&path) > MAX_BYTES;
    Ok(Some(Output { path, text: String::from_utf8_lossy(&bytes).into_owned(), truncated }))
}

pub fn remove_all(cron: &Path, job_id: &str) -> Result<()> {
    let Some(folder) = folder(cron, job_id) else { return Ok(()) };
    match fs::remove_dir_all(&folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.at(&folder),
    }
}
