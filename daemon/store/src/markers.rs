//! What the daemon remembers about a database between runs: small files, named after it, in
//! folders of `<root>/hermesd`. Nothing of this is kept inside Hermes's own files.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use base::{Result, files};
use layout::Root;

use crate::Store;

#[derive(Clone, Copy)]
pub enum Marker {
    /// The daemon has found or made it, so an empty file in its place is a loss.
    Seen,
    /// The daemon switched it to WAL on taking over, and `uninstall` switches it back.
    Converted,
    /// The user asked for the rollback journal.
    RollbackJournal,
    /// It was found damaged. This one has content; see `health.rs`.
    Damaged,
    /// See [`Store::writer_file`].
    Writer,
}

impl Marker {
    const ALL: [Self; 5] =
        [Self::Seen, Self::Converted, Self::RollbackJournal, Self::Damaged, Self::Writer];

    fn folder(self, root: &Root) -> PathBuf {
        match self {
            Self::Seen => root.daemon_dir().join("seen"),
            Self::Converted => root.converted_dir(),
            Self::RollbackJournal => root.daemon_dir().join("rollback-journal"),
            Self::Damaged => root.daemon_dir().join("damaged"),
            Self::Writer => root.daemon_dir().join("writers"),
        }
    }
}

impl Store {
    /// The store's name as one file name, such as `profiles+work+state.db`.
    pub fn flat_name(&self) -> String {
        if self.id.is_elsewhere() { self.id.path() } else { &self.name }.replace('/', "+")
    }

    /// The file that says which client is in a write transaction, for the next daemon.
    pub fn writer_file(&self) -> PathBuf {
        self.marker(Marker::Writer)
    }

    /// For a database that is gone, so that a later one of its name starts afresh.
    pub(super) fn forget(&self) {
        Marker::ALL.into_iter().for_each(|marker| self.unmark(marker));
    }

    pub(super) fn marker(&self, marker: Marker) -> PathBuf {
        marker.folder(&self.services.root).join(self.flat_name())
    }

    pub(super) fn is_marked(&self, marker: Marker) -> bool {
        self.marker(marker).exists()
    }

    pub(super) fn mark(&self, marker: Marker) -> Result<()> {
        self.mark_with(marker, "")
    }

    pub(super) fn mark_with(&self, marker: Marker, content: &str) -> Result<()> {
        files::create_dirs(&marker.folder(&self.services.root))?;
        files::replace(&self.marker(marker), content.as_bytes())
    }

    pub(super) fn unmark(&self, marker: Marker) {
        _ = fs::remove_file(self.marker(marker));
    }
}

/// Drops the markers of profiles that are gone, so that a later one of the same name starts afresh.
/// Returns the names of those that had any.
pub fn forget_stores(root: &Root, is_gone: impl Fn(&str) -> bool) -> BTreeSet<String> {
    let mut forgotten = BTreeSet::new();
    for marker in Marker::ALL {
        for entry in fs::read_dir(marker.folder(root)).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let profile =
                name.to_str().and_then(|name| name.strip_prefix("profiles+")?.split('+').next());
            if let Some(profile) = profile
                && is_gone(profile)
                && fs::remove_file(entry.path()).is_ok()
            {
                forgotten.insert(profile.to_owned());
            }
        }
    }
    forgotten
}
