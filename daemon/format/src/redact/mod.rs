//! Masks what looks like a credential or a phone number in exported text.
//!
//! Whatever Hermes's own redactor hides is hidden here too, and whole. The time is linear in the text.

mod names;
mod shapes;

use regex::Regex;
use serde_json::Value;

use crate::{content, python_json};

const MASK: &str = "[REDACTED]";

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants, and a test compiles each")
}

/// Plain text with its secrets masked. Every search sees the original, so none spoils another's match.
pub fn text(text: &str) -> String {
    let mut secrets = shapes::find(text);
    secrets.extend(names::find(text));
    secrets.retain(|secret| !secret.is_empty());
    secrets.sort_unstable_by_key(|secret| secret.start);
    let (mut masked, mut done) = (String::new(), 0);
    for secret in secrets {
        if secret.start > done || masked.is_empty() {
            masked.extend([&text[done..secret.start], MASK]);
        }
        done = done.max(secret.end);
    }
    masked + &text[done..]
}

/// A stored cell with its secrets masked. JSON is masked string by string, so that it stays valid
/// and an escape such as `\n` does not hide the start of a key.
pub fn cell(stored: &str) -> String {
    let (prefix, body) = match stored.strip_prefix(content::JSON_PREFIX) {
        Some(body) => (content::JSON_PREFIX, body),
        None => ("", stored),
    };
    let parsed = body.starts_with(['[', '{']).then(|| python_json::parse::<Value>(body));
    let Some(mut value) = parsed.flatten() else { return text(stored) };
    if !mask_strings(&mut value) {
        return stored.to_owned();
    }
    [prefix, &python_json::ascii(&value.to_string())].concat()
}

/// Whether anything was masked.
fn mask_strings(value: &mut Value) -> bool {
    let mut changed = false;
    match value {
        Value::String(string) if !is_inline_image(string) => {
            // A tool call's arguments are JSON inside a JSON string.
            let masked = cell(string);
            changed = masked != *string;
            *string = masked;
        }
        Value::Array(items) => items.iter_mut().for_each(|item| changed |= mask_strings(item)),
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                if field.as_str().is_some_and(|value| names::is_secret_field(&name, value)) {
                    field = MASK.into();
                    changed = true;
                } else {
                    changed |= mask_strings(&mut field);
                }
                // A name can be a secret too. The number keeps two masked names apart.
                let mut shown = text(&name);
                if shown != name {
                    shown += &format!(" {}", fields.len() + 1);
                    changed = true;
                }
                fields.insert(shown, field);
            }
        }
        _ => {}
    }
    changed
}

/// Base64 is full of runs that look like keys, and masking one would break the picture.
fn is_inline_image(string: &str) -> bool {
    string.starts_with("data:image/") && !string.contains(char::is_whitespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_and_their_surroundings_kept() {
        let key = format!("sk-{}", "a1".repeat(12));
        for (given, expected) in [
            (format!("use {key}."), "use [REDACTED]."),
            (format!("密钥{key}"), "密钥[REDACTED]"),
            ("DB_PASSWORD=hunter22 next".into(), "DB_PASSWORD=[REDACTED] next"),
            (r#"x "api_key": "two words" y"#.into(), r#"x "api_key": "[REDACTED]" y"#),
            ("postgres://me:pw@db/x".into(), "postgres://me:[REDACTED]@db/x"),
            ("Authorization: Bearer abcdefgh12".into(), "Authorization: Bearer [REDACTED]"),
            (
                "a\n-----BEGIN PRIVATE KEY-----\nxx\n-----END PRIVATE KEY-----".into(),
                "a\n[REDACTED]",
            ),
            (
                "max_tokens: 4096, a task-oriented-design".into(),
                "max_tokens: 4096, a task-oriented-design",
            ),
        ] {
            assert_eq!(text(&given), expected);
        }
    }

    #[test]
    fn json_stays_valid_at_every_depth() {
        let arguments = format!(r#"{{"cmd": "echo\nghp_{}", "token": "t"}}"#, "b".repeat(20));
        let masked = cell(&serde_json::json!([{"arguments": arguments}]).to_string());
        let calls: Value = serde_json::from_str(&masked).unwrap();
        let arguments: Value =
            serde_json::from_str(calls[0]["arguments"].as_str().unwrap()).unwrap();
        assert_eq!(
            arguments,
            serde_json::json!({"cmd": "echo\n[REDACTED]", "token": "[REDACTED]"})
        );
    }
}
