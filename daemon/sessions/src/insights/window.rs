//! Reads the sessions that started in a window, and what each spent on which model.

use std::collections::HashMap;

use base::Result;
use format::cell::{self, Cells, TIMES};
use format::schema::Schema;
use rusqlite::{Connection, params};

use super::usage::{Usage, amount};
use crate::pending::VISIBLE;
use crate::source;

const SPENT: &str =
    "api_call_count, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
                     reasoning_tokens, estimated_cost_usd, actual_cost_usd";
const MAX_WARNINGS: usize = 20;

pub struct Session {
    pub id: String,
    pub source: String,
    pub model: String,
    pub started: f64,
    /// In seconds, once it has ended.
    pub duration: Option<f64>,
    /// The row's own counters, which leave out side tasks such as titles and vision.
    pub counters: Usage,
    /// Hermes's record of each model that it used.
    recorded: Vec<(String, Usage)>,
}

#[derive(Default)]
pub struct Window {
    /// Newest first.
    pub sessions: Vec<Session>,
    pub warnings: Vec<String>,
}

impl Session {
    /// Tokens and cost by model. What the row counts beyond the record goes to the session's own model.
    pub fn spending(&self) -> impl Iterator<Item = (&str, Usage)> {
        let mut recorded = Usage::default();
        self.recorded.iter().for_each(|(_, usage)| recorded += *usage);
        let rest =
            Usage { sessions: 0, messages: 0, tool_calls: 0, ..self.counters.beyond(recorded) };
        let rest = (rest != Usage::default()).then_some((self.model.as_str(), rest));
        self.recorded.iter().map(|(model, usage)| (model.as_str(), *usage)).chain(rest)
    }
}

impl Window {
    pub fn read(conn: &Connection, since: f64, source: Option<&str>) -> Result<Self> {
        let schema = Schema::of(conn)?;
        // Text sorts above every number, so this takes in all unreadable times.
        let chosen = format!(
            "(started_at >= ?1 OR started_at < 0) AND {VISIBLE}
             AND (?2 IS NULL OR {})",
            source::is_among(&schema, "?2")
        );
        let mut window = Self::default();
        window.read_sessions(conn, &chosen, since, source)?;
        if schema.has("session_model_usage") {
            window.read_models(conn, &chosen, since, source)?;
        } else {
            // Before it kept that table, Hermes counted a session under its model even if it spent nothing.
            for session in &mut window.sessions {
                session.recorded.push((session.model.clone(), Usage::default()));
            }
        }
        window.sessions.sort_by(|left, right| right.started.total_cmp(&left.started));
        let more = window.warnings.len().saturating_sub(MAX_WARNINGS);
        if more > 0 {
            window.warnings.truncate(MAX_WARNINGS);
            window
                .warnings
                .push(format!("There are {more} more such rows; `hermesctl doctor` lists them."));
        }
        Ok(window)
    }

    fn read_sessions(
        &mut self,
        conn: &Connection,
        chosen: &str,
        since: f64,
        source: Option<&str>,
    ) -> Result<()> {
        let mut statement = conn.prepare_cached(&format!(
            "SELECT id, {} AS source, model, started_at, ended_at, message_count, tool_call_count, {SPENT}
             FROM sessions AS s WHERE {chosen}",
            source::shown(&*Schema::of(conn)?)
        ))?;
        let columns = positions(&statement);
        let mut rows = statement.query(params![since, source])?;
        while let Some(row) = rows.next()? {
            let mut cells = Cells::new(|column| row.get_ref_unwrap(columns[column]));
            let (id, source, model) =
                (cells.string("id"), cells.string("source"), short_name(&cells.text("model")));
            let (stated, ended) = (cells.time("started_at"), cells.time("ended_at"));
            let counters = Usage {
                sessions: 1,
                messages: amount(&mut cells, "message_count") as i64,
                tool_calls: amount(&mut cells, "tool_call_count") as i64,
                ..Usage::spent(&mut cells)
            };
            let started = match stated {
                Some(started) => Some(started),
                None => first_message(conn, &id)?.or(ended),
            };
            self.note(
                &id,
                &cells.unreadable,
                if started.is_some() { "" } else { ", and is left out" },
            );
            if let Some(started) = started.filter(|started| *started >= since) {
                let duration = stated
                    .zip(ended)
                    .map(|(start, end)| end - start)
                    .filter(|seconds| *seconds > 0.0);
                let source = if source.is_empty() { "unknown".into() } else { source };
                self.sessions.push(Session {
                    id,
                    source,
                    model,
                    started,
                    duration,
                    counters,
                    recorded: Vec::new(),
                });
            }
        }
        Ok(())
    }

    fn read_models(
        &mut self,
        conn: &Connection,
        chosen: &str,
        since: f64,
        source: Option<&str>,
    ) -> Result<()> {
        let mut statement = conn.prepare_cached(&format!(
            "SELECT session_id, model, {SPENT} FROM session_model_usage
             WHERE session_id IN (SELECT id FROM sessions AS s WHERE {chosen})"
        ))?;
        let columns = positions(&statement);
        let mut recorded: HashMap<String, Vec<_>> = HashMap::new();
        let mut rows = statement.query(params![since, source])?;
        while let Some(row) = rows.next()? {
            let mut cells = Cells::new(|column| row.get_ref_unwrap(columns[column]));
            let (id, model, usage) = (
                cells.string("session_id"),
                short_name(&cells.text("model")),
                Usage::spent(&mut cells),
            );
            self.note(&id, &cells.unreadable, " in its usage by model");
            recorded.entry(id).or_default().push((model, usage));
        }
        for session in &mut self.sessions {
            session.recorded = recorded.remove(&session.id).unwrap_or_default();
        }
        Ok(())
    }

    fn note(&mut self, id: &str, unreadable: &[&str], rest: &str) {
        if !unreadable.is_empty() {
            self.warnings.push(format!(
                "Session {id} has an unreadable {}{rest}.",
                unreadable.join(" and ")
            ));
        }
    }
}

fn positions(statement: &rusqlite::Statement) -> HashMap<String, usize> {
    statement.column_names().map(String::from).zip(0..).collect()
}

fn first_message(conn: &Connection, id: &str) -> Result<Option<f64>> {
    let sql =
        "SELECT min(timestamp) FROM messages WHERE session_id = ? AND timestamp BETWEEN ? AND ?";
    Ok(conn.query_row(sql, params![id, TIMES.start(), TIMES.end()], |row| {
        Ok(cell::time(row.get_ref(0)?))
    })?)
}

/// A model without its vendor's prefix.
fn short_name(model: &str) -> String {
    model.rsplit('/').find(|name| !name.is_empty()).unwrap_or("unknown").to_owned()
}
