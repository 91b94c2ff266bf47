//! What a ranking needs from an index: the rows that have a phrase, and the lengths of rows.
//!
//! FTS5's own `bm25` looks up the length of every matching row. Reading only the phrase's list is many
//! times quicker, and SQL has no way to ask for that, so this adds a function to FTS5.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::{iter, ptr};

use rusqlite::{Connection, OptionalExtension, Result, ffi};

use crate::cjk::{check, interface};
use crate::varint;

/// One row that has a phrase.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Posting {
    pub id: i64,
    /// How often it has it.
    pub count: f32,
    /// The row has at least this many words, since that is how far in the phrase last occurs.
    pub reach: u32,
}

thread_local! {
    /// Carries the list from the SQL function to [`read`].
    static COLLECTED: Cell<Vec<Posting>> = const { Cell::new(Vec::new()) };
}

/// Makes [`read`] work on `conn`.
pub fn register(conn: &Connection) -> Result<()> {
    let Some(api) = interface(conn)? else { return Ok(()) };
    // SAFETY: `api` belongs to the open connection, and FTS5 copies the name.
    check(unsafe {
        match api.as_ref().and_then(|api| api.xCreateFunction) {
            Some(add) => {
                add(api, c"collect_postings".as_ptr(), ptr::null_mut(), Some(collect), None)
            }
            None => ffi::SQLITE_ERROR,
        }
    })
}

/// The rows of `table` that have `phrase`, which is one phrase in FTS5's syntax, in the order of their ids.
pub fn read(conn: &Connection, table: &str, phrase: &str) -> Result<Vec<Posting>> {
    let sql =
        format!("SELECT collect_postings({table}) FROM {table} WHERE {table} MATCH ? LIMIT 1");
    let outcome = conn.prepare_cached(&sql)?.exists([phrase]);
    let postings = COLLECTED.take();
    outcome.map(|_| postings)
}

/// Guesses how many rows have `phrase` from how close together the first `sample` are. 0 if there are fewer.
pub fn estimate(conn: &Connection, table: &str, phrase: &str, sample: u32) -> Result<f64> {
    let sql = format!(
        "SELECT 1.0 * ?2 * ((SELECT max(id) FROM {table}_docsize) - first) / (last - first)
         FROM (SELECT min(id) AS first FROM {table}_docsize),
              (SELECT rowid AS last FROM {table}(?1) LIMIT 1 OFFSET ?2)"
    );
    let rows =
        conn.prepare_cached(&sql)?.query_row((phrase, sample), |row| row.get(0)).optional()?;
    Ok(Option::flatten(rows).unwrap_or(0.0))
}

/// How many rows the index has, and how many words they have together.
pub fn totals(conn: &Connection, table: &str) -> Result<(f32, f32)> {
    let sql = format!("SELECT block FROM {table}_data WHERE id = 1");
    let record: Option<Vec<u8>> =
        conn.prepare_cached(&sql)?.query_row([], |row| row.get(0)).optional()?;
    let mut numbers = numbers(record.as_deref().unwrap_or_default());
    Ok((numbers.next().unwrap_or(0.0), numbers.sum()))
}

/// How many words a row has. `sizes` is the statement that [`sizes_sql`] gives.
pub fn length(sizes: &mut rusqlite::Statement, id: i64) -> Result<f32> {
    let words =
        |row: &rusqlite::Row| Ok(numbers(row.get_ref(0)?.as_blob().unwrap_or_default()).sum());
    Ok(sizes.query_row([id], words).optional()?.unwrap_or(0.0))
}

pub fn sizes_sql(table: &str) -> String {
    format!("SELECT sz FROM {table}_docsize WHERE id = ?")
}

fn numbers(mut record: &[u8]) -> impl Iterator<Item = f32> {
    iter::from_fn(move || {
        let (number, size) = varint(record)?;
        record = &record[size..];
        Some(number as f32)
    })
}

unsafe extern "C" fn collect(
    api: *const ffi::Fts5ExtensionApi,
    query: *mut ffi::Fts5Context,
    result: *mut ffi::sqlite3_context,
    _: c_int,
    _: *mut *mut ffi::sqlite3_value,
) {
    let mut postings: Vec<Posting> = Vec::new();
    // SAFETY: FTS5 supplies the pointers for this call, and calls `add_row` only until it returns.
    unsafe {
        let code = match (*api).xQueryPhrase {
            Some(each_row) => each_row(query, 0, (&raw mut postings).cast(), Some(add_row)),
            None => ffi::SQLITE_ERROR,
        };
        if code != ffi::SQLITE_OK {
            ffi::sqlite3_result_error_code(result, code);
        }
    }
    COLLECTED.set(postings);
}

unsafe extern "C" fn add_row(
    api: *const ffi::Fts5ExtensionApi,
    row: *mut ffi::Fts5Context,
    postings: *mut c_void,
) -> c_int {
    let mut places = ffi::Fts5PhraseIter { a: ptr::null(), b: ptr::null() };
    let (mut column, mut offset, mut count, mut last) = (-1, 0, 0_u32, 0);
    // SAFETY: FTS5 supplies `api` and `row` for this call. `postings` is the vector of `collect`, which
    // nothing else refers to meanwhile.
    unsafe {
        let (Some(id), Some(first), Some(next)) =
            ((*api).xRowid, (*api).xPhraseFirst, (*api).xPhraseNext)
        else {
            return ffi::SQLITE_ERROR;
        };
        let code = first(row, 0, &raw mut places, &raw mut column, &raw mut offset);
        while code == ffi::SQLITE_OK && column >= 0 {
            (count, last) = (count + 1, last.max(offset));
            next(row, &raw mut places, &raw mut column, &raw mut offset);
        }
        let posting = Posting { id: id(row), count: count as f32, reach: last.unsigned_abs() + 1 };
        (*postings.cast::<Vec<Posting>>()).push(posting);
        code
    }
}
