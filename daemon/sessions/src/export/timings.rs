//! The `timings` object that newer Hermes derives from a session's message times for its export.

use format::cell::Cells;
use format::python_json;
use rusqlite::types::ValueRef;
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use crate::tables::Table;

#[derive(Default)]
pub struct Timings {
    /// Each role, with how many messages have it.
    roles: Vec<(String, usize)>,
    /// Id, time and index into `roles` of each message whose time is readable.
    dated: Vec<(i64, f64, usize)>,
    tool_calls: usize,
}

#[derive(Serialize)]
pub struct Interval<'a> {
    from_message_id: i64,
    to_message_id: i64,
    from_role: &'a str,
    to_role: &'a str,
    gap_ms: u64,
}

impl Timings {
    pub fn add(&mut self, table: &Table, row: &[ValueRef<'_>]) {
        let mut cells =
            Cells::new(|name| table.index(name).map_or(ValueRef::Null, |index| row[index]));
        let role = cells.text("role");
        let index = self.roles.iter().position(|(known, _)| *known == role).unwrap_or_else(|| {
            self.roles.push((role.into_owned(), 0));
            self.roles.len() - 1
        });
        self.roles[index].1 += 1;
        self.dated.extend(cells.time("timestamp").map(|time| (cells.count("id"), time, index)));
        if !cells.is_null("tool_calls") {
            self.tool_calls += python_json::parse::<Vec<IgnoredAny>>(&cells.text("tool_calls"))
                .map_or(0, |calls| calls.len());
        }
    }

    pub fn intervals(&self) -> impl Iterator<Item = Interval<'_>> {
        std::iter::zip(&self.dated, self.dated.iter().skip(1)).map(|(from, to)| Interval {
            from_message_id: from.0,
            to_message_id: to.0,
            from_role: &self.roles[from.2].0,
            to_role: &self.roles[to.2].0,
            gap_ms: milliseconds(to.1 - from.1),
        })
    }

    /// Everything but the intervals.
    pub fn summary(&self) -> Value {
        let [first, last] =
            [self.dated.first(), self.dated.last()].map(|message| message.map(|message| message.1));
        let total: usize = self.roles.iter().map(|(_, count)| count).sum();
        let roles: Map<String, Value> =
            self.roles.iter().map(|(role, count)| (role.clone(), (*count).into())).collect();
        json!({
            "source": "message_timestamps",
            "available": first.is_some(),
            "complete": false,
            "unavailable_reason": first.is_none().then_some("no_timestamped_messages"),
            "message_timestamps": {"available": self.dated.len(), "missing": total - self.dated.len()},
            "first_message_at": first.and_then(iso),
            "last_message_at": last.and_then(iso),
            "wall_clock_ms": first.zip(last).map(|(first, last)| milliseconds(last - first)),
            "largest_gap_ms": self.intervals().map(|interval| interval.gap_ms).max(),
            "role_counts": roles,
            "tool_result_count": roles.get("tool").unwrap_or(&0.into()),
            "tool_calls_emitted": self.tool_calls,
        })
    }
}

/// Never negative: the cast saturates.
fn milliseconds(seconds: f64) -> u64 {
    (seconds * 1000.0).round_ties_even() as u64
}

/// As Python's `isoformat`.
fn iso(seconds: f64) -> Option<String> {
    let microseconds =
        seconds.trunc() as i64 * 1_000_000 + (seconds.fract() * 1e6).round_ties_even() as i64;
    let format = if microseconds % 1_000_000 == 0 { "%FT%T+00:00" } else { "%FT%T.%6f+00:00" };
    Some(jiff::Timestamp::from_microsecond(microseconds).ok()?.strftime(format).to_string())
}
