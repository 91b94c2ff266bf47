//! The two ways to give a live database new content. Neither changes its inode or application id,
//! since a running Hermes stops writing when either does.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use base::{At, Error, Reason, Result, files};
use format::header::{self, HEADER_LEN, Header, JOURNAL_MODE_AT};
use format::schema;
use store::{Checkpoint, State, Store, Txn, Who};

use crate::backup::dbfile::{self, Counts};
use crate::backup::{BackupTask, Part, stream};
use crate::restore::journal::{Journal, Step};
use crate::restore::{copy, inherit};

const SCHEMA_COOKIE_AT: usize = 40;
const APPLICATION_ID_AT: usize = 68;
/// The two copies of the WAL index's header and the checkpoint record, up to the lock bytes.
const WAL_INDEX_HEADER_LEN: usize = 120;

/// Takes the write slot for as long as a restore needs it. Other writes wait, and none fails.
pub fn take_slot(store: &Arc<Store>, task: &BackupTask) -> Result<Txn> {
    task.step("Waiting for other writes to end", 0, 0)?;
    let txn = store.txn("restoring a backup", task.cancel())?;
    refuse_if_shared(store)?;
    txn.expect_long_work();
    // The watchdog sees SQLite run statements on a store, but not check or sync a copy.
    txn.set_watched(false);
    Ok(txn)
}

pub fn refuse_if_shared(store: &Store) -> Result<()> {
    if store.info().state == State::Shared {
        let message = format!(
            "another program has {} open for writing, and its writes could be lost",
            store.name
        );
        return Err(
            Error::new(Reason::Conflict, message).remedy("Stop it; `hermesctl doctor` names it.")
        );
    }
    Ok(())
}

/// Replaces a working database in one transaction: readers see the old or the new, and clients
/// stay connected. Returns what it held. Fails with nothing changed if it turns out to be damaged.
pub fn in_transaction(
    store: &Arc<Store>,
    part: &Part,
    journal: &mut Journal,
    task: &BackupTask,
) -> Result<Counts> {
    let path = journal.new_file(part);
    let new = dbfile::open(&path, task)?;
    let mut live = take_slot(store, task)?;
    copy::database(&live, part, journal, task)?;
    let replaced = Counts::of(&live)?;
    live.before_replacing();
    inherit::from_live(&new, &live)?;
    if store.kind.is_auxiliary() {
        inherit::sequences(&new, &live)?;
    }
    // The WAL holds every page for a moment, and then the file grows.
    let size = files::size(&path);
    task.need_room(&store.path, size + size.saturating_sub(files::size(&store.path)))?;

    let cookie = (schema::cookie(&live)? as i32).wrapping_add(1);
    journal.update(|plan| plan.under_way = Some(Step { cookie, in_place: false }))?;
    dbfile::copy_pages(&new, &mut live, |done, total| {
        task.step(&format!("Replacing {}", part.path()), done, total)
    })?;
    task.pass_point_of_no_return();
    live.replaced_everything().wait()?;
    journal.advance()?;
    if let Err(error) = store.checkpoint(Checkpoint::Truncate) {
        tracing::warn!(store = store.name, %error, "no checkpoint after the restore");
    }
    Ok(replaced)
}

/// Overwrites a damaged database, which must be offline and copied already.
///
/// The header is zeroed first and written last. In between the file is no database, so a crash can
/// never leave one that opens and is half of each, and the old WAL is gone before the new content is.
pub fn in_place(
    store: &Store,
    part: &Part,
    journal: &mut Journal,
    task: &BackupTask,
) -> Result<()> {
    let (new, path) = (journal.new_file(part), &store.path);
    task.need_room(path, files::size(&new).saturating_sub(files::size(path)))?;
    let old = Header::read(path);
    // Any value but the old one makes other processes read the schema again.
    let cookie = (uuid::Uuid::new_v4().as_fields().0 >> 2) as i32;
    let mut header = [0; HEADER_LEN];
    File::open(&new).and_then(|file| file.read_exact_at(&mut header, 0)).at(&new)?;
    header[SCHEMA_COOKIE_AT..][..4].copy_from_slice(&cookie.to_be_bytes());
    if old.as_ref().is_some_and(|old| old.is_wal) || store.sidecar("-wal").exists() {
        header[JOURNAL_MODE_AT..][..2].copy_from_slice(&header::WAL_MODE);
    }
    if let Some(old) = old.filter(|old| old.application_id != 0) {
        let id = old.application_id.to_be_bytes();
        header[APPLICATION_ID_AT..][..4].copy_from_slice(&id);
        // For a second attempt, when the old header is gone.
        write_synced(&new, &id, APPLICATION_ID_AT)?;
    }

    task.step(&format!("Replacing {}", part.path()), 0, 0)?;
    task.pass_point_of_no_return();
    journal.update(|plan| plan.under_way = Some(Step { cookie, in_place: true }))?;
    let file =
        File::options().write(true).create(true).truncate(false).mode(0o600).open(path).at(path)?;
    write_synced(path, &[0; HEADER_LEN], 0)?;
    for suffix in ["-wal", "-journal"] {
        if_present(&store.sidecar(suffix), |side| {
            side.set_len(0).and_then(|()| layout::sync::all(side))
        })?;
    }
    let mut offset = 0;
    stream::file_chunks(&new, &format!("Replacing {}", part.path()), task, |chunk| {
        let skipped = if offset == 0 { HEADER_LEN } else { 0 };
        file.write_all_at(&chunk[skipped..], offset + skipped as u64).at(path)?;
        offset += chunk.len() as u64;
        Ok(())
    })?;
    file.set_len(offset).and_then(|()| layout::sync::all(&file)).at(path)?;
    // Readers in other processes keep `-shm` alive. An invalid index makes SQLite build a new one.
    if_present(&store.sidecar("-shm"), |shm| shm.write_all_at(&[0; WAL_INDEX_HEADER_LEN], 0))?;
    write_synced(path, &header, 0)?;
    files::sync_parent(path)?;
    journal.advance()
}

/// Runs `work` on a damaged store's files. If it fails, writes stay refused.
pub fn offline<T>(store: &Arc<Store>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let done = store.offline(&Who::daemon("replacing a damaged store"), |_| {
        let _fence = store.hold_off_writers();
        work()
    })?;
    // Only a commit makes other processes drop the pages that they have cached.
    store.write(Who::daemon("finishing a restore"), |conn| {
        Ok(conn.pragma_update(None, "user_version", dbfile::pragma(conn, "user_version")?)?)
    })?;
    Ok(done)
}

fn write_synced(path: &Path, bytes: &[u8], at: usize) -> Result<()> {
    let file = File::options().write(true).open(path).at(path)?;
    file.write_all_at(bytes, at as u64).and_then(|()| layout::sync::all(&file)).at(path)
}

fn if_present(path: &Path, change: impl FnOnce(&File) -> std::io::Result<()>) -> Result<()> {
    match File::options().write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        opened => opened.and_then(|file| change(&file)).at(path),
    }
}
