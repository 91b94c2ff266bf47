//! Becoming a database's only writer, in the journal mode that its filesystem can bear.

use base::findings::Severity;
use base::sys::FilesystemClass;
use base::{Error, Reason, Result, hermes_config};
use rusqlite::OpenFlags;

use crate::fence;
use crate::live::Live;
use crate::markers::Marker;
use crate::opener::open_plain;
use crate::{JournalMode, Store};

const UNSAFE_WAL: &str = "wal_on_unsafe_filesystem";
const ROLLBACK_JOURNAL: &str = "rollback_journal";

impl Store {
    pub(super) fn open_and_take_over(&self) -> Result<Live> {
        let mut live = Live::open(self)?;
        if self.wants_conversion(&live) && self.holders().is_empty() {
            drop(live);
            match self.convert(JournalMode::Wal) {
                Ok(()) => self.mark(Marker::Converted)?,
                Err(error) => {
                    tracing::warn!(store = self.name, %error, "staying in rollback-journal mode")
                }
            }
            live = Live::open(self)?;
        }
        self.judge_filesystem(live.mode);
        self.take_over(&live)?;
        Ok(live)
    }

    pub(super) fn needs_other_mode(&self, live: &Live) -> Result<bool> {
        Ok(fence::journal_mode(&live.fence.main)? != live.mode || self.wants_conversion(live))
    }

    /// The mode for a new database, and for a rollback-journal one on taking over.
    pub(super) fn preferred_mode(&self) -> JournalMode {
        let config = hermes_config::read(&self.home).unwrap_or_default();
        let pinned = config["database"]["journal_mode"]
            .as_str()
            .is_some_and(|mode| mode.trim().eq_ignore_ascii_case("delete"));
        let chosen = self.is_marked(Marker::RollbackJournal);
        if pinned || chosen || !self.filesystem.suits_wal() {
            JournalMode::Delete
        } else {
            JournalMode::Wal
        }
    }

    fn wants_conversion(&self, live: &Live) -> bool {
        // A config.yaml that cannot be read may well be one that pins the mode.
        let keeping =
            |error: &Error| tracing::warn!(store = self.name, %error, "keeping the journal mode");
        live.mode == JournalMode::Delete
            && hermes_config::read(&self.home).inspect_err(keeping).is_ok()
            && self.preferred_mode() == JournalMode::Wal
    }

    /// The store must be closed.
    pub(super) fn convert(&self, mode: JournalMode) -> Result<()> {
        let conn = open_plain(&self.path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        conn.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")?;
        let now: String =
            conn.pragma_update_and_check(None, "journal_mode", mode.name(), |row| row.get(0))?;
        if now != mode.name() {
            return Err(Error::new(
                Reason::Unsupported,
                format!("SQLite kept the journal mode {now}"),
            ));
        }
        Ok(())
    }

    /// Keeps a mode that the user asked for from being undone at the next opening or by `uninstall`.
    pub(super) fn remember_choice(&self, mode: JournalMode) -> Result<()> {
        self.unmark(Marker::Converted);
        self.unmark(Marker::RollbackJournal);
        if mode == JournalMode::Delete { self.mark(Marker::RollbackJournal) } else { Ok(()) }
    }

    fn judge_filesystem(&self, mode: JournalMode) {
        let name = &self.filesystem.name;
        let kind = match self.filesystem.class {
            FilesystemClass::Native => return,
            FilesystemClass::CrossVm => "a mount shared with a virtual machine",
            FilesystemClass::Network => "a network filesystem",
            FilesystemClass::Fuse => "a FUSE filesystem",
        };
        let (finding, settled) = match mode {
            JournalMode::Wal => {
                let message = format!(
                    "it is in WAL mode on {name}, {kind}, where WAL can corrupt it unnoticed"
                );
                let remedy = format!(
                    "Run `{} db journal-mode delete` and set `database.journal_mode: delete` in config.yaml, \
                     or move the Hermes home to a native volume.",
                    self.hermesctl()
                );
                (
                    self.finding(UNSAFE_WAL, Severity::Error, message).remedy(remedy),
                    ROLLBACK_JOURNAL,
                )
            }
            JournalMode::Delete => {
                let message = format!(
                    "it is on {name}, {kind}, so it uses the slower rollback journal (DELETE mode)"
                );
                let remedy = "Move the Hermes home to a native volume to get WAL.";
                (
                    self.finding(ROLLBACK_JOURNAL, Severity::Warning, message).remedy(remedy),
                    UNSAFE_WAL,
                )
            }
        };
        self.services.findings.clear(settled, &self.name);
        self.services.findings.raise(finding);
    }
}
