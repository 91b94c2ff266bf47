//! What the rows of one table look like, which is how stray pages are recognised.

use std::borrow::Cow;

use base::Result;
use rusqlite::Connection;

use super::definitions::{Definition, Origin};
use super::record::{Record, Value};

/// For a table whose definition is lost: its name, its time column, how many leading columns every
/// version of Hermes has in the same order, and the fewest columns that any version has.
const COMMON_GROUND: [(&str, &str, usize, usize); 2] =
    [("messages", "timestamp", 7, 8), ("sessions", "started_at", 2, 14)];

#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// An INTEGER PRIMARY KEY, which is the rowid and is stored as NULL.
    Rowid,
    Text,
    Number,
    Any,
}

pub struct Column {
    pub name: String,
    class: Class,
    required: bool,
    default: Value,
}

pub struct Shape {
    pub name: String,
    pub root: Option<u32>,
    pub origin: Origin,
    pub has_rowid: bool,
    /// In the order they are stored.
    pub columns: Vec<Column>,
    /// The first column that every row must fill, such as a message's session.
    pub key: Option<usize>,
}

impl Column {
    fn takes(&self, value: &Value) -> bool {
        match (self.class, value) {
            (Class::Rowid, value) => *value == Value::Null,
            (_, Value::Null) => !self.required,
            (Class::Text, Value::Text(_) | Value::Blob(_)) | (Class::Any, _) => true,
            (Class::Number, Value::Integer(_) | Value::Real(_)) => true,
            _ => false,
        }
    }
}

impl Shape {
    pub fn of(output: &Connection, table: &Definition) -> Result<Self> {
        let name = table.name.as_str();
        let has_rowid =
            output
                .query_row("SELECT NOT wr FROM pragma_table_list(?1)", [name], |row| row.get(0))?;
        // A table without rowids stores its key columns first.
        let mut select = output.prepare(
            "SELECT name, upper(type), \"notnull\" OR pk, dflt_value, pk AND max(pk) OVER () = 1
             FROM pragma_table_info(?1) ORDER BY iif(?2 OR pk = 0, 10000 + cid, pk)",
        )?;
        let columns = select.query_map((name, has_rowid), |row| {
            let declared: String = row.get(1)?;
            let class = match declared.as_str() {
                "INTEGER" if has_rowid && row.get(4)? => Class::Rowid,
                "TEXT" => Class::Text,
                "INTEGER" | "REAL" => Class::Number,
                _ => Class::Any,
            };
            let default = row.get::<_, Option<String>>(3)?.and_then(|expression| {
                output
                    .query_row(&format!("SELECT {expression}"), [], |row| {
                        row.get_ref(0).map(Value::from)
                    })
                    .ok()
            });
            Ok(Column {
                name: row.get(0)?,
                class,
                required: row.get(2)?,
                default: default.unwrap_or(Value::Null),
            })
        })?;
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let key = columns.iter().position(|column| column.required && column.class != Class::Rowid);
        Ok(Self {
            name: name.to_owned(),
            root: table.root,
            origin: table.origin,
            has_rowid,
            columns,
            key,
        })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    pub fn rowid_column(&self) -> Option<usize> {
        self.columns.iter().position(|column| column.class == Class::Rowid)
    }

    pub fn key_of<'a>(&self, values: &'a [Value]) -> Option<&'a Value> {
        values.get(self.key?).filter(|value| **value != Value::Null)
    }

    /// Makes a record match a borrowed definition as far as is safe.
    pub fn align<'a>(&self, record: &'a Record) -> Cow<'a, Record> {
        let ground =
            COMMON_GROUND.iter().find(|ground| ground.0 == self.name && record.width >= ground.3);
        let Some(&(_, time_column, common, _)) = ground.filter(|_| self.origin != Origin::Own)
        else {
            return Cow::Borrowed(record);
        };
        let mut record = record.clone();
        // Releases also insert columns in the middle: read one place off, every message is inactive.
        let same_release = self.origin == Origin::Backup || record.width == self.columns.len();
        if let Some(at) = self.position(time_column)
            && !(same_release && record.values.get(at).is_some_and(Value::is_time))
            && let Some(time) = record.values.iter().find(|value| value.is_time()).cloned()
        {
            record.values.truncate(common);
            record.values.resize(at, Value::Null);
            record.values.push(time);
            record.width = record.values.len();
        }
        record.values.truncate(self.columns.len());
        record.width = record.width.min(self.columns.len());
        Cow::Owned(record)
    }

    /// Whether the record could be a row of this table, however bad its values.
    pub fn admits(&self, record: &Record) -> bool {
        let takes =
            |at: usize| record.values.get(at).is_some_and(|value| self.columns[at].takes(value));
        record.width <= self.columns.len()
            && self.rowid_column().is_none_or(takes)
            && self.key.is_none_or(takes)
    }

    /// Whether every value is of its column's type. Columns added since the row was written are
    /// absent from it, but those have defaults.
    pub fn fits(&self, record: &Record) -> bool {
        self.admits(record)
            && self.columns.iter().zip(&record.values).all(|(column, value)| column.takes(value))
            && self.columns[record.width..].iter().all(|column| column.takes(&column.default))
    }

    /// How strongly a fitting record suggests this table rather than another that it also fits.
    pub fn likeness(&self, record: &Record) -> usize {
        let typed = self
            .columns
            .iter()
            .take(record.width)
            .filter(|column| column.class != Class::Any)
            .count();
        typed + 10 * usize::from(record.width == self.columns.len() && typed > 0)
    }

    /// Fills a row out to every column. A required value that is lost becomes the column's default,
    /// or else that of the row before if it is a number, since times rise with rowids.
    /// Returns false if it had to make one up.
    pub fn complete(&self, values: &mut Vec<Value>, before: &[Value]) -> bool {
        let stored = values.len();
        values.extend(self.columns.iter().skip(stored).map(|column| column.default.clone()));
        let mut genuine = true;
        for (at, (column, value)) in self.columns.iter().zip(values).enumerate() {
            if *value == Value::Null && !column.takes(value) {
                genuine = false;
                *value = match (&column.default, column.class) {
                    (Value::Null, Class::Number) => {
                        before.get(at).cloned().unwrap_or(Value::Integer(0))
                    }
                    (Value::Null, _) => Value::Text(b"unknown".to_vec()),
                    (default, _) => default.clone(),
                };
            }
        }
        genuine
    }
}
