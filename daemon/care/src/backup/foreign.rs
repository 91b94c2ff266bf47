//! Unpacks what is not a hermesd backup: a SQLite file, or Hermes's own zip or snapshot folder.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use base::files::sidecar;
use base::{At, Error, Reason, Result};
use layout::{DEFAULT_PROFILE, databases};
use rusqlite::Connection;
use store::{Kind, StoreId};

use super::manifest::damaged;
use super::part::Part;
use super::stream::{self, Output};
use super::{BackupTask, admissions, dbfile};

/// Where a zip's files may start: people also zip the folder itself.
const ZIP_ROOTS: [&str; 3] = ["", ".hermes/", "hermes/"];

/// The table that marks each database, with columns that it has in every release of Hermes.
const MARKS: [(Kind, &str, &[&str]); 7] = [
    (Kind::State, "messages", &["session_id", "role", "content", "tool_call_id", "timestamp"]),
    (Kind::Ledger, "executions", &["job_id", "source", "process_id", "status", "claimed_at"]),
    (Kind::Shared, "hosted_rooms", &["room_id", "name", "members_json"]),
    (Kind::Board, "tasks", &["title", "status", "assignee", "claim_lock"]),
    (Kind::Deliveries, "deliveries", &["execution_id", "job_json", "status"]),
    (Kind::Notepad, "cron_notepad", &["job_id", "key", "value"]),
    (Kind::Memory, "facts", &["fact_id", "content", "trust_score"]),
];

fn has_columns(conn: &Connection, table: &str, columns: &[&str]) -> rusqlite::Result<bool> {
    let mut find = conn.prepare("SELECT 1 FROM pragma_table_info(?1) WHERE name = ?2")?;
    columns.iter().try_fold(true, |all, column| Ok(all && find.exists([table, *column])?))
}

/// Whether a database that has the name of one of Hermes's is another program's. Hermes makes the
/// tables of the lesser ones only when it needs them.
pub fn is_of_another_program(conn: &Connection, part: &Part) -> Result<bool> {
    let kind = part.id().map(|id| id.kind);
    let Some((_, table, columns)) = MARKS.into_iter().find(|mark| Some(mark.0) == kind) else {
        return Ok(false);
    };
    Ok(conn.table_exists(None, table)? && !has_columns(conn, table, columns)?)
}

/// A lone database, which is recognised by its tables.
pub fn sqlite_file(file: &Path, into: &Path, task: &BackupTask) -> Result<Kind> {
    let copy = into.join("unknown.db");
    copy_database(file, &copy, task)?;
    dbfile::absorb_journal(&copy, task)?;
    let conn = dbfile::open(&copy, task)?;
    let mut marks = MARKS.into_iter();
    let kind = loop {
        let (kind, table, columns) = marks.next().ok_or_else(|| not_hermes(file))?;
        if has_columns(&conn, table, columns).map_err(dbfile::unreadable)? {
            break kind;
        }
    };
    drop(conn);
    stream::rename(&copy, &into.join(kind.file())).map(|()| kind)
}

/// The files that are taken from a copy of a home, if it has them. Hermes restores the others by itself.
pub fn parts_of(folder: &Path) -> impl Iterator<Item = Part> {
    databases::places_in(folder).into_iter().map(Part::from).chain([Part::Jobs])
}

/// A snapshot folder, or any copy of a home.
pub fn folder(folder: &Path, into: &Path, task: &BackupTask) -> Result<()> {
    admissions::copy(folder, into, task)?;
    for part in parts_of(folder).filter(|part| folder.join(part.path()).is_file()) {
        let (from, to) = (folder.join(part.path()), into.join(part.path()));
        if part.is_database() {
            copy_database(&from, &to, task)?
        } else {
            stream::copy(&from, &to, "Copying", task)?
        }
    }
    Ok(())
}

/// The zip of a whole root, from which one profile is taken.
pub fn zip(file: &Path, profile: &str, into: &Path, task: &BackupTask) -> Result<()> {
    let mut zip = zip::ZipArchive::new(File::open(file).at(file)?).map_err(damaged)?;
    let home =
        if profile == DEFAULT_PROFILE { String::new() } else { format!("profiles/{profile}/") };
    // The name in the zip of each file that is wanted, by its path below the home.
    let mut wanted = BTreeMap::new();
    let is_wanted =
        |path: &&str| StoreId::at(path).is_some() || Part::at(path).is_some_and(|it| it.is_core());
    for root in ZIP_ROOTS.map(|root| format!("{root}{home}")) {
        for name in zip.file_names() {
            if let Some(path) = name.strip_prefix(&root).filter(is_wanted) {
                wanted.entry(into.join(path)).or_insert_with(|| name.to_owned());
            }
        }
    }
    for (path, name) in wanted {
        for suffix in dbfile::SUFFIXES {
            let Some(index) = zip.index_for_name(&format!("{name}{suffix}")) else { continue };
            let entry = zip.by_index(index).map_err(damaged)?;
            let (mut done, total) = (0, entry.size());
            task.need_room(into, total)?;
            let path = sidecar(&path, suffix);
            let mut output = Output::create(&path, task)?;
            stream::chunks(entry, damaged, |chunk| {
                done += chunk.len() as u64;
                task.step("Unpacking", done, total)?;
                output.put(chunk)
            })?;
        }
    }
    Ok(())
}

/// The original is only read: SQLite would change it, and remove the WAL beside it.
fn copy_database(from: &Path, to: &Path, task: &BackupTask) -> Result<()> {
    // SQLite keeps the WAL beside the target of a link.
    let from = &from.canonicalize().at(from)?;
    for suffix in dbfile::SUFFIXES.into_iter().filter(|suffix| sidecar(from, suffix).is_file()) {
        stream::copy(&sidecar(from, suffix), &sidecar(to, suffix), "Copying", task)?;
    }
    Ok(())
}

pub fn not_hermes(path: &Path) -> Error {
    Error::new(
        Reason::InvalidArgument,
        format!("{} holds no sessions or cron jobs for this profile", path.display()),
    )
    .remedy(
        "Give a backup's id or archive, a state.db, or a zip or snapshot made by `hermes backup`.",
    )
}
