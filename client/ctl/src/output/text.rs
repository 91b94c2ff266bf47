//! Makes other people's text safe and fitting for a terminal.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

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
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}' => {
                shown.extend(character.escape_unicode())
            }
            _ if character.is_control() => {
                shown.push_str(&format!("\\x{:02x}", u32::from(character)))
            }
            _ => shown.push(character),
        }
    }
    shown
}

/// `text` cut to at most `columns` terminal cells, with an ellipsis if anything was lost.
pub fn fit(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used < columns
    };
    let mut kept: String = text.chars().take_while(fits).collect();
    // A sequence, such as an emoji with its selector, can be wider than its characters add up to.
    while kept.width() >= columns && kept.pop().is_some() {}
    kept + if columns > 0 { "…" } else { "" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_not_obeyed() {
        assert_eq!(plain("a\x1b[31m\u{9b}b\r\nc\u{202e}"), r"a\x1b[31m\x9bb c\u{202e}");
    }

    #[test]
    fn wide_characters_count_double() {
        assert_eq!(fit("数据库连接", 7), "数据库…");
        assert_eq!(fit("数据库连接", 6), "数据…");
        assert_eq!(fit("数据库", 6), "数据库");
    }
}
