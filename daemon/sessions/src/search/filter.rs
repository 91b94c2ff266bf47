//! Which messages a search may return, as SQL over `messages AS m`.

use std::collections::HashSet;

use base::Result;
use format::cell::TIMES;
use format::schema::Schema;
use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

use crate::session::Session;
use crate::source;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub sources: Vec<String>,
    pub exclude_sources: Vec<String>,
    pub roles: Vec<String>,
    pub since: Option<f64>,
    pub until: Option<f64>,
    pub started_since: Option<f64>,
    pub started_until: Option<f64>,
    pub session_id: Option<String>,
    /// The session whose live messages are left out.
    pub asker: Option<String>,
    pub include_inactive: bool,
}

/// A condition and its parameters. No part of it can use an index, so rows stay in the order of their ids.
pub struct Condition {
    pub sql: String,
    pub values: Vec<Value>,
}

impl Filter {
    pub fn condition(&self, schema: &Schema) -> Condition {
        let mut clauses = vec!["1".to_owned()];
        let mut values = Vec::new();
        let has = |column| schema.has_column("messages", column);
        const LISTED: &str = "IN (SELECT value FROM json_each(?))";

        if let Some(id) = &self.session_id {
            clauses.push("+m.session_id = ?".into());
            values.push(id.clone().into());
        }
        if !self.roles.is_empty() {
            clauses.push(format!("+m.role {LISTED}"));
            values.push(list(&self.roles));
        }
        if let Some(id) = &self.asker {
            clauses.push(format!("NOT (+m.session_id = ? AND {})", is_live(schema)));
            values.push(id.clone().into());
        }
        let of_session = self.on_sessions(schema);
        if !of_session.values.is_empty() {
            clauses.push(format!(
                "EXISTS (SELECT 1 FROM sessions s WHERE s.id = +m.session_id AND {})",
                of_session.sql
            ));
            values.extend(of_session.values);
        }
        if let Some(times) = times(self.since, self.until) {
            clauses.push("+m.timestamp >= ? AND +m.timestamp < ?".into());
            values.extend(times);
        }
        if !self.include_inactive && has("active") {
            clauses.push(
                if has("compacted") {
                    "(+m.active IS NOT 0 OR m.compacted = 1)"
                } else {
                    "+m.active IS NOT 0"
                }
                .into(),
            );
        }
        if has("display_kind") {
            clauses.push("m.display_kind IS NOT 'hidden'".into());
        }
        Condition { sql: clauses.join(" AND "), values }
    }

    /// The part of the filter that is about the session `s`.
    fn on_sessions(&self, schema: &Schema) -> Condition {
        let (mut sql, mut values) = ("1".to_owned(), Vec::new());
        for (sources, test) in [(&self.sources, "IS TRUE"), (&self.exclude_sources, "IS NOT TRUE")]
        {
            if !sources.is_empty() {
                let named = source::is_among(schema, "SELECT value FROM json_each(?)");
                values.extend(vec![list(sources); named.matches('?').count()]);
                sql += &format!(" AND {named} {test}");
            }
        }
        if let Some(times) = times(self.started_since, self.started_until) {
            sql += " AND s.started_at >= ? AND s.started_at < ?";
            values.extend(times);
        }
        Condition { sql, values }
    }

    /// What the index of messages by session can tell, without reading one: either every id that can
    /// pass (true), or some that cannot (false).
    pub fn sieve(&self, conn: &Connection) -> Result<Option<(Vec<i64>, bool)>> {
        let Condition { mut sql, mut values } = self.on_sessions(&*Schema::of(conn)?);
        if let Some(id) = &self.session_id {
            sql += " AND s.id = ?";
            values.push(id.clone().into());
        }
        if let Some(times) = times(self.since, self.until) {
            sql += " AND m.timestamp >= ? AND m.timestamp < ?";
            values.extend(times);
        }
        if values.is_empty() {
            return Ok(None);
        }
        // If sources are only left out, theirs is the shorter list.
        let pass = self.is_narrower_than_sources() || !self.sources.is_empty();
        let mut statement = conn.prepare_cached(&format!(
            "SELECT m.id FROM sessions AS s CROSS JOIN messages AS m ON m.session_id = s.id WHERE {}({sql})",
            if pass { "" } else { "NOT " }
        ))?;
        let ids = statement.query_map(params_from_iter(values), |row| row.get(0))?;
        Ok(Some((ids.collect::<Result<_, _>>()?, pass)))
    }

    fn is_narrower_than_sources(&self) -> bool {
        let times = [self.since, self.until, self.started_since, self.started_until];
        self.session_id.is_some() || times.iter().any(Option::is_some)
    }

    /// A title stands for what the user asked, and says nothing about a place within one session.
    pub fn takes_titles(&self) -> bool {
        self.session_id.is_none()
            && (self.roles.is_empty() || self.roles.iter().any(|role| role == "user"))
    }

    /// Whether a session can be found by its title although it has no message that passes.
    pub fn takes_empty_sessions(&self) -> bool {
        !self.is_narrower_than_sources() && self.roles.is_empty() && self.asker.is_none()
    }

    pub fn takes_source_of(&self, session: &Session) -> bool {
        let is_among = |sources: &[String]| sources.iter().any(|source| session.is_from(source));
        (self.sources.is_empty() || is_among(&self.sources)) && !is_among(&self.exclude_sources)
    }

    pub fn messages_of_the_asker(&self, conn: &Connection) -> Result<HashSet<i64>> {
        let mut statement = conn.prepare_cached(&format!(
            "SELECT id FROM messages AS m WHERE session_id = ? AND {}",
            is_live(&*Schema::of(conn)?)
        ))?;
        Ok(statement.query_map([&self.asker], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// The least and the greatest id that can pass; `None` if there is no such message.
    pub fn id_bounds(&self, conn: &Connection) -> Result<Option<(i64, i64)>> {
        let pair = |row: &rusqlite::Row| Ok(row.get::<_, Option<i64>>(0)?.zip(row.get(1)?));
        Ok(match &self.session_id {
            Some(id) => conn.query_row(
                "SELECT min(id), max(id) FROM messages WHERE session_id = ?",
                [id],
                pair,
            )?,
            None => conn.query_row(
                "SELECT (SELECT min(id) FROM messages), (SELECT max(id) FROM messages)",
                [],
                pair,
            )?,
        })
    }
}

fn list(items: &[String]) -> Value {
    Value::Text(serde_json::Value::from(items).to_string())
}

/// The two bounds of a time, if either is given. No unreadable time is between them.
fn times(since: Option<f64>, until: Option<f64>) -> Option<[Value; 2]> {
    let first = since.unwrap_or(f64::MIN).max(*TIMES.start());
    let end = until.unwrap_or(f64::MAX).min(*TIMES.end());
    since.or(until).map(|_| [first.into(), end.into()])
}

fn is_live(schema: &Schema) -> &'static str {
    if schema.has_column("messages", "active") { "+m.active IS NOT 0" } else { "1" }
}
