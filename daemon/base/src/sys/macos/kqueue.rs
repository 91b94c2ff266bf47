//! A kernel event queue.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::{io, ptr};

pub struct Kqueue(OwnedFd);

fn event(ident: usize, filter: i16, flags: u16, notes: u32) -> libc::kevent {
    libc::kevent { ident, filter, flags, fflags: notes, data: 0, udata: ptr::null_mut() }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Kqueue {
    /// A child does not inherit it.
    pub fn new() -> io::Result<Self> {
        // SAFETY: kqueue takes no argument.
        let fd = checked(unsafe { libc::kqueue() })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Asks for events about a descriptor or a pid. Closing the descriptor ends them.
    pub fn register(&self, ident: usize, filter: i16, notes: u32) -> io::Result<()> {
        let change = event(ident, filter, libc::EV_ADD | libc::EV_CLEAR, notes);
        // SAFETY: the change list has the one entry stated, and no event is asked for.
        checked(unsafe {
            libc::kevent(self.as_raw_fd(), &change, 1, ptr::null_mut(), 0, ptr::null())
        })
        .map(drop)
    }

    /// Waits for the next event, and returns it.
    pub fn next(&self) -> io::Result<libc::kevent> {
        let mut next = event(0, 0, 0, 0);
        loop {
            // SAFETY: the event list has room for the one entry stated, and there is no change.
            match checked(unsafe {
                libc::kevent(self.as_raw_fd(), ptr::null(), 0, &mut next, 1, ptr::null())
            }) {
                Ok(1) => return Ok(next),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }
}

impl AsRawFd for Kqueue {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}
