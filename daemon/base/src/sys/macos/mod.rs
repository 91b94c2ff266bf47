//! macOS: libproc, kqueue and launchd. The description locks of `ofd` and the peer credentials of
//! a socket need nothing of their own here.

mod file_events;
mod holders;
mod identity;
mod kqueue;
mod libproc;
mod mounts;
pub mod process;
pub mod service;

pub use self::file_events::{FileEvents, WatchId};
pub use self::holders::holders;
pub use self::identity::{birth_time, machine_id};
pub use self::mounts::filesystem;

/// The system's allocator returns freed pages by itself.
pub fn release_memory() {}

pub fn release_program_pages() {}
