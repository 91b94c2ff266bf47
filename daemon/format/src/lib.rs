//! Hermes's database format, as plain functions on a connection or on a file's bytes. It does not know
//! who owns a database, or who else writes to it.

pub mod cell;
pub mod cjk;
pub mod content;
pub mod fts;
pub mod header;
pub mod integrity;
pub mod meta;
pub mod newer_schema;
pub mod python_json;
pub mod redact;
pub mod salvage;
pub mod schema;
mod trigram;
pub mod value;
