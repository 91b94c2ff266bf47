//! Keeps other people's text from acting in a terminal, a log or a pasted command.

use std::borrow::Cow;
use std::ffi::OsStr;

/// Whether a terminal would obey this character rather than show it: a control character, a line
/// separator, or one that changes the direction of the text around it.
fn is_obeyed(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line, with control and direction-changing characters shown as escapes such as `\x1b`.
pub fn plain(text: &str) -> String {
    plain_lines(text).replace(['\n', '\t'], " ")
}

/// As [`plain`], but line breaks and tabs stay.
pub fn plain_lines(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            '\n' | '\t' => shown.push(character),
            _ if character.is_control() => {
                shown.push_str(&format!("\\x{:02x}", u32::from(character)))
            }
            _ if is_obeyed(character) => shown.extend(character.escape_unicode()),
            _ => shown.push(character),
        }
    }
    shown
}

/// The same JSON value, with the characters that JSON allows in a string but a terminal would obey
/// written as `\uXXXX`.
pub fn plain_json(json: &str) -> String {
    String::from_utf8_lossy(&plain_json_bytes(json.as_bytes())).into_owned()
}

/// As [`plain_json`], and fast enough for a whole export. Bytes that are not UTF-8 stay as they are.
pub fn plain_json_bytes(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut shown, mut copied) = (Vec::new(), 0);
    // Each such character starts with one of these bytes, and has at most three.
    for at in memchr::memchr3_iter(0x7f, 0xc2, 0xe2, json) {
        let start = json[at..json.len().min(at + 3)].utf8_chunks().next();
        if let Some(character) =
            start.and_then(|it| it.valid().chars().next()).filter(|it| is_obeyed(*it))
        {
            shown.extend_from_slice(&json[copied..at]);
            shown.extend_from_slice(format!("\\u{:04x}", u32::from(character)).as_bytes());
            copied = at + character.len_utf8();
        }
    }
    if copied == 0 { Cow::Borrowed(json) } else { Cow::Owned([&shown, &json[copied..]].concat()) }
}

/// A path or an id as one word of a command that the user is told to run.
///
/// The word is on one line and has no backtick, since messages put commands between backticks.
/// What cannot be shown so is written in the `$'…'` form of bash and zsh.
pub fn shell_word(word: impl AsRef<OsStr>) -> String {
    let is_ordinary = |c: char| c.is_alphanumeric() || "/._-+:,@".contains(c);
    match word.as_ref().to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_ordinary) => text.to_owned(),
        Some(text) if !text.contains(|c| c == '`' || is_obeyed(c)) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => {
            let escaped = word.as_ref().as_encoded_bytes().escape_ascii().to_string();
            format!("$'{}'", escaped.replace('`', r"\x60"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_an_escape_for_exactly_the_obeyed_characters() {
        for character in '~'..='\u{3000}' {
            let escape = format!("\\u{:04x}", u32::from(character));
            let wanted = if is_obeyed(character) { escape } else { character.into() };
            assert_eq!(plain_json(&format!("é{character}")), format!("é{wanted}"));
        }
    }

    #[test]
    fn escapes_are_shown_not_obeyed() {
        assert_eq!(plain("a\x1b[31m\u{9b}b\r\nc\u{202e}"), r"a\x1b[31m\x9bb c\u{202e}");
    }
}
