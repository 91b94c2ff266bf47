//! What setup remembers: `setup.json` in the root, and the user's list of roots that have one.
//!
//! The list is a folder of links. It tells uninstall whether another root still needs a bridge, and
//! lets the Debian package find every root.

use std::{
    env,
    fs::{self, File, TryLockError},
    os::unix::fs::symlink,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use hermesd_proto::{
    launcher,
    layout::{Root, Setup},
};

use super::files;
use crate::exit;

const LOCK_WAIT: Duration = Duration::from_secs(60);

/// Keeps a second setup, an uninstall or the daemon's restoring of the bridge waiting.
pub async fn lock(root: &Root) -> Result<File> {
    let folder = root.daemon_dir();
    let file = (root.create_daemon_dir())
        .and_then(|()| File::options().append(true).create(true).open(folder.join("setup.lock")))
        .with_context(|| format!("cannot write in {}", root.path().display()))?;
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) if Instant::now() > deadline => {
                let message =
                    format!("another setup or uninstall is at work on {}", root.path().display());
                return Err(exit::failed(message, "Let it finish first."));
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Returns whether the record is new or different.
pub fn save(root: &Root, setup: &Setup) -> Result<bool> {
    let path = root.setup_file();
    let text = serde_json::to_string_pretty(setup)? + "\n";
    let changed = files::put(&path, text.as_bytes(), 0o600)
        .with_context(|| format!("cannot write {}", path.display()))?;
    if let Some(list) = list() {
        // The link may be there already, and a container's user may have no home to keep it in.
        _ = fs::create_dir_all(&list)
            .and_then(|()| symlink(root.path(), list.join(root.fingerprint())));
    }
    Ok(changed)
}

pub fn remove(root: &Root) -> Result<()> {
    let path = root.setup_file();
    files::if_present(fs::remove_file(&path))
        .with_context(|| format!("cannot remove {}", path.display()))?;
    if let Some(list) = list() {
        // A link to a root without a record means nothing.
        _ = fs::remove_file(list.join(root.fingerprint()));
    }
    Ok(())
}

/// The user's other roots that are set up.
pub fn others(root: &Root) -> Vec<(Root, Setup)> {
    let links = list().and_then(|list| fs::read_dir(list).ok()).into_iter().flatten().flatten();
    let roots =
        links.filter_map(|link| fs::read_link(link.path()).ok()).map(|path| Root::of(&path));
    roots
        .filter(|other| other != root)
        .filter_map(|other| other.setup().map(|setup| (other, setup)))
        .collect()
}

/// Not under `$XDG_STATE_HOME`, which a package's scripts cannot know.
fn list() -> Option<PathBuf> {
    Some(env::home_dir()?.join(".local/state/hermesd/homes"))
}

/// Has jobs follow the `hermes` on `PATH` through later upgrades, unless another Hermes was `named`.
pub fn note_hermes_command(root: &Root, setup: &Setup, named: bool) -> Result<()> {
    let leads_to_named = |command: &PathBuf| {
        let python = launcher::interpreter(command);
        python.as_ref().and_then(|python| python.parent())
            == setup.python.as_ref().and_then(|python| python.parent())
    };
    let command = launcher::on_path("hermes").into_iter().next();
    match command.filter(|command| !named || leads_to_named(command)) {
        Some(command) => {
            files::put(&root.hermes_command_file(), command.as_os_str().as_encoded_bytes(), 0o600)?;
        }
        None => files::if_present(fs::remove_file(root.hermes_command_file()))?,
    }
    Ok(())
}
