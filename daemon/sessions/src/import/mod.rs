//! Imports a JSONL export: checks all of it, then stores it a conversation at a time.

mod compare;
mod lines;
mod notes;
mod rows;
mod steps;
mod survey;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::ops::RangeInclusive;
use std::sync::Arc;

use base::{Error, Reason, Result, Task};
use format::newer_schema;
use rusqlite::Connection;
use store::{Store, Who};

use self::notes::Notes;
use self::rows::Rows;
use self::steps::Steps;
use self::survey::Entry;
use crate::bulk::BulkWrite;
use crate::later_columns::{self, LaterColumns};
use crate::tables::Tables;
use crate::{Sessions, session};

const MAX_LOSSES_NAMED: usize = 8;

#[derive(Clone, Copy)]
pub struct Import {
    pub skip_bad_lines: bool,
    pub dry_run: bool,
    pub allow_loss: bool,
}

/// `ImportedSessions` in `sessions.proto` describes the fields.
#[derive(Debug, Default)]
pub struct Imported {
    pub sessions: usize,
    pub messages: usize,
    pub skipped: usize,
    pub bad_lines: usize,
    pub warnings: Vec<String>,
}

pub fn run(
    sessions: &Sessions,
    store: &Arc<Store>,
    who: Who,
    file: &File,
    import: Import,
    task: &Task,
) -> Result<Imported> {
    let tables = store.read(task.cancel(), Tables::of)?;
    let wide = later_columns::widened(&tables);
    let survey = survey::survey(file, &wide, import.skip_bad_lines, task)?;
    let mut imported =
        Imported { bad_lines: survey.bad_lines, warnings: survey.warnings, ..Imported::default() };
    if survey.entries.is_empty() && imported.bad_lines == 0 {
        imported.warnings.push("the input is empty".to_owned());
    }
    let (mut entries, mut notes) = (Vec::new(), Notes::default());
    let (mut losses, mut needed) = (Notes::default(), LaterColumns::default());
    let mut present = Vec::new();
    store.read(task.cancel(), |conn| {
        for mut entry in survey.entries {
            if session::find(conn, &tables, &entry.id)?.is_some() {
                present.push(entry);
            } else {
                imported.messages += entry.messages;
                notes.absorb(std::mem::take(&mut entry.notes));
                losses.absorb(std::mem::take(&mut entry.losses));
                needed.include(entry.needed);
                entries.push(entry);
            }
        }
        Ok(())
    })?;
    (imported.sessions, imported.skipped) = (entries.len(), present.len());
    if !losses.is_empty() && !import.allow_loss {
        return Err(refusal(losses).remedy(
            "Nothing was imported. Run the Hermes release that made the export once on this home, \
             or pass --allow-loss to import the rest.",
        ));
    }
    let mut left_out = Notes::default();
    for entry in present.iter().filter(|entry| entry.messages > 0) {
        let missing = store
            .read(task.cancel(), |conn| compare::missing_messages(conn, &tables, file, entry))?;
        if missing > 0 {
            let Entry { id, messages, .. } = entry;
            let remark = format!(
                "session '{id}' is skipped, though the store's copy lacks {missing} of its {messages} messages"
            );
            left_out.add(entry.line.number, remark);
        }
    }
    if !left_out.is_empty() && !import.allow_loss {
        return Err(refusal(left_out).remedy(
            "Nothing was imported. Import the file into another profile, or delete those sessions here \
             first, or pass --allow-loss to keep the store's copies and import the rest.",
        ));
    }
    notes.absorb(left_out);
    notes.absorb(losses);

    if !import.dry_run && !entries.is_empty() {
        store.read(task.cancel(), |conn| newer_schema::refuse(conn, "Hermes's own dashboard"))?;
        if !needed.is_met(&tables) {
            store.write(who.clone().until(task.cancel()), move |conn| needed.add(conn))?;
        }
        let tables = store.read(task.cancel(), Tables::of)?;
        let bulk = BulkWrite::begin(sessions, store, who.clone());
        bulk.sweep()?;
        let keep_ids = match survey.message_ids {
            Some(ids) => store.write(who.until(task.cancel()), move |conn| reserve(conn, &ids))?,
            None => false,
        };
        let mut steps = Steps::new(&bulk, Arc::clone(&tables), task.cancel());
        let mut progress = |written: usize| {
            task.report("Storing messages", written as u64, imported.messages as u64)
        };
        if let Err(error) = store_all(&mut steps, file, &tables, entries, keep_ids, &mut progress) {
            bulk.abandon();
            return Err(error.context(format!(
                "stopped after importing {} of {} sessions",
                steps.sessions_shown, imported.sessions
            )));
        }
        notes.absorb(steps.notes);
    }
    imported.warnings.extend(notes.into_warnings());
    Ok(imported)
}

/// A session that is stored is skipped ever after, so a second import could not make up for a loss.
fn refusal(losses: Notes) -> Error {
    let mut named: Vec<String> = losses.into_warnings().collect();
    if named.len() > MAX_LOSSES_NAMED {
        let more = named.split_off(MAX_LOSSES_NAMED).len();
        named.push(format!("and {more} more"));
    }
    Error::new(Reason::Unsupported, format!("the import would lose data: {}", named.join("; ")))
}

/// Sets these message ids aside for the import, if the store has never used them or any later one.
fn reserve(conn: &Connection, ids: &RangeInclusive<i64>) -> Result<bool> {
    let used: i64 = conn.query_row(
        "SELECT max((SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'messages'), coalesce(max(id), 0)) FROM messages",
        [],
        |row| row.get(0),
    )?;
    if used >= *ids.start() {
        return Ok(false);
    }
    conn.execute("DELETE FROM sqlite_sequence WHERE name = 'messages'", [])?;
    conn.execute("INSERT INTO sqlite_sequence (name, seq) VALUES ('messages', ?1)", [ids.end()])?;
    Ok(true)
}

fn store_all(
    steps: &mut Steps<'_>,
    file: &File,
    tables: &Tables,
    entries: Vec<Entry>,
    keep_ids: bool,
    progress: &mut dyn FnMut(usize),
) -> Result<()> {
    for conversation in survey::conversations(entries) {
        let mut heads = Vec::new();
        for Entry { id, line, stub, .. } in conversation {
            steps.park(&id, stub);
            let mut rows = Rows::new(tables, line.number);
            let fields = lines::read(file, &line, &mut |fields| {
                let Some(mut message) = rows.message(fields, &id)? else { return Ok(()) };
                if !keep_ids {
                    message.take(&tables.messages, "id");
                }
                progress(steps.messages_written);
                steps.fill(&id, message)
            })?;
            heads.push(rows.head(fields)?);
        }
        steps.show(heads)?;
    }
    steps.flush()
}
