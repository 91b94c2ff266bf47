//! Finds each table's rows: in its tree, then in the remains of its broken pages, then on pages
//! that nothing points to any more.
//!
//! A file also holds deleted rows, and junk can pass for a row. So the further from the tree a row
//! is found, the more evidence it needs.

use std::collections::HashSet;

use base::{Result, Task};
use rusqlite::Connection;

use super::image::page::{Kind, Row};
use super::image::{FreePages, Image};
use super::record::{Record, Value};
use super::table::Table;
use super::tree::{self, Leaf};
use crate::schema::PLAUSIBLE_ROWIDS;

pub struct Gatherer<'a> {
    pub image: &'a Image,
    pub free: &'a FreePages,
    pub output: &'a Connection,
    pub task: &'a Task<'a>,
    /// The leaves that some table's tree accounts for.
    pub claimed: HashSet<u32>,
}

/// A row from a table's own tree that does not look right there.
/// It is read again when it is needed, since a whole table can be in doubt.
struct Doubtful {
    /// Its place among its leaf's rows.
    at: usize,
    /// The rowid that its neighbour suggests.
    expected: i64,
    /// Whether it is on a page in use, among the rowids that the page should hold.
    in_place: bool,
}

impl Gatherer<'_> {
    pub fn walk_tree(&mut self, table: &mut Table) -> Result<()> {
        let Some(root) = table.shape.root else {
            table.add_hole(i64::MIN..=i64::MAX);
            return Ok(());
        };
        if !table.shape.has_rowid {
            return self.walk_keyed_tree(table, root);
        }
        let leaves = tree::leaves(self.image, root)?;
        let step = format!("Reading {}", table.shape.name);
        let mut broken = Vec::new();
        for (done, leaf) in leaves.iter().enumerate() {
            self.task.step(&step, done as u64, leaves.len() as u64)?;
            let mut doubtful = Vec::new();
            if !self.read_leaf(table, leaf, &mut doubtful)? {
                table.add_hole(leaf.rowids.clone());
                broken.push((leaf, doubtful));
            }
        }
        let step = format!("Searching the broken pages of {}", table.shape.name);
        for (done, (leaf, _)) in broken.iter().enumerate() {
            self.task.step(&step, done as u64, broken.len() as u64)?;
            self.carve(table, leaf)?;
        }
        for (leaf, doubtful) in broken.into_iter().filter(|(_, doubtful)| !doubtful.is_empty()) {
            self.task.step(&step, 0, 0)?;
            let Some(page) = self.image.page(leaf.number)? else { continue };
            let mut doubtful = doubtful.into_iter().peekable();
            for (at, row) in page.rows(self.image)?.into_iter().enumerate() {
                if let Some(doubt) = doubtful.next_if(|doubt| doubt.at == at) {
                    self.settle(table, row, doubt)?;
                }
            }
        }
        Ok(())
    }

    fn walk_keyed_tree(&self, table: &mut Table, root: u32) -> Result<()> {
        let mut records = Vec::new();
        if !tree::entries(self.image, root, |record| records.push(record))? {
            table.add_hole(i64::MIN..=i64::MAX);
        }
        for record in records {
            let kept =
                table.shape.admits(&record) && table.put(self.output, &Row { rowid: 0, record })?;
            table.rejected += u64::from(!kept);
        }
        Ok(())
    }

    /// True if the leaf was intact.
    fn read_leaf(
        &mut self,
        table: &mut Table,
        leaf: &Leaf,
        doubtful: &mut Vec<Doubtful>,
    ) -> Result<bool> {
        let page = self.image.page(leaf.number)?;
        let Some(page) = page.filter(|page| page.kind() == Some(Kind::TableLeaf)) else {
            return Ok(false);
        };
        let rows = page.rows(self.image)?;
        if !rows.iter().any(|row| table.shape.admits(&row.record)) {
            return Ok(page.cell_count() == 0 && table.shape.root == Some(leaf.number));
        }
        if !self.claimed.insert(leaf.number) {
            return Ok(false);
        }
        let mut intact = rows.len() == page.cell_count();
        let mut expected = *leaf.rowids.start();
        for (at, row) in rows.into_iter().enumerate() {
            let in_place =
                leaf.rowids.contains(&row.rowid) && !self.free.pages.contains(&leaf.number);
            let vouched =
                table.witnessed(&row) || in_place && !table.witness.complete && plausible(&row);
            if vouched
                && row.record.whole
                && table.shape.admits(&row.record)
                && table.put(self.output, &row)?
            {
                expected = row.rowid.saturating_add(1);
            } else {
                intact = false;
                doubtful.push(Doubtful { at, expected, in_place });
                expected = expected.saturating_add(1);
            }
        }
        Ok(intact)
    }

    fn settle(
        &self,
        table: &mut Table,
        mut row: Row,
        Doubtful { expected, in_place, .. }: Doubtful,
    ) -> Result<()> {
        // The index remembers the key of a row that has lost it.
        if let (Some(at), Some(key)) = (table.shape.key, table.witness.key_of(row.rowid))
            && row.record.values.get(at) == Some(&Value::Null)
            && !is_phantom(&row.record)
        {
            row.record.values[at] = key.clone();
        }
        let key = table.shape.key_of(&row.record.values);
        let own_rowid_is_good = table.witnessed(&row) && table.state_of(row.rowid).is_none();
        if !own_rowid_is_good
            && row.record.whole
            && table.witness.saw(expected, key)
            && table.state_of(expected).is_none()
        {
            row.rowid = expected;
        }
        let believable = table.witnessed(&row)
            || plausible(&row) && in_place && row.record.whole
            || plausible(&row) && !table.witness.complete && table.shape.fits(&row.record);
        if !(believable && table.shape.admits(&row.record) && table.put(self.output, &row)?) {
            table.rejected += u64::from(table.state_of(row.rowid).is_none());
        }
        Ok(())
    }

    fn carve(&self, table: &mut Table, leaf: &Leaf) -> Result<()> {
        let Some(page) = self.image.page(leaf.number)? else { return Ok(()) };
        for row in page.carve(self.image)? {
            let vouched = table.witnessed(&row)
                || !table.witness.complete && leaf.rowids.contains(&row.rowid);
            if vouched && plausible(&row) && table.shape.fits(&row.record) {
                table.put(self.output, &row)?;
            }
        }
        Ok(())
    }

    /// Gives each unclaimed leaf to the table that its rows resemble most.
    pub fn adopt_orphans(&self, tables: &mut [Table]) -> Result<()> {
        let wanting: Vec<bool> = tables.iter().map(Table::has_gaps).collect();
        if !wanting.contains(&true) {
            return Ok(());
        }
        let unclaimed = (2..=self.image.page_count).filter(|number| !self.claimed.contains(number));
        // Free pages last: what they hold of a live row is an older version of it.
        let (free, in_use): (Vec<u32>, Vec<u32>) =
            unclaimed.partition(|number| self.free.pages.contains(number));
        for (done, &number) in in_use.iter().chain(&free).enumerate() {
            self.task.step(
                "Searching stray pages",
                done as u64,
                (in_use.len() + free.len()) as u64,
            )?;
            let page = self.image.page(number)?;
            let Some(page) = page.filter(|page| page.kind() == Some(Kind::TableLeaf)) else {
                continue;
            };
            let rows = page.rows(self.image)?;
            let Some(owner) = likeliest_owner(tables, &rows).filter(|&owner| wanting[owner]) else {
                continue;
            };
            let table = &mut tables[owner];
            for row in rows {
                let row = Row { record: table.shape.align(&row.record).into_owned(), ..row };
                let live = match (self.free.pages.contains(&number), self.free.complete) {
                    (true, _) => false,
                    (false, true) => !table.witness.complete || table.in_hole(row.rowid),
                    (false, false) => !table.witness.complete && table.in_hole(row.rowid),
                };
                if table.shape.admits(&row.record)
                    && (table.witnessed(&row) || live && plausible(&row))
                {
                    table.put(self.output, &row)?;
                }
            }
        }
        Ok(())
    }
}

fn plausible(row: &Row) -> bool {
    PLAUSIBLE_ROWIDS.contains(&row.rowid)
}

/// A row with nothing in it, as a zeroed stretch of a page leaves.
fn is_phantom(record: &Record) -> bool {
    record.values.iter().all(|value| !matches!(value, Value::Text(_) | Value::Blob(_)))
}

fn likeliest_owner(tables: &[Table], rows: &[Row]) -> Option<usize> {
    let score = |table: &Table| -> usize {
        let of_row = |row: &Row| {
            let record = table.shape.align(&row.record);
            let witnessed = table.witness.saw(row.rowid, table.shape.key_of(&record.values));
            let named = witnessed
                && table.witness.key_of(row.rowid).is_some()
                && table.shape.admits(&record);
            let likeness =
                if table.shape.fits(&record) { table.shape.likeness(&record) } else { 0 };
            // A wide row that an index names belongs here even with a value of the wrong type.
            likeness + 100 * usize::from(named && (likeness > 0 || record.width > 7))
        };
        rows.iter().map(of_row).sum()
    };
    let scores = tables.iter().enumerate().filter(|(_, table)| table.shape.has_rowid);
    let best = scores.map(|(at, table)| (score(table), !table.holes.is_empty(), at)).max();
    best.filter(|&(score, ..)| score > 0).map(|(.., at)| at)
}
