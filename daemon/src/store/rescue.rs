//! What the daemon does when files are removed or replaced under it: it saves what it still holds
//! through its descriptors, then carries on or says what to do.

use std::{
    fs::{self, File},
    io::{self, Seek},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use rusqlite::{OpenFlags, backup::Backup};

use super::{
    Checkpoint, Store, Wait, Who,
    conn::open_plain,
    gate::Turn,
    lifecycle::Phase,
    live::Live,
    stamp::{self, Stamp, Tampering},
};
use crate::{Error, Reason, Result, files, findings::Severity};

/// Long enough for `rm -r` or `mv` of a whole profile to show itself as that.
const SETTLE: Duration = Duration::from_millis(300);

const SIDECAR_REMOVED: &str = "wal_removed";

impl Store {
    pub(super) fn check_files(&self) {
        if !self.is_worth_reopening()
            && self.live_now().is_none_or(|live| live.tampering().is_none())
        {
            return;
        }
        // Asked again under the write slot, where no commit and no closing can be under way.
        let Ok(turn) = self.exclusive(&Who::daemon("checking the files"), &Wait::default()) else {
            return;
        };
        if self.is_worth_reopening() {
            self.enter(Phase::Offline);
            return self.open();
        }
        let Some(live) = self.live_now() else { return };
        let Some(tampering) = live.tampering() else { return };
        tracing::warn!(store = self.name, ?tampering, "the files changed under the daemon");

        // First of all, get the WAL's commits into the main file, wherever that now is.
        let flushed = tampering != Tampering::Overwritten
            && self.damage().is_none()
            && live.checkpoint(Checkpoint::Truncate).is_ok_and(|done| done.complete());
        thread::sleep(SETTLE);
        if !self.home.exists() {
            drop(live);
            self.retire(&turn);
            return self.give_up(
                Error::new(Reason::ProfileNotFound, "the profile's folder is gone"),
                false,
            );
        }
        match live.tampering().unwrap_or(tampering) {
            Tampering::SidecarDisplaced if flushed => self.renew_sidecars(live, &turn),
            Tampering::Overwritten => {
                self.stand_down(live, &turn, "another program wrote into the file", None)
            }
            tampering => {
                let what = match tampering {
                    Tampering::Displaced => "the file was deleted or replaced",
                    _ => "its -wal or -shm file was deleted or replaced",
                };
                let copy = self
                    .save_copy(&live)
                    .inspect_err(|error| tracing::error!(%error, "cannot save a copy"));
                self.stand_down(live, &turn, what, copy.ok());
            }
        }
    }

    /// A failed opening raises file events of its own, so an event alone is no reason to try again.
    fn is_worth_reopening(&self) -> bool {
        let Phase::Unusable { retry: Some(found), .. } = *self.phase.lock() else { return false };
        Stamp::at(&self.path).is_some_and(|now| Some(now) != found)
    }

    /// Every commit is in the main file, so whatever now has the side files' names is not ours.
    fn renew_sidecars(&self, live: Arc<Live>, turn: &Turn) {
        drop(live);
        self.retire(turn);
        match self.set_sidecars_aside() {
            Ok(()) => self.open(),
            Err(error) => return self.give_up(error, false),
        }
        let message = "its -wal or -shm file was deleted or replaced; every write was saved, and it has new ones";
        let remedy = "Find what removed it and stop that; restart Hermes processes that were running. \
                      This finding goes when the daemon restarts.";
        self.env
            .findings
            .raise(self.finding(SIDECAR_REMOVED, Severity::Warning, message).remedy(remedy));
    }

    /// Stops serving the store, and makes sure that its WAL is never replayed on another file.
    fn stand_down(&self, live: Arc<Live>, turn: &Turn, what: &str, copy: Option<PathBuf>) {
        let hermesctl = self.hermesctl();
        let remedy = match &copy {
            Some(copy) => format!(
                "Everything that it held is saved: `{hermesctl} backup restore {}` puts that back. \
                 To use the file that is there now instead, run `{hermesctl} sessions repair`.",
                copy.display()
            ),
            None => format!(
                "To check and use the file as it is now, run `{hermesctl} sessions repair`. \
                 To go back, run `{hermesctl} backup restore`."
            ),
        };
        let cause = Error::new(Reason::StoreDamaged, what).remedy(remedy);
        *self.damage.lock() = Some(cause.clone());
        if let Some((wal, path)) = &live.syncer.wal
            && copy.is_none()
            && !stamp::is_at(wal, path)
            && let Err(error) = self.save_bytes(wal, "-wal")
        {
            tracing::error!(%error, "cannot save the WAL");
        }
        drop(live);
        self.retire(turn);
        if let Err(error) = self.set_sidecars_aside() {
            tracing::error!(%error, "cannot move the old WAL away");
        }
        *self.damage.lock() = None;
        self.give_up(cause, false);
    }

    /// A whole database, read through the connection that still has the old files open.
    fn save_copy(&self, live: &Live) -> Result<PathBuf> {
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

    fn save_bytes(&self, mut source: &File, suffix: &str) -> Result<()> {
        let target = self.rescue_path(suffix)?;
        let mut staged = files::stage(&target)?;
        source.rewind()?;
        io::copy(&mut source, &mut staged)?;
        files::commit(staged, &target)
    }

    fn set_sidecars_aside(&self) -> Result<()> {
        let (wal, shm) = (self.sidecar("-wal"), self.sidecar("-shm"));
        if files::size(&wal) > 0 {
            self.save_bytes(&File::open(&wal)?, "-wal")?;
        }
        [wal, shm].iter().try_for_each(|path| remove(path))
    }

    fn rescue_path(&self, suffix: &str) -> Result<PathBuf> {
        let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ").to_string();
        let folder = self.env.root.daemon_dir().join("rescued").join(time);
        files::create_dirs(&folder)?;
        Ok(folder.join(self.flat_name() + suffix))
    }
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
