//! What every step of a backup, restore or repair needs.

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use base::{Error, Reason, Result, Task, files};

use super::settings::Settings;

/// A task, with the `[backup]` settings as they were when it began.
pub struct BackupTask<'a> {
    pub settings: Arc<Settings>,
    task: Task<'a>,
}

impl<'a> Deref for BackupTask<'a> {
    type Target = Task<'a>;

    fn deref(&self) -> &Task<'a> {
        &self.task
    }
}

impl<'a> BackupTask<'a> {
    /// Its point of no return is its own, not that of `task`.
    pub fn new(settings: &Arc<Settings>, task: &Task<'a>) -> Self {
        Self { settings: Arc::clone(settings), task: task.part() }
    }

    /// Fails unless `bytes` more can be written at `path` and still leave room for everyone else.
    pub fn need_room(&self, path: &Path, bytes: u64) -> Result<()> {
        const MB: u64 = 1 << 20;
        let existing = path.ancestors().find(|path| path.exists()).unwrap_or(path);
        let (free, size) = files::free_and_total_space(existing)?;
        // Some network filesystems report no size at all.
        let reserve = self.settings.min_free_mb.saturating_mul(MB).min(size / 10);
        if size == 0 || free >= bytes.saturating_add(reserve) {
            return Ok(());
        }
        let message = format!(
            "not enough disk space: {} MB is free at {}, and this needs {} MB and leaves {} MB spare",
            free / MB,
            files::parent(existing).display(),
            bytes.div_ceil(MB),
            reserve.div_ceil(MB),
        );
        Err(Error::new(Reason::DiskFull, message)
            .remedy("Free some space, or lower backup.min_free_mb in hermesd/config.toml."))
    }
}
