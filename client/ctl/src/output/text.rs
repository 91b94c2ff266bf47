//! Fits text into a terminal's columns, or into markup.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Text for an element or a quoted attribute of HTML or XML.
pub fn markup(text: &str) -> String {
    let mut escaped = String::new();
    // Writing to a string cannot fail.
    _ = pulldown_cmark_escape::escape_html(&mut escaped, text);
    escaped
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
    fn wide_characters_count_double() {
        assert_eq!(fit("数据库连接", 7), "数据库…");
        assert_eq!(fit("数据库连接", 6), "数据…");
        assert_eq!(fit("数据库", 6), "数据库");
    }
}
