//! What a table's indexes say that it held.
//!
//! An index lists every live row. So one that survives tells a lost row from a deleted one, and
//! gives an exact count of what is lost.

use std::collections::HashMap;

use base::Result;
use rusqlite::Connection;

use super::image::Image;
use super::record::Value;
use super::shape::Shape;
use super::tree;

#[derive(Default)]
pub struct Witness {
    rows: HashMap<i64, Sighting>,
    /// Whether some index was read whole, so that a row not listed was not there.
    pub complete: bool,
}

#[derive(Default)]
struct Sighting {
    /// The row's key column, if an index starts with it.
    key: Option<Value>,
    count: u8,
}

impl Witness {
    pub fn hear(
        image: &Image,
        output: &Connection,
        shape: &Shape,
        roots: &HashMap<&str, u32>,
    ) -> Result<Self> {
        let mut select = output.prepare(
            "SELECT list.name, (SELECT count(*) FROM pragma_index_xinfo(list.name)),
                    (SELECT name FROM pragma_index_info(list.name) WHERE seqno = 0)
             FROM pragma_index_list(?1) AS list WHERE NOT partial",
        )?;
        let indexes = select.query_map([&shape.name], |row| {
            Ok((
                row.get::<_, String>(0)?,
                row.get::<_, u32>(1)? as usize,
                row.get::<_, Option<String>>(2)?,
            ))
        })?;
        let mut rows: HashMap<i64, Sighting> = HashMap::new();
        let mut whole_indexes = 0;
        for index in indexes {
            let (name, width, first) = index?;
            let Some(&root) = roots.get(name.as_str()).filter(|_| shape.has_rowid) else {
                continue;
            };
            let keyed =
                shape.key.is_some() && first.and_then(|first| shape.position(&first)) == shape.key;
            let mut well_formed = true;
            let whole = tree::entries(image, root, |mut entry| {
                let rowid = entry
                    .values
                    .last()
                    .and_then(Value::as_integer)
                    .filter(|_| entry.width == width);
                let Some(rowid) = rowid else { return well_formed = false };
                let sighting = rows.entry(rowid).or_default();
                sighting.count = sighting.count.saturating_add(1);
                if keyed && sighting.key.is_none() {
                    sighting.key = Some(entry.values.swap_remove(0));
                }
            })?;
            whole_indexes += u8::from(whole && well_formed);
        }
        // One garbled entry must not invent a row that the other indexes do not know.
        rows.retain(|_, sighting| sighting.count >= whole_indexes.min(2));
        // Nor is a row that never had a key one that can be lost.
        rows.retain(|_, sighting| sighting.key != Some(Value::Null));
        Ok(Self { rows, complete: whole_indexes > 0 })
    }

    /// Whether a row with this rowid and key was there.
    pub fn saw(&self, rowid: i64, key: Option<&Value>) -> bool {
        self.rows.get(&rowid).is_some_and(|row| row.key.is_none() || row.key.as_ref() == key)
    }

    pub fn key_of(&self, rowid: i64) -> Option<&Value> {
        self.rows.get(&rowid)?.key.as_ref()
    }

    pub fn rowids(&self) -> impl Iterator<Item = i64> {
        self.rows.keys().copied()
    }
}
