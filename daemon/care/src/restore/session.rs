//! `--session`: the steps of a restore for single sessions, which are swapped in one transaction.

use std::collections::HashSet;

use base::{Error, Reason, Result};
use rusqlite::Connection;
use sessions::apply::{self, Wanted};
use sessions::session::{self, Session};
use sessions::snapshot::{self, ALL_IDS, Row};
use sessions::tables::Tables;
use sessions::{get, local_chat};

use super::journal::Journal;
use super::swap::{self, database};
use super::{Context, Request, Restored, check, copy, resume};
use crate::backup::dbfile::{self, Counts};
use crate::backup::source::Unpacked;
use crate::backup::{Part, manifest};

pub struct RestoredSession {
    pub id: String,
    pub title: String,
    pub messages: u64,
    /// The backup's id, or the path given.
    pub source: String,
    /// Whether the store had it.
    pub replaces: bool,
}

/// A backup that has some of the wanted sessions.
struct Found {
    conn: Connection,
    unpacked: Unpacked,
    named: Vec<Session>,
    /// The sessions without which those would be incomplete.
    relatives: Vec<Session>,
}

pub fn run(
    context: Context,
    request: &Request,
    wanted: &[String],
    or_older: bool,
) -> Result<Restored> {
    let Context { profile, lock, task, .. } = context;
    let mut report = Restored::default();
    let found = search(context, request, wanted, or_older, &mut report.notes)?;
    let newest = &found.first().ok_or_else(|| Error::invalid("no session was named"))?.unpacked;
    report.source.clone_from(&newest.name);
    report.notes.extend(newest.not_own.clone());
    report.notes.extend(check::profile(context, newest, request.dry_run)?);
    let store = profile.state()?;
    if request.dry_run {
        store.read(task.cancel(), |live| choose(&found, live, &mut report))?;
        return Ok(report);
    }
    report.notes.extend(resume::make_way(context, &request.scope)?);

    let named: Vec<_> = found.iter().flat_map(|it| &it.named).map(|it| it.id.as_str()).collect();
    let purpose = match named[..] {
        [id] => format!("restoring session {id}"),
        _ => format!("restoring {} sessions", named.len()),
    };
    let journal = Journal::begin(lock, &profile.name, purpose, None)?;
    let work = database::take_slot(&store, task).and_then(|live| {
        let chosen = choose(&found, &live, &mut report)?;
        if report.replaced.counts != Some(Counts::default()) {
            copy::database(&live, &Part::State, &journal, task)?;
        }
        task.step("Restoring the session", 0, 0)?;
        live.begin()?;
        for &(backup, id) in &chosen {
            report.notes.extend(put_back(backup, &live, id)?);
        }
        for &(backup, id) in &chosen {
            let children = session::children(backup, &*Tables::of(backup)?, id)?.into_iter();
            apply::link(&live, id, &children.map(|child| child.id).collect::<Vec<_>>())?;
        }
        live.commit()?.wait()
    });
    report.replaced.backup = swap::close(context, journal, work)?;
    Ok(report)
}

/// Returns a note if another session has its title now.
fn put_back(backup: &Connection, live: &Connection, id: &str) -> Result<Option<String>> {
    let tables = &*Tables::of(backup)?;
    let head = &snapshot::head(backup, tables, id)?.ok_or_else(|| session::not_found(id))?;
    let messages = &|visit: &mut dyn FnMut(Row) -> Result<()>| {
        let ids = snapshot::message_ids(backup, id, ALL_IDS, 0)?;
        ids.into_iter().try_for_each(|id| visit(snapshot::message(backup, tables, id)?))
    };
    apply::apply(live, &Wanted { id, head, keep: 0, messages }, &|_| false)
}

/// Finds each wanted session in the newest backup that has it. Fails unless all are found.
fn search(
    context: Context,
    request: &Request,
    wanted: &[String],
    or_older: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<Found>> {
    let Context { recovery, profile, lock, task } = context;
    let sources = request.source.with_older(or_older, lock, &profile.name, task)?;
    let (mut missing, mut found) = (wanted.to_vec(), Vec::new());
    for source in &sources {
        let unusable =
            |error: &Error| error.name() == manifest::DAMAGED || error.reason == Reason::NotFound;
        let unpacked = match check::source(recovery, lock, &profile.name, source, request, task) {
            Err(error) if sources.len() > 1 && unusable(&error) => {
                notes.push(format!("Backup {} was passed over: {error}.", source.name));
                continue;
            }
            checked => checked?.0,
        };
        let conn = dbfile::open(&unpacked.path(&Part::State), task)?;
        let tables = Tables::of(&conn)?;
        let (mut named, mut relatives) = (Vec::new(), Vec::new());
        for reference in std::mem::take(&mut missing) {
            match get::resolve(&conn, &tables, &reference) {
                Err(error) if error.reason == Reason::NotFound => missing.push(reference),
                Err(error) => return Err(error.context(format!("in backup {}", unpacked.name))),
                Ok(session) => {
                    relatives.extend(relatives_of(&conn, &tables, &session)?);
                    named.push(session);
                }
            }
        }
        if !named.is_empty() {
            found.push(Found { conn, unpacked, named, relatives });
        }
        if missing.is_empty() {
            return Ok(found);
        }
    }
    let (place, remedy) = match sources.len() {
        1 => (
            "the backup has no",
            "Check the id or title, or choose another backup from `hermesctl backup list`.",
        ),
        _ => ("no backup has a", "Check the id or title."),
    };
    let message = format!("{place} session {}", missing.join(", nor "));
    notes.push(remedy.to_owned());
    Err(Error::new(Reason::NotFound, message).remedy(notes.join(" ")))
}

/// The earlier and later segments of a session's compression chain and local chat, and their subagents.
fn relatives_of(backup: &Connection, tables: &Tables, named: &Session) -> Result<Vec<Session>> {
    let mut select = backup.prepare(
            "WITH RECURSIVE
               chain(id) AS (
                 SELECT ?1 UNION
                 SELECT parent.id FROM chain JOIN sessions AS child USING (id)
                 JOIN sessions AS parent ON parent.id = child.parent_session_id AND parent.end_reason = 'compression'),
               family(id) AS (
                 SELECT id FROM chain UNION
                 SELECT child.id FROM family JOIN sessions AS parent USING (id)
                 JOIN sessions AS child ON child.parent_session_id = parent.id
                 WHERE instr(child.model_config, '\"_delegate_from\"')
                    OR parent.end_reason = 'compression' AND NOT coalesce(instr(child.model_config, '\"_branched_from\"'), 0))
             SELECT id FROM family JOIN sessions USING (id) ORDER BY started_at",
        )?;
    let mut relatives = Vec::new();
    for member in local_chat::ids(backup, tables, named)?.iter().chain([&named.id]) {
        for id in select.query_map([member], |row| row.get::<_, String>(0))? {
            relatives.extend(session::find(backup, tables, &id?)?);
        }
    }
    Ok(relatives)
}

/// The sessions to copy, each with its backup: the named ones, and the relatives that `live` lacks.
/// Enters them, and what they replace, in the report.
fn choose<'a>(
    found: &'a [Found],
    live: &Connection,
    report: &mut Restored,
) -> Result<Vec<(&'a Connection, &'a str)>> {
    let messages = |conn: &Connection, id: &str| {
        let count = "SELECT count(*) FROM messages WHERE session_id = ?1";
        conn.query_row(count, [id], |row| row.get(0).map(i64::unsigned_abs))
    };
    let named = found.iter().flat_map(|it| it.named.iter().map(move |session| (it, session, true)));
    let relatives =
        found.iter().flat_map(|it| it.relatives.iter().map(move |session| (it, session, false)));
    let (mut chosen, mut seen, mut replaced) = (Vec::new(), HashSet::new(), Counts::default());
    let mut sessions = Vec::new();
    for (backup, Session { id, title, .. }, is_named) in named.chain(relatives) {
        let is_there = live.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1")?.exists([id])?;
        if !seen.insert(id) || is_there && !is_named {
            continue;
        }
        replaced.sessions += u64::from(is_there);
        replaced.messages += messages(live, id)?;
        chosen.push((&backup.conn, id.as_str()));
        let (messages, source) = (messages(&backup.conn, id)?, backup.unpacked.name.clone());
        sessions.push(RestoredSession {
            id: id.clone(),
            title: title.clone(),
            messages,
            source,
            replaces: is_there,
        });
    }
    let messages = sessions.iter().map(|it| it.messages).sum();
    report.restored = Counts { sessions: sessions.len() as u64, messages };
    (report.sessions, report.replaced.counts) = (sessions, Some(replaced));
    Ok(chosen)
}
