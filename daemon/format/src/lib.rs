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
pub mod secret;
pub mod trigram;
pub mod value;

/// SQLite's variable-length integer, and how many bytes it took.
fn varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut number = 0;
    for (i, &byte) in bytes.iter().take(9).enumerate() {
        if i == 8 {
            return Some((number << 8 | u64::from(byte), 9));
        }
        number = number << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some((number, i + 1));
        }
    }
    None
}
