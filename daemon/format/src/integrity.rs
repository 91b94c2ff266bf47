//! Checks a database and says where each problem lies, so that a hurt search index, which can be
//! rebuilt, is never mistaken for a hurt transcript, nor the other way round.

use std::collections::HashMap;
use std::fmt;

use rusqlite::{Connection, ErrorCode, Result, ffi};

use crate::fts::merge::Structure;
use crate::fts::{Family, Index, old_indexes};
use crate::schema::quoted;
use crate::trigram;

/// The tables that hold what was said.
const TRANSCRIPT: [&str; 3] = ["messages", "sessions", "system_prompts"];

const INCOMPLETE: &str = "messages are missing from it";

/// The table of tables, whose root is page 1.
const SCHEMA: &str = "sqlite_master";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Both ends of each table, and one search of each index. Takes milliseconds.
    Probe,
    /// Every page and row of every table that is not part of a search index.
    Tables,
    /// As `Tables`, and the pages of the search indexes, but not what those pages say.
    Trees,
    /// Everything that SQLite can verify, and that each message is in the search indexes.
    Full,
}

/// Where a problem lies, from the least harmful to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    /// A full-text index. A rebuild cures it.
    SearchIndex,
    /// The list of free pages, or pages that belong to nothing. `VACUUM` cures it.
    FreeSpace,
    /// An ordinary index, which can be derived from its table.
    Index,
    /// A table other than the transcript's.
    Table,
    /// The schema or the header, so nothing else could be checked.
    Schema,
    /// Sessions or messages.
    Transcript,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub provenance: Provenance,
    /// The table or index, or empty.
    pub object: String,
    /// SQLite's words. They hold page and row numbers, never content.
    pub detail: String,
}

impl Problem {
    /// Whether a search index that is in use is corrupt. One that only lacks messages is not: Hermes
    /// may be half-way through filling it.
    pub fn is_in_live_search_index(&self) -> bool {
        self.provenance == Provenance::SearchIndex
            && !self.object.starts_with(old_indexes::PREFIX)
            && !self.detail.contains(INCOMPLETE)
    }

    /// Whether writing to the file could spread it. A row that breaks a constraint, or a page that
    /// nothing uses, stays as it is.
    pub fn endangers_writes(&self) -> bool {
        let signs = ["Tree ", "Freelist", "malformed", "not a database", "PRIMARY KEY order"];
        match self.provenance {
            Provenance::SearchIndex => false,
            Provenance::Index | Provenance::Schema => true,
            _ => signs.iter().any(|sign| self.detail.contains(sign)),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { object, detail, .. } = self;
        match self.provenance {
            Provenance::SearchIndex => write!(formatter, "the search index {object} is damaged"),
            Provenance::FreeSpace => write!(formatter, "the record of free pages is wrong"),
            Provenance::Index => write!(formatter, "the index {object} is damaged"),
            Provenance::Table if object.is_empty() => write!(formatter, "the file is damaged"),
            Provenance::Table => write!(formatter, "the table {object} is damaged"),
            Provenance::Schema => write!(formatter, "the schema cannot be read"),
            Provenance::Transcript => write!(formatter, "transcript damage in the table {object}"),
        }?;
        write!(formatter, " ({detail})")
    }
}

/// Lists the problems, worst first. Fails only if the check could not run, as on an I/O error or
/// an interruption; damage is never an error here. If others write meanwhile, `conn` must be in a
/// transaction.
pub fn check(conn: &Connection, depth: Depth) -> Result<Vec<Problem>> {
    let catalog = match damage(Catalog::read(conn))? {
        Ok(catalog) => catalog,
        Err(detail) => {
            return Ok(vec![Problem {
                provenance: Provenance::Schema,
                object: SCHEMA.into(),
                detail,
            }]);
        }
    };
    let mut problems = match depth {
        Depth::Probe => probe(conn, &catalog)?,
        Depth::Tables => {
            each_table(conn, &catalog, |table| !Family::owns(&table.name) && !table.is_virtual())?
        }
        Depth::Trees => each_table(conn, &catalog, |table| !table.is_virtual())?,
        Depth::Full => everything(conn, &catalog)?,
    };
    problems.sort_by_key(|problem| std::cmp::Reverse(problem.provenance));
    Ok(problems)
}

/// Separates what the file's content caused from what stopped the check.
fn damage<T>(result: Result<T>) -> Result<std::result::Result<T, String>> {
    let error = match result {
        Ok(value) => return Ok(Ok(value)),
        Err(error) => error,
    };
    match error.sqlite_error_code() {
        // A garbled FTS5 configuration is a plain error, and a garbled length can be too big.
        Some(
            ErrorCode::DatabaseCorrupt
            | ErrorCode::NotADatabase
            | ErrorCode::Unknown
            | ErrorCode::TooBig,
        )
        | None => Ok(Err(error.to_string())),
        Some(_) => Err(error),
    }
}

struct Object {
    name: String,
    is_index: bool,
    root_page: i64,
}

impl Object {
    fn is_virtual(&self) -> bool {
        self.root_page == 0
    }

    fn problem(&self, detail: String) -> Problem {
        let provenance = match self.name.as_str() {
            name if Family::owns(name) => Provenance::SearchIndex,
            _ if self.is_index => Provenance::Index,
            name if TRANSCRIPT.contains(&name) => Provenance::Transcript,
            SCHEMA => Provenance::Schema,
            _ => Provenance::Table,
        };
        Problem { provenance, object: self.name.clone(), detail }
    }
}

struct Catalog {
    objects: Vec<Object>,
    by_root: HashMap<i64, usize>,
}

impl Catalog {
    fn read(conn: &Connection) -> Result<Self> {
        let mut objects = vec![Object { name: SCHEMA.into(), is_index: false, root_page: 1 }];
        let mut statement = conn.prepare(
            "SELECT name, type = 'index', coalesce(rootpage, 0) FROM sqlite_master
             WHERE type IN ('table', 'index')",
        )?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            objects.push(Object {
                name: row.get(0)?,
                is_index: row.get(1)?,
                root_page: row.get(2)?,
            });
        }
        let by_root =
            objects.iter().enumerate().map(|(at, object)| (object.root_page, at)).collect();
        Ok(Self { objects, by_root })
    }

    fn tables(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(|object| !object.is_index)
    }

    fn named(&self, name: &str) -> Option<&Object> {
        self.objects.iter().find(|object| object.name == name)
    }

    /// Attributes one line of `integrity_check`, if the line itself says enough.
    fn classify(&self, line: &str) -> Option<Problem> {
        if line.starts_with("Freelist") || line.ends_with("never used") {
            let (provenance, detail) = (Provenance::FreeSpace, line.to_owned());
            return Some(Problem { provenance, object: String::new(), detail });
        }
        let word_after = |marker| line.split_once(marker)?.1.split([' ', ':', '"']).next();
        let object = if line.starts_with("Tree ") {
            &self.objects[*self.by_root.get(&word_after("Tree ")?.parse().ok()?)?]
        } else {
            let markers = ["index ", "table main.", "table \""];
            markers.into_iter().find_map(|marker| self.named(word_after(marker)?))?
        };
        Some(object.problem(line.to_owned()))
    }
}

/// The lines that a check printed, and the error that cut it short.
fn run(conn: &Connection, argument: &str) -> Result<(Vec<String>, Option<String>)> {
    let mut lines = Vec::new();
    let mut read = || {
        let mut statement = conn.prepare(&format!("PRAGMA main.integrity_check({argument})"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let text: String = row.get(0)?;
            let problems = text.lines().filter(|line| *line != "ok" && !line.starts_with("***"));
            lines.extend(problems.map(str::to_owned));
        }
        Ok(())
    };
    let aborted = damage(read())?.err();
    if let Some(at) = lines.iter().position(|line| line == trigram::COMPLAINT)
        && damage(trigram::stops_at_nul(conn))? == Ok(true)
    {
        lines.remove(at);
    }
    match lines.iter().find_map(|line| obstacle(line)) {
        Some(code) => Err(rusqlite::Error::SqliteFailure(ffi::Error::new(code), None)),
        None => Ok((lines, aborted)),
    }
}

/// The result code of a line that reports what stopped the check, rather than what it found.
fn obstacle(line: &str) -> Option<i32> {
    if let Some((_, code)) = line.split_once("unable to get the page. error code=") {
        return code.parse().ok().filter(|code| code & 0xff != ffi::SQLITE_CORRUPT);
    }
    let causes = [
        ("interrupted", ffi::SQLITE_INTERRUPT),
        ("I/O error", ffi::SQLITE_IOERR),
        ("memory", ffi::SQLITE_NOMEM),
    ];
    let cause = causes
        .into_iter()
        .find(|(words, _)| line.starts_with("unable to validate") && line.ends_with(words));
    cause.map(|(_, code)| code)
}

/// Checks tables one by one, so that a failure in one hides nothing in another and has a culprit.
fn each_table(
    conn: &Connection,
    catalog: &Catalog,
    wanted: impl Fn(&Object) -> bool,
) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for table in catalog.tables().filter(|table| wanted(table)) {
        let (mut lines, aborted) = run(conn, &quoted(&table.name))?;
        if lines.is_empty() {
            lines.extend(aborted);
        }
        problems.extend(
            lines
                .into_iter()
                .map(|line| catalog.classify(&line).unwrap_or_else(|| table.problem(line))),
        );
    }
    Ok(problems)
}

fn everything(conn: &Connection, catalog: &Catalog) -> Result<Vec<Problem>> {
    // FTS5 checks against the list of segments that this connection saw last, unless a query has
    // made it look again. A list from before someone else's write would make a sound index look broken.
    for index in Index::all(conn)? {
        _ = damage(search_once(conn, &index))?;
    }
    let (lines, aborted) = run(conn, "1000")?;
    if lines.is_empty() && aborted.is_none() {
        return coverage(conn, catalog);
    }
    let mut problems = each_table(conn, catalog, |_| true)?;
    // Only the check of the whole file sees a page that two trees share, or that none has. The
    // pages under a broken one look unused too, which is no second problem.
    let explained = !problems.is_empty();
    for problem in lines.iter().filter_map(|line| catalog.classify(line)) {
        let consequence = explained && problem.detail.ends_with("never used");
        if !consequence && !problems.contains(&problem) {
            problems.push(problem);
        }
    }
    if problems.is_empty() {
        let unexplained = lines.into_iter().chain(aborted);
        let problem =
            |detail| Problem { provenance: Provenance::Table, object: String::new(), detail };
        problems.extend(unexplained.map(problem));
    }
    Ok(problems)
}

/// An index can be sound in itself and still lack messages, or hold some that are gone.
fn coverage(conn: &Connection, catalog: &Catalog) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for index in Index::attached(conn)? {
        let detail = match damage(index.coverage(conn))? {
            Ok((0, 0)) => continue,
            Ok((missing, extra)) => {
                format!("{missing} {INCOMPLETE}, and it lists {extra} that are gone")
            }
            Err(detail) => detail,
        };
        problems.extend(catalog.named(index.table()).map(|table| table.problem(detail)));
    }
    Ok(problems)
}

fn probe(conn: &Connection, catalog: &Catalog) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    for table in catalog.tables().filter(|table| !table.is_virtual()) {
        if let Err(detail) = damage(read_ends(conn, &table.name))? {
            problems.push(table.problem(detail));
        }
    }
    for index in Index::attached(conn)? {
        if let Err(detail) = damage(search_once(conn, &index))?.flatten() {
            problems.extend(catalog.named(index.table()).map(|table| table.problem(detail)));
        }
    }
    Ok(problems)
}

fn read_ends(conn: &Connection, table: &str) -> Result<()> {
    let table = quoted(table);
    conn.prepare(&format!("SELECT * FROM {table} NOT INDEXED LIMIT 1"))?.exists([])?;
    // This does not compile for a table without rowids.
    if let Ok(mut last) =
        conn.prepare(&format!("SELECT * FROM {table} ORDER BY _rowid_ DESC LIMIT 1"))
    {
        last.exists([])?;
    }
    Ok(())
}

fn search_once(conn: &Connection, index: &Index) -> Result<std::result::Result<(), String>> {
    if Structure::read(conn, index)?.is_none() {
        return Ok(Err("its list of segments is garbled".to_owned()));
    }
    let table = index.table();
    conn.prepare(&format!("SELECT rowid FROM {table} WHERE {table} MATCH 'the' LIMIT 1"))?
        .exists([])?;
    Ok(Ok(()))
}
