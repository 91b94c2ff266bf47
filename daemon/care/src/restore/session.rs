//! The swap for `--session`: copies one conversation from a backup into a live database, column for column.

use std::collections::HashSet;

use base::{Error, Reason, Result};
use format::schema::quoted;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, params_from_iter};
use sessions::tables::Tables;
use sessions::{local_chat, session, tombstones};

use super::journal::Journal;
use super::swap::{self, database};
use super::{Context, Restored, copy};
use crate::backup::Part;
use crate::backup::dbfile::{self, Counts};
use crate::backup::source::Unpacked;

pub fn run(
    context: Context,
    unpacked: &Unpacked,
    id: &str,
    dry_run: bool,
    report: &mut Restored,
) -> Result<()> {
    let Context { profile, lock, task, .. } = context;
    let backup = dbfile::open(&unpacked.path(Part::State), task)?;
    let conversation = Conversation::find(&backup, id)?;
    let store = profile.state()?;
    if dry_run {
        let (restored, replaced) =
            store.read(task.cancel(), |live| conversation.count(&backup, live))?;
        (report.restored, report.replaced.counts) = (restored, Some(replaced));
        return Ok(());
    }
    let purpose = format!("restoring session {}", conversation.id);
    let journal = Journal::begin(lock, &profile.name, purpose, None)?;
    let work = database::take_slot(&store, task).and_then(|live| {
        let (restored, replaced) = conversation.count(&backup, &live)?;
        (report.restored, report.replaced.counts) = (restored, Some(replaced));
        if replaced != Counts::default() {
            copy::database(&live, Part::State, &journal, task)?;
        }
        task.step("Restoring the session", 0, 0)?;
        live.begin()?;
        report.notes.extend(conversation.copy(&backup, &live)?);
        live.commit()?.wait()
    });
    report.replaced.backup = swap::close(context, journal, work)?;
    Ok(())
}

/// A session in a backup, and the sessions without which it would be incomplete.
struct Conversation {
    id: String,
    /// Earlier and later segments of its compression chain and local chat, and their subagents, oldest first.
    relatives: Vec<String>,
}

impl Conversation {
    /// `wanted` is an id, or a prefix of exactly one.
    fn find(backup: &Connection, wanted: &str) -> Result<Self> {
        let mut select =
            backup.prepare("SELECT id FROM sessions WHERE substr(id, 1, length(?1)) = ?1 ORDER BY id <> ?1 LIMIT 2")?;
        let found: Vec<String> =
            select.query_map([wanted], |row| row.get(0))?.collect::<Result<_, _>>()?;
        let id = match found.as_slice() {
            [] => {
                let error =
                    Error::new(Reason::NotFound, format!("the backup has no session {wanted}"));
                return Err(error.remedy(
                    "Check the id, or choose an older backup from `hermesctl backup list`.",
                ));
            }
            [first, _] if first != wanted => {
                return Err(Error::new(
                    Reason::Ambiguous,
                    format!("several sessions in the backup start with {wanted}"),
                ));
            }
            [first, ..] => first.clone(),
        };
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
        let mut relatives: Vec<String> = Vec::new();
        let tables = Tables::of(backup)?;
        let named = session::find(backup, &tables, &id)?;
        let chat = named.map(|named| local_chat::ids(backup, &tables, &named)).transpose()?;
        for member in chat.iter().flatten().chain([&id]) {
            for relative in select.query_map([member], |row| row.get(0))? {
                relatives.push(relative?);
            }
        }
        let mut seen = HashSet::from([id.clone()]);
        relatives.retain(|relative| seen.insert(relative.clone()));
        Ok(Self { id, relatives })
    }

    /// The sessions to copy: this one, and the relatives that `live` lacks.
    fn wanted<'a>(&'a self, live: &Connection) -> Result<Vec<&'a str>> {
        let mut wanted = vec![self.id.as_str()];
        for relative in &self.relatives {
            if !has_session(live, relative)? {
                wanted.push(relative);
            }
        }
        Ok(wanted)
    }

    /// What a copy would bring, and what it would replace.
    fn count(&self, backup: &Connection, live: &Connection) -> Result<(Counts, Counts)> {
        let messages = |conn: &Connection, id: &str| {
            conn.query_row("SELECT count(*) FROM messages WHERE session_id = ?1", [id], |row| {
                row.get(0).map(i64::unsigned_abs)
            })
        };
        let wanted = self.wanted(live)?;
        let brought = wanted.iter().map(|id| messages(backup, id)).sum::<Result<_, _>>()?;
        let replaced = Counts {
            sessions: has_session(live, &self.id)?.into(),
            messages: messages(live, &self.id)?,
        };
        Ok((Counts { sessions: wanted.len() as u64, messages: brought }, replaced))
    }

    /// Runs inside the caller's transaction on `live`, with foreign keys off. Returns notes for the user.
    fn copy(&self, backup: &Connection, live: &Connection) -> Result<Vec<String>> {
        let copier = Copier { backup, live };
        let wanted = self.wanted(live)?;
        let mut notes = Vec::new();
        for id in &wanted {
            notes.extend(copier.session(id)?);
            copier.gateway_rows(id)?;
        }
        for id in &wanted {
            live.execute(
                "UPDATE sessions SET parent_session_id = NULL
                 WHERE id = ?1 AND parent_session_id NOT IN (SELECT id FROM sessions)",
                [id],
            )?;
            // Deleting a session cut its children loose.
            let mut children =
                backup.prepare_cached("SELECT id FROM sessions WHERE parent_session_id = ?1")?;
            for child in children.query_map([id], |row| row.get::<_, String>(0))? {
                let relink = "UPDATE sessions SET parent_session_id = ?1 WHERE id = ?2 AND parent_session_id IS NULL";
                live.execute(relink, (id, child?))?;
            }
        }
        Ok(notes)
    }
}

fn has_session(conn: &Connection, id: &str) -> Result<bool> {
    Ok(conn.prepare_cached("SELECT 1 FROM sessions WHERE id = ?1")?.exists([id])?)
}

struct Copier<'a> {
    backup: &'a Connection,
    live: &'a Connection,
}

impl Copier<'_> {
    fn session(&self, id: &str) -> Result<Option<String>> {
        let Self { backup, live } = self;
        // Messages go before their session changes: the trigram trigger looks the session up.
        live.execute("DELETE FROM messages WHERE session_id = ?1", [id])?;
        for column in ["system_prompt_hash", "tool_names"] {
            if backup.column_exists(None, "sessions", column)? {
                let named = format!("hash = (SELECT {column} FROM sessions WHERE id = ?1)");
                self.rows("system_prompts", &named, id, &[], "ON CONFLICT DO NOTHING")?;
            }
        }

        let title = backup.query_row("SELECT title FROM sessions WHERE id = ?1", [id], |row| {
            row.get::<_, Option<String>>(0)
        });
        let mut taken =
            live.prepare_cached("SELECT 1 FROM sessions WHERE title = ?1 AND id <> ?2")?;
        let clash = taken.exists((title.ok().flatten(), id))?;
        let skipped: &[&str] = if clash { &["title"] } else { &[] };
        // An update rather than a deletion, which other tables' rows may forbid.
        let updates: Vec<_> = self
            .columns("sessions", skipped)?
            .iter()
            .map(|name| match name.trim_matches('"') {
                // Clients and workers tell by these that what they hold of the session is out of date.
                "runtime_revision" | "runtime_generation" | "transcript_revision" => {
                    format!("{name} = max({name}, excluded.{name}) + 1")
                }
                _ => format!("{name} = excluded.{name}"),
            })
            .collect();
        self.rows(
            "sessions",
            "id = ?1",
            id,
            skipped,
            &format!("ON CONFLICT (id) DO UPDATE SET {}", updates.join(", ")),
        )?;
        if backup.table_exists(None, "system_prompts")?
            && !live.table_exists(None, "system_prompts")?
        {
            let select = "SELECT prompt FROM system_prompts JOIN sessions ON hash = system_prompt_hash WHERE id = ?1";
            let prompt: Option<String> =
                backup.query_row(select, [id], |row| row.get(0)).optional()?;
            live.execute(
                "UPDATE sessions SET system_prompt = coalesce(?2, system_prompt) WHERE id = ?1",
                (id, prompt),
            )?;
        }

        // Ids order a transcript, so either all of them are kept or none.
        let renumbered: &[&str] =
            if self.ids_are_free(id)? { &[] } else { &["id", "display_order"] };
        self.rows("messages", "session_id = ?1 ORDER BY id", id, renumbered, "")?;
        if live.table_exists(None, "session_model_usage")? {
            live.execute("DELETE FROM session_model_usage WHERE session_id = ?1", [id])?;
            self.rows("session_model_usage", "session_id = ?1", id, &[], "ON CONFLICT DO NOTHING")?;
        }
        Ok(clash.then(|| {
            format!("Session {id} came back without its title, which another session has now.")
        }))
    }

    /// Lets schema 32's gateway reach the session again. Its requests stay behind, or they could run twice.
    fn gateway_rows(&self, id: &str) -> Result<()> {
        if !Tables::of(self.live)?.has_gateway_work() {
            return Ok(());
        }
        tombstones::unmark(self.live, id)?;
        for prefix in tombstones::SETTINGS.iter().chain(&[local_chat::RECORD]) {
            self.rows(
                "state_meta",
                &format!("key = '{prefix}' || ?1"),
                id,
                &[],
                "ON CONFLICT DO NOTHING",
            )?;
        }
        let routed = "CASE WHEN json_valid(entry_json) THEN entry_json ->> 'session_id' = ?1 END";
        self.rows("gateway_routing", routed, id, &[], "ON CONFLICT DO NOTHING")
    }

    fn ids_are_free(&self, session: &str) -> Result<bool> {
        let mut taken = self.live.prepare_cached("SELECT 1 FROM messages WHERE id = ?1")?;
        let mut select =
            self.backup.prepare_cached("SELECT id FROM messages WHERE session_id = ?1")?;
        for id in select.query_map([session], |row| row.get::<_, i64>(0))? {
            if taken.exists([id?])? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The quoted names of the columns that a table has on both sides.
    fn columns(&self, table: &str, skipped: &[&str]) -> Result<Vec<String>> {
        let names = |conn: &Connection| -> rusqlite::Result<Vec<String>> {
            conn.prepare_cached("SELECT name FROM pragma_table_info(?1)")?
                .query_map([table], |row| row.get(0))?
                .collect()
        };
        let live = names(self.live)?;
        let shared = names(self.backup)?
            .into_iter()
            .filter(|name| live.contains(name) && !skipped.contains(&name.as_str()));
        Ok(shared.map(|name| quoted(&name)).collect())
    }

    fn rows(
        &self,
        table: &str,
        filter: &str,
        id: &str,
        skipped: &[&str],
        on_conflict: &str,
    ) -> Result<()> {
        let columns = self.columns(table, skipped)?;
        if columns.is_empty() {
            return Ok(());
        }
        let (names, marks) = (columns.join(", "), vec!["?"; columns.len()].join(", "));
        let mut insert = self
            .live
            .prepare(&format!("INSERT INTO {table} ({names}) VALUES ({marks}) {on_conflict}"))?;
        let mut select =
            self.backup.prepare(&format!("SELECT {names} FROM {table} WHERE {filter}"))?;
        let mut rows = select.query([id])?;
        while let Some(row) = rows.next()? {
            let values: Vec<ValueRef> =
                (0..columns.len()).map(|at| row.get_ref(at)).collect::<Result<_, _>>()?;
            insert.execute(params_from_iter(values))?;
        }
        Ok(())
    }
}
