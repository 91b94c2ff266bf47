//! What the daemon does when files are removed or replaced under it: it saves what it still holds
//! through its descriptors, then carries on or says what to do.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use base::findings::Severity;
use base::{Error, Reason, Result, files};
use rusqlite::{Connection, OpenFlags};

use crate::lifecycle::Exclusive;
use crate::live::Live;
use crate::opener::open_plain;
use crate::stamp::{self, Stamp, Tampering};
use crate::{Checkpoint, Store, Wait, Who};

/// Long enough for `rm -r` or `mv` of a whole profile to show itself as that.
const SETTLE: Duration = Duration::from_millis(300);

/// How many such pauses a copy onto the file is given to finish.
const SETTLE_ROUNDS: usize = 2000;

const SIDECAR_REMOVED: &str = "wal_removed";

impl Store {
    pub(super) fn check_files(&self) {
        if self.has_changed_since_failing()
            || self.is_abandoned()
            || self.live_now().is_some_and(|live| live.tampering().is_some())
        {
            self.catch_up();
        }
    }

    /// Returns once whatever has happened to the files has been dealt with.
    pub(super) fn catch_up(&self) {
        // Asked again under the write slot, where no commit and no closing can be under way.
        if let Ok(exclusive) = self.exclusive(&Who::daemon("checking the files"), &Wait::default())
        {
            exclusive.rescue();
        }
    }
}

impl Exclusive<'_> {
    fn rescue(&self) {
        if self.is_abandoned() {
            return self.abandon();
        }
        if self.has_changed_since_failing() {
            let contents_were_sound = self.lifecycle.failed_in_passing();
            _ = self.go_offline();
            self.await_quiet();
            return if contents_were_sound {
                self.open(self.recall_damage())
            } else {
                self.open_changed_file()
            };
        }
        let Some(live) = self.live_now() else { return };
        let Some(tampering) = live.tampering() else { return };
        if tampering == Tampering::Displaced && self.kind.is_auxiliary() {
            return self.follow_file(live);
        }

        // This comes before any waiting: until it is done, a crash would lose the unlinked WAL.
        let secured = tampering == Tampering::SidecarDisplaced && self.secure_wal(&live);
        if secured {
            live.syncer.settle(self, Ok(()));
        } else if !live.syncer.wal_is_in_place() {
            live.syncer.settle(self, Err(Error::new(Reason::Io, "the WAL was removed")));
        }
        tracing::warn!(store = self.name, ?tampering, "the files changed under the daemon");
        self.await_quiet();

        if !self.home.exists() {
            drop(live);
            _ = self.go_offline();
            return self.give_up(
                Error::new(Reason::ProfileNotFound, "the profile's folder is gone"),
                false,
            );
        }
        match live.tampering().unwrap_or(tampering) {
            Tampering::SidecarDisplaced if secured => self.renew_sidecars(live),
            Tampering::SidecarDisplaced => {
                self.stop_serving(live, "its -wal or -shm file was deleted or replaced", true)
            }
            Tampering::Displaced if self.kind.is_auxiliary() => self.follow_file(live),
            Tampering::Displaced => {
                self.stop_serving(live, "the file was deleted or replaced", true)
            }
            Tampering::Overwritten => self.judge_overwriting(live),
        }
    }

    pub(super) fn await_quiet(&self) {
        for _ in 0..SETTLE_ROUNDS {
            let before = Stamp::at(&self.path);
            thread::sleep(SETTLE);
            if Stamp::at(&self.path) == before || self.keeper.is_stopped() {
                return;
            }
        }
    }

    /// A sound file has come in place of a broken one. Nothing tells whether a WAL beside it was
    /// written for it, so that WAL is neither replayed nor dropped in silence.
    fn open_changed_file(&self) {
        if files::size(&self.sidecar("-wal")) == 0
            || !open_alone(&self.path).is_ok_and(|conn| is_sound(&conn))
        {
            return self.open(None);
        }
        let what = format!(
            "the file was replaced, and a WAL with later writes to the earlier one is now under {}",
            self.rescue_folder().display()
        );
        match self.set_sidecars_aside() {
            Ok(()) => self.open(Some(Error::new(Reason::StoreDamaged, what))),
            Err(error) => self.give_up(error, false),
        }
    }

    /// Gets every commit into files that have names: the main file, or, if a reader prevents that,
    /// a copy of the WAL in its old place. Whatever else has that name is not ours.
    fn secure_wal(&self, live: &Live) -> bool {
        let Some((wal, path)) = &live.syncer.wal else { return true };
        let flushed = self.damage().is_none()
            && live.checkpoint(Checkpoint::Truncate).is_ok_and(|done| done.complete());
        let secured = match live.syncer.wal_is_in_place() {
            true => layout::sync::data(wal).map_err(Error::from),
            false if flushed => self.set_wal_aside(),
            false => self.set_wal_aside().and_then(|()| files::copy(wal, path)),
        };
        secured.inspect_err(|error| tracing::error!(%error, "cannot put the WAL back")).is_ok()
    }

    fn renew_sidecars(&self, live: Arc<Live>) {
        drop(live);
        // If a connection stays open, the store is opened again once that has gone.
        _ = self.go_offline_untouched();
        if let Err(error) = files::remove(&self.sidecar("-shm")) {
            return self.give_up(error, false);
        }
        self.open(self.damage());
        let message = "its -wal or -shm file was deleted or replaced; every write was saved, and it has new ones";
        let remedy = "Find what removed it and stop that, and restart the Hermes processes that were running. \
                      This finding goes when the daemon restarts.";
        self.services
            .findings
            .raise(self.finding(SIDECAR_REMOVED, Severity::Warning, message).remedy(remedy));
    }

    /// The main file's size or time has changed. It may only have been touched; or it is the same
    /// database, hurt, and its WAL is needed to mend it; or it is another one, which the WAL would ruin.
    fn judge_overwriting(&self, live: Arc<Live>) {
        const WHAT: &str = "another program wrote into the file";
        let looks_the_same = stamp::sample(&live.fence.main) == live.sample.load(Relaxed);
        if looks_the_same && live.opener.reader().is_ok_and(|conn| is_sound(&conn)) {
            tracing::warn!(store = self.name, "its contents pass a check; carrying on");
            return live.restamp(&mut live.stamp.lock());
        }
        if open_alone(&self.path).is_ok_and(|conn| is_sound(&conn)) {
            if self.kind.is_auxiliary() && files::size(&self.sidecar("-wal")) == 0 {
                return self.accept_overwriting(live);
            }
            return self.stop_serving(live, WHAT, false);
        }
        drop(live);
        _ = self.go_offline_untouched();
        self.open(Some(Error::new(Reason::StoreDamaged, format!("{WHAT} and damaged it"))));
    }

    /// Stops serving the store, and makes sure that its WAL is never replayed on another file.
    fn stop_serving(&self, live: Arc<Live>, what: &str, still_whole: bool) {
        let logged = |error: &Error| tracing::error!(store = self.name, %error, "cannot save what the daemon holds");
        let copy =
            still_whole.then(|| self.save_database(&live).inspect_err(logged).ok()).flatten();
        if let Some((wal, _)) =
            live.syncer.wal.as_ref().filter(|_| copy.is_none() && !live.syncer.wal_is_in_place())
        {
            _ = self.save_wal(wal).inspect_err(logged);
        }
        // A database that was moved in may have brought its own WAL.
        let brought_its_own =
            !stamp::is_at(&live.fence.main, &self.path) && !live.syncer.wal_is_in_place();
        drop(live);
        _ = self.go_offline_untouched();
        let cleared = if brought_its_own {
            files::remove(&self.sidecar("-shm"))
        } else {
            self.set_sidecars_aside()
        };
        _ = cleared.inspect_err(logged);

        let remedy = match copy {
            Some(copy) => format!(
                "Everything that it held is saved: `hermesctl backup restore {}` puts that back. \
                 To use the file that is there now instead, run `hermesctl sessions repair`.",
                layout::text::shell_word(copy)
            ),
            None => format!(
                "To check and use the file as it is now, run `hermesctl sessions repair`. To go back, see \
                 `hermesctl backup list`. The latest writes to the old file are in a WAL under {}.",
                self.rescue_folder().display()
            ),
        };
        self.give_up(Error::new(Reason::StoreDamaged, what).remedy(remedy), false);
    }
}

/// Opens the main file without its WAL.
fn open_alone(path: &Path) -> Result<Connection> {
    let escaped: String =
        path.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
    open_plain(
        format!("file:{escaped}?immutable=1").as_ref(),
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
    )
}

/// Whether there is a schema and its tables' trees are whole. Search indexes have no say: releases
/// of SQLite disagree about them.
pub(super) fn is_sound(conn: &Connection) -> bool {
    let check = || -> rusqlite::Result<(i64, i64)> {
        conn.query_one(
            "SELECT count(*), total(quick_check <> 'ok') > 0 FROM sqlite_master AS t, pragma_quick_check(t.name)
             WHERE t.type = 'table' AND t.name NOT LIKE 'messages_fts%'",
            [],
            |row| row.try_into(),
        )
    };
    check().is_ok_and(|(checked, failed)| checked > 0 && failed == 0)
}
