//! Keeps the set of profiles and stores in step with the folders on disk.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use base::notifier::{Interest, Subscription};
use base::{Reason, Result, files, wakeup};
use layout::databases::{self, BOARDS_DIR};
use layout::{DEFAULT_PROFILE, Root};
use parking_lot::Mutex;

use super::{NOT_OWNED, Profile, Profiles};
use crate::{Hooks, Kind, markers};

/// A folder under `profiles/` is a profile once it holds one of these.
const MARKS: [&str; 6] =
    ["config.yaml", ".env", "SOUL.md", "profile.yaml", "auth.json", "state.db"];

/// Lets a burst of events, such as the copying of a profile, count as one.
const SETTLE: Duration = Duration::from_millis(30);

impl Profiles {
    /// Opens what is there now, and whatever appears later. The daemon stops if the root is removed.
    pub fn start(self: &Arc<Self>, hooks: impl Hooks + 'static) -> Result<()> {
        _ = self.env.hooks.set(Box::new(hooks));
        let mut watches = self.watch_folders();
        self.rescan(None);
        self.get(DEFAULT_PROFILE)?.state()?;
        self.review_configs();
        let profiles = Arc::clone(self);
        wakeup::spawn("discovery", move || {
            while profiles.discovery.wait(None) {
                thread::sleep(SETTLE);
                if !profiles.services.root.path().exists() {
                    tracing::warn!("the Hermes root is gone");
                    return profiles.services.shutdown.cancel();
                }
                // Watches come first, so that nothing can appear unseen between them and the scan.
                drop(std::mem::replace(&mut watches, profiles.watch_folders()));
                profiles.rescan(None);
                profiles.review_configs();
            }
        })?;
        Ok(())
    }

    fn watch_folders(self: &Arc<Self>) -> Vec<Subscription> {
        let root = &self.services.root;
        let homes = folder_names(root)
            .into_iter()
            .chain([DEFAULT_PROFILE.to_owned()])
            .map(|name| root.home_of(&name));
        let boards = root.path().join(BOARDS_DIR);
        let elsewhere =
            root.places(DEFAULT_PROFILE).into_iter().filter(|(id, _)| id.is_elsewhere());
        let filtered = homes
            .flat_map(|home| [home.join("cron"), home])
            .chain([files::parent(&boards).to_owned()])
            .chain(elsewhere.map(|(_, place)| files::parent(&place).to_owned()))
            // Listed only once their parent is watched.
            .chain(std::iter::once_with(|| databases::board_folders(root.path())).flatten())
            .map(|folder| (folder, false));
        let unfiltered =
            [root.profiles_dir(), root.profiles_dir().join(".deleted"), boards.clone()]
                .map(|folder| (folder, true));
        let watches = unfiltered.into_iter().chain(filtered).filter_map(|(folder, everything)| {
            let profiles = Arc::downgrade(self);
            let on_entry = move |name: Option<&OsStr>| {
                if let Some(profiles) =
                    profiles.upgrade().filter(|_| everything || name.is_none_or(matters))
                {
                    profiles.discovery.wake();
                }
            };
            // A folder that does not exist yet shows up in its parent.
            self.services.notifier.watch(&folder, Interest::Entries, on_entry).ok()
        });
        // The kernel reports nothing about a deleted folder for as long as the daemon holds it open.
        let (profiles, own_name) =
            (Arc::downgrade(self), root.path().file_name().map(ToOwned::to_owned));
        let above = self.services.notifier.watch(
            files::parent(root.path()),
            Interest::Entries,
            move |name| {
                if let Some(profiles) = profiles.upgrade().filter(|_| name == own_name.as_deref()) {
                    profiles.discovery.wake();
                }
            },
        );
        watches.chain(above.ok()).collect()
    }

    /// A folder that a client has `asked` for by name counts even while it is still empty.
    pub(super) fn rescan(&self, asked: Option<&str>) {
        let released = self.changing.lock();
        if self.discovery.is_stopped() {
            return;
        }
        let root = &self.services.root;
        let mut present = folder_names(root);
        present.retain(|name| {
            let known = self.known.lock().contains_key(name);
            !released.contains(name)
                && !root.profiles_dir().join(".deleted").join(name).exists()
                && (known || asked == Some(name) || is_marked(&root.home_of(name)))
        });
        present.insert(DEFAULT_PROFILE.to_owned());

        // Closing comes first: a renamed profile's files are still fenced under its old name.
        let gone: Vec<_> =
            self.known.lock().extract_if(.., |name, _| !present.contains(name)).collect();
        let mut changed = !gone.is_empty();
        for (name, profile) in gone {
            tracing::info!(profile = name, "letting go of the profile");
            profile.close();
            self.services.findings.clear_where(|finding| finding.profile == name);
        }
        for name in markers::forget_stores(root, |profile| !root.home_of(profile).exists()) {
            // A link to a drive that is not mounted is still the same profile.
            if !root.home_of(&name).is_symlink() {
                self.env.hooks.get().inspect(|hooks| hooks.profile_removed(&name));
            }
        }

        for name in present {
            let profile = Arc::clone(self.known.lock().entry(name).or_insert_with_key(|name| {
                changed = true;
                let stores = Mutex::new(Some(Default::default()));
                Arc::new(Profile {
                    name: name.clone(),
                    home: root.home_of(name),
                    services: Arc::clone(&self.services),
                    env: Arc::clone(&self.env),
                    stores,
                })
            }));
            for (id, _) in root.databases(&profile.name) {
                if let Err(error) = profile.store_if_present(&id)
                    && error.name() != NOT_OWNED
                    && error.reason != Reason::Unavailable
                {
                    tracing::error!(profile = profile.name, %error, "cannot open {}", id.path());
                }
            }
        }
        if changed {
            self.listeners.lock().iter().for_each(|listener| listener());
        }
    }
}

/// The folders under `profiles/` that have the name of a profile other than the default one.
pub fn folder_names(root: &Root) -> BTreeSet<String> {
    let entries = fs::read_dir(root.profiles_dir()).into_iter().flatten().flatten();
    let names = entries
        .filter(|entry| entry.path().is_dir())
        .filter_map(|entry| entry.file_name().into_string().ok());
    names
        .filter(|name| name != DEFAULT_PROFILE && layout::profile_name(name).as_ref() == Some(name))
        .collect()
}

fn is_marked(home: &Path) -> bool {
    MARKS.iter().any(|mark| home.join(mark).exists())
}

/// Whether the appearance of an entry of this name can mean a new profile or database.
fn matters(name: &OsStr) -> bool {
    let paths = Kind::all().map(Kind::file).chain([BOARDS_DIR, "profiles"]).chain(MARKS);
    paths.flat_map(|path| path.split('/')).any(|known| name == known)
}
