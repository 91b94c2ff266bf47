//! Where SQLite puts its temporary files: the undo logs of statements, sorts, and a vacuum's copy.
//! Each can be as large as a store.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use base::sys::{self, FilesystemClass};
use base::{Result, files};
use rusqlite::OpenFlags;
use rustix::fs::Access;

pub const REMEDY: &str =
    "Free some space there, or start the daemon with SQLITE_TMPDIR set to a larger folder.";

static CHOSEN: OnceLock<PathBuf> = OnceLock::new();

/// Has SQLite use `own` if that is on a local disk with far more room than the usual folder, which
/// is often small in a container or a sandbox. Call it before any database is opened.
pub fn prefer_if_larger(own: &Path) -> Result<()> {
    let free = |folder: &Path| files::free_space(folder).unwrap_or(0);
    if env::var_os("SQLITE_TMPDIR").is_none()
        && sys::filesystem(own).class == FilesystemClass::Native
        && free(own) / 2 > usual().map_or(0, |usual| free(&usual))
        && let Some(text) = own.to_str()
        && is_usable(own)
    {
        // The pragma holds for the whole process.
        let conn = crate::open_plain(Path::new(":memory:"), OpenFlags::default())?;
        conn.pragma_update(None, "temp_store_directory", text)?;
        _ = CHOSEN.set(own.to_owned());
    }
    Ok(())
}

pub fn folder() -> PathBuf {
    CHOSEN.get().cloned().or_else(usual).unwrap_or_else(|| PathBuf::from("."))
}

/// SQLite's documented rule.
fn usual() -> Option<PathBuf> {
    let configured =
        ["SQLITE_TMPDIR", "TMPDIR"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    configured.chain(["/var/tmp", "/usr/tmp", "/tmp"].map(PathBuf::from)).find(|it| is_usable(it))
}

fn is_usable(folder: &Path) -> bool {
    folder.is_dir() && rustix::fs::access(folder, Access::WRITE_OK | Access::EXEC_OK).is_ok()
}
