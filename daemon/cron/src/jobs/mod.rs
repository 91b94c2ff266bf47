//! A profile's jobs, and the file that holds them.

mod document;
pub mod edit;
pub mod failures;
mod file;
pub(crate) mod home;
mod job;
pub mod merge;
mod receipt;
#[cfg(test)]
mod tests;

pub use self::document::{Document, python_json};
pub(crate) use self::file::{JobsFile, MAKE_READABLE, Snapshot, Write};
pub use self::home::Home;
pub use self::job::Job;
pub(crate) use self::job::{complete, is_folder_name, set};
pub use self::receipt::Receipt;
