//! Copies the bridge, which hermesctl carries, into an environment, and takes it out again.
//!
//! It leaves no package metadata on purpose: `uv sync`, which `hermes update` runs, removes every
//! package that Hermes does not ask for.

use std::{
    borrow::Cow,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result};
use hermesd_proto::environments::{Environment, HOOK, NATIVE_MODULE, PACKAGE};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{files, program};

include!(concat!(env!("OUT_DIR"), "/bridge.rs"));

const STAGING: &str = ".hermesd";

pub struct Bridge {
    library: Cow<'static, [u8]>,
}

impl Bridge {
    pub fn load() -> Result<Self> {
        if let Some(library) = LIBRARY {
            return Ok(Self { library: library.into() });
        }
        let path = program::hermesctl()?.with_file_name(LIBRARY_NAME);
        let library = fs::read(&path).with_context(|| {
            format!(
                "a debug build needs {}. Run `cargo build --workspace`, or use a release build",
                path.display()
            )
        })?;
        Ok(Self { library: library.into() })
    }

    fn package(&self) -> impl Iterator<Item = (&str, &[u8])> {
        SOURCES.iter().copied().chain([(NATIVE_MODULE, &*self.library)])
    }

    /// Whether the environment has this very bridge.
    pub fn is_in(&self, environment: &Environment) -> bool {
        let site = &environment.site_packages;
        files::holds(&site.join(HOOK), HOOK_SOURCE)
            && self
                .package()
                .all(|(name, bytes)| files::holds(&site.join(PACKAGE).join(name), bytes))
    }

    /// A Python that starts meanwhile gets the old bridge or the new one, and a running one keeps
    /// the library that it has mapped.
    pub fn install(&self, environment: &Environment) -> io::Result<()> {
        let site = &environment.site_packages;
        let staging = tempfile::Builder::new().prefix(STAGING).tempdir_in(site)?;
        let (new, package) = (staging.path().join("new"), site.join(PACKAGE));
        for (name, bytes) in self.package() {
            let path = new.join(name);
            let folder = path.parent().unwrap_or(&new);
            fs::create_dir_all(folder)?;
            // Several users may share an environment, whatever this one's umask.
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            let mut file = File::create(&path)?;
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all(bytes)?;
            file.sync_all()?;
        }
        if renameat_with(CWD, &new, CWD, &package, RenameFlags::EXCHANGE).is_err() {
            // There is no old package, or the filesystem cannot swap two names.
            files::if_present(fs::rename(&package, staging.path().join("old")))?;
            fs::rename(&new, &package)?;
        }
        remove_folders(site, is_metadata)?;
        files::put(&site.join(HOOK), HOOK_SOURCE, 0o644).map(drop)
    }
}

pub fn has_traces(environment: &Environment) -> bool {
    [HOOK, PACKAGE].iter().any(|name| environment.site_packages.join(name).exists())
}

pub fn remove(environment: &Environment) -> io::Result<()> {
    let site = &environment.site_packages;
    files::if_present(fs::remove_file(site.join(HOOK)))?;
    files::if_present(fs::remove_dir_all(site.join(PACKAGE)))?;
    // An installation that was killed leaves its staging folder.
    files::if_present(remove_folders(site, |name| is_metadata(name) || name.starts_with(STAGING)))
}

/// What `pip install` recorded about a bridge that is now replaced or gone.
fn is_metadata(name: &str) -> bool {
    name.starts_with("hermesd-") && name.ends_with(".dist-info")
}

fn remove_folders(site: &Path, is_ours: impl Fn(&str) -> bool) -> io::Result<()> {
    for entry in fs::read_dir(site)? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(&is_ours) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
