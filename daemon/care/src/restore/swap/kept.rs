//! Gives a kept database new content without taking it from whoever has it open.

use std::fs::File;
use std::path::{Path, PathBuf};

use base::{At, Error, Reason, Result, files, sys};
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, OpenFlags};

use crate::backup::kept::{self, Check, Kept};
use crate::backup::{BackupTask, Part, dbfile, rules, stream};
use crate::restore::journal::Journal;
use crate::restore::{Context, copy};

/// Returns where the old file is, if it is not in the journal. It is safe to run again after a crash.
pub fn swap(context: Context, part: &Part, journal: &mut Journal) -> Result<Option<PathBuf>> {
    let Context { profile, lock, task, .. } = context;
    task.step(&format!("Replacing {}", part.name()), 0, 0)?;
    let place = layout::resolve(&profile.home.join(part.name()))?;
    if context.recovery.profiles.locate(&place)?.is_some() {
        return Err(Error::new(
            Reason::Conflict,
            "a database that the daemon owns is in its place",
        ));
    }
    if files::size(&place) > 0 {
        match in_transaction(context, &place, part, journal) {
            Err(error) if dbfile::is_damage(&error) => {}
            other => return other,
        }
    }
    // SQLite cannot write into it, and a process that has it open would go on with a file that has no name.
    if let Some(holder) = sys::holders(&place).first() {
        return Err(Error::new(Reason::Busy, format!("{holder} has it open")));
    }
    let old = copy::damaged_files(lock, &profile.name, &place, task)?;
    let new = journal.new_file(part);
    task.need_room(&place, files::size(&new))?;
    files::create_dirs(files::parent(&place))?;
    begin(journal, task)?;
    ["-wal", "-shm", "-journal"]
        .iter()
        .try_for_each(|it| files::remove(&files::sidecar(&place, it)))?;
    files::copy(&File::open(&new).at(&new)?, &place)?;
    Ok(old)
}

/// Writes as any other SQLite program would. The old content is copied under the same write lock, so that no
/// commit falls between the two.
fn in_transaction(
    context: Context,
    place: &Path,
    part: &Part,
    journal: &mut Journal,
) -> Result<Option<PathBuf>> {
    let task = context.task;
    let (new, mut live) = (
        dbfile::open(&journal.new_file(part), task)?,
        Kept::open(place, OpenFlags::SQLITE_OPEN_READ_WRITE)?,
    );
    live.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
    let page_size = dbfile::pragma(&live, "page_size")?;
    if live.is_wal && dbfile::pragma(&new, "page_size")? != page_size {
        new.execute_batch(&format!("PRAGMA page_size = {page_size}; VACUUM"))?;
    }
    task.need_room(place, 2 * files::size(&journal.new_file(part)))?;
    let mut old = None;
    if !live.is_wal {
        live.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")?;
        old = keep_old(context, &live, part, journal)?;
    }
    let is_wal = live.is_wal;
    let backup = Backup::new(&new, &mut live)?;
    let in_use = || Error::new(Reason::Busy, "another program is writing to it");
    // This takes the write lock, and copies nothing.
    if backup.step(0)? != StepResult::More {
        return Err(in_use());
    }
    if is_wal {
        old = keep_old(context, &*Kept::read_only(place)?, part, journal)?;
    }
    begin(journal, task)?;
    if backup.step(-1)? == StepResult::Done { Ok(old) } else { Err(in_use()) }
}

fn keep_old(
    Context { profile, lock, task, .. }: Context,
    live: &Connection,
    part: &Part,
    journal: &Journal,
) -> Result<Option<PathBuf>> {
    dbfile::snapshot(live, &journal.draft(), task)?;
    if let Some(damage) = kept::damage(&dbfile::open(&journal.draft(), task)?, Check::Pages)? {
        return Err(Error::new(Reason::StoreDamaged, damage));
    }
    if !rules::is_credential(part.name()) {
        return journal.keep(part).map(|()| None);
    }
    let folder = copy::credentials_folder(lock, &profile.name);
    stream::sync(&journal.draft())?;
    stream::rename(&journal.draft(), &folder.join(part.name()))?;
    Ok(Some(folder))
}

fn begin(journal: &mut Journal, task: &BackupTask) -> Result<()> {
    task.pass_point_of_no_return();
    journal.update(|plan| plan.begun = true)
}
