//! The file watches that tell when a profile, the bridge, the program or its service definition changes.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::notifier::{Interest, Subscription};
use layout::Root;
use layout::environments::{self, LOADER, NATIVE_MODULE};

use super::{Install, inspect};

/// A name that stands for every entry of its folder.
const ANY: &str = "*";

/// Watches follow inodes, so they are made afresh after every change.
pub fn renew(install: &Install, subscriptions: &mut Vec<Subscription>) {
    let mut paths = Vec::new();
    // A folder that appears before its parent is watched would go unnoticed.
    while let Some(now) = Some(paths_to_watch(&install.services.root)).filter(|now| *now != paths) {
        *subscriptions = subscribe(install, &now);
        paths = now;
    }
}

/// Any folder above a path can be moved or replaced, so each is watched for the next name down.
fn subscribe(install: &Install, paths: &[PathBuf]) -> Vec<Subscription> {
    let mut folders = BTreeMap::<&Path, BTreeSet<OsString>>::new();
    for step in paths.iter().flat_map(|path| path.ancestors()) {
        if let Some((folder, name)) = step.parent().zip(step.file_name()) {
            folders.entry(folder).or_default().insert(name.to_owned());
        }
    }
    // Parents come first. A folder that is not there yet shows up in its parent.
    let subscriptions = folders.into_iter().filter_map(|(folder, names)| {
        let wakeup = Arc::clone(&install.wakeup);
        let any = names.iter().any(|name| name == ANY);
        let on_entry = move |name: Option<&_>| {
            if any || name.is_none_or(|name| names.contains(name)) {
                wakeup.wake();
            }
        };
        install.services.notifier.watch(folder, Interest::Entries, on_entry).ok()
    });
    subscriptions.collect()
}

fn paths_to_watch(root: &Root) -> Vec<PathBuf> {
    let mut paths = vec![root.setup_file()];
    if !inspect::is_installed(root) {
        return paths;
    }
    paths.extend([environments::package(root).join(NATIVE_MODULE), root.profiles_dir().join(ANY)]);
    paths.extend(environments::homes(root).iter().map(|home| home.join(LOADER)));
    if let Some(setup) = inspect::own_setup(root) {
        paths.extend([setup.hermesd, setup.hermesctl, setup.definition].into_iter().flatten());
    }
    paths
}
