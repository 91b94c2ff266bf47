//! Reads cells without trusting their type: real stores hold text in time columns and broken UTF-8.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use rusqlite::types::ValueRef;

/// The times that Hermes trusts: 1970 to early 2103.
pub const TIMES: RangeInclusive<f64> = 0.0..=4.2e9;

/// The time to store for one that a client gave.
pub fn time_or_now(time: Option<f64>) -> f64 {
    time.filter(|time| TIMES.contains(time)).unwrap_or_else(base::clock::now)
}

/// Any cell as text; NULL is empty.
pub fn text(value: ValueRef<'_>) -> Cow<'_, str> {
    match value {
        ValueRef::Null => Cow::Borrowed(""),
        ValueRef::Integer(number) => number.to_string().into(),
        ValueRef::Real(number) => number.to_string().into(),
        // The strict check is much the quicker of the two.
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
        }
    }
}

/// A cell's finite number.
pub fn number(value: ValueRef<'_>) -> Option<f64> {
    match value {
        ValueRef::Integer(number) => Some(number as f64),
        ValueRef::Real(number) if number.is_finite() => Some(number),
        _ => None,
    }
}

/// A cell's time, if it is one that can be trusted.
pub fn time(value: ValueRef<'_>) -> Option<f64> {
    number(value).filter(|time| TIMES.contains(time))
}

/// Reads the cells of one row by column name, and notes those that make no sense.
pub struct Cells<F> {
    get: F,
    pub unreadable: Vec<&'static str>,
}

impl<'a, F: Fn(&'static str) -> ValueRef<'a>> Cells<F> {
    /// `get` gives NULL for a column that the store lacks.
    pub fn new(get: F) -> Self {
        Self { get, unreadable: Vec::new() }
    }

    pub fn is_null(&self, column: &'static str) -> bool {
        (self.get)(column) == ValueRef::Null
    }

    pub fn text(&mut self, column: &'static str) -> Cow<'a, str> {
        let value = (self.get)(column);
        let text = text(value);
        // Text is copied only to replace bytes that are not UTF-8.
        if matches!((value, &text), (ValueRef::Blob(_), _) | (ValueRef::Text(_), Cow::Owned(_))) {
            self.unreadable.push(column);
        }
        text
    }

    pub fn string(&mut self, column: &'static str) -> String {
        self.text(column).into_owned()
    }

    pub fn time(&mut self, column: &'static str) -> Option<f64> {
        self.read(column, time)
    }

    pub fn number(&mut self, column: &'static str) -> Option<f64> {
        self.read(column, number)
    }

    pub fn integer(&mut self, column: &'static str) -> Option<i64> {
        self.read(column, |value| value.as_i64().ok())
    }

    pub fn count(&mut self, column: &'static str) -> i64 {
        self.integer(column).unwrap_or(0)
    }

    pub fn flag(&mut self, column: &'static str) -> bool {
        self.count(column) != 0
    }

    fn read<T>(&mut self, column: &'static str, parse: fn(ValueRef<'_>) -> Option<T>) -> Option<T> {
        let value = (self.get)(column);
        let parsed = parse(value);
        if parsed.is_none() && value != ValueRef::Null {
            self.unreadable.push(column);
        }
        parsed
    }
}
