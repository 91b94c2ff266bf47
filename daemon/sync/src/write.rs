//! Writes the outcome of a merge into the store, in slices that let turns in between.
//!
//! After each slice the transcript is the start of the wanted one. So if the daemon is killed, the next merge
//! takes the server's version again.

use base::{Cancel, Result};
use history::{History, Recorder};
use rusqlite::Connection;
use sessions::apply::{self, InUse, Wanted};
use sessions::snapshot::{self, ALL_IDS, Row, Value};
use sessions::tables::Tables;
use sessions::title;
use store::{Conn, Operation, Purpose, Txn, Wait, Who};

use crate::change::{self, GroupDigests};
use crate::ledger;
use crate::local::{self, Local, Presence};

/// A slice takes no further message once it has this much, which is indexed in about 25 ms.
const SLICE_BYTES: usize = 96 << 10;

pub struct Writer<'a> {
    history: &'a History,
    recorder: &'a Recorder,
    conn: Conn,
    cancel: &'a Cancel,
}

/// A session as the store holds it after a write.
pub struct Written {
    pub groups: GroupDigests,
    pub messages: Vec<i64>,
}

impl<'a> Writer<'a> {
    pub fn new(history: &'a History, recorder: &'a Recorder, cancel: &'a Cancel) -> Result<Self> {
        let conn = recorder.store()?.connect(Who::daemon("syncing").until(cancel))?;
        Ok(Self { history, recorder, conn, cancel })
    }

    /// Whether a running Hermes has the session open. It would not see new messages, and would write after them.
    pub fn is_in_use(&self, id: &str) -> Result<bool> {
        let in_use = InUse::now(&self.history.sessions, self.conn.store(), self.cancel)?;
        Ok(snapshot::bare_head(&self.conn, id)?.is_some()
            && in_use.forbids(&self.conn, id, true)?)
    }

    pub fn connection(&self) -> &Connection {
        &self.conn
    }

    fn transaction<T>(
        &self,
        purpose: Purpose,
        work: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        self.conn.store().let_checkpoint_finish();
        self.conn.set_operation(Some(Operation::new(purpose)));
        let txn = Txn::acquire(&self.conn, &Wait::default())?;
        // Removing a long transcript from the indexes takes a while. Other writes wait, and none fails.
        txn.expect_long_work();
        txn.begin()?;
        let value = work(&txn)?;
        txn.commit()?.wait().map(|()| value)
    }

    fn check_is_still(&self, id: &str, local: &Local) -> Result<()> {
        let revision = self.recorder.with_log(|log| log.entry(id))?.map_or(0, |entry| entry.number);
        match revision == local.revision && !self.recorder.has_unrecorded_commits(id) {
            true => Ok(()),
            false => Err(local::changed_meanwhile()),
        }
    }

    /// Keeps the first `keep` messages of `local` and adds `messages`. `edit` makes the wanted head of the stored one.
    pub fn put(
        &self,
        id: &str,
        local: &Local,
        edit: &dyn Fn(&mut Row),
        (keep, mut messages): (usize, &[Row]),
    ) -> Result<Written> {
        let is_new = local.presence != Presence::Stored;
        let mut children = Vec::new();
        if is_new {
            children = self.recorder.with_log(|log| ledger::children(log, id))?;
        }
        let mut digests = local.messages[..keep].to_vec();
        let (mut stored, mut is_first) = (if is_new { 0 } else { local.messages.len() }, true);
        loop {
            let slice;
            (slice, messages) = messages.split_at(slice_length(messages));
            let groups = self.transaction(Purpose::Sync, |conn| {
                let tables = &*Tables::of(conn)?;
                if is_first {
                    self.check_is_still(id, local)?;
                }
                let mut head = snapshot::head(conn, tables, id)?;
                let ids = snapshot::message_ids(conn, id, ALL_IDS, 0)?;
                if head.is_none() != (is_first && is_new) || head.is_some() && ids.len() != stored {
                    return Err(local::changed_meanwhile());
                }
                let head = head.get_or_insert_default();
                if is_first {
                    edit(head);
                    settle_title(conn, id, head)?;
                }
                let messages = |visit: &mut dyn FnMut(Row) -> Result<()>| {
                    slice.iter().cloned().try_for_each(visit)
                };
                apply::apply(
                    conn,
                    &Wanted { id, head, keep: digests.len(), messages: &messages },
                    &|_| false,
                )?;
                apply::link(conn, id, &children)?;
                for &added in
                    snapshot::message_ids(conn, id, ALL_IDS, 0)?.iter().skip(digests.len())
                {
                    digests.push(snapshot::digest(&snapshot::message(conn, tables, added)?));
                }
                Ok(change::group_digests(&snapshot::head(conn, tables, id)?.unwrap_or_default()))
            })?;
            if messages.is_empty() {
                return Ok(Written { groups, messages: digests });
            }
            (stored, is_first) = (digests.len(), false);
        }
    }

    pub fn remove(&self, id: &str, local: &Local, forever: bool) -> Result<()> {
        self.transaction(if forever { Purpose::DeleteForever } else { Purpose::Sync }, |conn| {
            self.check_is_still(id, local)?;
            apply::remove(conn, id)
        })
    }

    pub fn link(&self, id: &str, children: &[String]) -> Result<()> {
        self.transaction(Purpose::Sync, |conn| match snapshot::bare_head(conn, id)? {
            Some(_) => apply::link(conn, id, children),
            None => Ok(()),
        })
    }

    pub fn set_parent(&self, children: &[String], parent: &str) -> Result<()> {
        self.transaction(Purpose::Sync, |conn| {
            let mut update =
                conn.prepare_cached("UPDATE sessions SET parent_session_id = ?2 WHERE id = ?1")?;
            children.iter().try_for_each(|child| Ok(update.execute([child, parent]).map(drop)?))
        })
    }
}

fn slice_length(messages: &[Row]) -> usize {
    let mut bytes = 0;
    let fits = |message: &&Row| {
        let fits = bytes < SLICE_BYTES;
        bytes += 256
            + message
                .keys()
                .filter_map(|name| snapshot::text(message, name))
                .map(str::len)
                .sum::<usize>();
        fits
    };
    messages.iter().take_while(fits).count()
}

/// Of two sessions with one title, the greater id gets a suffix. Every machine then chooses alike.
fn settle_title(conn: &Connection, id: &str, head: &mut Row) -> Result<()> {
    let Some(wanted) = snapshot::text(head, "title") else { return Ok(()) };
    let Some(holder) = title::holder(conn, wanted)?.filter(|holder| holder != id) else {
        return Ok(());
    };
    let loser = id.max(&holder);
    let end = loser.char_indices().nth_back(5).map_or(loser, |(at, _)| &loser[at..]);
    let other = title::with_suffix(conn, wanted, end)?;
    if loser == id {
        head.insert("title".to_owned(), Value::text(other));
    } else {
        conn.prepare_cached("UPDATE sessions SET title = ?2 WHERE id = ?1")?
            .execute([loser, &other])?;
    }
    Ok(())
}
