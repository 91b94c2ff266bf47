//! What an auxiliary store does when its file is moved, deleted or replaced: it goes along with that, as Hermes
//! alone would. People archive a board by moving its folder, and start one afresh by deleting its file.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use base::findings::Severity;
use base::{Error, Result, files};

use crate::lifecycle::Exclusive;
use crate::live::Live;
use crate::{Checkpoint, Store, stamp};

const REPLACED: &str = "store_replaced";

impl Store {
    /// Whether it could not be opened, and its file has since been taken away.
    pub(super) fn is_abandoned(&self) -> bool {
        self.kind.is_auxiliary() && self.lifecycle.failure().is_some() && !self.path.exists()
    }

    /// Does now what the keeper is about to do, if the file is gone. Whoever has just deleted it expects a new one.
    pub(super) fn notice_removal(&self) {
        let is_displaced = |live: Arc<Live>| !stamp::is_at(&live.fence.main, &self.path);
        if self.is_abandoned()
            || self.kind.is_auxiliary() && self.live_now().is_some_and(is_displaced)
        {
            self.catch_up();
        }
    }
}

impl Exclusive<'_> {
    /// For a store whose path no longer leads to the file that it has open.
    pub(super) fn follow_file(&self, live: Arc<Live>) {
        // A file that was moved takes every commit with it.
        let is_whole = live.fence.main.metadata().is_ok_and(|file| file.nlink() > 0)
            && self.damage().is_none()
            && live.checkpoint(Checkpoint::Truncate).is_ok_and(|done| done.complete());
        self.await_quiet();
        if live.tampering().is_none() {
            return;
        }
        let logged = |error: &Error| tracing::error!(store = self.name, %error, "cannot save what the daemon holds");
        // Whoever removes the whole folder means the data to go.
        let saves = !is_whole && files::parent(&self.path).exists();
        let copy = saves.then(|| self.save_database(&live).inspect_err(logged).ok()).flatten();
        // SQLite would pair them with the next file of this name.
        let (wal, shm) = (live.opener.sidecar("-wal"), live.opener.sidecar("-shm"));
        let has_wal = live.syncer.wal.is_some() && live.syncer.wal_is_in_place();
        let has_shm = live.fence.shm.as_ref().is_some_and(|file| stamp::is_at(file, &shm));
        if is_whole || copy.is_some() {
            live.syncer.settle(self, Ok(()));
        } else if let Some((wal, _)) = live.syncer.wal.as_ref().filter(|_| saves) {
            _ = self.save_wal(wal).inspect_err(logged);
        }
        drop(live);
        _ = self.go_offline_untouched();
        let remove = |is_ours: bool, path: &PathBuf| match is_ours {
            true => files::remove(path),
            false => Ok(()),
        };
        self.start_over(remove(has_wal, &wal).and(remove(has_shm, &shm)));
        if let Some(copy) = copy {
            let remedy = format!(
                "If that was not meant, run `{} backup restore {} --only {}`.",
                self.hermesctl(),
                layout::text::shell_word(copy),
                self.id.name()
            );
            self.report_replaced(
                "the file was deleted or replaced, and what it held is saved",
                remedy,
            );
        }
    }

    /// For a store into whose file another sound database was copied, while its WAL was empty.
    pub(super) fn accept_overwriting(&self, live: Arc<Live>) {
        drop(live);
        _ = self.go_offline_untouched();
        self.start_over(self.set_sidecars_aside());
        let remedy = format!("If that was not meant, see `{} backup list`.", self.hermesctl());
        self.report_replaced(
            "another database was copied into the file, and is now in use",
            remedy,
        );
    }

    /// For a store that [is abandoned](Store::is_abandoned).
    pub(super) fn abandon(&self) {
        _ = self.go_offline_untouched();
        self.start_over(self.set_sidecars_aside());
    }

    /// Opens the file that has the name now. If there is none, the store ends, and the next client makes a new one.
    fn start_over(&self, cleared: Result<()>) {
        if !self.path.exists() {
            self.forget();
            return self.end();
        }
        match cleared {
            Ok(()) => self.open(None),
            Err(error) => self.give_up(error, false),
        }
    }

    fn report_replaced(&self, message: &str, remedy: String) {
        let finding = self.finding(REPLACED, Severity::Warning, message).remedy(remedy);
        self.services.findings.raise(finding.until_dismissed());
        // Its cause is over.
        self.services.findings.clear(REPLACED, &self.name);
    }
}
