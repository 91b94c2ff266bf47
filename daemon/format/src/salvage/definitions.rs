//! Recovers the schema, and creates it in the new database.

use std::collections::{HashMap, HashSet};

use base::{Error, Reason, Result};
use rusqlite::{Connection, OptionalExtension};

use super::image::page::{Kind, Row};
use super::image::{FreePages, Image};
use super::record::Value;
use super::tree;
use crate::schema::quoted;

/// Where a definition came from, the most trusted first.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Origin {
    /// The damaged file itself.
    Own,
    /// A backup: the same columns in the same order, but later ones may be missing.
    Backup,
    /// A new store: Hermes's versions differ in which columns they have, and where.
    Template,
}

/// One row of `sqlite_master`.
#[derive(Clone, Debug)]
pub struct Definition {
    pub kind: String,
    pub name: String,
    pub root: Option<u32>,
    /// Empty for the index behind a constraint.
    pub sql: String,
    pub origin: Origin,
}

/// Every definition found. A name may occur more than once; the first that works is used.
pub struct Definitions {
    all: Vec<Definition>,
    /// Whether the schema table was read without a gap.
    pub complete: bool,
}

impl Definition {
    fn from_row(row: &Row) -> Option<Self> {
        let [kind, name, _, root, sql] = row.record.values.as_slice() else { return None };
        let kind =
            kind.as_str().filter(|kind| ["table", "index", "view", "trigger"].contains(kind))?;
        let sql = if *sql == Value::Null { "" } else { sql.as_str()? };
        row.record.whole.then_some(Self {
            kind: kind.to_owned(),
            name: name.as_str()?.to_owned(),
            root: root
                .as_integer()
                .and_then(|root| u32::try_from(root).ok())
                .filter(|&root| root > 1),
            sql: sql.to_owned(),
            origin: Origin::Own,
        })
    }

    /// Whether it belongs to a search index, which is rebuilt rather than recovered.
    fn is_search(&self) -> bool {
        self.name.starts_with("messages_fts") || self.name.starts_with("fts_v22_trash")
    }

    fn is_virtual(&self) -> bool {
        self.sql.to_ascii_uppercase().starts_with("CREATE VIRTUAL")
    }

    /// False if SQLite rejects it.
    fn create(&self, output: &Connection) -> Result<bool> {
        // The text comes from a damaged file: run one CREATE statement and nothing else.
        if !self.sql.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("CREATE ")) {
            return Ok(false);
        }
        match output.execute(&self.sql, []).map_err(Error::from) {
            Ok(_) => Ok(true),
            Err(error) if matches!(error.reason, Reason::Internal | Reason::Conflict) => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Definitions {
    /// The schema counts as incomplete unless it has the `needed` tables.
    pub fn read(image: &Image, free: &FreePages, needed: &[&str]) -> Result<Self> {
        let mut found = Self { all: Vec::new(), complete: true };
        let mut suspects = Vec::new();
        for leaf in tree::leaves(image, 1)? {
            let Some(page) = image.page(leaf.number)? else {
                found.complete = false;
                continue;
            };
            let before = found.all.len();
            found.all.extend(page.rows(image)?.iter().filter_map(Definition::from_row));
            let read = found.all.len() - before;
            if page.kind() != Some(Kind::TableLeaf) || read == 0 || read != page.cell_count() {
                found.complete = false;
                suspects.push(page);
            }
        }
        // A row can be whole and its text still be junk.
        let trial = Connection::open_in_memory()?;
        let created = found.create_tables(&trial)?;
        let is_created = |name: &str| created.iter().any(|table| table.name == name);
        let all_created = found.data_tables().all(|table| is_created(&table.name));
        found.complete &= all_created && needed.iter().all(|name| is_created(name));
        if found.complete {
            return Ok(found);
        }
        let mut strays = Vec::new();
        for page in suspects {
            strays.extend(page.carve(image)?.iter().filter_map(Definition::from_row));
        }
        for number in (2..=image.page_count).filter(|number| !free.pages.contains(number)) {
            if let Some(page) =
                image.page(number)?.filter(|page| page.kind() == Some(Kind::TableLeaf))
            {
                strays.extend(page.rows(image)?.iter().filter_map(Definition::from_row));
            }
        }
        // Of two versions of a table the longer is the later: columns are only ever added.
        strays.sort_by_key(|stray| std::cmp::Reverse(stray.sql.len()));
        found.all.extend(strays);
        Ok(found)
    }

    /// Adds another database's definitions, to be used where the file's own are lost.
    pub fn borrow(&mut self, lender: &Connection, origin: Origin) -> Result<()> {
        let mut select =
            lender.prepare("SELECT type, name, sql FROM sqlite_master WHERE sql NOT NULL")?;
        let lent = select.query_map([], |row| {
            Ok(Definition {
                kind: row.get(0)?,
                name: row.get(1)?,
                root: None,
                sql: row.get(2)?,
                origin,
            })
        })?;
        for definition in lent {
            let definition = definition?;
            // Search objects of two layouts do not mix, and another version's trigger may name
            // columns that this store lacks. Hermes recreates both.
            if !definition.is_search() && (origin == Origin::Backup || definition.kind != "trigger")
            {
                self.all.push(definition);
            }
        }
        Ok(())
    }

    pub fn has_tables(&self) -> bool {
        self.of_kind("table").next().is_some()
    }

    /// The root page of each index that the file itself names.
    pub fn index_roots(&self) -> HashMap<&str, u32> {
        let indexes = self.all.iter().rev().filter(|definition| definition.kind == "index");
        indexes.filter_map(|index| Some((index.name.as_str(), index.root?))).collect()
    }

    /// Creates the tables that hold data, with their indexes, and returns the tables.
    pub fn create_tables(&self, output: &Connection) -> Result<Vec<Definition>> {
        let mut tables: Vec<Definition> = Vec::new();
        for table in self.data_tables() {
            if table.create(output)? {
                tables.push(table.clone());
            }
        }
        // A new store has no such table to lend, and sessions that refer to it need it.
        if output.column_exists(None, "sessions", "system_prompt_hash")? {
            let prompts = Definition {
                kind: "table".to_owned(),
                name: "system_prompts".to_owned(),
                root: None,
                sql: "CREATE TABLE system_prompts (hash TEXT PRIMARY KEY, prompt TEXT NOT NULL)"
                    .to_owned(),
                origin: Origin::Template,
            };
            tables.extend(prompts.create(output)?.then_some(prompts));
        }
        if output.table_exists(None, "sqlite_sequence")? {
            tables.extend(
                self.of_kind("table").find(|table| table.name == "sqlite_sequence").cloned(),
            );
        }
        tables.retain(|table| output.table_exists(None, table.name.as_str()).unwrap_or(false));
        for index in self.of_kind("index") {
            index.create(output)?;
        }
        Ok(tables)
    }

    /// Creates what must not be there while rows are copied: views, search tables and triggers.
    /// Returns the names of the file's own objects that could not be created.
    pub fn create_rest(&self, output: &Connection) -> Result<Vec<String>> {
        let search_tables = self
            .of_kind("table")
            .filter(|table| table.is_virtual() && table.name.starts_with("messages_fts"));
        for definition in self.of_kind("view").chain(search_tables).chain(self.of_kind("trigger")) {
            // SQLite accepts a view or trigger that names a lost column, and fails every use of it.
            if definition.create(output)?
                && !definition.is_virtual()
                && !is_usable(output, &definition.name)?
            {
                output.execute(
                    &format!("DROP {} IF EXISTS {}", definition.kind, quoted(&definition.name)),
                    [],
                )?;
            }
        }
        let mut select = output.prepare("SELECT name FROM sqlite_master")?;
        let mut known: HashSet<String> =
            select.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        let own = self.all.iter().filter(|it| it.origin == Origin::Own && !it.is_search());
        let missing =
            own.filter(|it| !it.name.starts_with("sqlite_") && known.insert(it.name.clone()));
        Ok(missing.map(|it| it.name.clone()).collect())
    }

    fn data_tables(&self) -> impl Iterator<Item = &Definition> {
        self.of_kind("table").filter(|table| {
            !table.is_search() && !table.is_virtual() && !table.name.starts_with("sqlite_")
        })
    }

    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Definition> {
        self.all.iter().filter(move |definition| definition.kind == kind)
    }
}

/// Whether a view can be read, or a trigger's table written. Nothing is run.
fn is_usable(output: &Connection, name: &str) -> Result<bool> {
    let select = "SELECT type = 'view', tbl_name FROM sqlite_master WHERE name = ?1";
    let found = output.query_row(select, [name], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)));
    let Some((is_view, table)) = found.optional()? else { return Ok(true) };
    let target = quoted(&table);
    if is_view {
        return Ok(output.prepare(&format!("SELECT * FROM {target}")).is_ok());
    }
    let mut columns = output.prepare("SELECT name FROM pragma_table_info(?1)")?;
    let changes = columns
        .query_map([&table], |row| Ok(format!("{} = NULL", quoted(&row.get::<_, String>(0)?))))?;
    let update =
        format!("UPDATE {target} SET {}", changes.collect::<Result<Vec<_>, _>>()?.join(", "));
    let uses =
        [format!("INSERT INTO {target} DEFAULT VALUES"), update, format!("DELETE FROM {target}")];
    Ok(uses.iter().all(|sql| output.prepare(sql).is_ok()))
}
