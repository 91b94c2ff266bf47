//! Whether an auxiliary database may be opened. Unlike the others, these move, are linked from several profiles,
//! and can lie outside the root, where other people's Hermes may use them too.

use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::findings::{Finding, Severity};
use base::{At, Error, Reason, Result, files, sys};
use layout::databases::{Claim, StoreId};
use layout::{DEFAULT_PROFILE, Root};

use super::{Profile, Profiles};
use crate::Store;

/// The name of the error that tells the bridge to open a database by itself.
pub const NOT_OWNED: &str = "NOT_OWNED";
const FINDING: &str = "store_not_owned";

/// Keeps the daemon away from one database until dropped.
pub struct ReleasedStore {
    profiles: Arc<Profiles>,
    path: PathBuf,
    store: Option<Arc<Store>>,
}

impl Profile {
    /// The store that has this file open, under whichever name, or else a new one.
    pub(super) fn open_auxiliary(&self, id: &StoreId, path: PathBuf) -> Result<Arc<Store>> {
        let real = layout::resolve(&path)?;
        loop {
            let mut known = self.env.auxiliary.lock();
            if known.released.contains(&real) {
                return Err(Error::new(Reason::Unavailable, "the database is being moved"));
            }
            known.stores.retain(|store| store.upgrade().is_some_and(|store| !store.is_closed()));
            let mut open = known.stores.iter().filter_map(|store| store.upgrade());
            // One file is never open twice: closing either would drop the other's locks.
            if let Some(twin) =
                open.find(|store| store.real_path() == real || store.has_file(&real))
            {
                drop(known);
                if twin.real_path() != real {
                    twin.catch_up();
                }
                if !twin.is_closed() && (twin.real_path() == real || twin.has_file(&real)) {
                    return Ok(twin);
                }
                continue;
            }
            // Hermes makes a board's folder first. One that is missing has been removed.
            if id.kind == crate::Kind::Board && !files::parent(&real).is_dir() {
                let message = format!("{} does not exist", files::parent(&path).display());
                return Err(Error::new(Reason::NotFound, message)
                    .remedy("`hermes kanban boards list` shows the boards."));
            }
            if id.is_elsewhere() || !real.starts_with(layout::resolve(&self.home)?) {
                self.claim(&real)?;
            }
            if let Some(link) = self.services.root.board_link(id).filter(|it| !it.is_symlink()) {
                files::create_dirs(files::parent(&link))?;
                symlink(&real, &link).at(&link)?;
                files::sync_parent(&link)?;
            }
            let store = Store::new(&self.env, &self.name, id.clone(), path);
            return self.open(&store, move |store| known.stores.push(Arc::downgrade(store)));
        }
    }

    /// Fails with [`NOT_OWNED`] if a fence around this file could refuse a Hermes that the daemon cannot serve.
    fn claim(&self, real: &Path) -> Result<()> {
        let root = &self.services.root;
        let refusal = |why: &str| {
            let message = format!("{} is not owned, because {why}", real.display());
            Error::new(Reason::Unsupported, message).named(NOT_OWNED).remedy("Use `sqlite3` on it.")
        };
        let claimant = Claim::root_of(real);
        let is_served = |other: &Root| other.is_set_up() || other.owner().is_some();
        if (claimant.iter().cloned().chain(root_around(real)))
            .any(|other| other != *root && is_served(&other))
        {
            return Err(refusal("the daemon of another root has it"));
        }
        let (subject, is_ours) = (real.display().to_string(), claimant.as_ref() == Some(root));
        let Some(why) = why_shared(real, root) else {
            self.services.findings.clear(FINDING, &subject);
            return match is_ours || write_claim(real, root, claimant.is_some())? {
                true => Ok(()),
                false => Err(refusal("the daemon of another root has it")),
            };
        };
        if is_ours {
            files::remove(&Claim::file(real))?;
        }
        let message = format!("{subject} is not fenced, because {why}");
        let remedy =
            "Hermes writes it by itself. If only this home uses it, move it into the home.";
        let finding = Finding::new(FINDING, Severity::Info, message).remedy(remedy);
        self.services.findings.raise(finding.subject(subject).profile(&self.name));
        Err(refusal(why))
    }
}

/// The root in which a path is the usual place of a database.
fn root_around(real: &Path) -> Option<Root> {
    let is_home = |home: &&Path| {
        real.strip_prefix(home).ok().and_then(Path::to_str).and_then(StoreId::at).is_some()
            && Root::of(home).daemon_dir().is_dir()
    };
    real.ancestors().find(is_home).map(Root::of)
}

/// Why processes that the daemon can neither serve nor see may be using the file.
fn why_shared(real: &Path, root: &Root) -> Option<&'static str> {
    let me = rustix::process::geteuid().as_raw();
    if real.starts_with(root.path()) {
        None
    } else if real.to_str().is_none() {
        Some("its path is not UTF-8")
    } else if !sys::filesystem(real).suits_wal() {
        Some("other machines can reach its filesystem")
    } else if sys::hides_processes() {
        Some("it is outside the root, and the daemon is in a container")
    } else if real.metadata().is_ok_and(|file| file.uid() != me || file.mode() & 0o022 != 0) {
        Some("other users may write it")
    } else if rustix::fs::access(files::parent(real), rustix::fs::Access::WRITE_OK).is_err() {
        Some("the daemon may not write to its folder")
    } else {
        None
    }
}

/// Returns false if another daemon has just come first.
fn write_claim(real: &Path, root: &Root, over_stale: bool) -> Result<bool> {
    let path = Claim::file(real);
    let is_void = path.exists() && Claim::root_of(real).is_none();
    let mut staged = files::stage(&path)?;
    let claim = Claim { root: root.path().to_owned(), database: real.to_owned() };
    staged.write_all(&serde_json::to_vec(&claim)?).at(&path)?;
    if over_stale || is_void {
        return files::commit(staged, &path).map(|()| true);
    }
    match staged.persist_noclobber(&path) {
        Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
        written => written.map(|_| true).map_err(|failure| failure.error).at(&path),
    }
}

impl Profiles {
    /// Takes a board that is in none of the usual places for one of the root's, from now on.
    pub fn adopt_board(&self, path: &Path) -> Result<Arc<Store>> {
        let real = layout::resolve(path)?;
        self.get(DEFAULT_PROFILE)?.open_auxiliary(&StoreId::elsewhere(&real), real)
    }

    /// Closes the auxiliary database at `path`, if it is open, so that it can be moved or deleted.
    pub fn release_store(self: &Arc<Self>, path: &Path) -> Result<ReleasedStore> {
        let path = layout::resolve(path)?;
        let mut known = self.env.auxiliary.lock();
        known.released.push(path.clone());
        let mut open = known.stores.iter().filter_map(|store| store.upgrade());
        let store = open.find(|store| !store.is_closed() && store.real_path() == path);
        drop(known);
        store.iter().for_each(|store| store.close());
        Ok(ReleasedStore { profiles: Arc::clone(self), path, store })
    }
}

impl Drop for ReleasedStore {
    fn drop(&mut self) {
        if let Some(store) = self.store.as_ref().filter(|store| !store.path.exists()) {
            store.forget();
        }
        let released = &mut self.profiles.env.auxiliary.lock().released;
        if let Some(index) = released.iter().position(|path| *path == self.path) {
            released.swap_remove(index);
        }
        self.profiles.discovery.wake();
    }
}
