//! How Hermes stores a message's content.

use std::borrow::Cow;

use serde_json::Value;

use crate::python_json;

/// Starts stored content that is JSON rather than plain text.
pub const JSON_PREFIX: &str = "\0json:";

/// The JSON inside stored content. Content that only looks encoded is plain text, as in Hermes.
pub fn json_of(stored: &str) -> Option<&str> {
    stored.strip_prefix(JSON_PREFIX).filter(|json| python_json::is_valid(json))
}

/// The role that `typed` spells in another letter case or with spaces. A model refuses `User`.
pub fn misspelled_role(typed: &str) -> Option<&'static str> {
    let roles = ["user", "assistant", "tool", "system"];
    roles.into_iter().find(|role| *role != typed && typed.trim().eq_ignore_ascii_case(role))
}

/// What a person reads in stored content: the text, or the text parts joined by newlines.
pub fn text_of(stored: &str) -> Cow<'_, str> {
    let Some(json) = json_of(stored) else { return Cow::Borrowed(stored) };
    match python_json::parse(json) {
        Some(Value::Array(parts)) => {
            parts.iter().filter_map(part_text).collect::<Vec<_>>().join("\n").into()
        }
        Some(part) => part_text(&part).unwrap_or_default().to_owned().into(),
        // Nested deeper than the parser goes.
        None => Cow::Borrowed(json),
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
    [JSON_PREFIX, &python_json::ascii(json)].concat()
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

    proptest! {
        #[test]
        fn any_text_reads_back(prefixed: bool, text: String) {
            let text = if prefixed { format!("{JSON_PREFIX}{text}") } else { text };
            let stored = store_text(text.clone());
            prop_assert_eq!(text_of(&stored), text);
        }
    }
}
