//! Times, sizes and counts for people.

use std::{env, fs, path::Path, sync::LazyLock};

use jiff::{Timestamp, tz::TimeZone};

/// `TimeZone::system` lists the whole zone database first, which takes a quarter of a short command.
static LOCAL_ZONE: LazyLock<TimeZone> = LazyLock::new(|| {
    let name = env::var_os("TZ").unwrap_or("/etc/localtime".into());
    let rules = fs::read(Path::new("/usr/share/zoneinfo").join(name)).unwrap_or_default();
    TimeZone::tzif("Local", &rules).unwrap_or_else(|_| TimeZone::system())
});

/// Unix seconds.
pub fn now() -> f64 {
    Timestamp::now().as_duration().as_secs_f64()
}

/// Unix seconds in the local zone, in `strftime` format; `?` if it is no date.
pub fn local_time(seconds: f64, format: &str) -> String {
    let time = Timestamp::from_second(seconds as i64).ok().filter(|_| seconds.is_finite());
    time.map_or("?".to_owned(), |time| {
        time.to_zoned_datetime(LOCAL_ZONE.clone()).strftime(format).to_string()
    })
}

/// `just now`, `5m ago` or `in 2h` within a week of now, and the date beyond that.
pub fn ago(seconds: f64) -> String {
    match now() - seconds {
        past if (-1.0..60.0).contains(&past) => "just now".to_owned(),
        past if (0.0..604_800.0).contains(&past) => format!("{} ago", duration(past)),
        past if (-604_800.0..0.0).contains(&past) => format!("in {}", duration(-past)),
        _ => local_time(seconds, "%Y-%m-%d"),
    }
}

/// In its largest whole unit, such as `45s` or `3h`.
pub fn duration(seconds: f64) -> String {
    let (size, unit) = [(86_400.0, 'd'), (3600.0, 'h'), (60.0, 'm')]
        .into_iter()
        .find(|(size, _)| seconds >= *size)
        .unwrap_or((1.0, 's'));
    format!("{}{unit}", (seconds.max(0.0) / size).floor())
}

/// Such as `264.0 KB`, in powers of 1,024 as Hermes shows them.
pub fn bytes(size: u64) -> String {
    let power = size.checked_ilog(1024).unwrap_or(0).min(4);
    match ["B", "KB", "MB", "GB", "TB"][power as usize] {
        "B" => format!("{size} B"),
        unit => format!("{:.1} {unit}", size as f64 / 1024_f64.powi(power as i32)),
    }
}

/// With thousands separators.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// Such as `1 session` or `1,200 sessions`.
pub fn counted(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(0);
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn dollars(amount: f64) -> String {
    if amount > 0.0 && amount < 0.005 { format!("${amount:.4}") } else { format!("${amount:.2}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_for_people() {
        assert_eq!([bytes(0), bytes(270_336), bytes(5 << 30)], ["0 B", "264.0 KB", "5.0 GB"]);
        assert_eq!(
            [ago(now() - 7300.0), ago(now() + 130.0), ago(1e250), ago(f64::NAN)],
            ["2h ago", "in 2m", "?", "?"]
        );
    }
}
