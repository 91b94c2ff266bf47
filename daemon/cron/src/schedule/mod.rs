//! When a job falls due.

mod expression;
#[cfg(test)]
mod tests;
pub mod text;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

pub use self::expression::Expression;
use crate::time;

/// How late a one-shot may be when it is created, and the least grace of any job.
pub const MIN_GRACE: SignedDuration = SignedDuration::from_secs(120);
const MAX_GRACE: SignedDuration = SignedDuration::from_hours(2);

#[derive(Clone, Debug, PartialEq)]
pub enum Schedule {
    Once(Timestamp),
    Interval(SignedDuration),
    /// With the job's own zone, if it has one.
    Cron(Box<Expression>, Option<TimeZone>),
}

impl Schedule {
    /// Reads the `schedule` field of a job record.
    pub fn from_record(record: &Value) -> Result<Self, String> {
        match record["kind"].as_str() {
            Some("once") => record["run_at"]
                .as_str()
                .and_then(time::stored)
                .map(Self::Once)
                .ok_or_else(|| "`schedule.run_at` is not an ISO time".into()),
            Some("interval") => match record["minutes"].as_f64() {
                // Hermes runs such a job at each of its ticks, which are a minute apart.
                Some(minutes) if minutes <= 0.0 => Ok(Self::Interval(SignedDuration::from_mins(1))),
                Some(minutes) => {
                    let micros = ((minutes * 60e6).round() as i64).max(1_000_000);
                    Ok(Self::Interval(SignedDuration::from_micros(micros)))
                }
                None => Err("`schedule.minutes` is not a number".into()),
            },
            Some("cron") => Expression::parse(record["expr"].as_str().unwrap_or_default())
                .map(|expression| Self::Cron(Box::new(expression), None))
                .map_err(|why| format!("`schedule.expr` is not a cron expression: {why}")),
            _ => Err("`schedule` is not an object whose `kind` is once, interval or cron".into()),
        }
    }

    /// Reads a job record's `schedule`, and its `timezone`.
    pub fn of_job(job: &Value) -> Result<Self, String> {
        let own = own_zone(job)?;
        Ok(match Self::from_record(&job["schedule"])? {
            Self::Cron(expression, _) => Self::Cron(expression, own),
            other => other,
        })
    }

    pub fn recurs(&self) -> bool {
        !matches!(self, Self::Once(_))
    }

    /// The first due time of a job that is created or resumed at `now`.
    pub fn first(&self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Once(at) => (now.duration_since(*at) <= MIN_GRACE).then_some(*at),
            _ => self.after(now, zone),
        }
    }

    /// The due time that follows `base`.
    ///
    /// Intervals are real time. Cron expressions match the wall clock: a time that the spring
    /// change skips comes that much later, and one that the autumn change repeats comes once.
    pub fn after(&self, base: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        match self {
            Self::Once(_) => None,
            Self::Interval(period) => base.checked_add(*period).ok(),
            Self::Cron(expression, own) => {
                let zone = own.as_ref().unwrap_or(zone);
                let wall = zone.to_ambiguous_timestamp(expression.next(zone.to_datetime(base))?);
                [wall.compatible(), wall.later()].into_iter().flatten().find(|at| *at > base)
            }
        }
    }

    /// `first` and the due times after it.
    pub fn from<'a>(
        &'a self,
        first: Option<Timestamp>,
        zone: &'a TimeZone,
    ) -> impl Iterator<Item = Timestamp> + 'a {
        std::iter::successors(first, |at| self.after(*at, zone))
    }

    /// How late the run that was due at `due` may start without counting as missed:
    /// half the period, within two minutes and two hours.
    pub fn grace(&self, due: Timestamp, zone: &TimeZone) -> SignedDuration {
        let period = self.after(due, zone).map(|next| next.duration_since(due));
        (period.unwrap_or_default() / 2).clamp(MIN_GRACE, MAX_GRACE)
    }
}

/// The zone that a job record names. Hermes knows nothing of the field, and keeps it.
pub fn own_zone(job: &Value) -> Result<Option<TimeZone>, String> {
    match &job["timezone"] {
        Value::Null => Ok(None),
        Value::String(name) if name.trim().is_empty() => Ok(None),
        Value::String(name) => TimeZone::get(name.trim()).map(Some).map_err(|_| {
            format!("`{name}` is not a known time zone. Use a name such as Asia/Tokyo")
        }),
        _ => Err("`timezone` is not a name such as Asia/Tokyo".into()),
    }
}
