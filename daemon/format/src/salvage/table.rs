//! One table of the new database: what has been put into it, and where its gaps are.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use base::Result;
use rusqlite::{Connection, ErrorCode, params_from_iter};

use super::image::page::Row;
use super::record::Value;
use super::shape::Shape;
use super::witness::Witness;
use crate::schema::quoted;

pub struct Table {
    pub shape: Shape,
    pub witness: Witness,
    /// The rowids under pages that could not be read in full.
    pub holes: Vec<RangeInclusive<i64>>,
    /// Rows that were found and not kept.
    pub rejected: u64,
    pub from_backup: u64,
    /// Each rowid put, and whether its row is whole.
    present: HashMap<i64, bool>,
    last_put: Vec<Value>,
    insert: String,
}

impl Table {
    pub fn new(shape: Shape, witness: Witness) -> Self {
        let mut names: Vec<_> = shape.columns.iter().map(|column| quoted(&column.name)).collect();
        if shape.has_rowid && shape.rowid_column().is_none() {
            names.push("_rowid_".to_owned());
        }
        let marks = vec!["?"; names.len()].join(",");
        let insert =
            format!("INSERT INTO {}({}) VALUES ({marks})", quoted(&shape.name), names.join(","));
        let (holes, present, last_put) = Default::default();
        Self { shape, witness, holes, rejected: 0, from_backup: 0, present, last_put, insert }
    }

    pub fn witnessed(&self, row: &Row) -> bool {
        self.witness.saw(row.rowid, self.shape.key_of(&row.record.values))
    }

    /// Neighbours are joined: a zeroed stretch is many leaves, and each row is tried against each hole.
    pub fn add_hole(&mut self, hole: RangeInclusive<i64>) {
        match self.holes.last_mut() {
            Some(last)
                if !hole.is_empty()
                    && !last.is_empty()
                    && last.end().checked_add(1) == Some(*hole.start()) =>
            {
                *last = *last.start()..=*hole.end();
            }
            _ => self.holes.push(hole),
        }
    }

    pub fn in_hole(&self, rowid: i64) -> bool {
        self.holes.iter().any(|hole| hole.contains(&rowid))
    }

    /// None if the row is absent, else whether it is whole.
    pub fn state_of(&self, rowid: i64) -> Option<bool> {
        self.present.get(&rowid).copied()
    }

    /// The rows that an index lists and that have not been found.
    pub fn missing(&self) -> impl Iterator<Item = i64> {
        self.witness.rowids().filter(|rowid| !self.present.contains_key(rowid))
    }

    pub fn partial(&self) -> u64 {
        self.present.values().filter(|&&whole| !whole).count() as u64
    }

    pub fn has_gaps(&self) -> bool {
        !self.holes.is_empty() || self.missing().next().is_some() || self.partial() > 0
    }

    /// Stores a row, in place of a partial one if it is whole. False if the table refuses it.
    pub fn put(&mut self, output: &Connection, row: &Row) -> Result<bool> {
        let mut values = row.record.values.clone();
        let readable =
            values.iter().all(|value| !matches!(value, Value::Text(_)) || value.as_str().is_some());
        let whole =
            self.shape.complete(&mut values, &self.last_put) && row.record.whole && readable;
        match self.shape.rowid_column() {
            Some(at) => values[at] = Value::Integer(row.rowid),
            None if self.shape.has_rowid => values.push(Value::Integer(row.rowid)),
            None => {}
        }
        let stored = match self.state_of(row.rowid).filter(|_| self.shape.has_rowid) {
            None => self.insert(output, &mut values)?,
            Some(false) if whole => {
                output.execute_batch("SAVEPOINT better")?;
                output.execute(
                    &format!("DELETE FROM {} WHERE _rowid_ = ?1", quoted(&self.shape.name)),
                    [row.rowid],
                )?;
                let stored = self.insert(output, &mut values)?;
                output.execute_batch(if stored {
                    "RELEASE better"
                } else {
                    "ROLLBACK TO better; RELEASE better"
                })?;
                stored
            }
            Some(_) => false,
        };
        if stored {
            self.present.insert(row.rowid, whole);
            self.last_put = values;
        }
        Ok(stored)
    }

    fn insert(&self, output: &Connection, values: &mut [Value]) -> Result<bool> {
        loop {
            match output
                .prepare_cached(&self.insert)?
                .execute(params_from_iter(values.iter().map(Value::to_ref)))
            {
                Ok(_) => return Ok(true),
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                }
                Err(error) => return Err(error.into()),
            }
            // Titles are unique, and a session is worth more than its title.
            match self.shape.position("title").filter(|_| self.shape.name == "sessions") {
                Some(at) if values[at] != Value::Null => values[at] = Value::Null,
                _ => return Ok(false),
            }
        }
    }
}
