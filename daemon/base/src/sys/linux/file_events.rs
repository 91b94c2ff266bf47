//! File change events from inotify.

use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::sys::Interest;

/// Equal for two watches of one inode.
pub type WatchId = i32;

pub struct FileEvents(OwnedFd);

impl FileEvents {
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC)?))
    }

    pub fn add(&self, path: &Path, interest: Interest) -> io::Result<WatchId> {
        let flags = match interest {
            Interest::Entries => {
                WatchFlags::CREATE
                    | WatchFlags::DELETE
                    | WatchFlags::MOVE
                    | WatchFlags::CLOSE_WRITE
                    | WatchFlags::ATTRIB
                    | WatchFlags::DELETE_SELF
                    | WatchFlags::MOVE_SELF
            }
            Interest::Opens => WatchFlags::OPEN,
        };
        Ok(inotify::add_watch(&self.0, path, flags | WatchFlags::MASK_ADD)?)
    }

    pub fn remove(&self, id: WatchId) {
        // The kernel has already removed the watch of a deleted file.
        _ = inotify::remove_watch(&self.0, id);
    }

    /// Delivers events until reading fails. No id means that events were lost.
    pub fn run(&self, mut deliver: impl FnMut(Option<WatchId>, Option<&OsStr>)) -> io::Error {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.0, &mut buffer);
        loop {
            match reader.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => {
                    deliver(None, None)
                }
                // Hermes sets the mode of its folders each time that it reads its settings or jobs.
                Ok(event) if event.events().contains(ReadFlags::ATTRIB | ReadFlags::ISDIR) => {}
                Ok(event) => deliver(
                    Some(event.wd()),
                    event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())),
                ),
                Err(rustix::io::Errno::INTR) => {}
                Err(error) => return error.into(),
            }
        }
    }
}
