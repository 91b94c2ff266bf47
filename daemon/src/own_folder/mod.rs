//! Keeps `<root>/hermesd`, with its backups and secrets, out of the copies that Hermes makes of a home.
//!
//! The folder is moved to [`DAEMON_DIR_PLACE`], which those copies leave out, and a link takes its
//! name. Hermes before 0.18 follows links; the bridge's `hooks/copies.py` is for those releases.

mod strays;

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;

use base::findings::{Finding, Severity};
use base::{At, Result, Services, files};
use layout::{DAEMON_DIR_PLACE, Root};
use rustix::fs::{CWD, RenameFlags, renameat_with};

/// Creates the folder if need be, and moves it. The caller has claimed the root.
pub fn hide(root: &Root) -> Result<()> {
    let (name, place) = (root.daemon_dir(), root.path().join(DAEMON_DIR_PLACE));
    root.create_daemon_dir().at(&name)?;
    // Also a link of the user's own, to wherever they want the folder.
    if name.is_symlink() {
        return Ok(());
    }
    if place.is_symlink() {
        // An earlier move was cut short.
        files::remove(&place)?;
    } else if place.is_dir() {
        // The home was copied by a program that follows links, or that skips them.
        merge(&place, &name).at(&place)?;
    }
    // People keep their home in git, and publish profiles with it.
    files::replace(&name.join(".gitignore"), b"*\n")?;
    files::create_dirs(files::parent(&place))?;
    symlink(DAEMON_DIR_PLACE, &place).at(&place)?;
    // In one step: a Hermes that found nothing under the name would write the databases itself.
    if let Err(error) = renameat_with(CWD, &name, CWD, &place, RenameFlags::EXCHANGE) {
        files::remove(&place)?;
        return Err(io::Error::from(error)).at(&place);
    }
    files::sync_parent(&place)?;
    files::sync_parent(&name)
}

/// `hidden` is what [`hide`] returned.
pub fn start(services: &Arc<Services>, hidden: Result<()>) -> Result<()> {
    if let Err(error) = hidden {
        let message = format!(
            "a Hermes without the bridge would put hermesd's files into its clones and backups, \
             because their folder cannot be moved: {error}"
        );
        let remedy = "Keep the Hermes root and its `profiles` folder on one local filesystem.";
        services
            .findings
            .raise(Finding::new("folder_exposed", Severity::Info, message).remedy(remedy));
    }
    strays::start(services)
}

/// Empties `from` into `into` and removes it. Of two different files of one name, that of `from`
/// is kept as `NAME.superseded`.
fn merge(from: &Path, into: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, path, twin) = (entry.file_type()?, entry.path(), into.join(entry.file_name()));
        match twin.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => fs::rename(path, twin)?,
            Err(error) => return Err(error),
            Ok(other) if kind.is_dir() && other.is_dir() => merge(&path, &twin)?,
            Ok(other) if kind.is_file() && other.is_file() && same_bytes(&path, &twin)? => {
                fs::remove_file(path)?
            }
            Ok(_) => fs::rename(path, files::sidecar(&twin, ".superseded"))?,
        }
    }
    fs::remove_dir(from)
}

fn same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other) =
        (BufReader::new(File::open(one)?), BufReader::new(File::open(other)?));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let length = left.len().min(right.len());
        if length == 0 || left[..length] != right[..length] {
            return Ok(left == right);
        }
        one.consume(length);
        other.consume(length);
    }
}
