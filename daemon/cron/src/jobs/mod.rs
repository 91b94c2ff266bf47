//! A profile's jobs, and the file that holds them.

mod book;
mod document;
pub mod edit;
pub mod failures;
pub mod home;
mod job;
pub mod merge;
#[cfg(test)]
mod tests;

pub use self::book::{Book, Shelf, Write};
pub use self::document::{Document, python_json};
pub use self::job::{Job, complete, is_folder_name, set};
