//! How Hermes stores a message's content, and JSON in text columns.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::Value;
use serde_json::value::RawValue;

/// Starts stored content that is JSON rather than plain text.
pub const JSON_PREFIX: &str = "\0json:";

/// The JSON inside stored content. Content that only looks encoded is plain text, as in Hermes.
pub fn json_of(stored: &str) -> Option<&str> {
    stored.strip_prefix(JSON_PREFIX).filter(|json| is_json(json))
}

/// The role that `typed` spells in another letter case or with spaces. A model refuses `User`.
pub fn misspelled_role(typed: &str) -> Option<&'static str> {
    let roles = ["user", "assistant", "tool", "system"];
    roles.into_iter().find(|role| *role != typed && typed.trim().eq_ignore_ascii_case(role))
}

/// Whether `text` is exactly one JSON value.
pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<&RawValue>(text).is_ok()
}

/// What a person reads in stored content: the text, or the text parts joined by newlines.
pub fn text_of(stored: &str) -> Cow<'_, str> {
    let Some(json) = json_of(stored) else { return Cow::Borrowed(stored) };
    match serde_json::from_str(json) {
        Ok(Value::Array(parts)) => {
            parts.iter().filter_map(part_text).collect::<Vec<_>>().join("\n").into()
        }
        Ok(part) => part_text(&part).unwrap_or_default().to_owned().into(),
        // Python writes half a surrogate pair as an escape, which no Rust string can hold.
        Err(_) => Cow::Borrowed(json),
    }
}

fn part_text(part: &Value) -> Option<&str> {
    part.as_str().or_else(|| part["text"].as_str()).or_else(|| part["content"].as_str())
}

/// Plain text as stored content. Text that would read back as JSON is wrapped in a JSON string.
pub fn store_text(text: String) -> String {
    if text.starts_with(JSON_PREFIX) { store_json(&Value::String(text).to_string()) } else { text }
}

/// Valid JSON as stored content.
pub fn store_json(json: &str) -> String {
    [JSON_PREFIX, &python_json(json)].concat()
}

/// Valid JSON as Python's `json.dumps` leaves it: in ASCII and on one line.
pub fn python_json(json: &str) -> Cow<'_, str> {
    let json = json.trim();
    if json.is_ascii() && !json.contains('\n') && !json.contains('\r') {
        return Cow::Borrowed(json);
    }
    // In valid JSON a line break lies outside every string, and other scripts inside one.
    let mut ascii = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\n' | '\r' => {}
            c if c.is_ascii() => ascii.push(c),
            c => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| {
                let _ = write!(ascii, "\\u{unit:04x}");
            }),
        }
    }
    Cow::Owned(ascii)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn parts_read_as_their_text() {
        let parts = r#"[{"type":"text","text":"a"},{"type":"image_url","image_url":{}},"b"]"#;
        assert_eq!(text_of(&store_json(parts)), "a\nb");
        assert_eq!(text_of("\0json:{broken"), "\0json:{broken");
    }

    #[test]
    fn json_is_stored_in_ascii() {
        assert_eq!(python_json("[\n\"é🚀\"\n]"), r#"["\u00e9\ud83d\ude80"]"#);
    }

    proptest! {
        #[test]
        fn any_text_reads_back(prefixed: bool, text: String) {
            let text = if prefixed { format!("{JSON_PREFIX}{text}") } else { text };
            let stored = store_text(text.clone());
            prop_assert_eq!(text_of(&stored), text);
        }
    }
}
