//! The pages of a database file as of its last commit, read without SQLite.
//!
//! The layouts are those of <https://sqlite.org/fileformat2.html>. Nothing in the file is trusted.

mod overlay;
pub mod page;

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use self::overlay::Overlay;
use self::page::{Kind, Page, be32};
use crate::header::Header;

pub const PAGE_SIZES: [usize; 8] = [512, 1024, 2048, 4096, 8192, 16384, 32768, 65536];
/// How much of the file is sampled to find the page size.
const SAMPLE_BYTES: u64 = 4 << 20;

pub struct Image {
    file: File,
    len: u64,
    overlay: Option<Overlay>,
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
        let overlay = Overlay::of(path)?;
        let mut sample = vec![0; len.min(SAMPLE_BYTES) as usize];
        file.read_exact_at(&mut sample, 0)?;
        let page_size = overlay
            .as_ref()
            .map_or_else(|| likeliest_page_size(&sample), |overlay| overlay.page_size);
        let in_file = u32::try_from(len.div_ceil(page_size as u64)).unwrap_or(u32::MAX);
        let page_count = overlay.as_ref().map_or(in_file, |overlay| overlay.page_count);
        let mut image =
            Self { file, len, overlay, page_size, reserved: 0, page_count, header: None };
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
        if let Some(overlay) = &self.overlay
            && let Some(&offset) = overlay.pages.get(&number)
        {
            overlay.file.read_exact_at(&mut page, offset)?;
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
