//! A compiled statement, straight on SQLite's C API.
//!
//! rusqlite's own borrows its connection, so it cannot stay open between two requests, and it reads
//! neither text that is not UTF-8 nor where a statement ended in a script.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::slice;

use format::fts;
use format::value::Value;
use rusqlite::ffi;
use store::Conn;

use crate::request::{Column, Failure};

/// Holds a reference to its connection, so `raw` is valid for as long as this exists.
pub struct Statement {
    raw: NonNull<ffi::sqlite3_stmt>,
    conn: Rc<Conn>,
    /// A value is bound that Hermes's own triggers would index at great cost.
    has_costly_value: bool,
}

/// SQL with a NUL after it, without which SQLite copies the rest of a script for every statement.
pub struct Source(CString);

impl Source {
    pub fn new(sql: &str) -> Result<Self, Failure> {
        CString::new(sql)
            .map(Self)
            .map_err(|_| Failure::refused("the SQL contains a null character"))
    }
}

/// Whether `sql` ends with a whole statement, and not inside a string, comment or trigger.
pub fn is_complete(sql: &str) -> bool {
    // SAFETY: the string is NUL-terminated and outlives the call.
    CString::new(sql).is_ok_and(|sql| unsafe { ffi::sqlite3_complete(sql.as_ptr()) } != 0)
}

/// Whether the connection holds SQLite's own write lock on the database.
pub fn is_writing(conn: &Conn) -> bool {
    state(conn) == ffi::SQLITE_TXN_WRITE
}

pub fn is_reading(conn: &Conn) -> bool {
    state(conn) == ffi::SQLITE_TXN_READ
}

fn state(conn: &Conn) -> c_int {
    // SAFETY: the connection is open.
    unsafe { ffi::sqlite3_txn_state(conn.handle(), c"main".as_ptr()) }
}

pub fn set_last_insert_rowid(conn: &Conn, rowid: i64) {
    // SAFETY: the connection is open.
    unsafe { ffi::sqlite3_set_last_insert_rowid(conn.handle(), rowid) }
}

/// # Safety
/// `text` is null or NUL-terminated.
unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        String::new()
    } else {
        // SAFETY: the caller's promise.
        unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
    }
}

fn last_failure(conn: &Conn) -> Failure {
    // SAFETY: the connection is open, and the message is copied before it is used again.
    unsafe {
        Failure::new(
            ffi::sqlite3_extended_errcode(conn.handle()),
            string(ffi::sqlite3_errmsg(conn.handle())),
        )
    }
}

impl Statement {
    /// Compiles the statement that starts at byte `start`, and returns where it ends. Blanks and
    /// comments give no statement.
    pub fn compile(
        conn: &Rc<Conn>,
        source: &Source,
        start: usize,
    ) -> Result<(Option<Self>, usize), Failure> {
        let sql =
            source.0.as_c_str().to_bytes_with_nul().get(start..).filter(|rest| !rest.is_empty());
        let sql = sql
            .ok_or_else(|| Failure::refused("the script is shorter than it was"))?
            .as_ptr()
            .cast::<c_char>();
        let (mut raw, mut tail) = (ptr::null_mut(), sql);
        // SAFETY: the connection is open and `sql` is NUL-terminated; SQLite points `tail` into it.
        let (code, length) = unsafe {
            let code = ffi::sqlite3_prepare_v2(conn.handle(), sql, -1, &mut raw, &mut tail);
            (code, tail.offset_from_unsigned(sql))
        };
        if code != ffi::SQLITE_OK {
            return Err(last_failure(conn));
        }
        Ok((
            NonNull::new(raw).map(|raw| Self {
                raw,
                conn: Rc::clone(conn),
                has_costly_value: false,
            }),
            start + length,
        ))
    }

    pub fn is_read_only(&self) -> bool {
        // SAFETY: the statement is valid.
        unsafe { ffi::sqlite3_stmt_readonly(self.raw.as_ptr()) != 0 }
    }

    pub fn parameter_count(&self) -> usize {
        // SAFETY: the statement is valid.
        unsafe { ffi::sqlite3_bind_parameter_count(self.raw.as_ptr()) }.unsigned_abs() as usize
    }

    pub fn parameter_names(&self) -> Vec<String> {
        // SAFETY: the statement is valid, and SQLite returns null or a C string.
        let name =
            |index| unsafe { string(ffi::sqlite3_bind_parameter_name(self.raw.as_ptr(), index)) };
        (1..).take(self.parameter_count()).map(name).collect()
    }

    /// Ask after the first step, which recompiles the statement if the schema has changed.
    pub fn columns(&self) -> Vec<Column> {
        let raw = self.raw.as_ptr();
        // SAFETY: the statement is valid, the indexes are in range, and the strings are copied at once.
        unsafe {
            let column = |index| Column {
                name: string(ffi::sqlite3_column_name(raw, index)),
                declared_type: string(ffi::sqlite3_column_decltype(raw, index)),
            };
            (0..ffi::sqlite3_column_count(raw)).map(column).collect()
        }
    }

    /// The SQL with the bound values in place of the parameters.
    pub fn expanded(&self) -> String {
        // SAFETY: the statement is valid. The result is null, or a C string that is ours to free.
        unsafe {
            let text = ffi::sqlite3_expanded_sql(self.raw.as_ptr());
            let copy = string(text);
            ffi::sqlite3_free(text.cast());
            copy
        }
    }

    pub fn bind(&mut self, values: &[Value]) -> Result<(), Failure> {
        self.has_costly_value =
            values.iter().any(|value| matches!(value, Value::Text(text) if fts::is_costly(text)));
        let (raw, copy) = (self.raw.as_ptr(), ffi::SQLITE_TRANSIENT());
        for (index, value) in (1..).zip(values) {
            // SAFETY: the statement is valid, and SQLite copies the bytes before it returns.
            let code = unsafe {
                match value {
                    Value::Null => ffi::sqlite3_bind_null(raw, index),
                    Value::Integer(number) => ffi::sqlite3_bind_int64(raw, index, *number),
                    Value::Real(number) => ffi::sqlite3_bind_double(raw, index, *number),
                    Value::Text(bytes) => {
                        let utf8 = ffi::SQLITE_UTF8 as u8;
                        ffi::sqlite3_bind_text64(
                            raw,
                            index,
                            pointer(bytes).cast(),
                            bytes.len() as u64,
                            copy,
                            utf8,
                        )
                    }
                    Value::Blob(bytes) => ffi::sqlite3_bind_blob64(
                        raw,
                        index,
                        pointer(bytes).cast(),
                        bytes.len() as u64,
                        copy,
                    ),
                }
            };
            if code != ffi::SQLITE_OK {
                return Err(last_failure(&self.conn));
            }
        }
        Ok(())
    }

    /// Returns whether there is a row. After the last one, or an error, the statement is reset.
    pub fn step(&mut self) -> Result<bool, Failure> {
        if std::mem::take(&mut self.has_costly_value) {
            self.lighten_triggers()?;
        }
        let mark = self.conn.mark_changes();
        // SAFETY: the statement is valid.
        let code = unsafe { ffi::sqlite3_step(self.raw.as_ptr()) };
        self.conn.note_open_sessions(mark);
        let outcome = match code {
            ffi::SQLITE_ROW => return Ok(true),
            ffi::SQLITE_DONE => Ok(false),
            _ => Err(last_failure(&self.conn)),
        };
        // SAFETY: the statement is valid.
        unsafe { ffi::sqlite3_reset(self.raw.as_ptr()) };
        outcome
    }

    /// Changes the search indexes' triggers inside the client's transaction, if this writes messages.
    fn lighten_triggers(&self) -> Result<(), Failure> {
        // SAFETY: the statement is valid, and SQLite returns null or a C string.
        let sql = unsafe { string(ffi::sqlite3_sql(self.raw.as_ptr())) };
        if self.is_read_only() || !is_writing(&self.conn) || !sql.contains("messages") {
            return Ok(());
        }
        fts::skip_attachments(&self.conn).map_err(|error| {
            // The client must not be able to commit with a trigger missing.
            _ = self.conn.execute_batch("ROLLBACK");
            error.into()
        })
    }

    /// The row that the last step found.
    pub fn row(&self) -> Vec<Value> {
        let raw = self.raw.as_ptr();
        // SAFETY: the statement is valid and the indexes are in range. A pointer is asked for before
        // its length, as SQLite requires, and the bytes are copied before the next call.
        unsafe {
            let bytes = |data: *const u8, index| match ffi::sqlite3_column_bytes(raw, index)
                .unsigned_abs()
            {
                length if length == 0 || data.is_null() => Vec::new(),
                length => slice::from_raw_parts(data, length as usize).to_vec(),
            };
            let value = |index| match ffi::sqlite3_column_type(raw, index) {
                ffi::SQLITE_INTEGER => Value::Integer(ffi::sqlite3_column_int64(raw, index)),
                ffi::SQLITE_FLOAT => Value::Real(ffi::sqlite3_column_double(raw, index)),
                ffi::SQLITE_TEXT => Value::Text(bytes(ffi::sqlite3_column_text(raw, index), index)),
                ffi::SQLITE_BLOB => {
                    Value::Blob(bytes(ffi::sqlite3_column_blob(raw, index).cast(), index))
                }
                _ => Value::Null,
            };
            (0..ffi::sqlite3_data_count(raw)).map(value).collect()
        }
    }

    /// Ends a run and lets go of the bound values.
    pub fn clear(&mut self) {
        // SAFETY: the statement is valid.
        unsafe {
            ffi::sqlite3_reset(self.raw.as_ptr());
            ffi::sqlite3_clear_bindings(self.raw.as_ptr());
        }
    }
}

/// SQLite reads a null pointer as NULL, and may look at the first byte of empty text.
fn pointer(bytes: &[u8]) -> *const u8 {
    if bytes.is_empty() { c"".as_ptr().cast() } else { bytes.as_ptr() }
}

impl Drop for Statement {
    fn drop(&mut self) {
        // SAFETY: the statement is valid, and is not used again.
        unsafe { ffi::sqlite3_finalize(self.raw.as_ptr()) };
    }
}
