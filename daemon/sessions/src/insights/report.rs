//! Adds sessions up into a report.

use std::collections::{BTreeMap, BTreeSet};

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::tally::{SkillUse, Tally};
use super::usage::Usage;
use super::window::Session;

#[derive(Debug, Default)]
pub struct Report {
    pub total: Usage,
    pub user_messages: i64,
    pub assistant_messages: i64,
    pub tool_messages: i64,
    /// Sessions that have ended, and their durations together.
    pub ended: i64,
    pub seconds: f64,
    /// The first and the last start.
    pub range: Option<(f64, f64)>,
    pub models: BTreeMap<String, Usage>,
    pub sources: BTreeMap<String, Usage>,
    /// By date, model and source.
    pub daily: BTreeMap<(Date, String, String), Usage>,
    pub tools: BTreeMap<String, i64>,
    pub skills: BTreeMap<String, SkillUse>,
    /// Starts by weekday from Monday, and by hour.
    pub weekdays: [i64; 7],
    pub hours: [i64; 24],
    pub dates: BTreeSet<Date>,
    pub records: BTreeMap<Feat, Record>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feat {
    Duration,
    Messages,
    Tokens,
    ToolCalls,
}

#[derive(Debug)]
pub struct Record {
    pub session_id: String,
    pub amount: f64,
    pub date: Date,
}

impl Report {
    /// Of sessions that tie for a record, the first one added keeps it.
    pub fn add(&mut self, session: &Session, tally: &Tally, zone: &TimeZone) {
        let start = Timestamp::from_second(session.started as i64)
            .unwrap_or_default()
            .to_zoned_datetime(zone.clone());
        self.add_usage(session, start.date());
        self.add_messages(tally);
        self.add_start(session, &start);
        let Usage { messages, input_tokens, output_tokens, tool_calls, .. } = session.counters;
        for (feat, amount) in [
            (Feat::Duration, session.duration.unwrap_or(0.0)),
            (Feat::Messages, messages as f64),
            (Feat::Tokens, (input_tokens + output_tokens) as f64),
            (Feat::ToolCalls, tool_calls as f64),
        ] {
            if amount > self.records.get(&feat).map_or(0.0, |record| record.amount) {
                self.records.insert(
                    feat,
                    Record { session_id: session.id.clone(), amount, date: start.date() },
                );
            }
        }
    }

    fn add_usage(&mut self, session: &Session, date: Date) {
        let Usage { sessions, messages, tool_calls, .. } = session.counters;
        let mut by_model: BTreeMap<&str, Usage> = BTreeMap::new();
        for (model, spent) in session.spending() {
            *by_model.entry(model).or_default() += spent;
        }
        for (model, spent) in &by_model {
            *self.models.entry((*model).into()).or_default() += Usage { sessions: 1, ..*spent };
        }
        if tool_calls > 0 {
            self.models.entry(session.model.clone()).or_default().tool_calls += tool_calls;
        }
        *by_model.entry(&session.model).or_default() +=
            Usage { sessions, messages, tool_calls, ..Usage::default() };
        for (model, usage) in by_model {
            self.total += usage;
            *self.sources.entry(session.source.clone()).or_default() += usage;
            *self.daily.entry((date, model.into(), session.source.clone())).or_default() += usage;
        }
    }

    fn add_messages(&mut self, tally: &Tally) {
        self.user_messages += tally.user_messages;
        self.assistant_messages += tally.assistant_messages;
        self.tool_messages += tally.tool_messages;
        for (tool, count) in &tally.tools {
            *self.tools.entry(tool.clone()).or_default() += count;
        }
        for (skill, used) in &tally.skills {
            self.skills.entry(skill.clone()).or_default().add(*used);
        }
    }

    fn add_start(&mut self, session: &Session, start: &ZonedDateTime) {
        self.weekdays[start.weekday().to_monday_zero_offset() as usize] += 1;
        self.hours[start.hour() as usize] += 1;
        self.dates.insert(start.date());
        let (first, last) = self.range.unwrap_or((session.started, session.started));
        self.range = Some((first.min(session.started), last.max(session.started)));
        if let Some(duration) = session.duration {
            self.ended += 1;
            self.seconds += duration;
        }
    }

    /// The longest run of consecutive dates with a session.
    pub fn longest_streak(&self) -> usize {
        let dates: Vec<_> = self.dates.iter().collect();
        dates
            .chunk_by(|day, next| day.tomorrow().ok() == Some(**next))
            .map(<[_]>::len)
            .max()
            .unwrap_or(0)
    }
}

impl Feat {
    /// Hermes's label for the record, and its wording of `amount`.
    pub fn describe(self, amount: f64) -> (&'static str, String) {
        match self {
            Self::Duration => ("Longest session", duration(amount)),
            Self::Messages => ("Most messages", format!("{amount} msgs")),
            Self::Tokens => ("Most tokens", format!("{} tokens", thousands(amount as i64))),
            Self::ToolCalls => ("Most tool calls", format!("{amount} calls")),
        }
    }
}

fn duration(seconds: f64) -> String {
    let minutes = (seconds / 60.0) as i64;
    match minutes {
        0 => format!("{seconds:.0}s"),
        1..60 => format!("{:.0}m", seconds / 60.0),
        60..1440 if minutes % 60 == 0 => format!("{}h", minutes / 60),
        60..1440 => format!("{}h {}m", minutes / 60, minutes % 60),
        _ => format!("{:.1}d", seconds / 86400.0),
    }
}

fn thousands(number: i64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", thousands(number / 1000), number % 1000)
    }
}
