//! What tells this machine, and a folder on it, from their copies.

#![allow(unsafe_code)]

use std::path::Path;
use std::time::SystemTime;

/// The hardware's UUID.
pub fn machine_id() -> Option<Vec<u8>> {
    let (mut id, patience) = ([0; 16], libc::timespec { tv_sec: 5, tv_nsec: 0 });
    // SAFETY: the call writes 16 bytes to `id` and reads `patience`; both outlive it.
    let status = unsafe { libc::gethostuuid(id.as_mut_ptr(), &patience) };
    (status == 0).then(|| id.to_vec())
}

/// When the file was made, if its filesystem records that.
pub fn birth_time(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.created().ok()
}
