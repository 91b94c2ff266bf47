//! Finds files that belong to another user and that this one cannot write. Running Hermes once with
//! `sudo` leaves such files in the home, and Hermes then fails wherever it needs them.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use layout::text::shell_word;
use rustix::fs::{Access, access};
use rustix::io::Errno;
use rustix::process::geteuid;

use crate::findings::{Finding, Severity};

pub const UNWRITABLE: &str = "files_unwritable";

/// A search ends after this many entries.
const MOST_EXAMINED: usize = 50_000;
const MOST_NAMED: usize = 10;

/// Searches `folder` to `depth` levels, but for its entries named in `skipped`. Follows no link.
pub fn finding(profile: &str, folder: &Path, depth: usize, skipped: &[&str]) -> Option<Finding> {
    let (mut queue, mut found) = (VecDeque::from([(folder.to_owned(), 0)]), Vec::new());
    for _ in 0..MOST_EXAMINED {
        let Some((path, level)) = queue.pop_front() else { break };
        let Ok(file) = path.symlink_metadata() else { continue };
        if file.uid() != geteuid().as_raw()
            && !file.is_symlink()
            && access(&path, Access::WRITE_OK) == Err(Errno::ACCESS)
        {
            found.push(path);
        } else if level == 0 || file.is_dir() && level < depth {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten().take(MOST_EXAMINED);
            let wanted = entries
                .filter(|it| level > 0 || !skipped.iter().any(|name| it.file_name() == *name));
            queue.extend(wanted.map(|entry| (entry.path(), level + 1)));
        }
    }
    found.sort();
    let mut names: Vec<_> = found.iter().take(MOST_NAMED).map(shell_word).collect();
    if let more @ 1.. = found.len() - names.len() {
        names.push(format!("and {more} more"));
    }
    // The entries of `folder` that hold them, so that one short command covers many files.
    let top = |path: &PathBuf| path.iter().take(folder.iter().count() + 1).collect::<PathBuf>();
    let tops: BTreeSet<_> = found.iter().map(top).map(shell_word).collect();
    let tops = tops.into_iter().reduce(|all, next| format!("{all} {next}"))?;
    let message =
        format!("these belong to another user, and Hermes cannot write them: {}", names.join(", "));
    let remedy = format!("Run `sudo chown -R {} {tops}`.", geteuid().as_raw());
    Some(
        Finding::new(UNWRITABLE, Severity::Warning, message)
            .subject(profile)
            .profile(profile)
            .remedy(remedy),
    )
}
