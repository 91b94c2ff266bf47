//! The pages of a database file as of the last commit in its WAL, read without SQLite.
//!
//! The layouts are those of <https://sqlite.org/fileformat2.html>. Nothing in the file is trusted.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::page::{Kind, Page, be32};
use crate::backup::dbfile::Header;
use crate::files::sidecar;

const PAGE_SIZES: [usize; 8] = [512, 1024, 2048, 4096, 8192, 16384, 32768, 65536];
/// How much of the file is sampled to find the page size.
const SAMPLE_BYTES: u64 = 4 << 20;
const WAL_HEADER_LEN: usize = 32;
const FRAME_HEADER_LEN: usize = 24;

pub struct Image {
    file: File,
    len: u64,
    wal: Option<Wal>,
    pub page_size: usize,
    /// The bytes at the end of each page that SQLite leaves alone.
    reserved: usize,
    /// The pages that are present, which a truncated file's header overstates.
    pub page_count: u32,
    /// None if it is torn.
    pub header: Option<Header>,
}

/// The pages that hold deleted data.
pub struct FreePages {
    pub pages: HashSet<u32>,
    /// Whether the list was read to its end, so that any other page is in use.
    pub complete: bool,
}

impl Image {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let len = file.metadata()?.len();
        let wal = Wal::open(&sidecar(path, "-wal"))?;
        let mut sample = vec![0; len.min(SAMPLE_BYTES) as usize];
        file.read_exact_at(&mut sample, 0)?;
        let page_size =
            wal.as_ref().map_or_else(|| likeliest_page_size(&sample), |wal| wal.page_size);
        let in_file = u32::try_from(len.div_ceil(page_size as u64)).unwrap_or(u32::MAX);
        let page_count = wal.as_ref().map_or(in_file, |wal| wal.page_count);
        let mut image = Self { file, len, wal, page_size, reserved: 0, page_count, header: None };
        image.header = image
            .read(1)?
            .and_then(|page| Header::parse(&page))
            .filter(|header| header.page_size == page_size);
        let stated = image.header.as_ref().map_or(0, |header| header.reserved.min(32));
        let mut best = (0, stated);
        // Apple's build of SQLite reserves 12 bytes; others reserve none.
        for reserved in [stated, 0, 12] {
            image.reserved = reserved;
            let whole = image.whole_rows_near_start()?;
            if whole > best.0 {
                best = (whole, reserved);
            }
        }
        image.reserved = best.1;
        Ok(image)
    }

    fn whole_rows_near_start(&self) -> io::Result<usize> {
        let mut whole = 0;
        for number in 1..=256 {
            if let Some(page) =
                self.page(number)?.filter(|page| page.kind() == Some(Kind::TableLeaf))
            {
                whole += page.rows(self)?.iter().filter(|row| row.record.whole).count();
            }
        }
        Ok(whole)
    }

    /// The usable bytes of a page, or None if the file has no such page.
    pub fn read(&self, number: u32) -> io::Result<Option<Vec<u8>>> {
        if number == 0 || number > self.page_count {
            return Ok(None);
        }
        let mut page = vec![0; self.page_size - self.reserved];
        if let Some(wal) = &self.wal
            && let Some(&offset) = wal.frames.get(&number)
        {
            wal.file.read_exact_at(&mut page, offset)?;
            return Ok(Some(page));
        }
        let offset = u64::from(number - 1) * self.page_size as u64;
        let Some(left) = self.len.checked_sub(offset).filter(|&left| left > 0) else {
            return Ok(None);
        };
        let present = left.min(page.len() as u64) as usize;
        self.file.read_exact_at(&mut page[..present], offset)?;
        Ok(Some(page))
    }

    pub fn page(&self, number: u32) -> io::Result<Option<Page>> {
        Ok(self.read(number)?.map(|bytes| Page::new(number, bytes)))
    }

    pub fn free_pages(&self) -> io::Result<FreePages> {
        let mut pages = HashSet::new();
        let Some(header) = &self.header else {
            return Ok(FreePages { pages, complete: false });
        };
        let mut trunk = header.first_free_trunk;
        while let Some(page) = self.read(trunk)? {
            let listed = be32(&page, 4) as usize;
            if listed > self.page_size / 4 - 2 || !pages.insert(trunk) {
                break;
            }
            pages.extend((0..listed).map(|i| be32(&page, 8 + 4 * i)));
            trunk = be32(&page, 0);
        }
        let complete = trunk == 0 && pages.len() == header.free_pages as usize;
        Ok(FreePages { pages, complete })
    }
}

/// The size at which most pages start like b-tree pages. The header only breaks ties.
fn likeliest_page_size(sample: &[u8]) -> usize {
    let stated = Header::parse(sample).map_or(4096, |header| header.page_size);
    let score = |size: usize| {
        let pages = sample.chunks_exact(size).skip(1);
        pages.filter(|bytes| Page::new(2, bytes.to_vec()).fills_its_size()).count()
    };
    PAGE_SIZES.into_iter().max_by_key(|&size| (score(size), size == stated)).unwrap_or(stated)
}

struct Wal {
    file: File,
    page_size: usize,
    page_count: u32,
    /// Where the newest committed version of each page starts.
    frames: HashMap<u32, u64>,
}

impl Wal {
    /// None if there is no WAL, or none of it was committed.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let len = file.metadata()?.len();
        if len < WAL_HEADER_LEN as u64 {
            return Ok(None);
        }
        let mut header = [0; WAL_HEADER_LEN];
        file.read_exact_at(&mut header, 0)?;
        let (magic, page_size) = (be32(&header, 0), be32(&header, 8) as usize);
        if magic & !1 != 0x377f_0682 || !PAGE_SIZES.contains(&page_size) {
            return Ok(None);
        }
        let big_endian = magic & 1 == 1;
        let mut sum = (be32(&header, 24), be32(&header, 28));
        let mut frame = vec![0; FRAME_HEADER_LEN + page_size];
        let (mut frames, mut uncommitted, mut page_count) = (HashMap::new(), Vec::new(), 0);
        let mut offset = WAL_HEADER_LEN as u64;
        while offset + frame.len() as u64 <= len {
            file.read_exact_at(&mut frame, offset)?;
            sum = checksum(sum, &frame[..8], big_endian);
            sum = checksum(sum, &frame[FRAME_HEADER_LEN..], big_endian);
            if frame[8..16] != header[16..24] || sum != (be32(&frame, 16), be32(&frame, 20)) {
                break;
            }
            uncommitted.push((be32(&frame, 0), offset + FRAME_HEADER_LEN as u64));
            if be32(&frame, 4) != 0 {
                page_count = be32(&frame, 4);
                frames.extend(uncommitted.drain(..));
            }
            offset += frame.len() as u64;
        }
        Ok((page_count > 0).then_some(Self { file, page_size, page_count, frames }))
    }
}

fn checksum(start: (u32, u32), bytes: &[u8], big_endian: bool) -> (u32, u32) {
    bytes.chunks_exact(8).fold(start, |(a, b), pair| {
        let word = |at| if big_endian { be32(pair, at) } else { be32(pair, at).swap_bytes() };
        let a = a.wrapping_add(word(0)).wrapping_add(b);
        (a, b.wrapping_add(word(4)).wrapping_add(a))
    })
}
