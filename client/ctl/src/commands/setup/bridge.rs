//! Installs the bridge, which hermesctl carries, and takes it out again.
//!
//! The package goes into the root once, and a loader into each profile. An environment gets only a
//! line in `hermesd.pth` that points to that package, for scripts that start no plugin of Hermes's.
//! `--bridge-only` has no root, so it copies the package into the environment. Neither leaves package
//! metadata: `uv sync`, which `hermes update` runs, removes every package that Hermes does not ask for.

use std::{
    borrow::Cow,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result};
use hermesd_proto::{
    environments::{self, Environment, LOADER, NATIVE_MODULE},
    layout::Root,
};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{files, program};

include!(concat!(env!("OUT_DIR"), "/bridge.rs"));

const LOADER_SOURCE: &[u8] = include_bytes!("../../../../python/hermesd/_loader.py");
/// The file that makes Python load the bridge, and the bridge's package, in `site-packages`.
const HOOK: &str = "hermesd.pth";
const PACKAGE: &str = "hermesd";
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

    /// Whether the folder holds this very package.
    pub fn is_at(&self, package: &Path) -> bool {
        self.package().all(|(name, bytes)| files::holds(&package.join(name), bytes))
    }

    /// A Python that starts meanwhile gets the old bridge or the new one, and a running one keeps
    /// the library that it has mapped.
    pub fn install(&self, package: &Path) -> io::Result<()> {
        let above = package.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(above)?;
        let staging = tempfile::Builder::new().prefix(STAGING).tempdir_in(above)?;
        let new = staging.path().join("new");
        for (name, bytes) in self.package() {
            let path = new.join(name);
            let folder = path.parent().unwrap_or(&new);
            fs::create_dir_all(folder)?;
            // Several users may share an environment, whatever this one's umask.
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            let mut file = File::create(&path)?;
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all(bytes)?;
            hermesd_proto::layout::sync::all(&file)?;
        }
        if renameat_with(CWD, &new, CWD, package, RenameFlags::EXCHANGE).is_err() {
            // There is no old package, or the filesystem cannot swap two names.
            files::if_present(fs::rename(package, staging.path().join("old")))?;
            fs::rename(&new, package)?;
        }
        Ok(())
    }

    pub fn is_copied_into(&self, Environment { site_packages: site, .. }: &Environment) -> bool {
        files::holds(&site.join(HOOK), HOOK_SOURCE) && self.is_at(&site.join(PACKAGE))
    }

    pub fn copy_into(
        &self,
        Environment { site_packages: site, .. }: &Environment,
    ) -> io::Result<()> {
        self.install(&site.join(PACKAGE))?;
        remove_folders(site, is_metadata)?;
        files::put(&site.join(HOOK), HOOK_SOURCE, 0o644).map(drop)
    }
}

pub fn remove_package(root: &Root) -> io::Result<()> {
    let package = environments::package(root);
    files::if_present(fs::remove_dir_all(package.parent().unwrap_or(&package)))
}

pub fn has_loader(home: &Path) -> bool {
    files::holds(&home.join(LOADER), LOADER_SOURCE)
}

pub fn put_loader(home: &Path) -> io::Result<()> {
    files::put(&home.join(LOADER), LOADER_SOURCE, 0o644).map(drop)
}

pub fn remove_loader(home: &Path) -> io::Result<()> {
    let loader = home.join(LOADER);
    let mut folders = loader.ancestors().skip(1).take_while(|folder| *folder != home);
    folders.next().map_or(Ok(()), fs::remove_dir_all)?;
    // The two above it stay if they hold plugins of the user's.
    folders.for_each(|folder| _ = fs::remove_dir(folder));
    Ok(())
}

/// The root's line in `hermesd.pth`. It does nothing once the root is gone or is someone else's.
fn hook_line(root: &Root) -> String {
    let package = environments::package(root);
    let folder = package.parent().unwrap_or(&package).as_os_str().as_encoded_bytes().escape_ascii();
    let owner = root.path().metadata().map_or(0, |folder| folder.uid());
    format!(
        "import os, sys; p = os.fsdecode(b'{folder}'); \
         os.access(p + '/hermesd/_boot.py', os.R_OK) and os.stat(p).st_uid in (0, {owner}) \
         and (sys.path.insert(0, p), __import__('hermesd._boot'), sys.path.remove(p))"
    )
}

fn hook_lines(environment: &Environment) -> Vec<String> {
    let text = fs::read_to_string(environment.site_packages.join(HOOK)).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

/// Whether the environment has a package of its own, from `--bridge-only`, pip or an earlier setup.
pub fn has_copy(environment: &Environment) -> bool {
    environment.site_packages.join(PACKAGE).exists()
}

pub fn has_hook(environment: &Environment, root: &Root) -> bool {
    hook_lines(environment).contains(&hook_line(root))
}

/// Adds the root's line to `hermesd.pth` or takes it out. The lines of other roots stay. An
/// environment's own copy stays for the processes that run from it, and is loaded if no line is left.
pub fn set_hook(environment: &Environment, root: &Root, wanted: bool) -> io::Result<()> {
    let own = hook_line(root);
    let mut lines = hook_lines(environment);
    lines.retain(|line| *line != own && line.as_bytes() != HOOK_SOURCE.trim_ascii());
    lines.extend(wanted.then_some(own));
    let hook = environment.site_packages.join(HOOK);
    match lines.is_empty() {
        true if has_copy(environment) => files::put(&hook, HOOK_SOURCE, 0o644).map(drop),
        true => files::if_present(fs::remove_file(hook)),
        false => files::put(&hook, (lines.join("\n") + "\n").as_bytes(), 0o644).map(drop),
    }
}

pub fn remove_copy(Environment { site_packages: site, .. }: &Environment) -> io::Result<()> {
    if files::holds(&site.join(HOOK), HOOK_SOURCE) {
        fs::remove_file(site.join(HOOK))?;
    }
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
