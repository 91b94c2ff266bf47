//! File change events from kqueue.
//!
//! kqueue says only that a folder changed, so the names come from comparing two listings. It sees
//! a write in place only through a descriptor on the file. The daemon must not open and close a
//! database, so it holds such descriptors on settings and state files alone.
//!
//! Nothing reports that a file was opened or closed. The nearest thing, which is what the takeover
//! of a database waits for, is the end of a process that held it when the watch began.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirEntryExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::holders;
use super::kqueue::Kqueue;
use crate::sys::Interest;

const WATCHED_IN_PLACE: [&str; 3] = ["json", "toml", "yaml"];
/// Bounds the descriptors that one folder takes.
const MOST_WATCHED_IN_PLACE: usize = 32;
const GONE: u32 = libc::NOTE_DELETE | libc::NOTE_RENAME | libc::NOTE_REVOKE;

/// Device and inode, so it is equal for two watches of one folder.
pub type WatchId = (u64, u64);

pub struct FileEvents {
    queue: Kqueue,
    folders: Mutex<HashMap<WatchId, Folder>>,
    held: Mutex<HashMap<WatchId, PathBuf>>,
}

struct Folder {
    path: PathBuf,
    handle: File,
    /// The inode of each entry.
    entries: HashMap<OsString, u64>,
    files: HashMap<OsString, File>,
}

impl FileEvents {
    pub fn new() -> io::Result<Self> {
        Ok(Self { queue: Kqueue::new()?, folders: Mutex::default(), held: Mutex::default() })
    }

    pub fn add(&self, path: &Path, interest: Interest) -> io::Result<WatchId> {
        if interest == Interest::Opens {
            let metadata = path.metadata()?;
            let id = (metadata.dev(), metadata.ino());
            self.held.lock().insert(id, path.to_path_buf());
            self.follow_holders(path);
            return Ok(id);
        }
        let handle = open(path, libc::O_DIRECTORY)?;
        let metadata = handle.metadata()?;
        let id = (metadata.dev(), metadata.ino());
        if let Entry::Vacant(vacant) = self.folders.lock().entry(id) {
            self.queue.register(ident(&handle), libc::EVFILT_VNODE, libc::NOTE_WRITE | GONE)?;
            let folder = Folder {
                path: path.to_path_buf(),
                handle,
                entries: HashMap::new(),
                files: HashMap::new(),
            };
            vacant.insert(folder).relist(&self.queue);
        }
        Ok(id)
    }

    pub fn remove(&self, id: WatchId) {
        self.folders.lock().remove(&id);
        self.held.lock().remove(&id);
    }

    fn follow_holders(&self, path: &Path) {
        for pid in holders(path).into_iter().filter_map(|holder| holder.pid) {
            // It fails for a process that has ended meanwhile.
            _ = self.queue.register(pid as usize, libc::EVFILT_PROC, libc::NOTE_EXIT);
        }
    }

    /// Delivers events until reading fails.
    pub fn run(&self, mut deliver: impl FnMut(Option<WatchId>, Option<&OsStr>)) -> io::Error {
        loop {
            let libc::kevent { ident: subject, filter, fflags: notes, .. } = match self.queue.next()
            {
                Ok(event) => event,
                Err(error) => return error,
            };
            if filter == libc::EVFILT_PROC {
                let held = self.held.lock().clone();
                for (id, path) in held {
                    self.follow_holders(&path);
                    deliver(Some(id), None);
                }
                continue;
            }
            // The lock is gone before delivery, since a callback may add or remove a watch.
            let changed = self.folders.lock().iter_mut().find_map(|(id, folder)| {
                let names = folder.changes(subject, notes, &self.queue)?;
                Some((*id, names))
            });
            match changed {
                Some((id, names)) if names.is_empty() => deliver(Some(id), None),
                Some((id, names)) => names.iter().for_each(|name| deliver(Some(id), Some(name))),
                None => {}
            }
        }
    }
}

impl Folder {
    /// The entries that an event is about, if it is about this folder. Empty: they cannot be told.
    fn changes(&mut self, subject: usize, notes: u32, queue: &Kqueue) -> Option<Vec<OsString>> {
        if ident(&self.handle) == subject {
            return Some(if notes & GONE == 0 { self.relist(queue) } else { Vec::new() });
        }
        self.files
            .iter()
            .find(|(_, file)| ident(file) == subject)
            .map(|(name, _)| vec![name.clone()])
    }

    /// Returns the names that came, went or now stand for another file.
    fn relist(&mut self, queue: &Kqueue) -> Vec<OsString> {
        let listing = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let now: HashMap<_, _> = listing.map(|entry| (entry.file_name(), entry.ino())).collect();
        let gone = self.entries.keys().filter(|name| !now.contains_key(*name));
        let new = now
            .iter()
            .filter(|(name, inode)| self.entries.get(*name) != Some(inode))
            .map(|(name, _)| name);
        let changed: Vec<_> = gone.chain(new).cloned().collect();
        self.entries = now;

        for name in &changed {
            self.files.remove(name);
            let path = self.path.join(name);
            if self.files.len() < MOST_WATCHED_IN_PLACE
                && path.extension().is_some_and(|extension| {
                    WATCHED_IN_PLACE.iter().any(|known| extension == *known)
                })
                && let Ok(file) = open(&path, libc::O_NONBLOCK)
                && queue
                    .register(
                        ident(&file),
                        libc::EVFILT_VNODE,
                        libc::NOTE_WRITE | libc::NOTE_EXTEND | libc::NOTE_ATTRIB,
                    )
                    .is_ok()
            {
                self.files.insert(name.clone(), file);
            }
        }
        changed
    }
}

/// A descriptor for events only, which does not keep a volume from being unmounted.
fn open(path: &Path, flags: i32) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_EVTONLY | flags).open(path)
}

fn ident(file: &File) -> usize {
    file.as_raw_fd() as usize
}
