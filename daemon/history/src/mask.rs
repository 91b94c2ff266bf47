//! Finds a secret in the log, and takes it out.

use std::collections::BTreeSet;

use base::{Result, Task, files};
use format::secret::Secret;
use prost::Message;
use rusqlite::OptionalExtension;

use crate::body::{self, Cells, Messages, Steps};
use crate::folder::{DAMAGED_LOG, LOG};
use crate::log::{Log, State};
use crate::recorder::Recorder;

/// The log is lent for this many parts at a time.
const PARTS_PER_LOAN: usize = 64;

pub fn cells(cells: &mut Cells, secret: &Secret) {
    for bytes in cells.contents() {
        if let Some(masked) = secret.mask(bytes) {
            *bytes = masked;
        }
    }
}

/// The sessions of which some revision holds the secret. Every revision is unpacked for this.
pub fn find(recorder: &Recorder, secret: &Secret, task: &Task) -> Result<BTreeSet<String>> {
    each_holder(recorder, secret, "Searching the history", task, |_, _, _, _| Ok(()))
}

/// Whether the log's files have the secret among their bytes, as they may in a label or in a free page.
pub fn is_in_bytes(recorder: &Recorder, secret: &Secret) -> Result<bool> {
    recorder.with_log(|_| {
        let log = recorder.folder.join(LOG);
        Ok(secret.is_in_file(&log)? || secret.is_in_file(&files::sidecar(&log, "-wal"))?)
    })
}

/// Masks the secret in every revision, and leaves none of the old bytes. Returns the sessions that had it.
/// The caller holds [`Recorder::work`], and has masked the store.
pub fn run(recorder: &Recorder, secret: &Secret, task: &Task) -> Result<BTreeSet<String>> {
    match recorder.catch_up(task) {
        // What the log cannot take in now, it reads from the masked store later.
        Err(error) if error.reason == base::Reason::DiskFull => {}
        outcome => outcome?,
    }
    let holders = each_holder(
        recorder,
        secret,
        "Masking it in the history",
        task,
        |log, rowid, part, packed| {
            let packed = if part == 0 {
                let mut steps: Steps = body::unpack(packed)?;
                steps.steps.iter_mut().for_each(|step| cells(&mut step.set, secret));
                body::pack(&steps)?
            } else {
                let mut messages: Messages = body::unpack(packed)?;
                messages.messages.iter_mut().for_each(|message| cells(message, secret));
                body::pack(&messages)?
            };
            log.run("UPDATE parts SET body = ?2 WHERE rowid = ?1", (rowid, packed))
        },
    )?;
    files::remove(&recorder.folder.join(DAMAGED_LOG))?;
    task.step("Rewriting the history", 0, 0)?;
    recorder.with_log(|log| {
        log.transaction(|| holders.iter().try_for_each(|id| mask_entry(log, id, secret)))?;
        // Moving rows between pages can leave old bytes in the unused middle of one.
        log.conn.execute_batch("VACUUM")?;
        log.empty_wal()
    })?;
    Ok(holders)
}

/// The label and digests of a stored session are of the masked store already.
fn mask_entry(log: &Log, id: &str, secret: &Secret) -> Result<()> {
    let Some(entry) = log.entry(id)?.filter(|entry| entry.state == State::InTrash) else {
        return Ok(());
    };
    let label = serde_json::to_vec(&entry.label)?;
    let label = String::from_utf8_lossy(&secret.mask(&label).unwrap_or(label)).into_owned();
    // A digest would confirm a guess at the secret. With none that match, the session is recorded afresh.
    let mut digests = log.head_digests(&entry)?;
    digests.cells.values_mut().for_each(|digest| *digest = 0);
    log.run("UPDATE digests SET digest = 0 WHERE session = ?1", [entry.key])?;
    log.run(
        "UPDATE sessions SET label = ?2, cells = ?3 WHERE key = ?1",
        (entry.key, label, digests.encode_to_vec()),
    )
}

/// Calls `visit` with the rowid, the part number and the body of each part that holds the secret, and
/// returns the ids of their sessions.
fn each_holder(
    recorder: &Recorder,
    secret: &Secret,
    step: &str,
    task: &Task,
    visit: impl Fn(&Log, i64, i64, &[u8]) -> Result<()>,
) -> Result<BTreeSet<String>> {
    const NEXT: &str =
        "SELECT p.rowid, p.part, p.body, s.id FROM parts p JOIN sessions s ON s.key = p.session
         WHERE p.rowid > ?1 ORDER BY p.rowid LIMIT 1";
    let last = |log: &Log| -> Result<i64> {
        Ok(log.conn.query_one("SELECT coalesce(max(rowid), 0) FROM parts", [], |row| row.get(0))?)
    };
    let (mut holders, mut at, last) = (BTreeSet::new(), 0, recorder.with_log(last)?);
    while at < last {
        task.step(step, at.unsigned_abs(), last.unsigned_abs())?;
        recorder.with_log(|log| {
            log.transaction(|| {
                for _ in 0..PARTS_PER_LOAN {
                    let next: Option<(i64, i64, Vec<u8>, String)> = log
                        .conn
                        .prepare_cached(NEXT)?
                        .query_one([at], |row| row.try_into())
                        .optional()?;
                    let Some((rowid, part, packed, id)) = next else {
                        at = last;
                        break;
                    };
                    at = rowid;
                    if secret.is_in(&body::decompress(&packed)?) {
                        visit(log, rowid, part, &packed)?;
                        holders.insert(id);
                    }
                }
                Ok(())
            })
        })?;
    }
    Ok(holders)
}
