//! The first 100 bytes of a database file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

pub const HEADER_LEN: usize = 100;
pub const MAGIC: &[u8] = b"SQLite format 3\0";
/// Where the header says which journal mode is in use.
pub const JOURNAL_MODE_AT: usize = 18;
pub const ROLLBACK_MODE: [u8; 2] = [1, 1];
pub const WAL_MODE: [u8; 2] = [2, 2];

#[derive(Clone, Debug)]
pub struct Header {
    pub page_size: usize,
    pub reserved: usize,
    pub is_wal: bool,
    pub first_free_trunk: u32,
    pub free_pages: u32,
    pub schema_cookie: i32,
    pub user_version: i32,
    pub application_id: i32,
}

impl Header {
    /// None unless its fixed parts are right, at both ends.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_LEN] = bytes.first_chunk()?;
        let word = |at: usize| {
            i32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
        };
        let page_size = match u16::from_be_bytes([bytes[16], bytes[17]]) {
            1 => 65536,
            size => usize::from(size),
        };
        let fixed =
            bytes.starts_with(MAGIC) && bytes[21..24] == [64, 32, 32] && bytes[72..92] == [0; 20];
        (fixed && page_size >= 512 && page_size.is_power_of_two() && word(56) == 1).then(|| Self {
            page_size,
            reserved: usize::from(bytes[20]),
            is_wal: bytes[JOURNAL_MODE_AT..][..2] == WAL_MODE,
            first_free_trunk: word(32) as u32,
            free_pages: word(36) as u32,
            schema_cookie: word(40),
            user_version: word(60),
            application_id: word(68),
        })
    }

    /// Closing a file cancels this process's locks on it, so `path` must have no connection.
    pub fn read(path: &Path) -> Option<Self> {
        let mut bytes = [0; HEADER_LEN];
        File::open(path).ok()?.read_exact_at(&mut bytes, 0).ok()?;
        Self::parse(&bytes)
    }
}
