//! Points in time as Hermes's flags spell them.

use jiff::{
    Timestamp,
    civil::{Date, DateTime},
    tz::TimeZone,
};

use crate::output;

const DAY: f64 = 86_400.0;

/// A greater bare number is a date without its hyphens or a Unix time, not a count of days.
const MAX_DAYS: f64 = 40_000.0;

/// `5h`, `2d` or `1w` ago, a bare number of days ago, or an ISO date or time; as Unix seconds.
pub fn ago_or_at(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let seconds = match (number.parse::<f64>(), unit.trim().to_lowercase().as_str()) {
        (Ok(days), "") if days > MAX_DAYS => return Err("that is too many days; write a date as 2026-07-05".to_owned()),
        (Ok(2000.0..=2100.0), "") => return Err(format!("that could be a year or a number of days; write {number}-01-01 or {number}d")),
        (Ok(count), "s" | "sec" | "secs" | "second" | "seconds") => count,
        (Ok(count), "m" | "min" | "mins" | "minute" | "minutes") => count * 60.0,
        (Ok(count), "h" | "hr" | "hrs" | "hour" | "hours") => count * 3600.0,
        (Ok(count), "" | "d" | "day" | "days") => count * DAY,
        (Ok(count), "w" | "wk" | "wks" | "week" | "weeks") => count * 7.0 * DAY,
        (Ok(count), "mo" | "month" | "months") => count * 30.0 * DAY,
        (Ok(count), "y" | "yr" | "yrs" | "year" | "years") => count * 365.0 * DAY,
        _ => return iso(text).ok_or_else(|| "use 30m (minutes), 5h, 2d, 1w, 3mo, 1y, a number of days, or a date such as 2026-07-05 or \"2026-07-05 14:30\"".to_owned()),
    };
    Ok(output::now() - seconds)
}

/// As [`ago_or_at`], and also Unix seconds, `10m ago`, and a time of day such as `14:30`: the last one that has come.
pub fn moment(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let text = text.strip_suffix("ago").unwrap_or(text);
    let seconds = text.trim_start_matches('@').parse().ok().filter(|number| *number >= 1e9);
    let of_day = || {
        let is_time = text.contains(':') && !text.contains('-');
        let time = format!("{}{text}", if text.find(':') == Some(1) { "0" } else { "" });
        let (time, now) = (time.parse().ok().filter(|_| is_time)?, Timestamp::now());
        let today = TimeZone::system().to_datetime(now).date();
        let on = |date: Date| {
            Some(date.to_datetime(time).to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
        };
        on(today).filter(|it| *it <= now).or_else(|| on(today.yesterday().ok()?))
    };
    seconds
        .or_else(|| Some(of_day()?.as_duration().as_secs_f64()))
        .map_or_else(|| ago_or_at(text), Ok)
}

/// Unix seconds, or an ISO date or time.
pub fn at(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .or_else(|| iso(text.trim()))
        .ok_or_else(|| "use Unix seconds, or a time such as \"2026-07-05 14:30\"".to_owned())
}

/// A time without an offset is local.
fn iso(text: &str) -> Option<f64> {
    let local = || {
        text.parse::<DateTime>()?.to_zoned_datetime(TimeZone::system()).map(|time| time.timestamp())
    };
    Some(text.parse::<Timestamp>().or_else(|_| local()).ok()?.as_duration().as_secs_f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_its_time() {
        for (text, seconds) in [
            ("90", 90.0 * DAY),
            ("30m", 1800.0),
            ("1.5 Hours", 5400.0),
            ("2w", 14.0 * DAY),
            ("3 months", 90.0 * DAY),
        ] {
            assert!((output::now() - seconds - ago_or_at(text).unwrap()).abs() < 30.0, "{text}");
        }
        assert_eq!(ago_or_at("1970-01-02T01:00+01:00"), Ok(DAY));
        assert_eq!(
            ago_or_at("2026-07-05 14:30").unwrap() - ago_or_at("2026-07-05").unwrap(),
            14.5 * 3600.0
        );
        for text in ["", "-5", "2026", "20260705", "05/07/2026"] {
            assert!(ago_or_at(text).is_err(), "{text}");
        }
    }
}
