//! Times as Hermes writes them: Python's ISO 8601, in the profile's zone.

use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};

/// A date and time as written, with its UTC offset if it had one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Written {
    pub wall: civil::DateTime,
    pub offset: Option<Offset>,
}

impl Written {
    pub fn parse(text: &str) -> Result<Self, String> {
        let pieces = Pieces::parse(text.trim()).map_err(|error| error.to_string())?;
        let wall = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        if wall.year() < 1 {
            return Err("the year is before 1".into());
        }
        Ok(Self { wall, offset: pieces.to_numeric_offset() })
    }

    /// The instant meant; `zone` applies only if no offset was written.
    pub fn instant(self, zone: &TimeZone) -> Option<Timestamp> {
        match self.offset {
            Some(offset) => offset.to_timestamp(self.wall).ok(),
            None => zone.to_timestamp(self.wall).ok(),
        }
    }
}

/// Reads a stored time. To Hermes, one without an offset is in the host's zone.
pub fn stored(text: &str) -> Option<Timestamp> {
    let written = Written::parse(text).ok()?;
    written.instant(&written.offset.map_or_else(TimeZone::system, TimeZone::fixed))
}

/// Writes a time as Python's `isoformat()` does.
pub fn iso(at: Timestamp, zone: &TimeZone) -> String {
    let format = match at.subsec_microsecond() {
        0 => "%Y-%m-%dT%H:%M:%S%:z",
        _ => "%Y-%m-%dT%H:%M:%S%.6f%:z",
    };
    at.to_zoned_datetime(zone.clone()).strftime(format).to_string()
}

/// A time for a message.
pub fn readable(at: Timestamp, zone: &TimeZone) -> String {
    at.to_zoned_datetime(zone.clone()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
}

/// The present, in whole microseconds so that it survives being written and read.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}

/// `at` plus some seconds, stopping at the ends of time.
pub fn plus(at: Timestamp, seconds: i64) -> Timestamp {
    at.saturating_add(SignedDuration::from_secs(seconds)).unwrap_or(at)
}

pub fn unix(at: Timestamp) -> f64 {
    at.as_microsecond() as f64 / 1e6
}

pub fn from_unix(seconds: f64) -> Option<Timestamp> {
    Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok().filter(|_| seconds.is_finite())
}

pub fn zone_name(zone: &TimeZone) -> String {
    match zone.iana_name() {
        Some(name) => name.to_owned(),
        None => now().to_zoned_datetime(zone.clone()).strftime("%:z").to_string(),
    }
}
