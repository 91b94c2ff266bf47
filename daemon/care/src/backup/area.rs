//! `<root>/hermesd/backups/`: the local backups, scratch space, and the lock on both.
//!
//! `hermes backup` skips folders named `backups`, so nothing here ends up inside its zips.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base::{At, Error, Reason, Result, files};
use layout::Root;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::settings::Address;
use super::{BackupTask, stream};

const MAX_WAIT: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_millis(50);

/// The names of its own folders start with a character that no profile's name can.
#[derive(Clone)]
pub struct Area {
    pub(super) root: Root,
    path: PathBuf,
}

/// The right to change the area. `hermesd --backup` may run beside a daemon, so it is a file lock.
pub struct AreaLock {
    pub area: Area,
    _file: File,
}

/// What is remembered between runs.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// Names this installation in the backups it takes.
    pub origin: String,
    /// Where the area was when `origin` was last used.
    pub place: String,
    /// By profile, what the configured bucket held when it was last used.
    pub buckets: BTreeMap<String, Summary>,
    /// By database, why the last repair failed.
    #[serde(rename = "verdicts")]
    pub failed_repairs: BTreeMap<String, FailedRepair>,
    /// By profile, what was wrong with its last backup.
    pub faults: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub target: String,
    pub profile_id: String,
    /// The id and time of the newest backup.
    pub latest: Option<(String, f64)>,
    pub count: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FailedRepair {
    pub profile: String,
    pub why: String,
    /// The folder with a copy of the damaged files.
    pub kept: PathBuf,
}

impl Area {
    pub fn of(root: &Root) -> Self {
        Self { root: root.clone(), path: root.daemon_dir().join("backups") }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn address(&self) -> Address {
        Address::Folder(self.path.clone())
    }

    /// Holds one folder for each profile whose files are being replaced.
    pub fn pending(&self) -> PathBuf {
        self.path.join(".pending")
    }

    pub fn damaged(&self, profile: &str) -> PathBuf {
        self.path.join("_damaged").join(profile)
    }

    /// Holds the credentials that restores have replaced.
    pub fn replaced(&self, profile: &str) -> PathBuf {
        self.path.join("_replaced").join(profile)
    }

    fn scratch(&self) -> PathBuf {
        self.path.join(".scratch")
    }

    fn memory_file(&self) -> PathBuf {
        self.path.join(".memory.json")
    }

    /// If the file is lost, older backups count as another installation's.
    pub fn memory(&self) -> Memory {
        let mut memory = self.read_memory();
        let original = Self { path: memory.place.clone().into(), ..self.clone() };
        let identity = |area: &Self| area.path.metadata().ok().map(|it| (it.dev(), it.ino()));
        // A copy of a home is an installation of its own, as long as the original is there too.
        if identity(&original).is_some_and(|it| Some(it) != identity(self))
            && original.read_memory().origin == memory.origin
        {
            (memory.origin, memory.buckets) = Default::default();
        }
        memory
    }

    fn read_memory(&self) -> Memory {
        fs::read(self.memory_file())
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or_default()
    }

    /// Whether a backup, restore or repair was cut short. Scratch files may instead be those of `hermesd --backup`, at work.
    pub fn has_leftovers(&self) -> bool {
        let is_idle = || File::open(&self.path).is_ok_and(|lock| lock.try_lock().is_ok());
        !folders_in(&self.pending()).is_empty()
            || !folders_in(&self.scratch()).is_empty() && is_idle()
    }

    /// Waits for whoever has the lock, then clears the scratch space that a crash may have left.
    pub fn lock(&self, task: &BackupTask) -> Result<AreaLock> {
        files::create_dirs(&self.path)?;
        let lock = File::open(&self.path).at(&self.path)?;
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    task.step("Waiting for another backup, restore or repair", 0, 0)?;
                    std::thread::sleep(RETRY);
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(Error::new(
                        Reason::Busy,
                        "another backup, restore or repair has run for an hour",
                    ));
                }
                Err(TryLockError::Error(error)) => return Err(error).at(&self.path),
            }
        }
        folders_in(&self.scratch()).iter().try_for_each(|left| stream::remove(left))?;
        Ok(AreaLock { area: self.clone(), _file: lock })
    }
}

impl AreaLock {
    /// A new folder, removed on drop.
    pub fn scratch(&self) -> Result<TempDir> {
        let scratch = self.area.scratch();
        files::create_dirs(&scratch)?;
        tempfile::tempdir_in(&scratch).at(&scratch)
    }

    /// Changes what is remembered. Nothing is written if nothing changed.
    pub fn remember<T>(&self, change: impl FnOnce(&mut Memory) -> T) -> Result<T> {
        let mut memory = self.area.memory();
        let before = serde_json::to_vec_pretty(&memory)?;
        let result = change(&mut memory);
        let after = serde_json::to_vec_pretty(&memory)?;
        if after != before {
            files::replace(&self.area.memory_file(), &after)?;
        }
        Ok(result)
    }

    pub fn origin(&self) -> Result<String> {
        self.remember(|memory| {
            if memory.origin.is_empty() {
                memory.origin = uuid::Uuid::new_v4().simple().to_string();
            }
            memory.place = self.area.path.display().to_string();
            memory.origin.clone()
        })
    }
}

/// The folders in a folder that may not exist.
fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}
