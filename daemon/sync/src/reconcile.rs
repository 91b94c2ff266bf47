//! Merges the server's version of one session into the store.

use base::Result;
use sessions::snapshot::{self, Row, Value};
use sessions::title;

use crate::change::{self, Change, Deletion, PARENT};
use crate::ledger::{self, Base};
use crate::local::{Local, Presence};
use crate::merge::{self, Transcript};
use crate::round::Round;
use crate::write::Writer;

/// In the id of a branch that a merge has made, between the session's id and six hex digits.
pub const CONFLICT: &str = "_conflict_";

pub enum Outcome {
    Merged(Base),
    /// The change alone is not enough to decide.
    NeedsWhole,
    /// Hermes has the session open.
    Waits,
    /// Its title is held by a session that is about to change too.
    Later,
}

/// The merge of one session.
pub struct Merge<'a> {
    pub round: &'a Round<'a>,
    pub writer: &'a Writer<'a>,
    pub theirs: &'a Change,
    pub local: &'a Local,
    /// The old base, if there is one.
    pub old: Option<&'a Base>,
    /// The same, if both sides are known to build on it.
    pub base: Option<&'a Base>,
    pub may_put_off: bool,
}

impl Merge<'_> {
    pub fn run(&self) -> Result<Outcome> {
        let Self { theirs, local, .. } = *self;
        if let Some(deletion) = &theirs.deletion {
            return self.delete(deletion);
        }
        // A session that was deleted and has come back is compared afresh.
        let base = self.base.filter(|base| !base.is_deleted && local.presence == Presence::Stored);
        let kept = match base {
            _ if theirs.is_whole => &[],
            Some(base) if theirs.keep <= base.messages.len() => &base.messages[..theirs.keep],
            _ => return Ok(Outcome::NeedsWhole),
        };
        let as_stored = |message: &Row| {
            snapshot::digest(&snapshot::fit_message(&self.round.tables.messages, message.clone()))
        };
        let mut merged = Base {
            messages: kept.iter().copied().chain(theirs.messages.iter().map(as_stored)).collect(),
            groups: change::group_digests(&theirs.head),
            parent: theirs.parent.clone(),
            ..Base::default()
        };
        let mut lacking = self.round.lacking(&theirs.head, &theirs.messages);
        if let Some(base) = base.filter(|_| !theirs.is_whole) {
            let others = base.groups.iter().filter(|(group, _)| !theirs.groups.contains(*group));
            merged.groups.extend(others.map(|(group, digest)| (group.clone(), *digest)));
            lacking.extend(base.lacking.iter().cloned());
        }
        merged.lacking = lacking.into_iter().collect();

        if local.presence != Presence::Stored {
            return match self.old.filter(|_| matches!(local.presence, Presence::Deleted { .. })) {
                // The deletion has yet to reach the server. Only messages that nobody has seen here undo it.
                Some(old)
                    if !self.base.is_some_and(|base| base.is_deleted)
                        && !self.has_new_messages(&merged, old) =>
                {
                    Ok(Outcome::Merged(merged))
                }
                _ => self.write(merged, Transcript::Theirs, None),
            };
        }
        let has_changed = |messages: &[i64], groups: &change::GroupDigests, head: &Row| {
            base.is_none_or(|base| {
                let is_newly_ended = groups.get("end_reason") != base.groups.get("end_reason");
                messages != base.messages || is_newly_ended && merge::is_compressed(head)
            })
        };
        let ours_changed = has_changed(&local.messages, &local.groups, &local.head);
        let transcript =
            match (ours_changed, has_changed(&merged.messages, &merged.groups, &theirs.head)) {
                (false, false) => Transcript::Unchanged,
                (true, false) => Transcript::Ours,
                (false, true) => Transcript::Theirs,
                (true, true) if !theirs.is_whole => return Ok(Outcome::NeedsWhole),
                (true, true) => {
                    let mut rows = local.rows_from(self.round.recorder, &theirs.session, 0)?;
                    let has_secret = merge::copy_erasures(&mut rows, &theirs.messages);
                    let courses = (
                        merge::course(&local.head, &rows),
                        merge::course(&theirs.head, &theirs.messages),
                    );
                    let transcript = match merge::compare(&courses.0, &courses.1) {
                        // Ours must not be sent as it is. The branch gets it without the secret.
                        Transcript::Ours if has_secret => Transcript::Diverged,
                        transcript => transcript,
                    };
                    if transcript == Transcript::Diverged {
                        if self.writer.is_in_use(&theirs.session)? {
                            return Ok(Outcome::Waits);
                        }
                        let first_own = courses.0[merge::common_length(&courses.0, &courses.1)];
                        self.branch(&rows, first_own)?;
                    }
                    transcript
                }
            };
        self.write(merged, transcript, base)
    }

    /// Whether the server has messages that this machine has never had. One in which a secret was erased is not new.
    fn has_new_messages(&self, merged: &Base, old: &Base) -> bool {
        let is_erased = |place: usize| {
            place < old.messages.len()
                && self.theirs.is_whole
                && self.theirs.messages.get(place).is_some_and(merge::has_erased_text)
        };
        let places = merged.messages.iter().enumerate().filter(|(place, _)| !is_erased(*place));
        let others: Vec<_> = places.map(|(_, digest)| *digest).collect();
        merge::has_others(&others, [&old.messages, &self.local.messages])
    }

    fn delete(&self, deletion: &Deletion) -> Result<Outcome> {
        let Self { theirs, local, writer, .. } = *self;
        let agreed = self.base.map_or(&[][..], |base| &base.messages);
        // With others it stays, and the next push brings it back everywhere.
        let has_no_others = !merge::has_others(&local.messages, [agreed, &deletion.messages]);
        let forever = deletion.forever && self.base.is_some();
        if has_no_others && local.presence == Presence::Stored {
            if writer.is_in_use(&theirs.session)? {
                return Ok(Outcome::Waits);
            }
            writer.remove(&theirs.session, local, forever)?;
        } else if has_no_others && forever {
            history::trash::forget(self.round.recorder, &theirs.session)?;
        }
        let messages = [agreed, &deletion.messages].concat();
        Ok(Outcome::Merged(Base { is_deleted: true, messages, ..Base::default() }))
    }

    /// `merged` describes the server's version. The result describes it as the store holds it.
    fn write(
        &self,
        mut merged: Base,
        transcript: Transcript,
        base: Option<&Base>,
    ) -> Result<Outcome> {
        let Self { theirs, local, writer, round, .. } = *self;
        let id = &theirs.session;
        let groups = merge::groups_to_take(
            base.map(|base| &base.groups),
            &local.groups,
            &merged.groups,
            transcript,
        );
        let takes_messages = matches!(transcript, Transcript::Theirs | Transcript::Diverged);
        let (keep, added) = match (takes_messages, local.presence) {
            (false, _) => (local.messages.len(), &[][..]),
            (true, Presence::Stored) => {
                let keep = merge::common_length(&local.messages, &merged.messages);
                (keep, &theirs.messages[keep.saturating_sub(theirs.keep)..])
            }
            (true, _) => (0, &theirs.messages[..]),
        };
        let is_stored = local.presence == Presence::Stored;
        let parent = theirs.parent.as_deref().filter(|&parent| {
            local.parent() != Some(parent) && base.is_none_or(|base| base.parent != theirs.parent)
        });
        let changes_messages = keep < local.messages.len() || !added.is_empty();
        if is_stored && !changes_messages && groups.is_empty() && parent.is_none() {
            return Ok(Outcome::Merged(merged));
        }
        let ends = groups.contains("end_reason") && merge::is_compressed(&theirs.head);
        if is_stored && (changes_messages || ends) && writer.is_in_use(id)? {
            return Ok(Outcome::Waits);
        }
        if let Some(wanted) =
            snapshot::text(&theirs.head, "title").filter(|_| groups.contains("title"))
            && let Some(holder) = title::holder(writer.connection(), wanted)?.filter(|it| it != id)
            && self.may_put_off
            && transcript != Transcript::Diverged
            && round.recorder.with_log(|log| ledger::is_to_fetch(log, &holder))?
        {
            return Ok(Outcome::Later);
        }
        let edit = |head: &mut Row| {
            change::copy_groups(head, &theirs.head, &groups);
            head.extend(parent.map(|parent| (PARENT.to_owned(), Value::text(parent))));
        };
        let written = writer.put(id, local, &edit, (keep, added))?;
        if takes_messages {
            merged.messages = written.messages;
        }
        // A title that had to get a suffix is a change of this machine's.
        let side_effects = merge::changed_groups(&local.groups, &written.groups);
        for group in groups.union(&side_effects).filter(|group| *group != "title") {
            match written.groups.get(group) {
                Some(digest) => merged.groups.insert(group.clone(), *digest),
                None => merged.groups.remove(group),
            };
        }
        Ok(Outcome::Merged(merged))
    }

    /// Copies this machine's version into a new session. `first_own` is the first thing that only it has.
    fn branch(&self, rows: &[Row], first_own: i64) -> Result<()> {
        let Self { round, writer, local, theirs, .. } = *self;
        let (id, conn) = (&theirs.session, writer.connection());
        let branch = format!("{id}{}{:06x}", CONFLICT, first_own & 0xff_ffff);
        let mut head = local.head.clone();
        head.retain(|name, _| change::group_of(name).is_some());
        let mut config: serde_json::Map<_, _> =
            serde_json::from_str(snapshot::text(&head, "model_config").unwrap_or_default())
                .unwrap_or_default();
        config.insert("_branched_from".to_owned(), id.as_str().into());
        head.insert("model_config".to_owned(), Value::text(serde_json::to_string(&config)?));
        head.insert(PARENT.to_owned(), Value::text(id.as_str()));
        if let Some(old) = snapshot::text(&head, "title") {
            head.insert(
                "title".to_owned(),
                Value::text(title::with_suffix(conn, old, round.name)?),
            );
        }
        // An earlier try may have left part of it, and that may have been continued since.
        let existing = Local::read(round.recorder, &branch, None, round.cancel)?;
        let digests: Vec<_> = rows.iter().map(snapshot::digest).collect();
        match existing.presence {
            Presence::Stored if digests.starts_with(&existing.messages) => {
                let keep = existing.messages.len();
                writer.put(&branch, &existing, &|_| (), (keep, &rows[keep..]))?
            }
            Presence::Stored if existing.messages.starts_with(&digests) => return Ok(()),
            Presence::Stored => return self.branch(rows, first_own.wrapping_add(1)),
            _ => writer.put(&branch, &existing, &|stored| stored.clone_from(&head), (0, rows))?,
        };
        if merge::is_compressed(&local.head) {
            let continuations = round.recorder.with_log(|log| {
                let mut own = log.children(id)?;
                own.retain(|child| {
                    !child.label.forked && child.label.subagent_of.is_none() && child.id != branch
                });
                let is_own =
                    |id: &str| Ok(ledger::base(log, id)?.is_none_or(|base| base.began_here));
                own.into_iter()
                    .filter_map(|it| is_own(&it.id).map(|own| own.then_some(it.id)).transpose())
                    .collect::<Result<Vec<_>>>()
            })?;
            writer.set_parent(&continuations, &branch)?;
        }
        let message = format!(
            "session {id} was continued on two machines. This machine's part is now the branch {branch}"
        );
        let remedy = "Both are kept, on every machine. `hermesctl sync status` lists such branches until you archive or delete them.";
        round.parts.tell(
            round
                .parts
                .finding("sync_conflict", &round.recorder.profile, message, remedy)
                .subject(branch),
        );
        Ok(())
    }
}
