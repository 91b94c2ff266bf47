//! Where the bridge is, and the Python environments that Hermes runs from, as `hermesctl setup` and
//! the daemon both see them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::Root;

/// The file that Hermes runs as it starts, in a profile's home.
pub const LOADER: &str = "plugins/model-providers/hermesd/__init__.py";
/// The bridge's native module, in its package.
pub const NATIVE_MODULE: &str = "_native.abi3.so";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// With its links unresolved: the link is what makes it a virtual environment's.
    pub python: PathBuf,
    pub site_packages: PathBuf,
}

/// The root's one copy of the bridge's package.
pub fn package(root: &Root) -> PathBuf {
    root.daemon_dir().join("bridge/hermesd")
}

/// The file that bridges any Python that runs it, as with `runpy.run_path`. Setup puts it there.
pub fn bridge_entry(root: &Root) -> PathBuf {
    package(root).join("_load.py")
}

pub fn has_package(root: &Root) -> bool {
    bridge_entry(root).is_file() && package(root).join(NATIVE_MODULE).is_file()
}

/// Every folder that Hermes would take for a profile's home, the root first. Each needs a loader.
pub fn homes(root: &Root) -> Vec<PathBuf> {
    let is_profile = |home: &PathBuf| {
        let name = home.file_name().unwrap_or_default().to_string_lossy();
        home.is_dir() && crate::profile_name(&name).is_some_and(|proper| proper == name)
    };
    let named = entries(&root.profiles_dir()).into_iter().filter(is_profile);
    [root.path().to_path_buf()].into_iter().chain(named).collect()
}

/// The interpreters of the generations that Hermes has switched to.
pub fn selected_interpreters(root: &Root) -> Vec<PathBuf> {
    let selected = entries(&root.path().join("installs")).into_iter().filter_map(|install| {
        let facts: serde_json::Value =
            serde_json::from_slice(&fs::read(install.join("facts.json")).ok()?).ok()?;
        Some(Path::new(facts.pointer("/packages/venv/environment")?.as_str()?).join("bin/python"))
    });
    selected.collect()
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
