//! A session as this machine has it. It is read from the history, which has a digest of each message.

use base::{Cancel, Error, Reason, Result};
use history::{Cause, Point, Recorder, State};
use sessions::snapshot::{self, Row};

use crate::change::{self, GroupDigests, PARENT};
use crate::ledger::Base;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Presence {
    Stored,
    /// It never was here, or a prune, a retention rule or a restore removed it. That is this machine's business.
    #[default]
    Absent,
    /// A person deleted it.
    Deleted {
        forever: bool,
    },
    /// Nobody saw it go, as after the restore of a backup.
    Lost,
}

#[derive(Default)]
pub struct Local {
    pub presence: Presence,
    /// The number of its latest revision.
    pub revision: i64,
    pub head: Row,
    pub groups: GroupDigests,
    pub messages: Vec<i64>,
    /// Messages of the base are gone or changed, and nobody saw that happen.
    pub has_lost_messages: bool,
}

impl Local {
    pub fn read(
        recorder: &Recorder,
        id: &str,
        base: Option<&Base>,
        cancel: &Cancel,
    ) -> Result<Self> {
        recorder.record_session(id, cancel)?;
        recorder.with_log(|log| {
            let Some(entry) = log.entry(id)? else { return Ok(Self::default()) };
            let since = base.map_or(entry.number, |base| base.revision.min(entry.number));
            let revisions = log.revisions_from(&entry, since)?;
            let presence = match (entry.state, revisions.last().map(|last| last.cause)) {
                (State::Stored, _) => Presence::Stored,
                (_, Some(Cause::Delete | Cause::Sync)) => Presence::Deleted { forever: false },
                (_, Some(Cause::DeleteForever)) => Presence::Deleted { forever: true },
                (_, Some(Cause::Sweep)) => Presence::Lost,
                _ => Presence::Absent,
            };
            let mut head = Row::new();
            if presence == Presence::Stored {
                head =
                    log.version(id, Point::Last)?.map(|version| version.head).unwrap_or_default();
            }
            let messages = log.message_digests(&entry)?;
            let has_lost_messages = presence == Presence::Stored
                && base.is_some_and(|base| {
                    // Revisions that have been folded no longer tell their causes.
                    let is_folded = revisions.first().is_some_and(|first| first.number > since + 1);
                    let is_unseen = revisions.iter().any(|it| {
                        it.number > since
                            && it.cause == Cause::Sweep
                            && it.keep < base.messages.len() as u64
                    });
                    !base.is_deleted
                        && !messages.starts_with(&base.messages)
                        && (is_unseen || is_folded)
                });
            let groups = change::group_digests(&head);
            Ok(Self { presence, revision: entry.number, head, groups, messages, has_lost_messages })
        })
    }

    pub fn parent(&self) -> Option<&str> {
        snapshot::text(&self.head, PARENT)
    }

    /// Its messages from this place on, without their ids.
    pub fn rows_from(&self, recorder: &Recorder, id: &str, place: usize) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        if place < self.messages.len() {
            rows = recorder.with_log(|log| {
                match log.version(id, Point::Number(self.revision))? {
                    Some(version) => log.rows_from(&version, place as u64),
                    None => Ok(Vec::new()),
                }
            })?;
        }
        if rows.len() + place != self.messages.len() {
            return Err(changed_meanwhile());
        }
        rows.iter_mut().for_each(|row| _ = row.remove("id"));
        Ok(rows)
    }
}

const CHANGED: &str = "SESSION_CHANGED";

pub fn changed_meanwhile() -> Error {
    Error::new(Reason::Busy, "the session has changed meanwhile").named(CHANGED)
}

pub fn has_changed_meanwhile(error: &Error) -> bool {
    error.name() == CHANGED
}
