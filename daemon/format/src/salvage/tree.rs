//! Walks b-trees whose pointers may lead anywhere.

use std::collections::HashSet;
use std::io;
use std::ops::RangeInclusive;

use super::image::Image;
use super::image::page::Kind;
use super::record::Record;

/// A page at the bottom of a table's tree, readable or not, and the rowids its parents give it.
pub struct Leaf {
    pub number: u32,
    pub rowids: RangeInclusive<i64>,
}

/// The bottom of a table's tree, left to right. Where an interior page is unreadable it stands in
/// for everything below it.
pub fn leaves(image: &Image, root: u32) -> io::Result<Vec<Leaf>> {
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    let mut stack = vec![Leaf { number: root, rowids: i64::MIN..=i64::MAX }];
    while let Some(node) = stack.pop() {
        if !seen.insert(node.number) {
            found.push(Leaf { number: 0, ..node });
            continue;
        }
        let page = image.page(node.number)?;
        let Some(page) = page.filter(|page| page.kind() == Some(Kind::TableInterior)) else {
            found.push(node);
            continue;
        };
        let (mut low, high) = node.rowids.clone().into_inner();
        let cells = page.cells();
        let mut children = Vec::new();
        if cells.len() != page.cell_count() || cells.is_empty() && node.number != 1 {
            children.push(Leaf { number: 0, ..node });
        }
        for cell in cells {
            // A divider out of order is junk, but the child it points to may be fine.
            let divider = page.divider(cell).filter(|key| (low..=high).contains(key));
            let rowids = low..=divider.unwrap_or(high);
            children.push(Leaf { number: page.left_child(cell), rowids });
            low = divider.map_or(low, |key| key.saturating_add(1));
        }
        children.push(Leaf { number: page.right_child(), rowids: low..=high });
        stack.extend(children.into_iter().rev());
    }
    Ok(found)
}

/// Calls `each` with the readable entries of an index, in no order. True if that was all of them.
pub fn entries(image: &Image, root: u32, mut each: impl FnMut(Record)) -> io::Result<bool> {
    let mut complete = true;
    let mut seen = HashSet::new();
    let mut stack = vec![root];
    while let Some(number) = stack.pop() {
        let page = image.page(number)?.filter(|page| {
            matches!(page.kind(), Some(Kind::IndexInterior | Kind::IndexLeaf))
                && seen.insert(number)
        });
        let Some(page) = page else {
            complete = false;
            continue;
        };
        let cells = page.cells();
        complete &= cells.len() == page.cell_count() && (number == root || !cells.is_empty());
        if page.kind() == Some(Kind::IndexInterior) {
            stack.extend(cells.iter().map(|&cell| page.left_child(cell)));
            stack.push(page.right_child());
        }
        for cell in cells {
            match page.entry(image, cell)? {
                Some(record) if record.whole => each(record),
                _ => complete = false,
            }
        }
    }
    Ok(complete)
}
