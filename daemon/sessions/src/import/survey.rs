//! Checks a whole import before any of it is stored, and orders its sessions.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::ops::RangeInclusive;

use base::{Cancel, Error, Reason, Result, Task};

use super::lines::{self, Line};
use super::notes::Notes;
use super::rows::Rows;
use crate::later_columns::LaterColumns;
use crate::record::Value;
use crate::session::COMPRESSION;
use crate::tables::Tables;

const MAX_LINES_NAMED: usize = 100;

/// Greater message ids are renumbered, which leaves the store its room to grow.
const MAX_KEPT_ID: i64 = 1 << 40;

/// The least that can stand for a session while it is parked.
pub struct Stub {
    pub source: Value,
    pub model_config: Value,
}

/// A good line.
pub struct Entry {
    pub line: Line,
    pub id: String,
    pub stub: Stub,
    pub messages: usize,
    pub notes: Notes,
    pub losses: Notes,
    pub needed: LaterColumns,
    parent_id: Option<String>,
    compressed: bool,
    started_at: f64,
}

#[derive(Default)]
pub struct Survey {
    pub entries: Vec<Entry>,
    pub bad_lines: usize,
    pub warnings: Vec<String>,
    /// The span of the message ids, if every message has its own and they rise through each line.
    pub message_ids: Option<RangeInclusive<i64>>,
}

pub fn survey(file: &File, tables: &Tables, skip_bad_lines: bool, task: &Task) -> Result<Survey> {
    let (mut survey, mut first_lines) = (Survey::default(), HashMap::new());
    let (mut ids, mut ids_fit) = (Vec::new(), true);
    let size = file.metadata()?.len();
    lines::each(file, |line| {
        task.report("Checking", line.bytes.start, size);
        let (number, mut own_ids) = (line.number, Vec::new());
        let checked = check(file, tables, line, task.cancel(), &mut own_ids).and_then(|entry| {
            match first_lines.get(&entry.id) {
                Some(first) => {
                    Err(Error::invalid(format!("session '{}' is also on line {first}", entry.id)))
                }
                None => Ok(entry),
            }
        });
        match checked {
            Ok(entry) => {
                ids_fit &= own_ids.len() == entry.messages && own_ids.is_sorted();
                ids.append(&mut own_ids);
                first_lines.insert(entry.id.clone(), number);
                survey.entries.push(entry);
            }
            Err(error) if !matches!(error.reason, Reason::InvalidArgument | Reason::TooLarge) => {
                return Err(error);
            }
            Err(error) if skip_bad_lines => {
                survey.bad_lines += 1;
                if survey.bad_lines <= MAX_LINES_NAMED {
                    survey.warnings.push(format!("line {number} is skipped: {error}"));
                }
            }
            Err(error) => {
                let remedy = "Nothing was imported. Correct the line, or pass --skip-bad-lines to import the others.";
                return Err(error.context(format!("line {number}")).remedy(remedy));
            }
        }
        Ok(())
    })?;
    ids.sort_unstable();
    if let (true, Some(&min), Some(&max)) =
        (ids_fit && ids.is_sorted_by(|a, b| a < b), ids.first(), ids.last())
    {
        survey.message_ids = Some(min..=max).filter(|_| max <= MAX_KEPT_ID);
    }
    Ok(survey)
}

fn check(
    file: &File,
    tables: &Tables,
    line: Line,
    cancel: &Cancel,
    message_ids: &mut Vec<i64>,
) -> Result<Entry> {
    let mut rows = Rows::new(tables, line.number);
    let fields = lines::read(file, &line, &mut |fields| {
        if let Some(Value::Integer(id)) =
            rows.message(fields, "")?.and_then(|mut row| row.take(&tables.messages, "id"))
        {
            message_ids.push(id);
        }
        if cancel.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    })?;
    let mut head = rows.head(fields)?;
    let table = &tables.sessions;
    let [source, model_config] = ["source", "model_config"]
        .map(|column| head.row.take(table, column).unwrap_or(Value::Null));
    Ok(Entry {
        line,
        id: head.id,
        stub: Stub { source, model_config },
        messages: rows.kept,
        notes: rows.notes,
        losses: rows.losses,
        needed: rows.needed,
        parent_id: head.row.text(table, "parent_session_id").map(str::to_owned),
        compressed: head.row.text(table, "end_reason") == Some(COMPRESSION),
        started_at: match head.row.get(table, "started_at") {
            Some(Value::Real(time)) => *time,
            _ => 0.0,
        },
    })
}

/// Groups entries into conversations, oldest first, with every parent before its children. Where parents
/// form a loop, one of them comes before its own parent.
pub fn conversations(mut entries: Vec<Entry>) -> Vec<Vec<Entry>> {
    entries.sort_by(|a, b| a.started_at.total_cmp(&b.started_at));
    let by_id: HashMap<&str, usize> =
        entries.iter().enumerate().map(|(index, entry)| (entry.id.as_str(), index)).collect();
    let (mut roots, mut children) = (Vec::new(), vec![Vec::new(); entries.len()]);
    for (index, entry) in entries.iter().enumerate() {
        match entry.parent_id.as_deref().and_then(|id| by_id.get(id)) {
            Some(&parent) => children[parent].push(index),
            None => roots.push(index),
        }
    }
    let mut starts: VecDeque<usize> = roots.into_iter().chain(0..entries.len()).collect();
    let mut waiting: Vec<Option<Entry>> = entries.into_iter().map(Some).collect();
    let mut groups = Vec::new();
    while let Some(start) = starts.pop_front() {
        let (mut group, mut members) = (Vec::new(), VecDeque::from([start]));
        while let Some(index) = members.pop_front() {
            let Some(entry) = waiting[index].take() else { continue };
            if entry.compressed {
                members.extend(&children[index]);
            } else {
                children[index].iter().rev().for_each(|&child| starts.push_front(child));
            }
            group.push(entry);
        }
        groups.extend(Some(group).filter(|group| !group.is_empty()));
    }
    groups
}
