//! Finds who has a database open, from libproc alone: the files are never opened.
//!
//! Holders come without their locks. macOS has no table of them, and `F_GETLK` needs a descriptor,
//! whose closing would drop the daemon's own SQLite locks.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{libproc, process};
use crate::files;
use crate::sys::Holder;

/// Every process but this one that holds `database` or its side files.
pub fn holders(database: &Path) -> Vec<Holder> {
    let targets: Vec<_> = ["", "-shm", "-wal"]
        .into_iter()
        .filter_map(|suffix| {
            let path = files::sidecar(database, suffix);
            let metadata = path.metadata().ok()?;
            let name = path.file_name()?.to_string_lossy().into_owned();
            Some((name, suffix.is_empty(), (metadata.dev() as u32, metadata.ino())))
        })
        .collect();

    let mut found = Vec::new();
    for pid in
        libproc::pids().into_iter().filter(|&pid| pid > 0 && pid as u32 != std::process::id())
    {
        let open = libproc::open_files(pid);
        let mut holder = Holder { pid: Some(pid as u32), ..Holder::default() };
        for (name, is_main, identity) in &targets {
            let mut descriptors = open.iter().filter(|file| file.identity == *identity).peekable();
            if descriptors.peek().is_some() {
                holder.files.push(name.clone());
                holder.writable |= *is_main && descriptors.any(|file| file.writable);
            }
        }
        if !holder.files.is_empty() {
            found.push(Holder {
                command: process::command(pid as u32).unwrap_or_default(),
                ..holder
            });
        }
    }
    found.sort_by_key(|holder| holder.pid);
    found
}
