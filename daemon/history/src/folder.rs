//! Where each profile's log is: `<root>/hermesd/history/PROFILE/`.
//!
//! The folder notes which profile folder it is for, by inode and birth time. So it follows a rename, and a
//! new profile of an old name never sees the old one's conversations.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use base::{At, Result, files, sys};
use layout::{DEFAULT_PROFILE, Root};
use store::profiles::folder_names;

pub const LOG: &str = "log.db";

/// The last log that was found damaged.
pub const DAMAGED_LOG: &str = "damaged.db";

/// Holds the identities of the profile's folder and of `profiles/`, a line each.
const HOME: &str = "home";

pub fn of(root: &Root, profile: &str) -> PathBuf {
    root.daemon_dir().join("history").join(profile)
}

/// Empty where the filesystem records no birth time: an inode alone is soon used again.
fn identity(folder: &Path) -> String {
    let born = sys::birth_time(folder).and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let both = born.zip(folder.metadata().ok());
    both.map_or_else(String::new, |(born, it)| format!("{:x}-{:x}", it.ino(), born.as_nanos()))
}

fn noted(folder: &Path) -> (String, String) {
    let text = fs::read_to_string(folder.join(HOME)).unwrap_or_default();
    let (home, parent) = text.split_once('\n').unwrap_or_default();
    (home.to_owned(), parent.to_owned())
}

/// Call it before a profile's log is opened. It removes that of an earlier profile of the name.
pub fn claim(root: &Root, profile: &str) -> Result<()> {
    let (folder, home) = (of(root, profile), root.home_of(profile));
    // A link can lead to a drive whose inodes change with each mount.
    if profile == DEFAULT_PROFILE || home.is_symlink() {
        return Ok(());
    }
    let (then, now) = (noted(&folder), (identity(&home), identity(&root.profiles_dir())));
    if then == now {
        return Ok(());
    }
    // In a copy of the whole root, `profiles/` is another folder too.
    if then.1 == now.1 && !then.0.is_empty() && !now.0.is_empty() {
        remove(&folder)?;
    }
    files::create_dir(files::parent(&folder))?;
    files::create_dir(&folder)?;
    files::replace(&folder.join(HOME), format!("{}\n{}", now.0, now.1).as_bytes())
}

/// For a profile whose folder has gone, and whose log is closed.
pub fn follow_or_remove(root: &Root, profile: &str) -> Result<()> {
    let folder = of(root, profile);
    let (home, _) = noted(&folder);
    let mut names = folder_names(root).into_iter();
    match names.find(|name| !home.is_empty() && identity(&root.home_of(name)) == home) {
        Some(name) if !of(root, &name).exists() => fs::rename(&folder, of(root, &name)).at(&folder),
        _ => remove(&folder),
    }
}

/// The folder stays if sync has its link there.
pub fn remove_log(folder: &Path) -> Result<()> {
    for name in [LOG, DAMAGED_LOG] {
        for suffix in ["-wal", "-journal", ""] {
            files::remove(&files::sidecar(&folder.join(name), suffix))?;
        }
    }
    _ = fs::remove_dir(folder);
    Ok(())
}

fn remove(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error).at(folder),
        _ => Ok(()),
    }
}

/// Makes way for a new log. The damaged one must be closed.
pub fn set_aside(folder: &Path) -> Result<()> {
    let log = folder.join(LOG);
    for suffix in ["-wal", "-journal"] {
        files::remove(&files::sidecar(&log, suffix))?;
    }
    fs::rename(&log, folder.join(DAMAGED_LOG)).at(&log)
}
