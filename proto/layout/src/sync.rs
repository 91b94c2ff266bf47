//! Flushes files to the disk. Use these in place of `File::sync_all` and `File::sync_data`.
//!
//! On macOS those two are `F_FULLFSYNC`, which also empties the drive's cache. SMB shares and some
//! other filesystems refuse it, and a plain `fsync` is then all there is. SQLite does the same.

#![allow(clippy::disallowed_methods)]

use std::{fs::File, io};

use rustix::io::Errno;

/// The content and the metadata of a file or folder.
pub fn all(file: &File) -> io::Result<()> {
    or_plain(file, file.sync_all())
}

/// The content of a file, and what is needed to read it.
pub fn data(file: &File) -> io::Result<()> {
    or_plain(file, file.sync_data())
}

/// Any other failure stands: the kernel reports a lost write once, and a second try would hide it.
fn or_plain(file: &File, full: io::Result<()>) -> io::Result<()> {
    const REFUSALS: [Errno; 4] = [Errno::NOTSUP, Errno::OPNOTSUPP, Errno::NOTTY, Errno::INVAL];
    match full.as_ref().err().and_then(Errno::from_io_error) {
        Some(errno) if REFUSALS.contains(&errno) => Ok(rustix::fs::fsync(file)?),
        _ => full,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_flush_is_replaced_and_a_failed_one_is_not() {
        let file = tempfile::tempfile().unwrap();
        assert!(or_plain(&file, Err(Errno::NOTSUP.into())).is_ok());
        for failure in [Errno::IO, Errno::NOSPC] {
            let error = or_plain(&file, Err(failure.into())).unwrap_err();
            assert_eq!(Errno::from_io_error(&error), Some(failure));
        }
        // A pipe takes no `fsync`, which shows that one is tried.
        let pipe = File::from(std::os::fd::OwnedFd::from(io::pipe().unwrap().1));
        assert!(or_plain(&pipe, Err(Errno::NOTSUP.into())).is_err());
    }
}
