//! The trash: the deleted sessions whose last version the log still has.

use base::{Error, Reason, Result, Task, files};
use format::content;
use sessions::snapshot;
use store::Who;

use crate::History;
use crate::conversation::{self, Conversation};
use crate::expire::DAY;
use crate::folder::DAMAGED_LOG;
use crate::log::{Entry, Log, State};
use crate::recorder::Recorder;
use crate::restore::{Restore, Restored};
use crate::revision::{Cause, Revision};
use crate::version::Point;

const PREVIEW_CHARS: usize = 60;

/// `TrashedConversation` in `history.proto` describes the fields.
pub struct Trashed {
    pub id: String,
    pub title: String,
    pub preview: String,
    pub source: String,
    pub session_ids: Vec<String>,
    pub messages: u64,
    pub deleted_at: f64,
    pub expires_at: f64,
    pub cause: Cause,
    pub batch: String,
}

/// Some of the conversations in the trash.
pub enum Selection {
    All,
    /// Ids, titles or starts of ids.
    Named(Vec<String>),
    Batch(String),
}

/// A batch as people type it.
pub fn batch_name(batch: u32) -> String {
    format!("{batch:08x}")
}

fn deletion(log: &Log, entry: &Entry) -> Result<Option<Revision>> {
    Ok(log.revisions("r.session = ?1 AND r.number = ?2", [entry.key, entry.number])?.pop())
}

fn select(recorder: &Recorder, selection: &Selection, task: &Task) -> Result<Vec<Conversation>> {
    match recorder.catch_up_with_deletions(task) {
        // With no room on the disk, it is all the more important that the trash can be emptied.
        Err(error) if error.reason == Reason::DiskFull => {}
        outcome => outcome?,
    }
    let all = conversation::group(recorder.with_log(|log| log.entries("state = 1", []))?);
    match selection {
        Selection::All => Ok(all),
        Selection::Named(references) => conversation::named(all, references, "the trash"),
        Selection::Batch(name) => recorder.with_log(|log| {
            let mut found = Vec::new();
            for conversation in all {
                let deletion = deletion(log, conversation.latest())?;
                if deletion.is_some_and(|it| batch_name(it.batch).eq_ignore_ascii_case(name.trim()))
                {
                    found.push(conversation);
                }
            }
            if found.is_empty() {
                let error = Error::new(Reason::NotFound, "nothing of that batch is in the trash");
                return Err(error.remedy("`hermesctl trash list` shows the batches."));
            }
            Ok(found)
        }),
    }
}

/// The `limit` most recently deleted conversations, and how many there are in all.
pub fn list(
    history: &History,
    profile: &str,
    limit: usize,
    task: &Task,
) -> Result<(Vec<Trashed>, usize)> {
    let recorder = history.of(profile)?;
    let _work = recorder.work(task)?;
    let mut all = select(&recorder, &Selection::All, task)?;
    all.sort_by(|a, b| {
        b.latest()
            .time
            .total_cmp(&a.latest().time)
            .then_with(|| b.members[0].key.cmp(&a.members[0].key))
    });
    let described =
        all.iter().take(limit).map(|it| recorder.with_log(|log| describe(history, log, it, true)));
    Ok((described.collect::<Result<_>>()?, all.len()))
}

fn describe(
    history: &History,
    log: &Log,
    conversation: &Conversation,
    with_preview: bool,
) -> Result<Trashed> {
    let (Conversation { members }, title, latest) =
        (conversation, conversation.title(), conversation.latest());
    let deletion = deletion(log, latest)?;
    Ok(Trashed {
        id: conversation.id().to_owned(),
        title: title.to_owned(),
        preview: if with_preview && title.is_empty() {
            preview(log, &members[0].id)?
        } else {
            String::new()
        },
        source: members[0].label.source.clone(),
        session_ids: members.iter().map(|entry| entry.id.clone()).collect(),
        messages: members.iter().map(|entry| entry.messages).sum(),
        deleted_at: latest.time,
        expires_at: latest.time + f64::from(history.days()) * DAY,
        cause: deletion.as_ref().map_or(Cause::Sweep, |it| it.cause),
        batch: deletion.map(|it| batch_name(it.batch)).unwrap_or_default(),
    })
}

/// The start of the first thing that the user said.
fn preview(log: &Log, id: &str) -> Result<String> {
    let mut preview = String::new();
    let Some(version) = log.version(id, Point::Last)? else { return Ok(preview) };
    version.each_message(
        |session, number, part| log.messages(session, number, part),
        |message| {
            let message = message.into_row();
            if snapshot::text(&message, "role") == Some("user") {
                let text =
                    content::text_of(snapshot::text(&message, "content").unwrap_or_default());
                let words =
                    text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
                preview = words.skip(1).take(PREVIEW_CHARS).collect();
            }
            Ok(preview.is_empty())
        },
    )?;
    Ok(preview)
}

pub fn restore(
    history: &History,
    profile: &str,
    selection: &Selection,
    who: Who,
    dry_run: bool,
    task: &Task,
) -> Result<Restored> {
    let (recorder, task) = (&*history.of(profile)?, &task.part());
    let _work = recorder.work(task)?;
    let conversations = select(recorder, selection, task)?;
    Restore { history, recorder, point: Point::Last, who, task }.run(conversations, dry_run)
}

/// Removes conversations from the trash, and their bytes from the log. Returns them.
pub fn empty(
    history: &History,
    profile: &str,
    selection: &Selection,
    dry_run: bool,
    task: &Task,
) -> Result<Vec<Trashed>> {
    let recorder = history.of(profile)?;
    let _work = recorder.work(task)?;
    let (conversations, mut emptied) = (select(&recorder, selection, task)?, Vec::new());
    for chunk in conversations.chunks(64) {
        task.step("Emptying the trash", emptied.len() as u64, conversations.len() as u64)?;
        recorder.with_log(|log| {
            log.transaction(|| {
                for conversation in chunk {
                    emptied.push(describe(history, log, conversation, false)?);
                    conversation
                        .members
                        .iter()
                        .filter(|_| !dry_run)
                        .try_for_each(|it| log.forget(&it.id))?;
                }
                Ok(())
            })
        })?;
    }
    if !dry_run {
        leave_no_bytes(&recorder)?;
    }
    Ok(emptied)
}

/// For the end of a delete or a prune with `--forever`. The log forgets such sessions as it
/// records their deletion.
pub fn after_deleting_forever(history: &History, profile: &str, task: &Task) -> Result<()> {
    if history.days() == 0 {
        return Ok(());
    }
    let recorder = history.of(profile)?;
    recorder.record_commits(task.cancel())?;
    leave_no_bytes(&recorder)
}

/// Removes one session from the trash, if it is there.
pub fn forget(recorder: &Recorder, id: &str) -> Result<()> {
    let was_there = recorder.with_log(|log| match log.entry(id)? {
        Some(entry) if entry.state != State::Stored => {
            log.transaction(|| log.forget(id)).map(|()| true)
        }
        _ => Ok(false),
    })?;
    if was_there { leave_no_bytes(recorder) } else { Ok(()) }
}

fn leave_no_bytes(recorder: &Recorder) -> Result<()> {
    files::remove(&recorder.folder.join(DAMAGED_LOG))?;
    recorder.with_log(Log::shrink)
}
