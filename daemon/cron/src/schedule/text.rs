//! Schedules as people type them: every form that some Hermes release accepts.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Expression;
use crate::time::{self, Written};

const MAX_LENGTH: usize = 1000;
const MAX_MINUTES: i64 = 100 * 366 * 24 * 60;

const FORMS: &str = "use `every 30m`, `in 2h`, `weekdays at 9am`, a cron expression such as \
                     `0 9 * * 1-5`, or a time such as `2030-02-03T14:00`";

/// What a duration on its own means. Hermes changed its mind after 0.19.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BareDuration {
    Once,
    Recurring,
}

pub fn is_bare_duration(text: &str) -> bool {
    minutes(&text.to_lowercase()).is_some()
}

/// Turns `text` into the `schedule` field of a job record.
pub fn parse(
    text: &str,
    bare: BareDuration,
    now: Timestamp,
    zone: &TimeZone,
) -> Result<Value, String> {
    let text = text.trim();
    if text.len() > MAX_LENGTH {
        return Err(format!("a schedule is at most {MAX_LENGTH} bytes long"));
    }
    record(text, bare, now, zone).map_err(|why| format!("`{text}` is not a schedule: {why}"))
}

fn record(
    text: &str,
    bare: BareDuration,
    now: Timestamp,
    zone: &TimeZone,
) -> Result<Value, String> {
    let lower = text.to_lowercase();
    let after_every = lower.strip_prefix("every ");
    let cron = |expr: &str| json!({"kind": "cron", "expr": expr, "display": text});
    let interval = |duration: &str| match bounded_minutes(duration)? {
        0 => Err("an interval is at least one minute".to_owned()),
        n => Ok(json!({"kind": "interval", "minutes": n, "display": format!("every {n}m")})),
    };
    let delay = |duration: &str| {
        let at =
            now.checked_add(SignedDuration::from_mins(bounded_minutes(&duration.to_lowercase())?));
        let at = time::iso(at.map_err(|error| error.to_string())?, zone);
        Ok(json!({"kind": "once", "run_at": at, "display": format!("once in {}", duration.trim())}))
    };

    if let Some(expression) = days_and_time(after_every.unwrap_or(&lower)) {
        Ok(cron(&expression))
    } else if let Some(duration) = after_every {
        interval(duration)
    } else if let Some(("in" | "In" | "IN" | "iN", duration)) = text.split_once(' ') {
        delay(duration)
    } else if text.starts_with('@') || text.split_whitespace().count() >= 5 {
        Expression::parse(text).map(|_| cron(text)).map_err(|why| format!("{why}; {FORMS}"))
    } else if minutes(&lower).is_some() {
        if bare == BareDuration::Once { delay(text) } else { interval(&lower) }
    } else if text.bytes().take_while(u8::is_ascii_digit).count() >= 4 {
        let written = Written::parse(text)?;
        let at = written.instant(zone).ok_or("the time is out of range")?;
        Ok(json!({
            "kind": "once",
            "run_at": time::iso(at, &written.offset.map_or_else(|| zone.clone(), TimeZone::fixed)),
            "display": written.wall.strftime("once at %Y-%m-%d %H:%M").to_string(),
        }))
    } else {
        Err(FORMS.into())
    }
}

/// `30m`, `2 hours`, `day`.
fn minutes(text: &str) -> Option<i64> {
    let text = text.trim();
    let (count, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit = match unit.trim_start() {
        "m" | "min" | "mins" | "minute" | "minutes" => 1,
        "h" | "hr" | "hrs" | "hour" | "hours" => 60,
        "d" | "day" | "days" => 24 * 60,
        _ => return None,
    };
    Some(if count.is_empty() {
        unit
    } else {
        count.parse().unwrap_or(i64::MAX).saturating_mul(unit)
    })
}

fn bounded_minutes(text: &str) -> Result<i64, String> {
    match minutes(text) {
        Some(minutes) if minutes <= MAX_MINUTES => Ok(minutes),
        Some(_) => Err("a duration is at most 100 years".into()),
        None => Err(format!("durations are whole minutes, hours or days; {FORMS}")),
    }
}

/// `monday and friday 9am` or `weekdays at noon`, as a cron expression.
fn days_and_time(text: &str) -> Option<String> {
    let text = text.replace(',', " ");
    let mut words = text.split_whitespace().peekable();
    let group = match *words.peek()? {
        "day" | "daily" | "everyday" => Some("*"),
        "weekday" | "weekdays" => Some("1-5"),
        "weekend" | "weekends" => Some("0,6"),
        _ => None,
    };
    let mut days = Vec::from_iter(group);
    if group.is_some() {
        words.next();
    } else {
        while let Some(word) = words.next_if(|word| *word == "and" || weekday(word).is_some()) {
            days.extend(weekday(word).filter(|day| !days.contains(day)));
        }
    }
    words.next_if_eq(&"at");
    let (hour, minute) = time_of_day(&words.collect::<String>())?;
    (!days.is_empty()).then(|| format!("{minute} {hour} * * {}", days.join(",")))
}

fn weekday(word: &str) -> Option<&'static str> {
    Some(match word {
        "sunday" | "sun" => "0",
        "monday" | "mon" => "1",
        "tuesday" | "tue" | "tues" => "2",
        "wednesday" | "wed" | "weds" => "3",
        "thursday" | "thu" | "thur" | "thurs" => "4",
        "friday" | "fri" => "5",
        "saturday" | "sat" => "6",
        _ => return None,
    })
}

fn time_of_day(text: &str) -> Option<(u8, u8)> {
    let (clock, half) = match (text, text.strip_suffix("am"), text.strip_suffix("pm")) {
        ("noon" | "midday", ..) => return Some((12, 0)),
        ("midnight", ..) => return Some((0, 0)),
        (_, Some(clock), _) => (clock, Some(0)),
        (_, _, Some(clock)) => (clock, Some(12)),
        _ => (text, None),
    };
    let (hour, minute) = clock.split_once(':').unwrap_or((clock, "00"));
    if hour.len() > 2 || minute.len() != 2 || clock.contains('+') {
        return None;
    }
    let (hour, minute): (u8, u8) = (hour.parse().ok()?, minute.parse().ok()?);
    let hour = match half {
        Some(half) => (1..=12).contains(&hour).then_some(hour % 12 + half)?,
        None => hour,
    };
    (hour < 24 && minute < 60).then_some((hour, minute))
}
