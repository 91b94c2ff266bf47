//! The Python environments that Hermes runs from, as `hermesctl setup` and the daemon both see them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::layout::Root;

/// The file that makes Python load the bridge, and the bridge's package, in `site-packages`.
pub const HOOK: &str = "hermesd.pth";
pub const PACKAGE: &str = "hermesd";
/// The bridge's native module, in its package.
pub const NATIVE_MODULE: &str = "_native.abi3.so";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// With its links unresolved: the link is what makes it a virtual environment's.
    pub python: PathBuf,
    pub site_packages: PathBuf,
}

impl Environment {
    pub fn has_bridge(&self) -> bool {
        self.site_packages.join(HOOK).is_file()
            && self.site_packages.join(PACKAGE).join(NATIVE_MODULE).is_file()
    }
}

/// Every place inside a root where Hermes's installers put an interpreter, whether or not one is
/// there. Newer ones build a generation under `installs` at each update, and then switch to it.
pub fn interpreters_inside(root: &Root) -> Vec<PathBuf> {
    let generations =
        installs(root).into_iter().flat_map(|install| entries(&install.join("environments")));
    let checkout = root.path().join("hermes-agent");
    let venvs = generations
        .map(|generation| generation.join("venv"))
        .chain([checkout.join("venv"), checkout.join(".venv")]);
    venvs.map(|venv| venv.join("bin/python")).collect()
}

/// The folders in which Hermes keeps the generations of each of its installations.
pub fn installs(root: &Root) -> Vec<PathBuf> {
    entries(&root.path().join("installs"))
}

/// The interpreters of the generations that Hermes has switched to.
pub fn selected_interpreters(root: &Root) -> Vec<PathBuf> {
    let selected = installs(root).into_iter().filter_map(|install| {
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
