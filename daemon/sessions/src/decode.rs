//! Reads the JSON of an exported row back into column values.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use base::{Error, Result, clock};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use format::python_json::{self, CONSTANTS};
use format::{cell, content};
use serde_json::value::RawValue;

use crate::encode::{STORED, Stored};
use crate::record::{Record, Value};
use crate::tables::{ColumnKind, Table};

/// An object whose values are not parsed yet, so that nested JSON keeps its exact spelling.
pub type Fields = BTreeMap<String, Box<RawValue>>;

/// [`Fields`] cannot hold Python's [`CONSTANTS`], so these numbers, which nobody writes, take their places.
pub const STAND_INS: [&str; 2] = ["0E+074920573816044921", "0E+074920573816044922"];

/// Text columns that hold JSON, and so take an object or an array too.
#[rustfmt::skip]
const HOLD_JSON: [&str; 9] = [
    "model_config", "origin_json", "tool_names", "reasoning_details", "codex_reasoning_items",
    "codex_message_items", "absorbed_message_uids", "tool_call_uids", "api_content",
];

pub struct Decoded {
    pub record: Record,
    /// Fields that hold a value, and that the table has no column for.
    pub unknown: BTreeSet<String>,
    /// Time columns whose value made no sense, and which now hold the current time.
    pub bad_times: Vec<String>,
}

pub fn decode(table: &Table, mut fields: Fields) -> Result<Decoded> {
    let stored: BTreeMap<String, Stored> = match fields.remove(STORED) {
        Some(json) => {
            serde_json::from_str(json.get()).map_err(|_| wrong(STORED, "as hermesctl writes it"))?
        }
        None => BTreeMap::new(),
    };
    let mut decoded =
        Decoded { record: Record::new(table), unknown: BTreeSet::new(), bad_times: Vec::new() };
    for (name, json) in fields {
        let restored = with_constants(json.get());
        let json = &*restored;
        let Some(index) = table.index(&name) else {
            if !["null", "0", "0.0", "false", "\"\"", "[]", "{}"].contains(&json) {
                decoded.unknown.insert(name);
            }
            continue;
        };
        let column = &table.columns[index];
        *decoded.record.slot(index) = match column.kind {
            ColumnKind::Derived => None,
            // SQLite stores NaN as NULL.
            _ if json == "null" || json == "NaN" => (!column.not_null).then_some(Value::Null),
            ColumnKind::Time => Some(Value::Real(time(json).unwrap_or_else(|| {
                decoded.bad_times.push(name);
                clock::now()
            }))),
            ColumnKind::Number | ColumnKind::IfTrue => {
                Some(number(json).ok_or_else(|| wrong(&name, "a number"))?)
            }
            kind => Some(Value::text(text(&name, kind, json)?)),
        };
    }
    for (name, stored) in stored {
        let Some(index) = table.index(&name) else {
            decoded.unknown.insert(name);
            continue;
        };
        let bytes = |base64: String| {
            BASE64_STANDARD.decode(base64).map_err(|_| wrong(STORED, "valid base64"))
        };
        *decoded.record.slot(index) = Some(match stored {
            Stored::Integer(number) => Value::Integer(number),
            Stored::Real(number) => Value::Real(
                number
                    .parse()
                    .ok()
                    .filter(|n: &f64| !n.is_nan())
                    .ok_or_else(|| wrong(STORED, "a number"))?,
            ),
            Stored::Text(text) => Value::text(text),
            Stored::BlobBase64(base64) => Value::Blob(bytes(base64)?),
            Stored::TextBase64(base64) => Value::BrokenText(bytes(base64)?),
        });
    }
    Ok(decoded)
}

fn with_constants(json: &str) -> Cow<'_, str> {
    let mut json = Cow::Borrowed(json);
    for (stand_in, constant) in std::iter::zip(STAND_INS, CONSTANTS) {
        if json.contains(stand_in) {
            json = json.replace(stand_in, constant).into();
        }
    }
    json
}

fn wrong(name: &str, expected: &str) -> Error {
    Error::invalid(format!("`{name}` must be {expected}"))
}

fn text(name: &str, kind: ColumnKind, json: &str) -> Result<String> {
    let is_content = kind == ColumnKind::Content;
    match json.as_bytes().first() {
        Some(b'"') => {
            // Half a surrogate pair becomes U+FFFD, as it does when Hermes stores it.
            let text = python_json::parse(json).ok_or_else(|| wrong(name, "text"))?;
            Ok(if is_content { content::store_text(text) } else { text })
        }
        Some(b'[' | b'{') if is_content => Ok(content::store_json(json)),
        Some(b'[' | b'{') if kind != ColumnKind::Text || HOLD_JSON.contains(&name) => {
            Ok(python_json::ascii(json).into_owned())
        }
        Some(b'[' | b'{' | b't' | b'f') => Err(wrong(name, "text")),
        // Chat and user ids are often written as numbers.
        _ => Ok(json.to_owned()),
    }
}

fn number(json: &str) -> Option<Value> {
    let quoted: Option<String> = serde_json::from_str(json).ok();
    match quoted.as_deref().unwrap_or(json).trim() {
        "true" => Some(Value::Integer(1)),
        "false" => Some(Value::Integer(0)),
        text => text.parse().map(Value::Integer).ok().or_else(|| {
            text.parse()
                .ok()
                .filter(|n: &f64| n.is_finite() || json.ends_with("Infinity"))
                .map(Value::Real)
        }),
    }
}

/// Unix seconds, milliseconds from 2001 on, or an ISO 8601 time; one without an offset is local.
fn time(json: &str) -> Option<f64> {
    let quoted: Option<String> = serde_json::from_str(json).ok();
    let text = quoted.as_deref().unwrap_or(json).trim();
    let in_seconds = |number: f64| if number >= 1e12 { number / 1000.0 } else { number };
    let seconds = text.parse().ok().map(in_seconds).or_else(|| {
        let local = || {
            text.parse::<jiff::civil::DateTime>()?
                .to_zoned_datetime(jiff::tz::TimeZone::system())
                .map(|time| time.timestamp())
        };
        Some(text.parse::<jiff::Timestamp>().or_else(|_| local()).ok()?.as_duration().as_secs_f64())
    });
    seconds.filter(|seconds| cell::TIMES.contains(seconds))
}
