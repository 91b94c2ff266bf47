//! The text of `jobs.json`: reading whatever a person or Hermes saved, and writing it back whole.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use base::hermes_config::truthy;
use regex::{Captures, Regex};
use serde_json::{Map, Value};

use super::Job;

#[derive(Clone, Debug, Default)]
pub struct Document {
    /// Every entry of the file, good or bad, in order.
    pub jobs: Vec<Arc<Job>>,
    /// The other top-level fields.
    pub(super) others: Map<String, Value>,
}

impl Document {
    /// Reads a whole file. The error says where it is broken.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let bytes = base::files::without_bom(bytes);
        let text = std::str::from_utf8(bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            format!("the text is not UTF-8 at line {line}")
        })?;
        if text.trim().is_empty() {
            return Err("the file is empty".into());
        }
        let (entries, mut others) = match python_json(text)? {
            Value::Object(mut top) => match top.shift_remove("jobs") {
                Some(entries) => (entries, top),
                None if top.keys().all(|key| key == "updated_at") => {
                    (Value::Array(Vec::new()), top)
                }
                None => return Err("there is no `jobs` list at the top level".into()),
            },
            entries => (entries, Map::new()),
        };
        others.shift_remove("updated_at");
        let entries = match entries {
            Value::Array(entries) => entries,
            Value::Object(by_id) => by_id.into_iter().map(with_key_as_id).collect(),
            _ => return Err("the jobs are not a list".into()),
        };
        Ok(Self { jobs: jobs_of(entries), others })
    }

    /// The jobs that are still whole in a file that `parse` refuses.
    pub fn salvage(bytes: &[u8]) -> Self {
        let mut entries = Vec::new();
        let mut at = 0;
        // Each attempt may read on to the end of the file, so hostile nesting needs a bound.
        let mut budget = bytes.len().saturating_mul(8);
        while let Some(brace) = bytes[at..].iter().position(|byte| *byte == b'{') {
            let mut rest = &bytes[at + brace..];
            let value =
                serde_json::Deserializer::from_reader(&mut rest).into_iter::<Value>().next();
            let read = bytes.len() - (at + brace) - rest.len();
            at += brace;
            match value {
                Some(Ok(value)) if value["id"].is_string() && value["schedule"].is_object() => {
                    entries.push(value);
                    at += read;
                }
                _ => at += 1,
            }
            let Some(left) = budget.checked_sub(read) else { break };
            budget = left;
        }
        Self { jobs: jobs_of(entries), others: Map::new() }
    }

    /// Adds the jobs of `earlier` that this document lacks.
    pub fn keep_missing(&mut self, earlier: &Self) {
        let present: HashSet<_> = self.by_id().map(|(id, _)| id.to_owned()).collect();
        self.jobs.extend(
            earlier
                .by_id()
                .filter(|(id, _)| !present.contains(*id))
                .map(|(_, job)| Arc::clone(job)),
        );
    }

    /// The file as Hermes lays it out.
    pub fn render(&self, updated_at: &str) -> String {
        let mut text = String::from("{\n  \"jobs\": [");
        for (index, job) in self.jobs.iter().enumerate() {
            text.push_str(if index == 0 { "\n    " } else { ",\n    " });
            text.push_str(job.text());
        }
        text.push_str(if self.jobs.is_empty() { "],\n" } else { "\n  ],\n" });
        for (key, value) in &self.others {
            text.push_str(&format!("  {}: {value},\n", Value::from(key.as_str())));
        }
        text + &format!("  \"updated_at\": \"{updated_at}\"\n}}\n")
    }

    /// Removes an entry. A later one with the same id is no longer a duplicate.
    pub fn remove(&mut self, index: usize) -> Arc<Job> {
        let removed = self.jobs.remove(index);
        if let Some(twin) = self.jobs.iter_mut().find(|job| removed.id() == Some(job.field("id"))) {
            *twin = Arc::new(twin.with(|_| ()));
        }
        removed
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.jobs.iter().position(|job| job.id() == Some(id))
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Job>> {
        self.position(id).map(|at| &self.jobs[at])
    }

    /// The entries that have an id, with it.
    pub fn by_id(&self) -> impl Iterator<Item = (&str, &Arc<Job>)> {
        self.jobs.iter().filter_map(|job| Some((job.id()?, job)))
    }

    /// What is wrong with the entry at `index`, and where it is.
    pub fn problem_at(&self, index: usize) -> Option<String> {
        let job = &self.jobs[index];
        let problem = job.problem()?;
        Some(format!("entry {} of jobs.json ({}): {problem}", index + 1, job.label()))
    }
}

/// Parses JSON as Hermes parses its jobs, which also takes raw control characters in strings.
pub fn python_json(text: &str) -> Result<Value, String> {
    static STRING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s)"(?:[^"\\]|\\.)*""#).expect("valid"));
    let escape = |c: char| if c < ' ' { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    serde_json::from_str(text).or_else(|strict| {
        let escaped =
            STRING.replace_all(text, |it: &Captures| it[0].chars().map(escape).collect::<String>());
        // Escaping moves lines and columns, so the first error is the one that names the place.
        format::python_json::parse(&escaped).ok_or_else(|| strict.to_string())
    })
}

fn with_key_as_id((key, mut entry): (String, Value)) -> Value {
    if entry.is_object() && !truthy(&entry["id"]) {
        entry["id"] = key.into();
    }
    entry
}

fn jobs_of(entries: Vec<Value>) -> Vec<Arc<Job>> {
    let mut seen = HashSet::new();
    let job = |mut entry: Value| {
        // Hermes takes this older name for the id, and renames it.
        if !truthy(&entry["id"])
            && let Some(id) = entry.as_object_mut().and_then(|record| record.shift_remove("job_id"))
        {
            entry["id"] = id;
        }
        let job = Job::new(entry);
        let taken = job.id().is_some_and(|id| !seen.insert(id.to_owned()));
        Arc::new(if taken { job.into_duplicate() } else { job })
    };
    entries.into_iter().map(job).collect()
}
