//! The FTS5 tokenizer `cjk_unicode61`, which Hermes loads as an extension for its optional CJK index.
//!
//! A connection without it cannot write messages to a store that has that index. It wraps
//! `unicode61` and cuts the CJK runs of each token into overlapping pairs of characters.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;
use std::{ptr, slice};

use rusqlite::{Connection, ErrorCode, ffi};

type Emit = unsafe extern "C" fn(*mut c_void, c_int, *const c_char, c_int, c_int, c_int) -> c_int;

/// One instance of the tokenizer, with the `unicode61` instance that it wraps.
struct Tokenizer {
    methods: ffi::fts5_tokenizer,
    inner: *mut ffi::Fts5Tokenizer,
}

/// Where FTS5 wants the tokens of one text.
struct Sink {
    context: *mut c_void,
    emit: Emit,
}

/// Makes the tokenizer available on `conn`.
pub fn register(conn: &Connection) -> rusqlite::Result<()> {
    let mut methods = ffi::fts5_tokenizer {
        xCreate: Some(create),
        xDelete: Some(delete),
        xTokenize: Some(tokenize),
    };
    let Some(api) = interface(conn)? else { return Ok(()) };
    // SAFETY: `api` belongs to the open connection and outlives its tokenizers. FTS5 copies the name and `methods`.
    check(unsafe {
        match api.as_ref().and_then(|api| api.xCreateTokenizer) {
            Some(add) => add(api, c"cjk_unicode61".as_ptr(), api.cast(), &raw mut methods, None),
            None => ffi::SQLITE_ERROR,
        }
    })
}

/// The connection's FTS5 interface. `None` for a file from which nothing can be read, as the caller's
/// first statement will say.
pub(crate) fn interface(conn: &Connection) -> rusqlite::Result<Option<*mut ffi::fts5_api>> {
    match fts5_api(conn).or_else(|error| despite_schema(conn, error)) {
        Err(error) if is_damage(&error) => Ok(None),
        api => api.map(Some),
    }
}

fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

/// SQLite reads the schema before any `SELECT`, and repair must be able to open a file with a broken one.
fn despite_schema(
    conn: &Connection,
    error: rusqlite::Error,
) -> rusqlite::Result<*mut ffi::fts5_api> {
    if !is_damage(&error) {
        return Err(error);
    }
    conn.execute_batch("PRAGMA writable_schema = ON")?;
    let api = fts5_api(conn);
    conn.execute_batch("PRAGMA writable_schema = RESET")?;
    api
}

/// Asks for the connection's FTS5 interface.
fn fts5_api(conn: &Connection) -> rusqlite::Result<*mut ffi::fts5_api> {
    let mut api: *mut ffi::fts5_api = ptr::null_mut();
    let mut statement = ptr::null_mut();
    // SAFETY: the handle is open, and the statement is finalized before `api`, which it writes to, goes away.
    unsafe {
        let sql = c"SELECT fts5(?1)";
        check(ffi::sqlite3_prepare_v2(
            conn.handle(),
            sql.as_ptr(),
            -1,
            &raw mut statement,
            ptr::null_mut(),
        ))?;
        ffi::sqlite3_bind_pointer(
            statement,
            1,
            (&raw mut api).cast(),
            c"fts5_api_ptr".as_ptr(),
            None,
        );
        ffi::sqlite3_step(statement);
        check(ffi::sqlite3_finalize(statement))?;
    }
    Ok(api)
}

pub(crate) fn check(code: c_int) -> rusqlite::Result<()> {
    match code {
        ffi::SQLITE_OK => Ok(()),
        _ => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)),
    }
}

unsafe extern "C" fn create(
    api: *mut c_void,
    arguments: *mut *const c_char,
    count: c_int,
    out: *mut *mut ffi::Fts5Tokenizer,
) -> c_int {
    let api = api.cast::<ffi::fts5_api>();
    let mut methods = ffi::fts5_tokenizer { xCreate: None, xDelete: None, xTokenize: None };
    let (mut data, mut inner) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: `api` is the pointer given in `register`; FTS5 supplies the arguments and `out`.
    unsafe {
        let Some(find) = (*api).xFindTokenizer else { return ffi::SQLITE_ERROR };
        find(api, c"unicode61".as_ptr(), &raw mut data, &raw mut methods);
        let Some(create_inner) = methods.xCreate else { return ffi::SQLITE_ERROR };
        let code = create_inner(data, arguments, count, &raw mut inner);
        if code == ffi::SQLITE_OK {
            *out = Box::into_raw(Box::new(Tokenizer { methods, inner })).cast();
        }
        code
    }
}

unsafe extern "C" fn delete(tokenizer: *mut ffi::Fts5Tokenizer) {
    // SAFETY: FTS5 passes each pointer made by `create` here once.
    unsafe {
        let tokenizer = Box::from_raw(tokenizer.cast::<Tokenizer>());
        if let Some(delete_inner) = tokenizer.methods.xDelete {
            delete_inner(tokenizer.inner);
        }
    }
}

unsafe extern "C" fn tokenize(
    tokenizer: *mut ffi::Fts5Tokenizer,
    context: *mut c_void,
    flags: c_int,
    text: *const c_char,
    length: c_int,
    emit: Option<Emit>,
) -> c_int {
    // SAFETY: `tokenizer` was made by `create`, and `sink` outlives the call that uses it.
    unsafe {
        let tokenizer = &*tokenizer.cast::<Tokenizer>();
        let (Some(tokenize_inner), Some(emit)) = (tokenizer.methods.xTokenize, emit) else {
            return ffi::SQLITE_ERROR;
        };
        let mut sink = Sink { context, emit };
        tokenize_inner(tokenizer.inner, (&raw mut sink).cast(), flags, text, length, Some(split))
    }
}

unsafe extern "C" fn split(
    sink: *mut c_void,
    flags: c_int,
    token: *const c_char,
    length: c_int,
    start: c_int,
    end: c_int,
) -> c_int {
    // SAFETY: `sink` is the one in `tokenize`; `unicode61` passes `length` readable bytes, and every
    // piece lies within them.
    unsafe {
        let sink = &*sink.cast::<Sink>();
        let bytes = slice::from_raw_parts(token.cast::<u8>(), length as usize);
        let Some(text) = str::from_utf8(bytes).ok().filter(|text| text.contains(is_cjk)) else {
            return (sink.emit)(sink.context, flags, token, length, start, end);
        };
        let offset = |within: usize| start.saturating_add(within as c_int).min(end);
        for piece in pieces(text) {
            let (from, to) = (offset(piece.start), offset(piece.end));
            let code = (sink.emit)(
                sink.context,
                flags,
                token.add(piece.start),
                piece.len() as c_int,
                from,
                to,
            );
            if code != ffi::SQLITE_OK {
                return code;
            }
        }
        ffi::SQLITE_OK
    }
}

/// Each run of other characters whole, a lone CJK character alone, and longer CJK runs as pairs.
fn pieces(token: &str) -> Vec<Range<usize>> {
    let characters: Vec<_> =
        token.char_indices().map(|(at, c)| (at..at + c.len_utf8(), is_cjk(c))).collect();
    let runs = characters.chunk_by(|left, right| left.1 == right.1);
    runs.flat_map(|run| run.windows(if run[0].1 { run.len().min(2) } else { run.len() }))
        .map(|window| window[0].0.start..window[window.len() - 1].0.end)
        .collect()
}

/// The characters that Hermes's tokenizer pairs. Changing the set would corrupt existing indexes.
pub fn is_cjk(c: char) -> bool {
    matches!(c,
        '\u{1100}'..='\u{11FF}' | '\u{3040}'..='\u{30FF}' | '\u{3130}'..='\u{318F}' | '\u{31F0}'..='\u{31FF}'
        | '\u{3400}'..='\u{4DBF}' | '\u{4E00}'..='\u{9FFF}' | '\u{A960}'..='\u{A97F}' | '\u{AC00}'..='\u{D7A3}'
        | '\u{D7B0}'..='\u{D7FF}' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{2FA1F}')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokens(arguments: &str, text: &str) -> Vec<String> {
        let conn = Connection::open_in_memory().unwrap();
        register(&conn).unwrap();
        conn.execute_batch(&format!(
            "CREATE VIRTUAL TABLE t USING fts5(x, tokenize = 'cjk_unicode61 {arguments}');
             CREATE VIRTUAL TABLE v USING fts5vocab(t, instance)"
        ))
        .unwrap();
        conn.execute("INSERT INTO t VALUES (?)", [text]).unwrap();
        conn.execute("INSERT INTO t(t) VALUES ('integrity-check')", []).unwrap();
        let mut terms = conn.prepare("SELECT term FROM v ORDER BY offset").unwrap();
        terms.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    #[test]
    fn cjk_runs_become_pairs_and_the_rest_stays_whole() {
        assert_eq!(
            tokens("", "用Docker部署数据, Café 캘린더"),
            ["用", "docker", "部署", "署数", "数据", "cafe", "캘린", "린더"]
        );
    }

    #[test]
    fn arguments_reach_unicode61() {
        assert_eq!(tokens("remove_diacritics 0", "Café東京"), ["café", "東京"]);
    }

    #[test]
    fn it_registers_on_a_broken_schema_and_hides_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let doubled = "CREATE TABLE t (x); PRAGMA writable_schema = ON; INSERT INTO sqlite_master SELECT * FROM sqlite_master";
        Connection::open(file.path()).unwrap().execute_batch(doubled).unwrap();
        let conn = Connection::open(file.path()).unwrap();
        register(&conn).unwrap();
        assert!(is_damage(&conn.execute_batch("SELECT * FROM t").unwrap_err()));
        conn.execute_batch(
            "PRAGMA writable_schema = ON; DELETE FROM sqlite_master WHERE rowid = 2; PRAGMA writable_schema = RESET;
             CREATE VIRTUAL TABLE words USING fts5(x, tokenize = cjk_unicode61)",
        )
        .unwrap();
    }

    #[test]
    fn it_registers_on_a_file_that_is_not_a_database() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), [b'x'; 4096]).unwrap();
        register(&Connection::open(file.path()).unwrap()).unwrap();
    }
}
