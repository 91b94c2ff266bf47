//! Where a Hermes root, its profiles, the daemon's own files and its socket are.
//!
//! The daemon and its clients share this crate. It knows nothing of gRPC.

pub mod databases;
pub mod environments;
pub mod invocation;
pub mod launcher;
pub mod limits;
pub mod sync;
pub mod text;
pub mod variables;

use std::{
    collections::BTreeMap,
    env, fs, io,
    os::unix::fs::{DirBuilderExt, symlink},
    path::{self, Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::environments::Environment;

/// The profile whose home is the root itself.
pub const DEFAULT_PROFILE: &str = "default";

/// The name, in the root, of the folder of the daemon's own files.
pub const DAEMON_DIR: &str = "hermesd";

/// Where below the root the daemon moves that folder, leaving a link. Hermes's clones and exports
/// leave out `profiles`, and its backups any folder named `backups`. No profile's name has a dot.
pub const DAEMON_DIR_PLACE: &str = "profiles/.hermesd/backups";

/// Whether `path` is that link, or a copy of it.
pub fn is_daemon_link(path: &Path) -> bool {
    fs::read_link(path).is_ok_and(|target| target == Path::new(DAEMON_DIR_PLACE))
}

/// The folder that holds the default profile and, under `profiles/`, all others.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Root(PathBuf);

/// `owner.json`: which daemon serves the root. It is a hint for clients, never a lock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub pid: u32,
    pub host: String,
    pub root: PathBuf,
    pub socket: PathBuf,
    pub version: String,
    pub started_at: f64,
}

/// `setup.json`: what `hermesctl setup` installed. A root that has one is "set up".
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// The root that it was written for.
    pub root: PathBuf,
    pub python: Option<PathBuf>,
    pub hermes: Option<PathBuf>,
    pub hermesd: Option<PathBuf>,
    pub hermesctl: Option<PathBuf>,
    /// `systemd-user`, `systemd-system`, `launchd`, `on-demand` or `external`.
    pub service: String,
    /// The service manager's file that names `hermesd`.
    pub definition: Option<PathBuf>,
    pub socket: Option<PathBuf>,
    /// The environments in which setup found Hermes, that of `python` first.
    pub environments: Vec<Environment>,
    /// The few variables of the user's shell that the daemon and its jobs start from.
    pub variables: BTreeMap<String, String>,
}

/// The Hermes home to use: `given`, else `$HERMES_HOME`, else `~/.hermes`.
pub fn home(given: Option<&Path>) -> io::Result<PathBuf> {
    let from_env =
        env::var_os("HERMES_HOME").filter(|home| !home.to_string_lossy().trim().is_empty());
    let home = given.map(Path::to_path_buf).or(from_env.map(PathBuf::from)).or_else(standard_root);
    resolve(&home.ok_or_else(|| io::Error::other("no home directory is known; pass --home"))?)
}

fn standard_root() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".hermes"))
}

/// `path` made absolute, with the links in as much of it as exists resolved.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    let resolved = path.ancestors().find_map(|existing| {
        let mut real = existing.canonicalize().ok()?;
        real.extend(path.strip_prefix(existing).ok()?);
        Some(real)
    });
    Ok(resolved.unwrap_or(path))
}

/// A profile name as Hermes spells it, or `None` if Hermes would refuse it. Empty means the default.
pub fn profile_name(typed: &str) -> Option<String> {
    let name = typed.trim().to_ascii_lowercase();
    if name.is_empty() {
        return Some(DEFAULT_PROFILE.to_owned());
    }
    let well_formed = name.len() <= 64
        && !name.starts_with(['_', '-'])
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    well_formed.then_some(name)
}

impl Root {
    /// The root that a resolved Hermes home belongs to, by Hermes's own rule.
    pub fn of(home: &Path) -> Self {
        let standard = standard_root()
            .and_then(|root| resolve(&root).ok())
            .filter(|root| home.starts_with(root));
        let above_profiles =
            home.parent().filter(|parent| parent.ends_with("profiles")).and_then(Path::parent);
        Self(standard.unwrap_or_else(|| above_profiles.unwrap_or(home).to_path_buf()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn profiles_dir(&self) -> PathBuf {
        self.0.join("profiles")
    }

    /// The home of a profile whose name has passed [`profile_name`].
    pub fn home_of(&self, profile: &str) -> PathBuf {
        if profile == DEFAULT_PROFILE { self.0.clone() } else { self.profiles_dir().join(profile) }
    }

    /// The profile that `hermes` picks for `home` when it is given no `-p`.
    pub fn selected_profile(&self, home: &Path) -> String {
        let named = home.strip_prefix(self.profiles_dir()).ok().and_then(|rest| rest.iter().next());
        let name = match named {
            Some(name) => name.to_string_lossy().into_owned(),
            None => fs::read_to_string(self.0.join("active_profile")).unwrap_or_default(),
        };
        let name = name.trim_start_matches('\u{feff}').trim();
        profile_name(name).unwrap_or_else(|| name.to_owned())
    }

    /// The folder of the daemon's own files.
    pub fn daemon_dir(&self) -> PathBuf {
        self.0.join(DAEMON_DIR)
    }

    /// Also if only the link to it is left. If only the folder is, as after uninstall, links to it.
    pub fn create_daemon_dir(&self) -> io::Result<()> {
        let (name, place) = (self.daemon_dir(), self.0.join(DAEMON_DIR_PLACE));
        if place.is_dir() {
            // If the name is taken or there can be no link, the daemon merges the two folders.
            _ = symlink(DAEMON_DIR_PLACE, &name);
        }
        let folder = if is_daemon_link(&name) { place } else { name };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
    }

    pub fn owner_file(&self) -> PathBuf {
        self.daemon_dir().join("owner.json")
    }

    pub fn setup_file(&self) -> PathBuf {
        self.daemon_dir().join("setup.json")
    }

    /// Holds the path of the `hermes` command that the user last had on `PATH`. The bridge writes it.
    pub fn hermes_command_file(&self) -> PathBuf {
        self.daemon_dir().join("hermes-command")
    }

    pub fn settings_file(&self) -> PathBuf {
        self.daemon_dir().join("config.toml")
    }

    /// Holds one empty file for each database that the daemon switched to WAL on taking over.
    pub fn converted_dir(&self) -> PathBuf {
        self.daemon_dir().join("converted")
    }

    /// The daemon's record, unless it came here with a copy of another root.
    pub fn owner(&self) -> Option<Owner> {
        let owner: Owner = serde_json::from_slice(&fs::read(self.owner_file()).ok()?).ok()?;
        (owner.root == self.0).then_some(owner)
    }

    /// Setup's record, unless it came here with a copy of another root, whose socket it names.
    pub fn setup(&self) -> Option<Setup> {
        self.any_setup().filter(|setup| setup.root == self.0)
    }

    /// Also with a record that cannot be read, which must not send Hermes back to writing by itself.
    pub fn is_set_up(&self) -> bool {
        self.setup().is_some() || self.setup_file().exists() && self.any_setup().is_none()
    }

    fn any_setup(&self) -> Option<Setup> {
        let setup: Setup = serde_json::from_slice(&fs::read(self.setup_file()).ok()?).ok()?;
        setup.root.is_absolute().then_some(setup)
    }

    /// A short name for this root that does not depend on the length of its path.
    pub fn fingerprint(&self) -> String {
        hex::encode(&Sha256::digest(self.0.as_os_str().as_encoded_bytes())[..8])
    }

    /// Where the daemon listens unless told otherwise. It is outside the root because a socket
    /// there breaks `hermes backup`, and because VM mounts cannot hold one.
    pub fn default_socket(&self) -> PathBuf {
        let uid = rustix::process::geteuid().as_raw();
        PathBuf::from(format!("/tmp/hermesd-{uid}/{}.sock", self.fingerprint()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn profile_names_follow_hermes() {
        assert_eq!(profile_name(" Work ").as_deref(), Some("work"));
        assert_eq!(profile_name("").as_deref(), Some("default"));
        for bad in ["../x", "-x", "a b", "é", &"x".repeat(65)] {
            assert_eq!(profile_name(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_profile_home_belongs_to_its_grandparent() {
        let home = Path::new("/srv/agent/profiles/work");
        let root = Root::of(home);
        assert_eq!(root.path(), Path::new("/srv/agent"));
        assert_eq!(root.selected_profile(home), "work");
    }
}
