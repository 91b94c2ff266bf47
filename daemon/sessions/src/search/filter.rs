//! Which messages a search may return, as SQL over `messages AS m`.

use base::Result;
use format::cell::TIMES;
use format::schema::Schema;
use rusqlite::Connection;
use rusqlite::types::Value;

use crate::source;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub sources: Vec<String>,
    pub exclude_sources: Vec<String>,
    pub roles: Vec<String>,
    pub since: Option<f64>,
    pub until: Option<f64>,
    pub session_id: Option<String>,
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
        let list = |items: &[String]| Value::Text(serde_json::Value::from(items).to_string());
        const LISTED: &str = "IN (SELECT value FROM json_each(?))";

        if let Some(id) = &self.session_id {
            clauses.push("+m.session_id = ?".into());
            values.push(id.clone().into());
        }
        if !self.roles.is_empty() {
            clauses.push(format!("+m.role {LISTED}"));
            values.push(list(&self.roles));
        }
        for (sources, test) in [(&self.sources, "EXISTS"), (&self.exclude_sources, "NOT EXISTS")] {
            if sources.is_empty() {
                continue;
            }
            let named = source::is_among(schema, "SELECT value FROM json_each(?)");
            values.extend(vec![list(sources); named.matches('?').count()]);
            clauses.push(format!(
                "{test} (SELECT 1 FROM sessions s WHERE s.id = +m.session_id AND {named})"
            ));
        }
        if self.since.is_some() || self.until.is_some() {
            clauses.push("+m.timestamp >= ? AND +m.timestamp < ?".into());
            values.push(self.since.unwrap_or(f64::MIN).max(*TIMES.start()).into());
            values.push(self.until.unwrap_or(f64::MAX).min(*TIMES.end()).into());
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
