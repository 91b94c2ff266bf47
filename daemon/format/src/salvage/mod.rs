//! Rebuilds a damaged database from its pages, without asking SQLite to open it.

mod definitions;
mod fill;
mod gather;
mod image;
mod record;
mod shape;
mod table;
mod tally;
#[cfg(test)]
mod tests;
mod tree;
mod witness;

use std::collections::HashSet;
use std::path::Path;

use base::{At, Result, Task};
use rusqlite::Connection;

use self::definitions::{Definitions, Origin};
use self::gather::Gatherer;
use self::image::Image;
use self::shape::Shape;
use self::table::Table;
pub use self::tally::Tally;
use self::witness::Witness;

/// Gives the latest backup of the database, if there is one. Called only if something is missing.
pub type Lender<'a> = &'a mut dyn FnMut() -> Result<Option<Connection>>;

#[derive(Debug, Default)]
pub struct Salvaged {
    pub tally: Tally,
    /// Whether anything at all was read from the file or the backup.
    pub found_anything: bool,
    pub used_backup: bool,
    pub notes: Vec<String>,
}

/// Copies what can be read of `damaged` and its WAL or journal into the empty database `output`.
/// Search tables are created but left empty. `template` lends definitions that are lost for good.
pub fn run(
    damaged: &Path,
    output: &Connection,
    template: Option<&Connection>,
    lender: Lender,
    task: &Task,
) -> Result<Salvaged> {
    let image = Image::open(damaged).at(damaged)?;
    let free = image.free_pages()?;
    task.step("Reading the schema", 0, 0)?;
    let needed: &[&str] = if template.is_some() { &["sessions", "messages"] } else { &[] };
    let mut definitions = Definitions::read(&image, &free, needed)?;
    let knows_own_tables = definitions.has_tables();
    let mut backup = None;
    if !definitions.complete {
        backup = Some(lender()?);
        for (source, origin) in
            [(backup.iter().flatten().next(), Origin::Backup), (template, Origin::Template)]
        {
            source.map(|source| definitions.borrow(source, origin)).transpose()?;
        }
    }

    output.pragma_update(None, "page_size", image.page_size as u32)?;
    // Even zeros are written: with no table either, the new file would otherwise have no header.
    let (application, version) =
        image.header.as_ref().map_or((0, 0), |header| (header.application_id, header.user_version));
    output.pragma_update(None, "application_id", application)?;
    output.pragma_update(None, "user_version", version)?;
    output.execute_batch("PRAGMA foreign_keys = OFF; BEGIN")?;
    let roots = definitions.index_roots();
    let mut gatherer =
        Gatherer { image: &image, free: &free, output, task, claimed: HashSet::new() };
    let mut tables = Vec::new();
    for definition in definitions.create_tables(output)? {
        let shape = Shape::of(output, &definition)?;
        let witness = Witness::hear(&image, output, &shape, &roots)?;
        tables.push(Table::new(shape, witness));
    }
    // SQLite keeps this table itself as rows arrive, so the old counters go in first.
    if let Some(at) = tables.iter().position(|table| table.shape.name == "sqlite_sequence") {
        gatherer.walk_tree(&mut tables.remove(at))?;
        output.execute("DELETE FROM sqlite_sequence WHERE typeof(seq) <> 'integer' OR seq NOT BETWEEN 0 AND 1 << 40", [])?;
    }
    tables.iter_mut().try_for_each(|table| gatherer.walk_tree(table))?;
    gatherer.adopt_orphans(&mut tables)?;

    if backup.is_none() && tables.iter().any(Table::has_gaps) {
        backup = Some(lender()?);
    }
    if let Some(backup) = backup.flatten() {
        tables.iter_mut().try_for_each(|table| fill::from_backup(table, &backup, output, task))?;
    }
    let named = |name: &str| tables.iter().find(|table| table.shape.name == name);
    let tally = match (named("sessions"), named("messages")) {
        (Some(sessions), Some(messages)) => tally::settle(output, sessions, messages)?,
        _ => Tally { exact: true, ..Tally::default() },
    };
    let mut notes = notes(&tables, &tally);
    let lost_objects = definitions.create_rest(output)?;
    if !lost_objects.is_empty() {
        notes.push(format!("These could not be recreated: {}.", lost_objects.join(", ")));
    }
    output.execute_batch("COMMIT")?;

    let used_backup = tables.iter().any(|table| table.from_backup > 0);
    let found_anything = knows_own_tables || used_backup || tally.sessions + tally.messages > 0;
    Ok(Salvaged { tally, found_anything, used_backup, notes })
}

fn notes(tables: &[Table], tally: &Tally) -> Vec<String> {
    let mut notes = Vec::new();
    if tally.placeholders > 0 {
        notes.push(format!(
            "Lost sessions that still have messages are listed under the source `recovered`: {}.",
            tally.placeholders
        ));
    }
    for table in tables {
        let name = table.shape.name.as_str();
        let transcript = matches!(name, "sessions" | "messages");
        let missing = table.missing().count();
        if transcript && table.shape.origin == Origin::Template {
            notes.push(format!(
                "The definition of {name} was lost, so its rows may lack some columns."
            ));
        } else if !transcript && missing > 0 {
            notes.push(format!("Rows lost from {name}: {missing}."));
        } else if !transcript
            && table.shape.origin == Origin::Own
            && !table.witness.complete
            && !table.holes.is_empty()
        {
            notes.push(format!("Part of {name} could not be read."));
        }
        if table.rejected > 0 {
            notes.push(format!("Rows of {name} left out as empty or garbled: {}.", table.rejected));
        }
    }
    notes
}
