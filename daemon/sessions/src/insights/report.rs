//! Adds sessions up into a report.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indicatif::HumanCount;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::tally::{SkillUse, Tally};
use super::usage::Usage;
use super::window::{Model, SessionUsage};
use crate::cron_session;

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
    pub profiles: BTreeMap<String, Usage>,
    /// By profile and job id. Here `sessions` counts runs.
    pub jobs: BTreeMap<(String, String), Usage>,
    /// By date, model and source.
    pub daily: BTreeMap<(Date, String, String), Usage>,
    pub tools: BTreeMap<String, i64>,
    pub skills: BTreeMap<String, SkillUse>,
    /// Starts by weekday from Monday, and by hour.
    pub weekdays: [i64; 7],
    pub hours: [i64; 24],
    pub dates: BTreeSet<Date>,
    pub records: BTreeMap<RecordKind, Record>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordKind {
    Duration,
    Messages,
    Tokens,
    ToolCalls,
}

#[derive(Debug)]
pub struct Record {
    pub profile: String,
    pub session_id: String,
    pub amount: f64,
    pub date: Date,
}

impl Report {
    /// Of sessions that tie for a record, the first one added keeps it.
    pub fn add(
        &mut self,
        profile: &str,
        session: &SessionUsage,
        names: &ModelNames,
        zone: &TimeZone,
    ) {
        let start = Timestamp::from_second(session.started as i64)
            .unwrap_or_default()
            .to_zoned_datetime(zone.clone());
        self.add_usage(session, names, start.date());
        self.add_start(session, &start);
        let Usage { messages, tool_calls, .. } = session.counters;
        let whole = Usage { sessions: 1, messages, ..session.total() };
        *self.profiles.entry(profile.into()).or_default() += whole;
        if let Some(job) = &session.job_id {
            let sessions = cron_session::job_of(&session.id).is_some().into();
            *self.jobs.entry((profile.into(), job.clone())).or_default() +=
                Usage { sessions, ..whole };
        }
        for (kind, amount) in [
            (RecordKind::Duration, session.duration.unwrap_or(0.0)),
            (RecordKind::Messages, messages as f64),
            (RecordKind::Tokens, session.total().total_tokens() as f64),
            (RecordKind::ToolCalls, tool_calls as f64),
        ] {
            if amount > self.records.get(&kind).map_or(0.0, |record| record.amount) {
                self.records.insert(
                    kind,
                    Record {
                        profile: profile.into(),
                        session_id: session.id.clone(),
                        amount,
                        date: start.date(),
                    },
                );
            }
        }
    }

    fn add_usage(&mut self, session: &SessionUsage, names: &ModelNames, date: Date) {
        let own_model = &names.0[&session.model];
        let Usage { sessions, messages, tool_calls, .. } = session.counters;
        let mut by_model: BTreeMap<&str, Usage> = BTreeMap::new();
        for (model, spent) in &session.spending {
            *by_model.entry(&names.0[model]).or_default() += *spent;
        }
        for (model, spent) in &by_model {
            *self.models.entry((*model).into()).or_default() += Usage { sessions: 1, ..*spent };
        }
        if tool_calls > 0 {
            self.models.entry(own_model.clone()).or_default().tool_calls += tool_calls;
        }
        *by_model.entry(own_model).or_default() +=
            Usage { sessions, messages, tool_calls, ..Usage::default() };
        for (model, usage) in by_model {
            self.total += usage;
            *self.sources.entry(session.source.clone()).or_default() += usage;
            *self.daily.entry((date, model.into(), session.source.clone())).or_default() += usage;
        }
    }

    pub fn add_messages(&mut self, tally: &Tally) {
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

    fn add_start(&mut self, session: &SessionUsage, start: &ZonedDateTime) {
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

impl RecordKind {
    /// Hermes's label for the record, and its wording of `amount`.
    pub fn describe(self, amount: f64) -> (&'static str, String) {
        match self {
            Self::Duration => ("Longest session", duration(amount)),
            Self::Messages => ("Most messages", format!("{amount} msgs")),
            Self::Tokens => ("Most tokens", format!("{} tokens", HumanCount(amount as u64))),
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

/// Gives each model that some sessions used the shortest name that tells it from the others.
pub struct ModelNames(HashMap<Model, String>);

impl ModelNames {
    pub fn of<'a>(sessions: impl Iterator<Item = &'a SessionUsage>) -> Self {
        let used =
            |it: &'a SessionUsage| it.spending.iter().map(|(model, _)| model).chain([&it.model]);
        let models: BTreeSet<&Model> = sessions.flat_map(used).collect();
        let mut alike: HashMap<&str, Vec<&Model>> = HashMap::new();
        for model in models {
            let short = model.0.rsplit('/').find(|part| !part.is_empty()).unwrap_or("unknown");
            alike.entry(short).or_default().push(model);
        }
        let mut names = HashMap::new();
        for (short, models) in alike {
            for &model @ (name, provider) in &models {
                let other_name = models.iter().any(|other| other.0 != *name);
                let other_provider = !provider.is_empty()
                    && models
                        .iter()
                        .any(|it| it.0 == *name && it.1 != *provider && !it.1.is_empty());
                let mut shown =
                    if other_name && !name.is_empty() { name } else { short }.to_owned();
                if other_provider {
                    shown += &format!(" ({provider})");
                }
                names.insert(model.clone(), shown);
            }
        }
        Self(names)
    }
}
