//! Finds secrets by the name that they are given: in a shell, a .env file, YAML, JSON, Python or a header.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::compile;

/// A name that may be a secret's, its closing quote, `:` or `=`, and the value's opening quote.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?i-u:([\w.-]*(?:api key|key|token|secret|pass|pw|credential|auth|bearer)[\w.-]*))(\\*["'])?\s*([:=])(?:[=>]*\s+)?"#,
    )
});
static OPENING_QUOTE: LazyLock<Regex> = LazyLock::new(|| compile(r#"\A[bB]?\\*["']"#));

/// Names that mark any value as a secret.
static SURE: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?i-u)(?:api|auth|access|refresh|session|id|private)[ _.-]?key|key[_.-]?material|token|secret|passw(?:or)?d|passphrase|credential|bearer",
    )
});
/// Words that also occur in prose and in ordinary data, such as `key: Enter` and `pass: 12`.
static DOUBTFUL: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r"(?:^|[^a-zA-Z])(?i-u:key|pass|pw|auth)[sS]?(?:$|[^a-z])|(?:Key|Pass|Pw|Auth)s?(?:$|[^a-z])|[a-z](?:KEY|PASS|PW|AUTH)",
    )
});

/// How much of a value is read to judge it.
const SAMPLE_CHARS: usize = 64;

pub fn find(text: &str) -> Vec<Range<usize>> {
    let mut word_end = WordEnd::default();
    let mut found = Vec::new();
    for groups in ASSIGNMENT.captures_iter(text) {
        let (whole, name, is_equals) = (groups.get_match(), &groups[1], &groups[3] == "=");
        let quote = OPENING_QUOTE.find(&text[whole.end()..]).map(|quote| quote.as_str());
        let start = whole.end() + quote.map_or(0, str::len);
        let value = &text[start..];
        let is_secret = match quote {
            _ if is_equals => is_secret_variable(name, value),
            Some(_) => is_secret_field(name, value),
            // The next line is more often a nested block, or the body of `if token:`.
            None if whole.as_str().contains('\n') => looks_random(value),
            None => is_secret_by(name, value),
        };
        if !is_secret {
            continue;
        }
        let mut word_end = |from| word_end.after(text, from);
        let end = match quote {
            Some(quote) => {
                let end = start + quoted_length(value, quote, groups.get(2).is_some());
                // A quote that more of the word follows was part of the value.
                let after =
                    text[end..].chars().nth(1).filter(|_| text[end..].starts_with(['"', '\'']));
                let goes_on = after.is_some_and(|c| !c.is_whitespace() && !",;)]}>".contains(c));
                if is_equals && goes_on { word_end(end) } else { end }
            }
            // Also in a URL, since an `&` may be part of a password.
            None => {
                let word = &text[start..word_end(start)];
                start + word.strip_suffix(['"', '\'']).unwrap_or(word).len()
            }
        };
        found.push(start..end);
    }
    found
}

/// For `"name": "value"`.
pub fn is_secret_field(name: &str, value: &str) -> bool {
    name.to_ascii_lowercase().ends_with("authorization") || is_secret_by(name, value)
}

/// For `name=value`, where only a plain `key` is in doubt.
fn is_secret_variable(name: &str, value: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    is_secret_by(name, value)
        || lower.contains("auth")
        || (DOUBTFUL.is_match(name) && (lower.contains("pass") || lower.contains("pw")))
}

fn is_secret_by(name: &str, value: &str) -> bool {
    if SURE.is_match(name) {
        return !is_token_count(name, value);
    }
    DOUBTFUL.is_match(name) && looks_random(value)
}

/// As in `max_tokens: 4096`.
fn is_token_count(name: &str, value: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let number = sample(value).trim_end_matches([',', '}', ')', ';', '.']);
    (name.ends_with("_tokens") || name.ends_with("token_count"))
        && number.len() < 10
        && number.bytes().all(|byte| byte.is_ascii_digit())
        && !number.is_empty()
}

/// Long, or of middling length and more than a word in one letter case.
fn looks_random(value: &str) -> bool {
    let sample = sample(value);
    let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
    let kinds = kinds.iter().filter(|kind| sample.as_bytes().iter().any(kind)).count();
    sample.len() >= 16 || (sample.len() >= 12 && kinds > 1)
}

/// The start of a value's first word.
fn sample(value: &str) -> &str {
    let mut chars = value.char_indices().enumerate();
    let end = chars.find(|(count, (_, c))| *count == SAMPLE_CHARS || c.is_whitespace());
    &value[..end.map_or(value.len(), |(_, (at, _))| at)]
}

/// The length of `value` up to what closes `opening`. Only a quoted name's value can span lines.
fn quoted_length(value: &str, opening: &str, spans_lines: bool) -> usize {
    let (is_escaped, mut backslashes) = (opening.contains('\\'), 0);
    for (at, c) in value.char_indices() {
        if opening.ends_with(c) && is_escaped {
            return at - backslashes;
        }
        if (opening.ends_with(c) && backslashes % 2 == 0) || (c == '\n' && !spans_lines) {
            return at;
        }
        backslashes = if c == '\\' { backslashes + 1 } else { 0 };
    }
    value.len()
}

/// Finds where a word ends without reading any text twice, however many names a word holds.
#[derive(Default)]
struct WordEnd(usize);

impl WordEnd {
    fn after(&mut self, text: &str, from: usize) -> usize {
        if from > self.0 {
            self.0 = text[from..].find(char::is_whitespace).map_or(text.len(), |at| from + at);
        }
        self.0
    }
}
