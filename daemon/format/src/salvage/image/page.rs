//! One b-tree page: its kind, its cells, and the payloads they spill into overflow pages.

use std::io;

use super::Image;
use crate::header::HEADER_LEN;
use crate::salvage::record::{self, Record};
use crate::varint;

/// SQLite stores no row larger than this.
const MAX_PAYLOAD: u64 = 1_000_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Kind {
    IndexInterior,
    TableInterior,
    IndexLeaf,
    TableLeaf,
}

pub struct Page {
    pub number: u32,
    bytes: Vec<u8>,
}

/// A row as found in a table's leaf.
pub struct Row {
    pub rowid: i64,
    pub record: Record,
}

/// The big-endian integer at `at`, or 0 past the end.
pub fn be32(bytes: &[u8], at: usize) -> u32 {
    bytes.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |word| u32::from_be_bytes(*word))
}

impl Page {
    pub fn new(number: u32, bytes: Vec<u8>) -> Self {
        Self { number, bytes }
    }

    fn start(&self) -> usize {
        if self.number == 1 { HEADER_LEN } else { 0 }
    }

    fn be16(&self, at: usize) -> usize {
        usize::from(u16::from_be_bytes([self.bytes[at], self.bytes[at + 1]]))
    }

    pub fn kind(&self) -> Option<Kind> {
        match self.bytes[self.start()] {
            2 => Some(Kind::IndexInterior),
            5 => Some(Kind::TableInterior),
            10 => Some(Kind::IndexLeaf),
            13 => Some(Kind::TableLeaf),
            _ => None,
        }
    }

    pub fn cell_count(&self) -> usize {
        self.be16(self.start() + 3)
    }

    /// Where each cell starts. Pointers that cannot be right are left out.
    pub fn cells(&self) -> Vec<usize> {
        let interior = matches!(self.kind(), Some(Kind::IndexInterior | Kind::TableInterior));
        let array = self.start() + if interior { 12 } else { 8 };
        let count = self.cell_count().min((self.bytes.len() - array) / 2);
        (0..count)
            .map(|i| (array + 2 * i, self.be16(array + 2 * i)))
            .filter(|&(pointer, cell)| cell > pointer && cell + 4 <= self.bytes.len())
            .map(|(_, cell)| cell)
            .collect()
    }

    /// Whether the page is well formed and has a cell in its second half, where SQLite starts to
    /// fill it. The same bytes cut at half or twice the true page size rarely pass.
    pub fn fills_its_size(&self) -> bool {
        let cells = self.cells();
        self.kind().is_some()
            && cells.len() == self.cell_count()
            && cells.iter().any(|&cell| cell >= self.bytes.len() / 2)
    }

    pub fn right_child(&self) -> u32 {
        be32(&self.bytes, self.start() + 8)
    }

    pub fn left_child(&self, cell: usize) -> u32 {
        be32(&self.bytes, cell)
    }

    /// The largest rowid under an interior table cell.
    pub fn divider(&self, cell: usize) -> Option<i64> {
        varint(self.bytes.get(cell + 4..)?).map(|(key, _)| key as i64)
    }

    /// The rows that the cell pointers lead to, taking the page for a table's leaf.
    pub fn rows(&self, image: &Image) -> io::Result<Vec<Row>> {
        self.cells().into_iter().filter_map(|cell| self.row(image, cell).transpose()).collect()
    }

    /// Every well-formed row anywhere on the page, for when its header or pointers are gone.
    pub fn carve(&self, image: &Image) -> io::Result<Vec<Row>> {
        let mut rows = Vec::new();
        for cell in self.start() + 8..self.bytes.len() {
            if let Some((len, _, payload)) = self.row_head(cell)
                && record::stated_len(&self.bytes[payload..]) == Some(len)
            {
                rows.extend(self.row(image, cell)?);
            }
        }
        Ok(rows)
    }

    /// A table cell's payload length, rowid and payload offset.
    fn row_head(&self, cell: usize) -> Option<(u64, i64, usize)> {
        let (len, first) = varint(self.bytes.get(cell..)?)?;
        let (rowid, second) = varint(self.bytes.get(cell + first..)?)?;
        Some((len, rowid as i64, cell + first + second))
    }

    fn row(&self, image: &Image, cell: usize) -> io::Result<Option<Row>> {
        let Some((len, rowid, payload)) = self.row_head(cell) else { return Ok(None) };
        let record = self.record(image, payload, len, self.bytes.len() - 35)?;
        Ok(record.map(|record| Row { rowid, record }))
    }

    /// The entry in an index cell.
    pub fn entry(&self, image: &Image, cell: usize) -> io::Result<Option<Record>> {
        let at = if self.kind() == Some(Kind::IndexInterior) { cell + 4 } else { cell };
        let Some((len, used)) = self.bytes.get(at..).and_then(varint) else { return Ok(None) };
        self.record(image, at + used, len, (self.bytes.len() - 12) * 64 / 255 - 23)
    }

    fn record(
        &self,
        image: &Image,
        at: usize,
        len: u64,
        max_local: usize,
    ) -> io::Result<Option<Record>> {
        // The record's own header is the second opinion on a length that cannot be right.
        let len = match record::stated_len(&self.bytes[at..]) {
            _ if len <= MAX_PAYLOAD => len as usize,
            Some(stated) if stated <= MAX_PAYLOAD => stated as usize,
            _ => return Ok(None),
        };
        let size = self.bytes.len();
        let local = if len <= max_local {
            len
        } else {
            let least = (size - 12) * 32 / 255 - 23;
            let fitting = least + (len - least) % (size - 4);
            if fitting <= max_local { fitting } else { least }
        };
        let mut payload = self.bytes[at..size.min(at + local)].to_vec();
        let mut chain_ends = true;
        if local < len {
            chain_ends = read_overflow(image, be32(&self.bytes, at + local), len, &mut payload)?;
        }
        Ok(Record::decode(&payload).map(|mut record| {
            record.whole &= chain_ends && payload.len() == len;
            record
        }))
    }
}

/// Appends an overflow chain as far as it can be followed. True if it ended where it should.
fn read_overflow(image: &Image, first: u32, len: usize, payload: &mut Vec<u8>) -> io::Result<bool> {
    let mut next = first;
    // A chain longer than the file is a loop.
    for _ in 0..image.page_count {
        if payload.len() == len {
            break;
        }
        let Some(page) = image.read(next)? else { return Ok(false) };
        if page.iter().all(|&byte| byte == 0) {
            return Ok(false);
        }
        next = be32(&page, 0);
        let wanted = (len - payload.len()).min(page.len() - 4);
        payload.extend_from_slice(&page[4..4 + wanted]);
    }
    Ok(next == 0)
}
