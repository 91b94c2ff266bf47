//! Which characters make words, and which differences between characters a search ignores.

use format::cjk::is_cjk;
use unicode_normalization::char::decompose_canonical;

/// Scripts written without spaces between words: CJK, Thai, Lao, Myanmar, Khmer and half-width kana.
fn is_unspaced(c: char) -> bool {
    is_cjk(c)
        || matches!(c, '\u{E00}'..='\u{EFF}' | '\u{1000}'..='\u{109F}' | '\u{1780}'..='\u{17FF}' | 'ｦ'..='ﾟ')
}

fn is_accent(c: char) -> bool {
    matches!(c, '\u{300}'..='\u{36F}')
}

/// Whether `c` continues a word, so that a whole-word match cannot end before it.
pub fn is_word(c: char) -> bool {
    (c.is_alphanumeric() && !is_unspaced(c)) || is_accent(c)
}

/// Whether `c`, inside a term, stands for any break between words.
pub fn is_joiner(c: char) -> bool {
    c.is_whitespace() || matches!(c, '-' | '_' | '.' | ',')
}

/// The form in which `c` is compared: lower case, without Latin accents. `None` if it is ignored.
pub fn fold(c: char) -> Option<char> {
    let mut base = None;
    match c {
        '\0'..='\x7F' => return Some(c.to_ascii_lowercase()),
        '\u{3040}'..='\u{9FFF}' | '\u{AC00}'..='\u{D7FF}' => return Some(c),
        // Variation selectors: an emoji is typed with or without one.
        '\u{FE0E}' | '\u{FE0F}' => return None,
        _ if is_accent(c) => return None,
        '’' => return Some('\''),
        'ς' => return Some('σ'),
        'µ' => return Some('μ'),
        'À'..='\u{24F}' | '\u{1E00}'..='\u{1EFF}' => {
            decompose_canonical(c, |part| _ = base.get_or_insert(part))
        }
        _ => {}
    }
    base.unwrap_or(c).to_lowercase().next()
}

/// Appends the folded form of `text` to `folded`.
pub fn fold_into(text: &str, folded: &mut String) {
    if text.is_ascii() {
        let start = folded.len();
        folded.push_str(text);
        folded[start..].make_ascii_lowercase();
    } else {
        folded.extend(text.chars().filter_map(fold));
    }
}

pub fn folded(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    fold_into(text, &mut folded);
    folded
}
