//! Sends what differs from each session's base.

use std::collections::HashMap;

use base::Result;
use rusqlite::Connection;
use sessions::snapshot::Row;

use crate::change::{self, Change, Deletion};
use crate::ledger::{self, Base, Cursor, Mark, Pending};
use crate::local::{Local, Presence};
use crate::merge;
use crate::round::{BATCH_BYTES, Round};
use crate::server::Push;
use crate::write::Writer;

/// A session is sent whole once the server has this many small changes of it, or half as many as it has messages.
/// That bounds the rows on the server, and costs each change a constant share.
const MIN_CHANGES_BETWEEN_WHOLES: usize = 64;

enum Step {
    Nothing,
    /// The server's version has to be read first.
    Fetch(Base),
    /// With the base that it becomes.
    Send(Push, Base),
}

impl Round<'_> {
    pub fn push(&mut self) -> Result<()> {
        let (recorder, key) = (self.recorder, &self.server.link.key);
        recorder.record_commits(self.cancel)?;
        while recorder.with_log(|log| ledger::note_revisions(log, key))? {}
        let mut cursor: Cursor = (-1, Vec::new());
        loop {
            let pending = recorder.with_log(|log| ledger::to_send(log, &cursor))?;
            if pending.is_empty() {
                return Ok(());
            }
            let (mut steps, mut bytes) = (Vec::new(), 0);
            for pending in pending {
                cursor = (pending.order, pending.key.clone());
                match self.prepare(&pending) {
                    Ok(step) => {
                        bytes += if let Step::Send(push, _) = &step {
                            push.body.len() as u64
                        } else {
                            0
                        };
                        steps.push((pending, step));
                    }
                    Err(error) => self.survive(&pending.key, error)?,
                }
                if bytes >= BATCH_BYTES {
                    break;
                }
            }
            self.send(steps)?;
        }
    }

    fn send(&mut self, steps: Vec<(Pending, Step)>) -> Result<()> {
        let (mut pushes, mut results) = (Vec::new(), Vec::new());
        for (pending, step) in steps {
            results.push(match step {
                Step::Nothing => (pending, None, false),
                Step::Fetch(base) => (pending, Some(base), false),
                Step::Send(push, base) => {
                    pushes.push(push);
                    (pending, Some(base), true)
                }
            });
        }
        let (taken, seq) = match pushes.is_empty() {
            true => (Vec::new(), 0),
            false => self.server.push(&pushes, self.erased_seq)?,
        };
        self.has_more |= results
            .iter()
            .any(|(pending, base, _)| base.is_some() && !taken.contains(&pending.key));
        self.recorder.with_log(|log| {
            log.transaction(|| {
                for (Pending { key, id, .. }, base, was_sent) in &results {
                    let is_taken = taken.contains(key);
                    if let Some((id, base)) =
                        id.as_ref().zip(base.as_ref()).filter(|_| is_taken || !was_sent)
                    {
                        ledger::set_base(log, key, id, base)?;
                    }
                    if is_taken || base.is_none() {
                        ledger::sent(log, key)
                    } else {
                        ledger::must_fetch(log, key)
                    }?;
                }
                ledger::set_mark(log, Mark::Known, seq.max(ledger::mark(log, Mark::Known)?))
            })
        })
    }

    fn prepare(&self, pending: &Pending) -> Result<Step> {
        let (Some(id), old) = (&pending.id, pending.base.as_ref()) else {
            return Ok(Step::Nothing);
        };
        let local = Local::read(self.recorder, id, old, self.cancel)?;
        let live = old.filter(|old| !old.is_deleted && old.on_server != 0);
        if let Some(old) =
            live.filter(|_| local.has_lost_messages || local.presence == Presence::Lost)
        {
            let message = "sessions were found missing or shortened, as after a restore, and are fetched again from the server";
            let remedy = "Nothing was lost. To remove one from every machine, use `hermesctl sessions delete`.";
            self.parts.tell(self.parts.finding(
                "sync_fetched_back",
                &self.recorder.profile,
                message.to_owned(),
                remedy,
            ));
            return Ok(Step::Fetch(Base { was_lost: true, ..old.clone() }));
        }
        if local.presence == Presence::Stored {
            self.link_children(id)?;
        }
        let mut base = Base { revision: local.revision, began_here: true, ..Base::default() };
        if let Some(old) = old {
            base = Base { revision: local.revision, ..old.clone() };
        }
        let mut change = match (local.presence, old) {
            (Presence::Stored, _)
                if live.is_some_and(|old| old.is_on_server() && self.must_read_again(old)) =>
            {
                return Ok(Step::Fetch(base));
            }
            (Presence::Stored, _) => match self.difference(pending, id, &local, &mut base)? {
                Some(change) => change,
                None => return Ok(Step::Nothing),
            },
            (Presence::Deleted { forever }, Some(old))
                if !old.is_deleted || !old.is_on_server() =>
            {
                let known = merge::common_length(&base.messages, &local.messages);
                base.messages.extend(&local.messages[known..]);
                (base.is_deleted, base.groups, base.lacking, base.parent) =
                    (true, Default::default(), Vec::new(), None);
                let deletion = Some(Deletion { forever, messages: base.messages.clone() });
                Change { session: id.clone(), is_whole: true, deletion, ..Change::default() }
            }
            _ => return Ok(Step::Nothing),
        };
        let (on_server, previous, version) =
            ((base.number, base.on_server), base.version(), change::new_version()?);
        base.lineage = change::continued(&base.lineage, &[version]);
        change.lineage =
            if change.is_whole { base.lineage.clone() } else { vec![previous, version] };
        let push = change.seal(&self.server.link.key, on_server)?;
        (base.number, base.on_server) = (push.number, version);
        if push.is_whole {
            base.whole_number = push.number;
        }
        Ok(Step::Send(push, base))
    }

    /// A session that comes out of the trash does not know the children that arrived meanwhile.
    fn link_children(&self, id: &str) -> Result<()> {
        let children = self.recorder.with_log(|log| ledger::children(log, id))?;
        let has_orphan = |conn: &Connection| {
            let sql = "SELECT 1 FROM sessions WHERE id IN (SELECT value FROM json_each(?1)) AND parent_session_id IS NULL";
            Ok(conn.prepare_cached(sql)?.exists([serde_json::to_string(&children)?])?)
        };
        if !children.is_empty() && self.recorder.store()?.read(self.cancel, has_orphan)? {
            Writer::new(&self.parts.history, self.recorder, self.cancel)?.link(id, &children)?;
        }
        Ok(())
    }

    /// The change that makes `base` equal to `local`, if they differ. It brings `base` up to date.
    fn difference(
        &self,
        pending: &Pending,
        id: &str,
        local: &Local,
        base: &mut Base,
    ) -> Result<Option<Change>> {
        let builds_on_base = pending.base.is_some() && base.is_on_server() && !base.is_deleted;
        let groups = merge::changed_groups(&base.groups, &local.groups);
        // A session loses its parent on a machine that has pruned that. The others keep it.
        let parent = local.parent().map(str::to_owned).or(base.parent.clone());
        if builds_on_base
            && groups.is_empty()
            && local.messages == base.messages
            && parent == base.parent
        {
            return Ok(None);
        }
        let keep = merge::common_length(&base.messages, &local.messages);
        let changes = base.number.saturating_sub(base.whole_number).unsigned_abs() as usize;
        let is_whole = !builds_on_base
            || keep * 2 < base.messages.len()
            || changes >= MIN_CHANGES_BETWEEN_WHOLES.max(local.messages.len() / 2);
        let mut change = Change {
            session: id.to_owned(),
            is_whole,
            parent: parent.clone(),
            ..Change::default()
        };
        if is_whole {
            change::copy_groups(
                &mut change.head,
                &local.head,
                &local.groups.keys().cloned().collect(),
            );
        } else {
            change::copy_groups(&mut change.head, &local.head, &groups);
            (change.groups, change.keep) = (groups, keep);
        }
        change.messages = local.rows_from(self.recorder, id, change.keep)?;
        if !base.lacking.is_empty() && (is_whole || keep < base.messages.len()) {
            self.add_lacking_cells(pending, &mut change)?;
        }
        (base.is_deleted, base.parent) = (false, parent);
        (base.messages, base.groups) = (local.messages.clone(), local.groups.clone());
        Ok(Some(change))
    }

    /// A newer Hermes keeps more columns. What is sent again from an older one gets those back from the server.
    fn add_lacking_cells(&self, pending: &Pending, change: &mut Change) -> Result<()> {
        let theirs = match self.fetch_whole(pending) {
            Ok(Some((theirs, _))) => theirs,
            Err(error) if !change::is_unreadable(&error) => return Err(error),
            _ => return Ok(()),
        };
        if change.is_whole {
            let is_lacking = |name: &str| !name.contains('/') && !self.tables.sessions.has(name);
            change.head.extend(theirs.head.into_iter().filter(|(name, _)| is_lacking(name)));
        }
        let mut by_essence: HashMap<i64, Row> = HashMap::new();
        for mut message in theirs.messages.into_iter().rev() {
            let essence = merge::essence(&message);
            message.retain(|name, _| !self.tables.messages.has(name));
            by_essence.insert(essence, message);
        }
        for message in &mut change.messages {
            message.extend(by_essence.remove(&merge::essence(message)).unwrap_or_default());
        }
        Ok(())
    }
}
