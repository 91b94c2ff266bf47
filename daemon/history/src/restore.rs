//! Puts versions from the log into the store. The trash and the restore to a time both end here.
//!
//! A conversation changes in one transaction, so a crash leaves each either as it was or as wanted, and
//! running the restore again finishes it.

use std::cell::RefCell;
use std::collections::HashSet;
use std::time::Instant;

use base::{Result, Task};
use format::newer_schema;
use rusqlite::Connection;
use sessions::apply::{self, InUse, Wanted};
use sessions::snapshot::{self, Row, Value};
use sessions::tables::Tables;
use store::{Operation, Purpose, SLICE, Txn, Wait, Who};

use crate::History;
use crate::conversation::Conversation;
use crate::log::{Entry, State};
use crate::recorder::Recorder;
use crate::version::{Point, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    ComesBack,
    Changes,
    /// It did not exist then, and goes to the trash.
    Goes,
}

/// What a restore does to one session.
#[derive(Clone, Debug)]
pub struct Change {
    pub id: String,
    /// The id under which its conversation is listed.
    pub conversation: String,
    pub title: String,
    pub action: Action,
    pub messages_before: u64,
    pub messages_after: u64,
}

#[derive(Debug, Default)]
pub struct Restored {
    pub changes: Vec<Change>,
    /// The conversations that were left alone, because Hermes is working in them.
    pub in_use: Vec<String>,
    pub notes: Vec<String>,
}

/// One restore of one profile. The caller holds [`Recorder::work`].
pub(crate) struct Restore<'a> {
    pub history: &'a History,
    pub recorder: &'a Recorder,
    /// [`Point::Last`] takes sessions out of the trash, and leaves the stored ones alone.
    pub point: Point,
    pub who: Who,
    pub task: &'a Task<'a>,
}

/// The sessions of one conversation that are to change. Those that go come first, since they free titles.
type Planned = Vec<(Entry, Change)>;

impl Restore<'_> {
    pub fn run(&self, conversations: Vec<Conversation>, dry_run: bool) -> Result<Restored> {
        let (store, cancel) = (self.recorder.store()?, self.task.cancel());
        store.read(cancel, |conn| {
            newer_schema::refuse(conn, "`hermesctl backup restore` of a whole backup")
        })?;
        let in_use = InUse::now(&self.history.sessions, &store, cancel)?;
        let (mut restored, mut plan) = (Restored::default(), Vec::new());
        for (done, conversation) in conversations.iter().enumerate() {
            self.task.step("Comparing sessions", done as u64, conversations.len() as u64)?;
            store.read(cancel, |conn| {
                let planned = self.plan(conn, conversation)?;
                match is_in_use(conn, &in_use, &planned)? {
                    true => restored.in_use.push(conversation.id().to_owned()),
                    false => plan.extend((!planned.is_empty()).then_some(planned)),
                }
                Ok(())
            })?;
        }
        plan.sort_by_key(|planned| planned.iter().any(|(_, change)| change.action != Action::Goes));
        if dry_run {
            restored.changes = plan.into_iter().flatten().map(|(_, change)| change).collect();
            return Ok(restored);
        }
        let mut done = 0;
        let outcome = self.carry_out(&plan, &in_use, &mut done, &mut restored);
        outcome.map_err(|error| match done {
            0 => error,
            _ => {
                error.context(format!("stopped after restoring {done} of {} sessions", plan.len()))
            }
        })?;
        // The restore is done either way, and a log that fails has a finding.
        _ = self.recorder.record_commits(cancel);
        Ok(restored)
    }

    fn version(&self, entry: &Entry) -> Result<Option<Version>> {
        let mut version = self.recorder.with_log(|log| log.version(&entry.id, self.point))?;
        // If its parent was deleted first, that cut it loose.
        if let (Point::Last, Some(version), Some(parent)) =
            (self.point, &mut version, &entry.parent)
        {
            version.head.insert("parent_session_id".to_owned(), Value::text(parent.as_str()));
        }
        Ok(version)
    }

    fn wanting<T>(
        &self,
        id: &str,
        version: &Version,
        work: impl FnOnce(&Wanted) -> Result<T>,
    ) -> Result<T> {
        let messages = |visit: &mut dyn FnMut(Row) -> Result<()>| {
            version.each_message(
                |session, number, part| {
                    self.recorder.with_log(|log| log.messages(session, number, part))
                },
                |message| visit(message.into_row()).map(|()| true),
            )
        };
        work(&Wanted { id, head: &version.head, keep: 0, messages: &messages })
    }

    fn plan(&self, conn: &Connection, conversation: &Conversation) -> Result<Planned> {
        let (tables, mut planned) = (&*Tables::of(conn)?, Planned::new());
        let (id, title) = (conversation.id(), conversation.title());
        for entry in &conversation.members {
            let exists = snapshot::bare_head(conn, &entry.id)?.is_some();
            let is_wanted = match self.point {
                Point::Time(time) => entry.time > time,
                _ => !exists,
            };
            if !is_wanted {
                continue;
            }
            let version = self.version(entry)?;
            let is_equal = |version| {
                self.wanting(&entry.id, version, |wanted| {
                    Ok(apply::compare(conn, tables, wanted)?.is_none())
                })
            };
            let action = match (&version, exists) {
                (None, false) => continue,
                (Some(version), true) if is_equal(version)? => continue,
                (None, true) => Action::Goes,
                (Some(_), false) => Action::ComesBack,
                (Some(_), true) => Action::Changes,
            };
            let title_then =
                version.as_ref().and_then(|version| snapshot::text(&version.head, "title"));
            let change = Change {
                id: entry.id.clone(),
                conversation: id.to_owned(),
                title: title_then.unwrap_or(title).to_owned(),
                action,
                messages_before: if entry.state == State::Stored { entry.messages } else { 0 },
                messages_after: version.as_ref().map_or(0, |version| version.messages),
            };
            planned.push((entry.clone(), change));
        }
        planned.sort_by_key(|(_, change)| change.action != Action::Goes);
        Ok(planned)
    }

    /// `done` counts the conversations that are committed.
    fn carry_out(
        &self,
        plan: &[Planned],
        in_use: &InUse,
        done: &mut usize,
        restored: &mut Restored,
    ) -> Result<()> {
        let who =
            self.who.clone().doing(Operation::new(Purpose::Restore)).until(self.task.cancel());
        let conn = self.recorder.store()?.connect(who)?;
        let to_do = RefCell::new(
            plan.iter().flatten().map(|(entry, _)| entry.id.as_str()).collect::<HashSet<_>>(),
        );
        while *done < plan.len() {
            self.task.step("Restoring sessions", *done as u64, plan.len() as u64)?;
            let txn = Txn::acquire(&conn, &Wait::default())?;
            // Indexing one long conversation takes a while. Other writes wait, and none fails.
            txn.expect_long_work();
            txn.begin()?;
            let (began, mut next) = (Instant::now(), *done);
            while next < plan.len() && (next == *done || began.elapsed() < 4 * SLICE) {
                let planned = &plan[next];
                next += 1;
                if is_in_use(&txn, in_use, planned)? {
                    restored.in_use.push(planned[0].1.conversation.clone());
                    continue;
                }
                self.put(&txn, planned, &to_do, restored)?;
            }
            txn.commit()?.wait()?;
            *done = next;
        }
        Ok(())
    }

    fn put(
        &self,
        conn: &Connection,
        planned: &Planned,
        to_do: &RefCell<HashSet<&str>>,
        restored: &mut Restored,
    ) -> Result<()> {
        let is_from_trash = matches!(self.point, Point::Last);
        for (entry, change) in planned {
            match self.version(entry)? {
                // Hermes has stored a session of this id since the plan was made.
                _ if is_from_trash && snapshot::bare_head(conn, &entry.id)?.is_some() => continue,
                Some(version) => {
                    let may_lose_title = |holder: &str| to_do.borrow().contains(holder);
                    let apply = |wanted: &Wanted| apply::apply(conn, wanted, &may_lose_title);
                    restored.notes.extend(self.wanting(&entry.id, &version, apply)?);
                }
                None => apply::remove(conn, &entry.id)?,
            }
            to_do.borrow_mut().remove(entry.id.as_str());
            restored.changes.push(change.clone());
        }
        for (entry, change) in planned.iter().filter(|(_, change)| change.action != Action::Goes) {
            let mut children = Vec::new();
            if change.action == Action::ComesBack {
                children = self.recorder.with_log(|log| log.entries("parent = ?1", [&entry.id]))?;
            }
            let children: Vec<_> = children.into_iter().map(|child| child.id).collect();
            apply::link(conn, &entry.id, &children)?;
        }
        Ok(())
    }
}

fn is_in_use(conn: &Connection, in_use: &InUse, planned: &Planned) -> Result<bool> {
    for (_, Change { id, action, .. }) in planned {
        if snapshot::bare_head(conn, id)?.is_some()
            && in_use.forbids(conn, id, *action == Action::Goes)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}
