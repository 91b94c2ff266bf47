//! Makes a session equal to a copy of it, from the history or from a backup. `snapshot` reads such copies.
//!
//! Everything here runs inside the caller's transaction, with foreign keys off.

use std::collections::HashSet;
use std::sync::Arc;

use base::{Cancel, Error, Reason, Result};
use format::schema::{self, PLAUSIBLE_ROWIDS, quoted};
use rusqlite::{Connection, params_from_iter};
use store::Store;

use crate::pending::{self, Purged};
use crate::record::{self, Record, STATEMENT_BYTES, STATEMENT_ROWS, Value};
use crate::session::Markers;
use crate::snapshot::{
    self, ALL_IDS, GATEWAY, GATEWAY_META, GATEWAY_ROUTE, PROMPT_HASH, Row, USAGE,
};
use crate::tables::{Table, Tables};
use crate::tombstones::{self, Cause};
use crate::{Sessions, guards, title};

/// Clients and workers tell by these that what they hold of a session is out of date. They only rise.
const COUNTERS: [&str; 3] = ["runtime_revision", "runtime_generation", "transcript_revision"];

/// Hands messages to a visitor, in order. It can be called more than once.
pub type Messages<'a> = &'a dyn Fn(&mut dyn FnMut(Row) -> Result<()>) -> Result<()>;

/// What a session is to be.
pub struct Wanted<'a> {
    pub id: &'a str,
    pub head: &'a Row,
    /// How many of the stored messages stay in front of `messages`, whatever they are.
    pub keep: usize,
    pub messages: Messages<'a>,
}

/// How a stored session differs from a wanted one.
pub struct Difference {
    head: Option<Row>,
    same_head: bool,
    /// The ids of the stored messages. The first `kept` of them are as wanted.
    stored: Vec<i64>,
    kept: usize,
    /// The ids that the missing messages once had.
    missing: Vec<Option<i64>>,
}

impl Difference {
    pub fn is_none(&self) -> bool {
        self.same_head && self.kept == self.stored.len() && self.missing.is_empty()
    }
}

pub fn compare(conn: &Connection, tables: &Tables, wanted: &Wanted) -> Result<Difference> {
    let head = snapshot::head(conn, tables, wanted.id)?;
    let stored = snapshot::message_ids(conn, wanted.id, ALL_IDS, 0)?;
    if stored.len() < wanted.keep {
        let message = format!("session {} lacks the messages that the change builds on", wanted.id);
        return Err(Error::new(Reason::Conflict, message));
    }
    let same_head = head
        .as_ref()
        .is_some_and(|head| comparable(tables, head).eq(comparable(tables, wanted.head)));
    // The trigram index takes or leaves a message by its session, and has to see it go under the same rule.
    let can_keep = head.as_ref().is_some_and(|head| index_rule(head) == index_rule(wanted.head));
    let (mut kept, mut missing) = (wanted.keep, Vec::new());
    each_message(tables, wanted, |message| {
        match stored.get(kept).filter(|_| can_keep && missing.is_empty()) {
            Some(&id)
                if snapshot::digest(&snapshot::message(conn, tables, id)?)
                    == snapshot::digest(&message) =>
            {
                kept += 1
            }
            _ => missing.push(match message.get("id") {
                Some(Value::Integer(id)) => Some(*id),
                _ => None,
            }),
        }
        Ok(())
    })?;
    Ok(Difference { head, same_head, stored, kept, missing })
}

fn comparable<'a>(
    tables: &'a Tables,
    head: &'a Row,
) -> impl Iterator<Item = (&'a String, &'a Value)> {
    head.iter().filter(|(name, _)| match name.as_str() {
        name if name == PROMPT_HASH || COUNTERS.contains(&name) || name.starts_with(GATEWAY) => {
            false
        }
        name => name.starts_with(USAGE) || tables.sessions.has(name),
    })
}

fn index_rule(head: &Row) -> (Option<&Value>, bool) {
    let markers = Markers::parse(snapshot::text(head, "model_config").unwrap_or_default());
    (head.get("source"), markers.is_some_and(|markers| markers.delegate_from.is_some()))
}

fn each_message(
    tables: &Tables,
    wanted: &Wanted,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    (wanted.messages)(&mut |message| {
        // In a store that cannot mark it, a compacted or rewound message would go to the model again.
        if message.get("active") == Some(&Value::Integer(0)) && !tables.messages.has("active") {
            return Ok(());
        }
        visit(snapshot::fit_message(&tables.messages, message))
    })
}

/// Makes the session as it is wanted, and leaves alone the messages that are so already. Call [`link`]
/// once its relatives are in place too.
///
/// If another session has its title, `may_lose_title` says whether that one gives it up. If not, the
/// title gets a suffix, and the result is a note that says so.
pub fn apply(
    conn: &Connection,
    wanted: &Wanted,
    may_lose_title: &dyn Fn(&str) -> bool,
) -> Result<Option<String>> {
    let (tables, id) = (&*Tables::of(conn)?, wanted.id);
    if let Some(token) = pending::token_of(conn, id)? {
        purge(conn, tables, id, &token)?;
    }
    let difference = compare(conn, tables, wanted)?;
    // Messages go before their session changes, because the index's triggers look the session up.
    for batch in difference.stored[difference.kept..].chunks(STATEMENT_ROWS) {
        conn.prepare_cached("DELETE FROM messages WHERE id IN (SELECT value FROM json_each(?1))")?
            .execute([serde_json::to_string(batch)?])?;
    }
    let note = put_head(conn, tables, wanted, difference.head.as_ref(), may_lose_title)?;
    add_messages(conn, tables, wanted, &difference)?;
    Ok(note)
}

fn to_record(table: &Table, row: &Row) -> Record {
    let mut record = Record::new(table);
    for (index, column) in table.columns.iter().enumerate() {
        let value = row.get(&column.name).filter(|it| **it != Value::Null || !column.not_null);
        *record.slot(index) = value.cloned();
    }
    record
}

fn put_head(
    conn: &Connection,
    tables: &Tables,
    &Wanted { id, head, .. }: &Wanted,
    stored: Option<&Row>,
    may_lose_title: &dyn Fn(&str) -> bool,
) -> Result<Option<String>> {
    let (table, mut note) = (&tables.sessions, None);
    let mut row = to_record(table, head);
    if let Some(title) = snapshot::text(head, "title")
        && let Some(holder) = title::holder(conn, title)?.filter(|holder| holder != id)
    {
        if may_lose_title(&holder) {
            conn.prepare_cached("UPDATE sessions SET title = NULL WHERE id = ?1")?
                .execute([holder])?;
        } else {
            let title = title::with_suffix(conn, title, "restored")?;
            note = Some(format!(
                "Session {id} is titled \"{title}\", because {holder} has its title now."
            ));
            row.set(table, "title", Value::text(title));
        }
    }
    if !head.contains_key(PROMPT_HASH) || !tables.shares_prompts() {
        row.set(table, PROMPT_HASH, Value::Null);
    }
    row.share_prompts(conn, tables)?;
    if let Some(stored) = stored {
        let number = |head: &Row, name: &str| match head.get(name) {
            Some(Value::Integer(number)) => *number,
            _ => 0,
        };
        for name in COUNTERS.into_iter().filter(|_| tables.has_gateway_work()) {
            let raised = number(stored, name).max(number(head, name)).saturating_add(1);
            row.set(table, name, Value::Integer(raised));
        }
        for column in table.columns.iter().filter(|column| column.name != "id") {
            match column.default_number {
                Some(number) => row.or(table, &column.name, Value::Integer(number)),
                None if !column.not_null => row.or(table, &column.name, Value::Null),
                None => {}
            }
        }
        row.update(conn, table, id)?;
    } else {
        row.set(table, "id", Value::text(id));
        record::insert_some(conn, table, &[row])?;
    }
    if tables.usage.exists() {
        conn.prepare_cached("DELETE FROM session_model_usage WHERE session_id = ?1")?
            .execute([id])?;
        for mut usage in snapshot::nested(head, USAGE) {
            usage.insert("session_id".to_owned(), Value::text(id));
            insert_if_absent(conn, tables, tables.usage.name, usage)?;
        }
    }
    // The gateway's requests stay behind, or they could run twice.
    if tables.has_gateway_work() {
        tombstones::unmark(conn, id)?;
        for (prefix, table) in [(GATEWAY_META, "state_meta"), (GATEWAY_ROUTE, "gateway_routing")] {
            for row in snapshot::nested(head, prefix) {
                insert_if_absent(conn, tables, table, row)?;
            }
        }
    }
    Ok(note)
}

fn insert_if_absent(conn: &Connection, tables: &Tables, table: &str, mut row: Row) -> Result<()> {
    row.retain(|name, _| tables.schema.has_column(table, name));
    if !row.is_empty() {
        let names: Vec<_> = row.keys().map(|name| quoted(name)).collect();
        let (names, marks) = (names.join(", "), vec!["?"; row.len()].join(", "));
        let sql = format!("INSERT INTO {table} ({names}) VALUES ({marks}) ON CONFLICT DO NOTHING");
        conn.prepare_cached(&sql)?.execute(params_from_iter(row.values()))?;
    }
    Ok(())
}

fn add_messages(
    conn: &Connection,
    tables: &Tables,
    wanted: &Wanted,
    difference: &Difference,
) -> Result<()> {
    if difference.missing.is_empty() {
        return Ok(());
    }
    let (table, keep_ids) = (&tables.messages, ids_are_free(conn, difference)?);
    let insert = |queue: &mut Vec<Record>| -> Result<()> {
        while !queue.is_empty() {
            let count = record::insert_some(conn, table, queue)?;
            queue.drain(..count);
        }
        Ok(())
    };
    let (mut present, mut queue, mut bytes) = (difference.kept - wanted.keep, Vec::new(), 0);
    each_message(tables, wanted, |message| {
        if present > 0 {
            present -= 1;
            return Ok(());
        }
        let mut row = to_record(table, &message);
        row.set(table, "session_id", Value::text(wanted.id));
        if !keep_ids {
            row.take(table, "id");
        }
        // Rows with the same columns share a statement.
        for column in table.columns.iter().filter(|it| !it.has_default && it.name != "id") {
            row.or(table, &column.name, Value::Null);
        }
        bytes += row.size();
        queue.push(row);
        if queue.len() >= STATEMENT_ROWS || bytes >= STATEMENT_BYTES {
            bytes = 0;
            insert(&mut queue)?;
        }
        Ok(())
    })?;
    insert(&mut queue)
}

/// Ids order a transcript, so the missing messages either all get their old ones back, or none does.
fn ids_are_free(conn: &Connection, difference: &Difference) -> Result<bool> {
    let mut taken = conn.prepare_cached("SELECT 1 FROM messages WHERE id = ?1")?;
    let mut last = difference.stored[..difference.kept].last().copied().unwrap_or(0);
    for &id in &difference.missing {
        match id {
            Some(id) if id > last && PLAUSIBLE_ROWIDS.contains(&id) && !taken.exists([id])? => {
                last = id
            }
            _ => return Ok(false),
        }
    }
    schema::reserve_message_ids(conn, last)?;
    Ok(true)
}

/// Cuts a session loose from a parent that is not there, and gives it back those of its former
/// `children` that have no parent. Deleting it had cut them loose.
pub fn link(conn: &Connection, id: &str, children: &[String]) -> Result<()> {
    conn.prepare_cached(
        "UPDATE sessions AS s SET parent_session_id = NULL WHERE id = ?1 AND parent_session_id IS NOT NULL
         AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = s.parent_session_id)",
    )?
    .execute([id])?;
    let mut adopt = conn.prepare_cached(
        "UPDATE sessions SET parent_session_id = ?1 WHERE id = ?2 AND id <> ?1 AND parent_session_id IS NULL",
    )?;
    children.iter().try_for_each(|child| Ok(adopt.execute([id, child]).map(drop)?))
}

/// Removes a session that is not wanted at all. Its children stay, with no parent.
pub fn remove(conn: &Connection, id: &str) -> Result<()> {
    const TOKEN: &str = "apply";
    let (tables, ids) = (&*Tables::of(conn)?, &[id.to_owned()]);
    if snapshot::bare_head(conn, id)?.is_none() {
        return Ok(());
    }
    tombstones::mark(conn, tables, ids, Cause::Delete)?;
    pending::park(conn, tables, id, TOKEN)?;
    purge(conn, tables, id, TOKEN)?;
    tombstones::remove_routes(conn, tables, ids)
}

fn purge(conn: &Connection, tables: &Tables, id: &str, token: &str) -> Result<()> {
    while let Purged::Messages(_) = pending::purge_some(conn, tables, id, token)? {}
    Ok(())
}

/// Tells which sessions have to be left alone, because changing them would cost a running Hermes a turn.
pub struct InUse {
    store: Arc<Store>,
    leased: HashSet<String>,
}

impl InUse {
    pub fn now(sessions: &Sessions, store: &Arc<Store>, cancel: &Cancel) -> Result<Self> {
        Ok(Self { store: Arc::clone(store), leased: sessions.leased(store, cancel)? })
    }

    /// For a session that exists. An open chat goes on after a change, but not after a removal.
    pub fn forbids(&self, conn: &Connection, id: &str, removing: bool) -> Result<bool> {
        let tables = &*Tables::of(conn)?;
        Ok(guards::obstacle(conn, tables, &[id.to_owned()])?.is_some()
            || removing && guards::is_open(conn, tables, &self.store, &self.leased, id)?)
    }
}
