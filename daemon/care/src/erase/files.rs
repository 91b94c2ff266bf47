//! The secret in files. Those that hold copies of sessions and of cron's work are masked. The others of a
//! home are Hermes's or the user's, and are only named.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use base::{At, Error, Reason, Result, files};
use format::header;
use format::secret::{Secret, database};
use layout::{DAEMON_DIR, DEFAULT_PROFILE};
use store::profiles::Profile;

use super::stores::describe;
use super::{Erasure, Kind};
use crate::backup::home_files::{self, Packer};
use crate::backup::{BackupTask, dbfile, stream};

/// Below a home. `cron/jobs.json` itself is changed through its scheduler.
const MASKED: [&str; 5] =
    ["sessions/", "cron/output/", "cron/admissions/", "cron/.hermesd-results", "cron/jobs.json"];

/// Folders of programs, which are large and hold nothing that was said.
const NOT_SEARCHED: [&str; 7] =
    ["hermes-agent", "node_modules", "site-packages", "venv", ".venv", ".git", "__pycache__"];

/// The regular files and the links below a folder, in order, and the folders that cannot be read. It follows no link.
fn walk(folder: &Path, enter: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let (mut folders, mut found) = (vec![folder.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        let Ok(entries) = fs::read_dir(&folder) else {
            found.extend(folder.exists().then_some(folder));
            continue;
        };
        for entry in entries.flatten() {
            match entry.file_type() {
                Ok(kind) if kind.is_dir() && enter(&entry.path()) => folders.push(entry.path()),
                Ok(kind) if kind.is_file() || kind.is_symlink() => found.push(entry.path()),
                _ => {}
            }
        }
    }
    found.sort();
    found
}

fn is_masked(home: &Path, path: &Path) -> bool {
    let below = format!("{}/", path.strip_prefix(home).unwrap_or(path).display());
    MASKED.iter().any(|start| below.starts_with(start))
}

/// People move files and folders of a home elsewhere, and leave a link. A link to a folder is followed if it is
/// directly in the home, or leads to what is masked.
fn walk_home(home: &Path, enter: &dyn Fn(&Path) -> bool) -> Vec<PathBuf> {
    let (mut folders, mut seen, mut found) = (vec![home.to_owned()], HashSet::new(), Vec::new());
    while let Some(folder) = folders.pop() {
        if !seen.insert(folder.canonicalize().unwrap_or_default()) {
            continue;
        }
        for path in walk(&folder, enter) {
            if !path.is_symlink() || path.is_file() {
                found.push(path);
            } else if path.is_dir()
                && enter(&path)
                && (path.parent() == Some(home) || is_masked(home, &path))
            {
                folders.push(path);
            }
        }
    }
    found
}

fn is_database(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(32).read_to_end(&mut start)).at(path)?;
    Ok(start.starts_with(header::MAGIC))
}

/// Where in it the secret is, for a file that nobody else is using. For a database, a trace is enough.
pub fn search_copy(path: &Path, secret: &Secret, task: &BackupTask) -> Result<Option<String>> {
    if !is_database(path)? {
        return Ok(secret.is_in_file(path)?.then(String::new));
    }
    let found = database::find(&dbfile::open(path, task)?, secret)?;
    Ok(match found.is_empty() {
        true => secret.has_trace_in_file(path)?.then(|| "traces of deleted text".to_owned()),
        false => Some(describe(&found)),
    })
}

/// Masks the secret in such a file, and fails unless it is gone then.
pub fn mask_copy(path: &Path, secret: &Secret, task: &BackupTask) -> Result<()> {
    let mut is_left = false;
    if is_database(path)? {
        task.need_room(path, 2 * files::size(path))?;
        let conn = dbfile::open(path, task)?;
        conn.execute_batch(
            "PRAGMA journal_mode = DELETE; PRAGMA foreign_keys = OFF; PRAGMA secure_delete = ON",
        )?;
        let (transaction, found) = (conn.unchecked_transaction()?, database::find(&conn, secret)?);
        database::check_is_content(&conn, secret, &found)?;
        database::mask(&conn, secret, &found)?;
        database::clean_indexes(&conn, secret)?;
        transaction.commit()?;
        conn.execute_batch("VACUUM")?;
        is_left = !database::find(&conn, secret)?.is_empty();
    } else {
        let (bytes, before) = (fs::read(path).at(path)?, path.metadata().at(path)?);
        if let Some(masked) = masked_text(&bytes, secret) {
            files::replace(path, &masked)?;
            let file = File::open(path).at(path)?;
            file.set_permissions(before.permissions())
                .and_then(|()| file.set_modified(before.modified()?))
                .at(path)?;
        }
    }
    if is_left || secret.is_in_file(path)? { Err(in_binary_data()) } else { Ok(()) }
}

/// The same for the tar file that holds a backup's plain files.
pub fn mask_home_files(tar: &Path, secret: &Secret, task: &BackupTask) -> Result<()> {
    let masked = files::sidecar(tar, ".masked");
    let mut packer = Packer::new(&masked);
    home_files::for_each(tar, |mut file| {
        file.bytes = masked_text(&file.bytes, secret).unwrap_or(file.bytes);
        packer.add(&file, task)
    })?;
    if !packer.finish()? || secret.is_in_file(&masked)? {
        return Err(in_binary_data());
    }
    stream::rename(&masked, tar)
}

/// A mask has another length, which binary data would not survive.
fn masked_text(bytes: &[u8], secret: &Secret) -> Option<Vec<u8>> {
    secret.mask(bytes).filter(|_| !bytes.contains(&0))
}

fn in_binary_data() -> Error {
    Error::new(Reason::Conflict, "it is in binary data, which cannot be masked")
        .remedy("Delete that file.")
}

impl Erasure<'_> {
    fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(self.recovery.services.root.path()).unwrap_or(path).display().to_string()
    }

    pub(super) fn mask_files(&mut self, profile: &Profile) -> Result<()> {
        let (secret, task, root) = (self.secret, self.task, &self.recovery.services.root);
        // Closing one of these would drop the daemon's locks on it.
        let stores = self.recovery.profiles.stores();
        let live: Vec<_> = stores
            .iter()
            .flat_map(|it| ["", "-wal", "-shm", "-journal"].map(|end| it.sidecar(end)))
            .collect();
        let is_searched = |folder: &Path| {
            *folder != root.profiles_dir()
                && *folder != profile.home.join(DAEMON_DIR)
                && !NOT_SEARCHED.iter().any(|name| folder.ends_with(name))
        };
        let mut paths = walk_home(&profile.home, &is_searched);
        if profile.name == DEFAULT_PROFILE {
            paths.extend(walk(&root.daemon_dir(), &|_| false));
        }
        let jobs = profile.home.join("cron/jobs.json");
        paths.retain(|path| !live.contains(&path.canonicalize().unwrap_or_default()));
        for (done, path) in paths.iter().enumerate() {
            task.step("Searching the home's files", done as u64, paths.len() as u64)?;
            let name = self.name_of(path);
            if !is_masked(&profile.home, path) {
                if secret.is_in_file(path).unwrap_or(false) {
                    let place = self.place(Kind::File, &name, "");
                    self.report.out_of_reach.push(place);
                }
                continue;
            }
            if self.attempt(Kind::File, &name, secret.is_in_file(path))? != Some(true) {
                continue;
            }
            self.found(Kind::File, &name, "");
            if !self.request.dry_run {
                let outcome = if *path == jobs {
                    self.mask_jobs(&jobs)
                } else {
                    path.canonicalize().at(path).and_then(|file| mask_copy(&file, secret, task))
                };
                self.attempt(Kind::File, &name, outcome)?;
            }
        }
        Ok(())
    }

    fn mask_jobs(&self, path: &Path) -> Result<()> {
        self.recovery.cron.scheduler(self.profile)?.mask(self.secret)?;
        if self.secret.is_in_file(path)? {
            return Err(Error::new(Reason::Conflict, "it is outside the text of any job")
                .remedy("Edit the file."));
        }
        Ok(())
    }

    /// What the daemon has saved of damaged, removed or replaced files. Returns the files that could not be masked.
    pub(super) fn mask_rescued(&mut self) -> Result<Vec<(PathBuf, String)>> {
        let (secret, task, area) = (self.secret, self.task, &self.lock.area);
        let own = self.recovery.services.root.daemon_dir();
        let is_of_profile = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.strip_prefix("profiles+")
                .and_then(|rest| rest.split('+').next())
                .unwrap_or(DEFAULT_PROFILE)
                == self.profile
        };
        let mut rescued = walk(&own.join("rescued"), &|_| true);
        rescued.retain(is_of_profile);
        rescued.extend(walk(&area.replaced(self.profile), &|_| true));
        let mut stuck = Vec::new();
        for path in rescued {
            let name = self.name_of(&path);
            let outcome = search_copy(&path, secret, task).and_then(|detail| {
                let Some(detail) = detail else { return Ok(()) };
                self.found(Kind::File, &name, &detail);
                if self.request.dry_run { Ok(()) } else { mask_copy(&path, secret, task) }
            });
            match outcome {
                Err(error) if error.reason == Reason::Cancelled => return Err(error),
                Err(error) if secret.has_trace_in_file(&path).unwrap_or(true) => {
                    stuck.push((path, error.message))
                }
                _ => {}
            }
        }
        // These are evidence for a later repair, and SQLite must not touch them.
        for path in walk(&area.damaged(self.profile), &|_| true) {
            task.step("Searching the copies of damaged stores", 0, 0)?;
            if secret.has_trace_in_file(&path).unwrap_or(true) {
                stuck.push((path, "it is in a copy of a damaged store".to_owned()));
            }
        }
        // Copies of the daemon's folder have archives, in which no search of bytes finds anything.
        let strays = walk(&own.join("strays"), &|_| true)
            .into_iter()
            .filter(|_| self.profile == DEFAULT_PROFILE);
        for path in
            strays.filter(|it| it.to_string_lossy().contains(".tar.zst") || it.ends_with("log.db"))
        {
            stuck.push((path, "it came with a clone of a profile, and is not searched".to_owned()));
        }
        let pending = area.pending().join(self.profile);
        if pending.exists() {
            let why = "a restore is unfinished. Run `hermesctl sessions repair`, and erase again.";
            self.left(Kind::File, &self.name_of(&pending), why);
        }
        Ok(stuck)
    }

    /// Deletes such a file if that was asked for, and otherwise reports it.
    pub(super) fn give_up_on_file(
        &mut self,
        path: &Path,
        why: &str,
        may_delete: bool,
    ) -> Result<()> {
        let name = self.name_of(path);
        if !may_delete {
            self.left(Kind::File, &name, &format!("{why}. Pass --delete-unreadable to delete it."));
        } else if self.attempt(Kind::File, &name, files::remove(path))?.is_some() {
            let place = self.place(Kind::File, &name, why);
            self.report.deleted.push(place);
        }
        Ok(())
    }
}
