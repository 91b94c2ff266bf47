//! Copies a session's rows from a backup into a live database, column for column.

use base::Result;
use format::schema::quoted;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OptionalExtension, params_from_iter};
use sessions::tables::Tables;
use sessions::{local_chat, tombstones};

/// For use inside a transaction on `live`, with foreign keys off.
pub struct Copier<'a> {
    pub backup: &'a Connection,
    pub live: &'a Connection,
}

impl Copier<'_> {
    /// Returns a note if the session lost its title.
    pub fn session(&self, id: &str) -> Result<Option<String>> {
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
        self.gateway_rows(id)?;
        Ok(clash.then(|| {
            format!("Session {id} came back without its title, which another session has now.")
        }))
    }

    /// Once all sessions are copied, ties this one to its parent and children.
    pub fn link(&self, id: &str) -> Result<()> {
        self.live.execute(
            "UPDATE sessions SET parent_session_id = NULL
             WHERE id = ?1 AND parent_session_id NOT IN (SELECT id FROM sessions)",
            [id],
        )?;
        // Deleting a session cut its children loose.
        let mut children =
            self.backup.prepare_cached("SELECT id FROM sessions WHERE parent_session_id = ?1")?;
        for child in children.query_map([id], |row| row.get::<_, String>(0))? {
            let relink = "UPDATE sessions SET parent_session_id = ?1 WHERE id = ?2 AND parent_session_id IS NULL";
            self.live.execute(relink, (id, child?))?;
        }
        Ok(())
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
