//! The text of a message, as a search sees it.

use std::borrow::Cow;

use format::{cell, content};
use rusqlite::Row;

use super::chars::fold_into;

/// A message's content, tool name and tool calls.
pub struct Text<'a>(pub [Cow<'a, str>; 3]);

impl<'a> Text<'a> {
    /// Reads the three columns from `first` on.
    pub fn read(row: &'a Row, first: usize) -> Self {
        let column = |offset| cell::text(row.get_ref_unwrap(first + offset));
        Self([readable(column(0)), column(1), unescape(column(2))])
    }

    /// Folds all of it into `buffer`, which a scan reuses.
    pub fn fold<'b>(&self, buffer: &'b mut String) -> &'b str {
        buffer.clear();
        for field in &self.0 {
            fold_into(field, buffer);
            buffer.push('\n');
        }
        buffer
    }
}

/// Of a multimodal message, the text parts and none of the image data.
fn readable(stored: Cow<'_, str>) -> Cow<'_, str> {
    if stored.starts_with(content::JSON_PREFIX) {
        content::text_of(&stored).into_owned().into()
    } else {
        stored
    }
}

/// Hermes stores tool calls as ASCII JSON, whose arguments are JSON again. This turns `\u6771` and
/// `\\u6771` back into `東`, and leaves the rest as the indexes have it.
fn unescape(json: Cow<'_, str>) -> Cow<'_, str> {
    if !json.contains("\\u") {
        return json;
    }
    let mut text = String::with_capacity(json.len());
    let mut rest = &*json;
    while let Some(at) = rest.find('\\') {
        text.push_str(&rest[..at]);
        rest = &rest[at..];
        let mut units = Vec::new();
        while let Some((unit, after)) = escaped_unit(rest) {
            units.push(unit);
            rest = after;
        }
        if units.is_empty() {
            text.push('\\');
            rest = &rest[1..];
        }
        text.push_str(&String::from_utf16_lossy(&units));
    }
    (text + rest).into()
}

fn escaped_unit(text: &str) -> Option<(u16, &str)> {
    let (digits, rest) =
        text.strip_prefix("\\u").or_else(|| text.strip_prefix("\\\\u"))?.split_at_checked(4)?;
    Some((u16::from_str_radix(digits, 16).ok()?, rest))
}

/// `text` as Hermes's ASCII JSON spells it.
pub fn escape(text: &str) -> String {
    let spell = |unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(spell).collect()
}
