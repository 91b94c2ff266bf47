//! The folder `<root>/hermesd/rescued`, where the daemon puts what it saved from removed files,
//! and the values that doctor replaced.
//! Nothing there is ever deleted by the daemon.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use base::{Result, files};
use rusqlite::OpenFlags;
use rusqlite::backup::Backup;

use crate::Store;
use crate::live::Live;
use crate::opener::open_plain;

impl Store {
    pub(super) fn rescue_folder(&self) -> PathBuf {
        self.services.root.daemon_dir().join("rescued")
    }

    /// A whole database, read through the connection that still has the old files open.
    pub(super) fn save_database(&self, live: &Live) -> Result<PathBuf> {
        let target = self.rescue_path("")?;
        let staged = files::stage(&target)?;
        let mut copy = open_plain(staged.path(), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        Backup::new(&live.anchor.lock(), &mut copy)?.run_to_completion(
            i32::MAX,
            Duration::ZERO,
            None,
        )?;
        copy.execute_batch("PRAGMA journal_mode = DELETE")?;
        drop(copy);
        files::commit(staged, &target)?;
        Ok(target)
    }

    pub(super) fn save_wal(&self, wal: &File) -> Result<()> {
        files::copy(wal, &self.rescue_path("-wal")?)
    }

    /// Clears the WAL's name, keeping a copy of anything that it holds.
    pub(super) fn set_wal_aside(&self) -> Result<()> {
        let wal = self.sidecar("-wal");
        if files::size(&wal) > 0 {
            self.save_wal(&File::open(&wal)?)?;
        }
        files::remove(&wal)
    }

    /// The store must be closed.
    pub(super) fn set_sidecars_aside(&self) -> Result<()> {
        self.set_wal_aside()?;
        files::remove(&self.sidecar("-shm"))
    }

    /// A new name there for something of this store's.
    pub fn rescue_path(&self, suffix: &str) -> Result<PathBuf> {
        let folder = self
            .rescue_folder()
            .join(jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string());
        files::create_dirs(&folder)?;
        Ok(folder.join(self.flat_name() + suffix))
    }
}
