//! What one session's messages add to the insights: roles, tools and skills.

use std::collections::BTreeMap;

use base::Result;
use format::{cell, python_json};
use rusqlite::Connection;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub user_messages: i64,
    pub assistant_messages: i64,
    pub tool_messages: i64,
    pub tools: Vec<(String, i64)>,
    pub skills: BTreeMap<String, SkillUse>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct SkillUse {
    pub views: i64,
    pub edits: i64,
    pub last_used: Option<f64>,
}

#[derive(Deserialize)]
struct Call<'a> {
    #[serde(borrow)]
    function: Function<'a>,
}

#[derive(Deserialize)]
struct Function<'a> {
    name: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl SkillUse {
    pub fn total(&self) -> i64 {
        self.views + self.edits
    }

    pub fn add(&mut self, other: Self) {
        self.views += other.views;
        self.edits += other.edits;
        self.last_used = self.last_used.into_iter().chain(other.last_used).reduce(f64::max);
    }
}

impl Tally {
    pub fn of(conn: &Connection, session_id: &str) -> Result<Self> {
        let mut statement = conn.prepare_cached(
            "SELECT role, tool_name, tool_calls, timestamp FROM messages WHERE session_id = ?",
        )?;
        let mut rows = statement.query([session_id])?;
        let mut tally = Self::default();
        // Some surfaces record only calls and some only results, so a tool counts by the larger number.
        let mut calls_and_results: BTreeMap<String, (i64, i64)> = BTreeMap::new();
        while let Some(row) = rows.next()? {
            match &*cell::text(row.get_ref(0)?) {
                "user" => tally.user_messages += 1,
                "tool" => {
                    tally.tool_messages += 1;
                    calls_and_results
                        .entry(cell::text(row.get_ref(1)?).into_owned())
                        .or_default()
                        .1 += 1;
                }
                "assistant" => {
                    tally.assistant_messages += 1;
                    for function in functions(&python_json::standard(&cell::text(row.get_ref(2)?)))
                    {
                        tally.note_skill(&function, cell::time(row.get_ref(3)?));
                        calls_and_results.entry(function.name).or_default().0 += 1;
                    }
                }
                _ => {}
            }
        }
        calls_and_results.remove("");
        tally.tools = calls_and_results
            .into_iter()
            .map(|(name, (calls, results))| (name, calls.max(results)))
            .collect();
        Ok(tally)
    }

    fn note_skill(&mut self, function: &Function, time: Option<f64>) {
        let (views, edits) = match function.name.as_str() {
            "skill_view" => (1, 0),
            "skill_manage" => (0, 1),
            _ => return,
        };
        if let Some(name) = function.arguments.and_then(skill_name) {
            self.skills.entry(name).or_default().add(SkillUse { views, edits, last_used: time });
        }
    }
}

/// The well-formed calls in a `tool_calls` cell.
fn functions(json: &str) -> impl Iterator<Item = Function<'_>> {
    let calls: Vec<&RawValue> =
        if json.is_empty() { Vec::new() } else { serde_json::from_str(json).unwrap_or_default() };
    calls
        .into_iter()
        .filter_map(|call| serde_json::from_str::<Call>(call.get()).ok())
        .map(|call| call.function)
}

/// Arguments are an object, or more often a string that holds one.
fn skill_name(arguments: &RawValue) -> Option<String> {
    let arguments = match serde_json::from_str(arguments.get()).ok()? {
        Value::String(json) => python_json::parse(&json)?,
        object => object,
    };
    arguments["name"].as_str().filter(|name| !name.trim().is_empty()).map(String::from)
}
