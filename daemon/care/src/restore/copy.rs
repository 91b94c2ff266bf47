//! Step 2: copies what is about to be replaced, so that a restore can be undone.
//!
//! A sound file goes into the journal, and from there into a `pre-restore` backup. A damaged database
//! goes into `_damaged/`, named for its content, so that the same bytes are kept once.

use std::path::{Path, PathBuf};

use base::{Error, Reason, Result, files};
use format::integrity::Depth;
use rusqlite::Connection;
use sha2::{Digest, Sha256};
use store::Store;

use super::journal::Journal;
use crate::backup::area::AreaLock;
use crate::backup::examine::{self, Health};
use crate::backup::{BackupTask, Part, admissions, dbfile, stream};

/// Puts a verified copy of the database in the journal. The caller holds the write slot, so that
/// no acknowledged write can fall between the copy and what follows.
pub fn database(
    live: &Connection,
    part: &Part,
    journal: &Journal,
    task: &BackupTask,
) -> Result<()> {
    dbfile::snapshot(live, &journal.draft(), task)?;
    if let Health::Broken(problem) = examine::file(&journal.draft(), part, Depth::Tables, task)? {
        return Err(Error::new(Reason::StoreDamaged, problem.detail));
    }
    journal.keep(part)
}

pub fn jobs(home: &Path, journal: &Journal, task: &BackupTask) -> Result<()> {
    let live = home.join(Part::Jobs.path());
    if !live.exists() {
        return Ok(());
    }
    stream::copy(&live, &journal.draft(), "Restoring cron jobs", task)?;
    journal.keep(&Part::Jobs)
}

/// Only those files that the journal has a replacement for.
pub fn admissions(home: &Path, journal: &Journal, task: &BackupTask) -> Result<()> {
    let paths = admissions::list(&journal.new_files())?;
    for path in paths.iter().filter(|path| home.join(path).exists()) {
        stream::copy(&home.join(path), &journal.old_files().join(path), "Copying", task)?;
    }
    Ok(())
}

/// A new folder for the credentials that a restore replaces. They go into no backup that is not encrypted.
pub fn credentials_folder(lock: &AreaLock, profile: &str) -> PathBuf {
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
    lock.area.replaced(profile).join(time)
}

/// The suffixes and paths of a database's files that hold anything.
fn files_of(main: &Path) -> Vec<(&'static str, PathBuf)> {
    let all = dbfile::SUFFIXES.into_iter().map(|suffix| (suffix, files::sidecar(main, suffix)));
    all.filter(|(suffix, path)| files::size(path) > 0 || suffix.is_empty() && path.exists())
        .collect()
}

/// The checksum of a database with its WAL and journal.
pub fn fingerprint(main: &Path, task: &BackupTask) -> Result<String> {
    let mut hash = Sha256::new();
    for suffix in dbfile::SUFFIXES {
        let path = files::sidecar(main, suffix);
        if files::size(&path) > 0 {
            hash.update(suffix);
            hash.update(stream::sha256(&path, task)?);
        }
    }
    Ok(hex::encode(&hash.finalize()[..8]))
}

/// Makes sure that a verified copy of an offline store's files exists, and returns its folder.
/// None if there are no files.
pub fn damaged(lock: &AreaLock, store: &Store, task: &BackupTask) -> Result<Option<PathBuf>> {
    damaged_files(lock, &store.profile, &store.path, task)
}

/// The same for any database on which this process has no connection.
pub fn damaged_files(
    lock: &AreaLock,
    profile: &str,
    path: &Path,
    task: &BackupTask,
) -> Result<Option<PathBuf>> {
    let (real, name) = (layout::resolve(path)?, path.file_name().unwrap_or_default());
    let originals = files_of(&real);
    if originals.is_empty() {
        return Ok(None);
    }
    let wanted = fingerprint(&real, task)?;
    let folder = lock.area.damaged(profile).join(&wanted);
    let copy = folder.join(name);
    if copy.exists() && fingerprint(&copy, task)? == wanted {
        return Ok(Some(folder));
    }
    let draft = lock.scratch()?;
    let main = draft.path().join(name);
    for (suffix, path) in originals {
        stream::copy(
            &path,
            &files::sidecar(&main, suffix),
            "Keeping a copy of the damaged files",
            task,
        )?;
    }
    if fingerprint(&main, task)? != wanted {
        return Err(changed(&name.to_string_lossy(), "while it was being copied"));
    }
    stream::remove(&folder)?;
    stream::rename(draft.path(), &folder)?;
    files::sync_parent(files::parent(files::parent(&folder)))?;
    Ok(Some(folder))
}

/// The error for an offline database whose files something else has written.
pub fn changed(name: &str, when: &str) -> Error {
    Error::new(Reason::Conflict, format!("{name} changed {when}"))
        .remedy("Stop whatever writes to it; `hermesctl doctor` lists the holders.")
}
