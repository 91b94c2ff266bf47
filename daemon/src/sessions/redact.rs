//! Masks what looks like a credential in exported text.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::content;

const MASK: &str = "[REDACTED]";

/// Words that mark the name of a field or variable as a secret's.
const SECRET_NAME: &str = r"(?i-u:[a-z0-9_.-]*(?:api[_-]?key|access[_-]?key|private[_-]?key|secret[_-]?key|token|secret|passw(?:or)?d|passphrase|credentials?))";

/// The group `keep` of each pattern stays, and the rest of the match is masked.
static SECRETS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        r"-----BEGIN[A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END[A-Z ]*PRIVATE KEY[A-Z ]*-----|\z)",
        // Keys that their issuers mark with a prefix.
        r"(?-u:\b)(?:(?:sk|pplx|tvly|xai|hsk|fc|fw|pypi|glpat|xapp|xox[a-z])-|(?:sk|rk_live|gh[pousr]|github_pat|hf|r8|npm|do[op]_v1|gsk|syt|fal|exa|ntn|bb_live|am|brv|mem0|retaindb|fw|fpk)_|AIza|gAAAA|SG\.)[A-Za-z0-9_=-]{10,}(?:\.[A-Za-z0-9_-]{20,})?",
        r"(?-u:\b)A[KS]IA[A-Z0-9]{16}",
        // JSON web tokens, and Telegram's bot tokens.
        r"(?-u:\b)eyJ[A-Za-z0-9_-]{10,}(?:\.[A-Za-z0-9_=-]{4,}){1,2}",
        r"[0-9]{8,12}:[A-Za-z0-9_-]{30,}",
        r#"(?P<keep>(?i-u:authorization\\?["']?[ \t]*[:=][ \t]*\\?["']?(?:[a-z]+ +)?|bearer +))[A-Za-z0-9._~+/=-]{8,}"#,
        &format!(r#"(?P<keep>{SECRET_NAME}\\?["']?[ \t]*[:=][ \t]*\\?")[^"\\\n]+"#),
        &format!(r#"(?P<keep>{SECRET_NAME}["']?[ \t]*[:=][ \t]*')[^'\n]+"#),
        &format!(r#"(?P<keep>{SECRET_NAME}[ \t]*[:=][ \t]*)[^\s"'\\&]{{4,}}"#),
    ]
    .into_iter()
    .map(compile)
    .collect()
});

/// The password of `scheme://user:password@host`.
static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| compile(r"(://[^\s:/@]*:)[^\s/@]+@"));
static SECRET_FIELD: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!("^(?:{SECRET_NAME}|(?i-u:authorization))$")));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are constants, and a test compiles each")
}

/// Plain text with its secrets masked.
pub fn text(text: &str) -> String {
    let mut text = URL_PASSWORD.replace_all(text, format!("${{1}}{MASK}@")).into_owned();
    let replacement = format!("${{keep}}{MASK}");
    for pattern in SECRETS.iter() {
        if let Cow::Owned(masked) = pattern.replace_all(&text, &replacement) {
            text = masked;
        }
    }
    text
}

/// A stored cell with its secrets masked. JSON is masked string by string, so that it stays valid
/// and an escape such as `\n` does not hide the start of a key.
pub fn cell(stored: &str) -> String {
    let (prefix, body) = match stored.strip_prefix(content::JSON_PREFIX) {
        Some(body) => (content::JSON_PREFIX, body),
        None => ("", stored),
    };
    let parsed = body.starts_with(['[', '{']).then(|| serde_json::from_str::<Value>(body).ok());
    let Some(mut value) = parsed.flatten() else { return text(stored) };
    if !mask_strings(&mut value) {
        return stored.to_owned();
    }
    [prefix, &content::python_json(&value.to_string())].concat()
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
            for (name, field) in fields {
                if field.is_string() && SECRET_FIELD.is_match(name) {
                    *field = MASK.into();
                    changed = true;
                } else {
                    changed |= mask_strings(field);
                }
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
