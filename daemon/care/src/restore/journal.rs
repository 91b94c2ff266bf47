//! The record on disk of a restore or repair that is replacing a profile's files.
//!
//! `.pending/<profile>/` holds `plan.json`, the files to put in under `new/`, and verified copies of
//! the files taken out under `old/`. Whatever it holds after a crash is enough to finish or undo.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use base::{At, Result, files};
use serde::{Deserialize, Serialize};

use crate::backup::area::AreaLock;
use crate::backup::manifest::Kind;
use crate::backup::owner::Owner;
use crate::backup::part::Part;
use crate::backup::target::Target;
use crate::backup::{BackupTask, admissions, contents, create, stream};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// Such as "restoring 20261225-031500-9f3a".
    pub purpose: String,
    pub to_do: Vec<Part>,
    /// Whether any file has been replaced.
    pub begun: bool,
    /// How the first of `to_do` is being replaced, if that has started.
    pub under_way: Option<Step>,
    /// How many times a start has tried to finish it.
    pub resumed: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Step {
    /// The schema cookie that the database has once it is replaced.
    pub cookie: i32,
    /// Byte for byte rather than in a transaction, so a crash can leave it torn.
    pub in_place: bool,
}

pub struct Journal {
    folder: PathBuf,
    profile: String,
    pub plan: Plan,
}

impl Journal {
    /// Takes over `new`, a folder of files to put in. An earlier journal must have been closed.
    pub fn begin(
        lock: &AreaLock,
        profile: &str,
        purpose: String,
        new: Option<&Path>,
    ) -> Result<Self> {
        let to_do = new.map(contents::parts_in).unwrap_or_default();
        let folder = lock.area.pending().join(profile);
        let journal = Self {
            folder,
            profile: profile.to_owned(),
            plan: Plan { purpose, to_do, ..Plan::default() },
        };
        files::create_dirs(&journal.folder)?;
        if let Some(new) = new {
            journal.plan.to_do.iter().try_for_each(|part| sync_below(new, part))?;
            admissions::list(new)?.iter().try_for_each(|path| stream::sync(&new.join(path)))?;
            stream::rename(new, &journal.folder.join("new"))?;
        }
        files::sync_parent(&lock.area.pending())?;
        files::sync_parent(&journal.folder)?;
        journal.save()?;
        Ok(journal)
    }

    /// One without a plan was cut short before it did anything, or while it was being removed.
    pub fn find(lock: &AreaLock, profile: &str) -> Result<Option<Self>> {
        let folder = lock.area.pending().join(profile);
        if !folder.exists() {
            return Ok(None);
        }
        let path = folder.join("plan.json");
        let plan = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Plan::default(),
            read => serde_json::from_slice(&read.at(&path)?).unwrap_or_default(),
        };
        Ok(Some(Self { folder, profile: profile.to_owned(), plan }))
    }

    fn save(&self) -> Result<()> {
        files::replace(&self.folder.join("plan.json"), &serde_json::to_vec_pretty(&self.plan)?)
    }

    pub fn update(&mut self, change: impl FnOnce(&mut Plan)) -> Result<()> {
        change(&mut self.plan);
        self.save()
    }

    /// Records that the first file of the plan has been replaced.
    pub fn advance(&mut self) -> Result<()> {
        self.update(|plan| {
            plan.to_do.drain(..plan.to_do.len().min(1));
            (plan.begun, plan.under_way) = (true, None);
        })
    }

    pub fn new_files(&self) -> PathBuf {
        self.folder.join("new")
    }

    pub fn old_files(&self) -> PathBuf {
        self.folder.join("old")
    }

    pub fn new_file(&self, part: &Part) -> PathBuf {
        self.new_files().join(part.path())
    }

    /// Where to put a copy of a file before it is verified and passed to [`Journal::keep`].
    pub fn draft(&self) -> PathBuf {
        self.folder.join("draft")
    }

    pub fn keep(&self, part: &Part) -> Result<()> {
        stream::sync(&self.draft())?;
        stream::rename(&self.draft(), &self.old_files().join(part.path()))?;
        sync_below(&self.old_files(), part)?;
        files::sync_parent(&self.old_files())
    }

    /// Turns the files taken out so far into a `pre-restore` backup, and returns its id.
    /// That is always local and plain, so that undoing a restore needs no network and no key.
    pub fn pack_old(&self, lock: &AreaLock, task: &BackupTask) -> Result<Option<String>> {
        let old = self.old_files();
        let label = format!("before {}", self.plan.purpose);
        let mut manifest =
            Owner::named(lock, &self.profile)?.new_manifest(Kind::PreRestore, &label);
        contents::describe(&old, &mut manifest, task)?;
        if manifest.files.is_empty() {
            return Ok(None);
        }
        let target = Target::open(&lock.area.address(), &self.profile, &task.settings)?;
        let stored = create::store(manifest, &old, &target, &[], String::new(), task)?;
        stream::remove(&old)?;
        Ok(Some(stored.id))
    }

    /// Removes a journal that has changed nothing, so that its copies are of files still in place.
    pub fn discard(self) -> Result<()> {
        stream::remove(&self.folder.join("plan.json"))?;
        stream::remove(&self.folder)
    }

    /// Gives up whatever is left to do, keeps the old files, and removes the journal.
    pub fn close(mut self, lock: &AreaLock, task: &BackupTask) -> Result<Option<String>> {
        self.update(|plan| (plan.to_do, plan.under_way) = (Vec::new(), None))?;
        stream::remove(&self.new_files())?;
        stream::remove(&self.draft())?;
        let kept = self.pack_old(lock, task)?;
        stream::remove(&self.folder)?;
        files::sync_parent(&self.folder)?;
        Ok(kept)
    }
}

/// Makes a part durable, and the folders between it and `folder`.
fn sync_below(folder: &Path, part: &Part) -> Result<()> {
    let path = folder.join(part.path());
    path.ancestors().take_while(|it| *it != folder).try_for_each(stream::sync)
}
