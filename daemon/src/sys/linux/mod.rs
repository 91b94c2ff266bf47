//! Linux: procfs, inotify, pidfd and systemd.

mod file_events;
mod holders;
mod identity;
mod memory;
mod mounts;
pub mod process;
pub mod service;

pub use file_events::{FileEvents, WatchId};
pub use holders::holders;
pub use identity::{birth_time, machine_id};
pub use memory::release_memory;
pub use mounts::filesystem;
