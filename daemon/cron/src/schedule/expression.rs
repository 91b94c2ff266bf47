//! Cron expressions, meaning what they mean to croniter 6.0, which Hermes uses.
//!
//! No cron crate agrees with croniter: it puts seconds last, wraps `22-2`, and reads `5-5` as the
//! whole field. A job has to keep its times when the daemon takes over, so the oddities are kept.

use jiff::civil::{Date, DateTime, Time};

/// croniter gives up after this many years without a match.
const HORIZON_YEARS: i16 = 50;

struct Field {
    name: &'static str,
    min: u32,
    max: u32,
    /// Names of the values from `min` upwards.
    names: &'static [&'static str],
}

impl Field {
    fn outside(&self, text: &str) -> String {
        format!("{text} is outside {}-{}", self.min, self.max)
    }
}

const MINUTE: usize = 0;
const HOUR: usize = 1;
const DAY: usize = 2;
const MONTH: usize = 3;
const WEEKDAY: usize = 4;
const SECOND: usize = 5;
const YEAR: usize = 6;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];

const FIELDS: [Field; 7] = [
    Field { name: "minute", min: 0, max: 59, names: &[] },
    Field { name: "hour", min: 0, max: 23, names: &[] },
    Field { name: "day of month", min: 1, max: 31, names: &[] },
    Field { name: "month", min: 1, max: 12, names: &MONTHS },
    Field { name: "day of week", min: 0, max: 6, names: &WEEKDAYS },
    Field { name: "second", min: 0, max: 59, names: &[] },
    Field { name: "year", min: 1970, max: 2099, names: &[] },
];

/// Stands for `L` where an occurrence within the month is expected.
const LAST: u32 = 0;

#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    /// The values of each field, sorted.
    values: [Vec<u32>; 7],
    any_year: bool,
    /// `L` in the day of month.
    last_day: bool,
    /// `5#2` and `L5` in the day of week, as (weekday, occurrence).
    nth_weekdays: Vec<(u32, u32)>,
    /// Both day fields are restricted, so matching either is enough.
    either_day: bool,
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let columns: Vec<&str> = unabbreviated(&lower).split_whitespace().collect();
        if !(5..=7).contains(&columns.len()) {
            return Err(format!("it has {} fields, not 5, 6 or 7", columns.len()));
        }
        let mut expression = Self {
            values: Default::default(),
            any_year: columns.len() < 7,
            last_day: false,
            nth_weekdays: Vec::new(),
            either_day: true,
        };
        expression.values[SECOND] = if columns.len() == 5 { vec![0] } else { Vec::new() };
        for (index, column) in columns.iter().enumerate() {
            let column =
                if *column == "?" && matches!(index, DAY | WEEKDAY) { "*" } else { column };
            for item in column.split(',') {
                expression
                    .add(index, item, columns.len())
                    .map_err(|why| format!("{why} in the {}", FIELDS[index].name))?;
            }
            expression.values[index].sort_unstable();
            expression.values[index].dedup();
        }
        for (index, other) in [(DAY, WEEKDAY), (WEEKDAY, DAY)] {
            let field = &FIELDS[index];
            let listed =
                expression.values[index].len() + usize::from(index == DAY && expression.last_day);
            // Listing every value counts as `*` only beside another star.
            let whole = listed as u32 == field.max - field.min + 1 && columns[other].contains('*');
            if whole || columns[index].split(',').any(|item| matches!(item, "*" | "?")) {
                expression.values[index] = (field.min..=field.max).collect();
                expression.either_day = false;
            }
        }
        let plain = |day: &u32| !expression.nth_weekdays.iter().any(|(nth, _)| nth == day);
        let weekdays = &expression.values[WEEKDAY];
        if !expression.nth_weekdays.is_empty() && weekdays.len() < 7 && weekdays.iter().any(plain) {
            return Err("plain days of the week cannot be mixed with `L` or `#`".into());
        }
        Ok(expression)
    }

    fn add(&mut self, index: usize, item: &str, columns: usize) -> Result<(), String> {
        if index == DAY && item == "l" {
            self.last_day = true;
            return Ok(());
        }
        let (item, nth) = match (item.split_once('#'), item.strip_prefix('l')) {
            (Some((days, nth)), _) if index == WEEKDAY => match number(nth) {
                Some(nth @ 1..=5) => (days, Some(nth)),
                _ => return Err(format!("`#{nth}` is not #1 to #5")),
            },
            (None, Some(day)) if index == WEEKDAY && number(day).is_some() => (day, Some(LAST)),
            _ => (item, None),
        };
        let values = expand(index, item, columns)?;
        // Checked only now, since a range may end below the field: `20-0` stops at the month's end.
        if values.iter().any(|value| *value < FIELDS[index].min) {
            return Err(FIELDS[index].outside(item));
        }
        if let Some(nth) = nth {
            self.nth_weekdays.extend(values.iter().map(|day| (*day, nth)));
        }
        self.values[index].extend(values);
        Ok(())
    }

    /// The first matching wall-clock time after `after`.
    pub fn next(&self, after: DateTime) -> Option<DateTime> {
        let start = after.with().subsec_nanosecond(0).build().ok()?;
        let start = start.checked_add(jiff::SignedDuration::from_secs(1)).ok()?;
        let mut date = start.date();
        while date.year() - start.year() <= HORIZON_YEARS {
            if !self.matches_month(date) {
                date = date.last_of_month();
            } else if self.matches_day(date) {
                let from = if date == start.date() { start.time() } else { Time::midnight() };
                if let Some(time) = self.first_time_from(from) {
                    return Some(date.to_datetime(time));
                }
            }
            date = date.tomorrow().ok()?;
        }
        None
    }

    pub fn matches(&self, wall: DateTime) -> bool {
        self.matches_month(wall.date())
            && self.matches_day(wall.date())
            && self.first_time_from(wall.time()) == Some(wall.time())
    }

    fn has(&self, index: usize, value: i16) -> bool {
        self.values[index].binary_search(&(value as u32)).is_ok()
    }

    fn matches_month(&self, date: Date) -> bool {
        (self.any_year || self.has(YEAR, date.year())) && self.has(MONTH, date.month().into())
    }

    fn matches_day(&self, date: Date) -> bool {
        let (day, days) = (date.day() as u32, date.days_in_month() as u32);
        let weekday = date.weekday().to_sunday_zero_offset();
        let by_month = self.has(DAY, day as i16) || (self.last_day && day == days);
        if !self.nth_weekdays.is_empty() {
            let is_nth = |&(wanted, nth): &(u32, u32)| {
                wanted == weekday as u32
                    && if nth == LAST { day + 7 > days } else { day.div_ceil(7) == nth }
            };
            return self.nth_weekdays.iter().any(is_nth) && (self.either_day || by_month);
        }
        let by_week = self.has(WEEKDAY, weekday.into());
        if self.either_day { by_month || by_week } else { by_month && by_week }
    }

    fn first_time_from(&self, from: Time) -> Option<Time> {
        let from = (from.hour() as u32, from.minute() as u32, from.second() as u32);
        for &hour in self.values[HOUR].iter().filter(|hour| **hour >= from.0) {
            for &minute in self.values[MINUTE].iter().filter(|m| (hour, **m) >= (from.0, from.1)) {
                if let Some(&second) =
                    self.values[SECOND].iter().find(|s| (hour, minute, **s) >= from)
                {
                    return Time::new(hour as i8, minute as i8, second as i8, 0).ok();
                }
            }
        }
        None
    }
}

fn unabbreviated(text: &str) -> &str {
    match text {
        "@hourly" => "0 * * * *",
        "@daily" | "@midnight" => "0 0 * * *",
        "@weekly" => "0 0 * * 0",
        "@monthly" => "0 0 1 * *",
        "@yearly" | "@annually" => "0 0 1 1 *",
        _ => text,
    }
}

/// Digits only; a number too large to hold stays too large for every field.
fn number(text: &str) -> Option<u32> {
    let digits = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    digits.then(|| text.parse().unwrap_or(u32::MAX).min(1_000_000))
}

fn value(index: usize, text: &str, columns: usize) -> Result<u32, String> {
    let field = &FIELDS[index];
    let named = field.names.iter().position(|name| *name == text).map(|at| field.min + at as u32);
    let value = match (index, number(text).or(named), columns) {
        (WEEKDAY, Some(7), 5) => 0,
        (DAY, Some(0), 6) => 1,
        (_, Some(value), _) => value,
        (_, None, _) => return Err(format!("`{text}` is not a value")),
    };
    if value > field.max { Err(field.outside(text)) } else { Ok(value) }
}

/// The values of one comma-separated item.
fn expand(index: usize, item: &str, columns: usize) -> Result<Vec<u32>, String> {
    let Field { min, max, .. } = FIELDS[index];
    let (range, step) = match item.split_once('/') {
        Some((range, step)) => match number(step) {
            Some(step @ 1..) => (range, Some(step)),
            _ => return Err(format!("`/{step}` is not a step")),
        },
        None => (item, None),
    };
    let (low, high) = match range.split_once('-') {
        Some((low, "l")) if index == DAY => (value(index, low, columns)?, max),
        Some((low, high)) => (value(index, low, columns)?, value(index, high, columns)?),
        None if range == "*" => (min, max),
        None if step.is_some() => (value(index, range, columns)?, max),
        None => return Ok(vec![value(index, range, columns)?]),
    };
    let step = step.unwrap_or(1);
    let every = |from: u32, to: u32| (from..=to).step_by(step as usize);
    if low == high {
        return Ok(every(min, max).collect());
    }
    if low < high {
        return Ok(every(low, high).collect());
    }
    let last = every(low, max).last().unwrap_or(low);
    let skip = if last + step > max + 1 { step - (max - last) } else { 0 };
    Ok(every(low, max).chain(every(min + skip, high)).collect())
}
