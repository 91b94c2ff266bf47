//! The file watches that tell when an environment, the program or its service definition changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use hermesd_proto::{
    environments::{self, Environment, HOOK, NATIVE_MODULE, PACKAGE},
    layout::Root,
};

use super::inspect;
use crate::{
    Daemon,
    notifier::{Interest, Subscription},
    wakeup::Wakeup,
};

/// A name that stands for every entry of its folder.
const ANY: &str = "*";

/// Tells a folder from a later one of the same name, which may well get the same inode.
type Identity = (u64, Option<SystemTime>);

pub struct Watches {
    wakeup: Arc<Wakeup>,
    subscriptions: Vec<Subscription>,
    /// The `site-packages` folders in which the bridge was last seen.
    bridged: BTreeMap<PathBuf, Option<Identity>>,
    has_new_environment: bool,
}

impl Watches {
    pub fn new(wakeup: Arc<Wakeup>) -> Self {
        Self {
            wakeup,
            subscriptions: Vec::new(),
            bridged: BTreeMap::new(),
            has_new_environment: true,
        }
    }

    /// False if the bridge is missing from a folder that used to have it.
    pub fn has_new_environment(&self) -> bool {
        self.has_new_environment
    }

    /// Watches follow inodes, so they are made afresh after every change.
    pub fn renew(&mut self, daemon: &Daemon) {
        let mut paths = Vec::new();
        // A folder that appears before its parent is watched would go unnoticed.
        while let Some(now) = Some(paths_to_watch(&daemon.root)).filter(|now| *now != paths) {
            self.subscriptions = self.subscribe(daemon, &now);
            paths = now;
        }

        let recorded =
            inspect::own_setup(&daemon.root).map(|setup| setup.environments).unwrap_or_default();
        self.bridged.retain(|site, _| {
            recorded.iter().any(|environment| environment.site_packages == *site)
        });
        self.has_new_environment = true;
        for environment in recorded {
            let now = identity(&environment.site_packages);
            if environment.has_bridge() {
                self.bridged.insert(environment.site_packages, now);
            } else if self.bridged.get(&environment.site_packages) == Some(&now) {
                self.has_new_environment = false;
            }
        }
    }

    /// Any folder above a path can be moved or replaced, so each is watched for the next name down.
    fn subscribe(&self, daemon: &Daemon, paths: &[PathBuf]) -> Vec<Subscription> {
        let mut folders = BTreeMap::<&Path, BTreeSet<OsString>>::new();
        for step in paths.iter().flat_map(|path| path.ancestors()) {
            if let Some((folder, name)) = step.parent().zip(step.file_name()) {
                folders.entry(folder).or_default().insert(name.to_owned());
            }
        }
        // Parents come first. A folder that is not there yet shows up in its parent.
        let subscriptions = folders.into_iter().filter_map(|(folder, names)| {
            let (wakeup, any) = (Arc::clone(&self.wakeup), names.iter().any(|name| name == ANY));
            let on_entry = move |name: Option<&_>| {
                if any || name.is_none_or(|name| names.contains(name)) {
                    wakeup.wake();
                }
            };
            daemon.notifier.watch(folder, Interest::Entries, on_entry).ok()
        });
        subscriptions.collect()
    }
}

fn paths_to_watch(root: &Root) -> Vec<PathBuf> {
    let mut paths = vec![root.setup_file()];
    let Some(setup) = inspect::own_setup(root) else { return paths };
    paths.extend([setup.hermesd, setup.hermesctl, setup.definition].into_iter().flatten());
    for Environment { python, site_packages } in setup.environments {
        paths.extend([
            python,
            site_packages.join(HOOK),
            site_packages.join(PACKAGE).join(NATIVE_MODULE),
        ]);
    }
    paths.push(root.path().join("installs").join(ANY));
    for install in environments::installs(root) {
        paths.extend([install.join("facts.json"), install.join("environments").join(ANY)]);
    }
    paths.extend(environments::interpreters_inside(root));
    paths
}

fn identity(folder: &Path) -> Option<Identity> {
    folder.metadata().ok().map(|metadata| (metadata.ino(), metadata.created().ok()))
}
