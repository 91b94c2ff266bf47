//! Open-file-description locks. They conflict with SQLite's POSIX locks, but unlike those they
//! survive the closing of another descriptor on the same file.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

#[derive(Clone, Copy, Debug)]
pub enum Lock {
    Read,
    Write,
    None,
}

/// Sets the lock on a byte range without waiting. Returns false if another lock is in the way.
pub fn set_lock(file: &File, range: Range<u64>, lock: Lock) -> io::Result<bool> {
    let kind = match lock {
        Lock::Read => libc::F_RDLCK,
        Lock::Write => libc::F_WRLCK,
        Lock::None => libc::F_UNLCK,
    };
    let request = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: range.start as _,
        l_len: (range.end - range.start) as _,
        l_pid: 0,
    };
    // SAFETY: the descriptor is open for the length of the borrow, and F_OFD_SETLK only reads the
    // `flock` that it is given.
    if unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &request) } == 0 {
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) {
        Ok(false)
    } else {
        Err(error)
    }
}
