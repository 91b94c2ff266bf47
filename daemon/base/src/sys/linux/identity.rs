//! What tells this machine, and a folder on it, from their copies.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

/// Many containers have none, or an empty one.
pub fn machine_id() -> Option<Vec<u8>> {
    Some(fs::read("/etc/machine-id").ok()?.trim_ascii().to_vec()).filter(|id| !id.is_empty())
}

/// When the file was made, if its filesystem records that. With musl, `std` does not ask for it.
pub fn birth_time(path: &Path) -> Option<SystemTime> {
    let file = statx(CWD, path, AtFlags::empty(), StatxFlags::BTIME).ok()?;
    let born = Some(file.stx_btime).filter(|_| file.stx_mask & StatxFlags::BTIME.bits() != 0)?;
    SystemTime::UNIX_EPOCH.checked_add(Duration::new(born.tv_sec.try_into().ok()?, born.tv_nsec))
}
