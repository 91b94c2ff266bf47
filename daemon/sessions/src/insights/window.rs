//! Reads the sessions that started in a window, and what each spent on which model.

use std::collections::HashMap;

use base::Result;
use format::cell::{self, Cells, TIMES};
use format::schema::Schema;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params};

use super::usage::{Usage, amount};
use crate::session::VISIBLE;
use crate::source;

const SPENT: &str =
    "model, billing_provider, api_call_count, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens,
                     reasoning_tokens, estimated_cost_usd, actual_cost_usd";
const MAX_WARNINGS: usize = 20;

/// A model's name and its provider's, as stored. Either can be empty.
pub type Model = (String, String);

/// What one session used.
pub struct SessionUsage {
    pub id: String,
    pub source: String,
    /// The cron job that it is a run of, or that its ancestor is.
    pub job_id: Option<String>,
    pub model: Model,
    pub started: f64,
    /// In seconds, once it has ended.
    pub duration: Option<f64>,
    /// The row's own counters, which leave out side tasks such as titles and vision.
    pub counters: Usage,
    /// Tokens and cost by model, side tasks included.
    pub spending: Vec<(Model, Usage)>,
    /// The row holds a bill, which can be of nothing.
    billed: bool,
}

/// A row of `session_model_usage`.
struct Recorded {
    model: Model,
    usage: Usage,
    is_side_task: bool,
}

/// A condition on the session `s`, its `?1`, which is the earliest start, and its `?2`.
#[derive(Clone, Copy)]
struct Chosen<'a>(&'a str, f64, Option<&'a str>);

#[derive(Default)]
pub struct Window {
    /// Newest first.
    pub sessions: Vec<SessionUsage>,
    pub warnings: Vec<String>,
}

impl SessionUsage {
    /// Fills in `spending`. This is the one place that chooses between a bill and an estimate.
    fn fill_spending(&mut self, mut recorded: Vec<Recorded>) {
        // What the row counts beyond the record goes to the session's own model.
        let beyond = self.counters.beyond(recorded.iter().map(|row| row.usage).sum());
        let usage = Usage { sessions: 0, messages: 0, tool_calls: 0, ..beyond };
        if usage != Usage::default() {
            recorded.push(Recorded { model: self.model.clone(), usage, is_side_task: false });
        }
        let billed = self.billed
            || recorded.iter().any(|row| !row.is_side_task && row.usage.actual_cost > 0.0);
        for Recorded { model, mut usage, is_side_task } in recorded {
            // A session's bill does not cover its side tasks.
            if usage.actual_cost == 0.0 && (is_side_task || !billed) {
                usage.unbilled_cost = usage.estimated_cost;
            }
            self.spending.push((model, usage));
        }
    }

    /// Over all models and side tasks.
    pub fn total(&self) -> Usage {
        let spent = self.spending.iter().map(|(_, usage)| *usage).sum();
        Usage { tool_calls: self.counters.tool_calls, ..spent }
    }
}

impl Window {
    /// The sessions that started at or after `since`.
    pub fn since(conn: &Connection, since: f64, source: Option<&str>) -> Result<Self> {
        // Text sorts above every number, so this takes in all unreadable times.
        let chosen = format!(
            "(started_at >= ?1 OR started_at < 0) AND {VISIBLE}
             AND (?2 IS NULL OR {})",
            source::is_among(&*Schema::of(conn)?, "?2")
        );
        Self::read(conn, Chosen(&chosen, since, source))
    }

    pub fn of_sessions(conn: &Connection, ids: &[&str]) -> Result<Self> {
        let ids = serde_json::to_string(ids)?;
        Self::read(conn, Chosen("s.id IN (SELECT value FROM json_each(?2))", 0.0, Some(&ids)))
    }

    fn read(conn: &Connection, chosen: Chosen) -> Result<Self> {
        let mut window = Self::default();
        window.read_sessions(conn, chosen)?;
        if Schema::of(conn)?.has("session_model_usage") {
            window.read_models(conn, chosen)?;
        } else {
            // Before it kept that table, Hermes counted a session under its model even if it spent nothing.
            for session in &mut window.sessions {
                session.spending.push((session.model.clone(), Usage::default()));
                session.fill_spending(Vec::new());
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
        Chosen(chosen, since, value): Chosen,
    ) -> Result<()> {
        let mut statement = conn.prepare_cached(&format!(
            "SELECT id, {} AS source, started_at, ended_at, message_count, tool_call_count, {SPENT}
             FROM sessions AS s WHERE {chosen}",
            source::shown(&*Schema::of(conn)?)
        ))?;
        let columns = positions(&statement);
        let mut rows = statement.query(params![since, value])?;
        while let Some(row) = rows.next()? {
            let mut cells = Cells::new(|column| row.get_ref_unwrap(columns[column]));
            let (id, source, model) =
                (cells.string("id"), cells.string("source"), model_of(&mut cells));
            let billed = cell::number(row.get_ref(columns["actual_cost_usd"])?).is_some();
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
                self.sessions.push(SessionUsage {
                    id,
                    source,
                    job_id: None,
                    model,
                    started,
                    duration,
                    counters,
                    spending: Vec::new(),
                    billed,
                });
            }
        }
        Ok(())
    }

    fn read_models(
        &mut self,
        conn: &Connection,
        Chosen(chosen, since, value): Chosen,
    ) -> Result<()> {
        let has_tasks = Schema::of(conn)?.has_column("session_model_usage", "task");
        let task = if has_tasks { "task" } else { "''" };
        let mut statement = conn.prepare_cached(&format!(
            "SELECT session_id, {task} AS task, {SPENT} FROM session_model_usage
             WHERE session_id IN (SELECT id FROM sessions AS s WHERE {chosen})"
        ))?;
        let columns = positions(&statement);
        let mut recorded: HashMap<String, Vec<_>> = HashMap::new();
        let mut rows = statement.query(params![since, value])?;
        while let Some(row) = rows.next()? {
            let mut cells = Cells::new(|column| row.get_ref_unwrap(columns[column]));
            let (id, model, usage) =
                (cells.string("session_id"), model_of(&mut cells), Usage::spent(&mut cells));
            self.note(&id, &cells.unreadable, " in its usage by model");
            let is_side_task = !cells.text("task").is_empty();
            recorded.entry(id).or_default().push(Recorded { model, usage, is_side_task });
        }
        for session in &mut self.sessions {
            session.fill_spending(recorded.remove(&session.id).unwrap_or_default());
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

fn model_of<'a>(cells: &mut Cells<impl Fn(&'static str) -> ValueRef<'a>>) -> Model {
    (cells.string("model"), cells.string("billing_provider"))
}
