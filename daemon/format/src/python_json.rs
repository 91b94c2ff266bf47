//! JSON as Python writes it, which has two things that JSON proper lacks: the numbers `NaN` and
//! `Infinity`, and escapes for half of a surrogate pair, as in a string that was cut inside an emoji.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::de::{DeserializeOwned, IgnoredAny};

/// The numbers that only Python has, without their sign.
pub const CONSTANTS: [&str; 2] = ["NaN", "Infinity"];

/// Finds the [`CONSTANTS`] in a text that arrives in pieces.
#[derive(Default)]
pub struct Scanner {
    in_string: bool,
    escaped: bool,
}

impl Scanner {
    /// Reads up to the next letter outside a string that can start a constant, and gives its place.
    pub fn next_constant(&mut self, bytes: &[u8]) -> Option<usize> {
        bytes.iter().position(|&byte| {
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                b'N' | b'I' => return !self.in_string,
                _ => {}
            }
            false
        })
    }
}

/// `json` as any parser reads it: with `null` for a constant, and U+FFFD for half a pair.
pub fn standard(json: &str) -> Cow<'_, str> {
    static HALF_PAIRS: LazyLock<Regex> = LazyLock::new(|| {
        let (high, low) = ("[dD][89abAB][[:xdigit:]]{2}", "[dD][c-fC-F][[:xdigit:]]{2}");
        Regex::new(&format!(r"\\\\|\\u{high}\\u{low}|\\u(?:{high}|{low})")).expect("a constant")
    });
    let mut json = Cow::Borrowed(json);
    if CONSTANTS.iter().any(|constant| json.contains(constant)) {
        json = without_constants(&json).into();
    }
    if json.contains(r"\ud") || json.contains(r"\uD") {
        let mend = |found: &Captures| match &found[0] {
            half if half.len() == 6 => r"\ufffd".to_owned(),
            whole => whole.to_owned(),
        };
        json = HALF_PAIRS.replace_all(&json, mend).into_owned().into();
    }
    json
}

fn without_constants(mut rest: &str) -> String {
    let (mut json, mut scanner) = (String::with_capacity(rest.len()), Scanner::default());
    while let Some(at) = scanner.next_constant(rest.as_bytes()) {
        // Anything else that starts so is no JSON.
        let Some(after) = CONSTANTS.iter().find_map(|it| rest[at..].strip_prefix(it)) else {
            break;
        };
        json.extend([rest[..at].trim_end_matches('-'), "null"]);
        rest = after;
    }
    json + rest
}

/// `None` if Python could not read `json` either, or if it is no `T`.
pub fn parse<T: DeserializeOwned>(json: &str) -> Option<T> {
    serde_json::from_str(json).or_else(|_| serde_json::from_str(&standard(json))).ok()
}

/// Whether Python reads `text` as exactly one value.
pub fn is_valid(text: &str) -> bool {
    parse::<IgnoredAny>(text).is_some()
}

/// Valid JSON as Python's `json.dumps` leaves it: in ASCII and on one line.
pub fn ascii(json: &str) -> Cow<'_, str> {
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
    use super::*;

    #[test]
    fn json_is_stored_in_ascii() {
        assert_eq!(ascii("[\n\"é🚀\"\n]"), r#"["\u00e9\ud83d\ude80"]"#);
    }

    #[test]
    fn only_what_python_alone_reads_is_replaced() {
        assert_eq!(
            standard(r#"[NaN, -Infinity, "\" NaN \ud83d\ude80 \ud83d \\ud83d\ude80"]"#),
            r#"[null, null, "\" NaN \ud83d\ude80 \ufffd \\ud83d\ufffd"]"#
        );
        assert!(!is_valid("[None]"));
    }
}
