//! The pages that a WAL or a hot rollback journal holds in place of the main file's.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use base::files::sidecar;

use super::PAGE_SIZES;
use super::page::be32;

const WAL_HEADER_LEN: usize = 32;
const FRAME_HEADER_LEN: usize = 24;
const JOURNAL_HEADER_LEN: usize = 28;
const JOURNAL_MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];

pub struct Overlay {
    pub file: File,
    pub page_size: usize,
    /// The length of the database at its last commit.
    pub page_count: u32,
    /// Where the last committed version of each page starts.
    pub pages: HashMap<u32, u64>,
}

impl Overlay {
    /// None if the database's main file is all there is.
    pub fn of(database: &Path) -> io::Result<Option<Self>> {
        let read = |suffix: &str, parse: fn(File) -> io::Result<Option<Self>>| match File::open(
            sidecar(database, suffix),
        ) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => parse(opened?),
        };
        match read("-wal", Self::wal)? {
            None => read("-journal", Self::journal),
            wal => Ok(wal),
        }
    }

    /// None if none of it was committed.
    fn wal(file: File) -> io::Result<Option<Self>> {
        let mut header = [0; WAL_HEADER_LEN];
        if !fill(&file, &mut header, 0)? {
            return Ok(None);
        }
        let (magic, page_size) = (be32(&header, 0), be32(&header, 8) as usize);
        if magic & !1 != 0x377f_0682 || !PAGE_SIZES.contains(&page_size) {
            return Ok(None);
        }
        let big_endian = magic & 1 == 1;
        let mut sum = (be32(&header, 24), be32(&header, 28));
        let mut frame = vec![0; FRAME_HEADER_LEN + page_size];
        let (mut pages, mut uncommitted, mut page_count) = (HashMap::new(), Vec::new(), 0);
        let mut offset = WAL_HEADER_LEN as u64;
        while fill(&file, &mut frame, offset)? {
            sum = checksum(sum, &frame[..8], big_endian);
            sum = checksum(sum, &frame[FRAME_HEADER_LEN..], big_endian);
            if frame[8..16] != header[16..24] || sum != (be32(&frame, 16), be32(&frame, 20)) {
                break;
            }
            uncommitted.push((be32(&frame, 0), offset + FRAME_HEADER_LEN as u64));
            if be32(&frame, 4) != 0 {
                page_count = be32(&frame, 4);
                pages.extend(uncommitted.drain(..));
            }
            offset += frame.len() as u64;
        }
        Ok((page_count > 0).then_some(Self { file, page_size, page_count, pages }))
    }

    /// The pages as they were before a transaction that never committed. SQLite puts them back
    /// itself, unless the file is too damaged to be opened.
    fn journal(file: File) -> io::Result<Option<Self>> {
        let mut header = [0; JOURNAL_HEADER_LEN];
        let starts_segment = |header: &mut [u8], at| {
            fill(&file, header, at).map(|filled| filled && header.starts_with(&JOURNAL_MAGIC))
        };
        if !starts_segment(&mut header, 0)? {
            return Ok(None);
        }
        let (page_count, sector, page_size) =
            (be32(&header, 16), u64::from(be32(&header, 20)), be32(&header, 24) as usize);
        if !PAGE_SIZES.contains(&page_size) || sector < 32 || !sector.is_power_of_two() {
            return Ok(None);
        }
        let mut record = vec![0; 4 + page_size + 4];
        let (mut pages, mut offset) = (HashMap::new(), 0);
        // Each sync of the journal begins a segment, with a header in a sector of its own.
        'segments: while starts_segment(&mut header, offset)? {
            offset += sector;
            for _ in 0..be32(&header, 8) {
                if !fill(&file, &mut record, offset)? {
                    break 'segments;
                }
                let sampled = record[4..][..page_size].iter().skip(page_size % 200).step_by(200);
                let sum =
                    sampled.fold(be32(&header, 12), |sum, &byte| sum.wrapping_add(byte.into()));
                if sum != be32(&record, 4 + page_size) {
                    break 'segments;
                }
                pages.entry(be32(&record, 0)).or_insert(offset + 4);
                offset += record.len() as u64;
            }
            offset = offset.next_multiple_of(sector);
        }
        Ok((!pages.is_empty()).then_some(Self { file, page_size, page_count, pages }))
    }
}

/// False if the file ends first.
fn fill(file: &File, buffer: &mut [u8], at: u64) -> io::Result<bool> {
    match file.read_exact_at(buffer, at) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true),
    }
}

fn checksum(start: (u32, u32), bytes: &[u8], big_endian: bool) -> (u32, u32) {
    bytes.chunks_exact(8).fold(start, |(a, b), pair| {
        let word = |at| if big_endian { be32(pair, at) } else { be32(pair, at).swap_bytes() };
        let a = a.wrapping_add(word(0)).wrapping_add(b);
        (a, b.wrapping_add(word(4)).wrapping_add(a))
    })
}
