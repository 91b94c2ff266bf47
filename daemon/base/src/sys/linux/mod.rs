//! Linux: procfs, inotify, pidfd and systemd.

mod file_events;
mod holders;
mod identity;
mod memory;
mod mounts;
pub mod process;
pub mod service;

pub use self::file_events::{FileEvents, WatchId};
pub use self::holders::holders;
pub use self::identity::{birth_time, machine_id};
pub use self::memory::{release_memory, release_program_pages};
pub use self::mounts::filesystem;
