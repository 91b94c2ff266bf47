//! Tells what kind of statement a text is from its first words. SQLite has the last word on syntax.

use std::iter;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// SELECT, or a change of rows: WITH can start either.
    Rows,
    Begin {
        writing: bool,
    },
    Commit,
    Rollback,
    Savepoint,
    Release,
    RollbackTo,
    Pragma,
    Vacuum {
        into: bool,
    },
    Other,
}

pub fn verb(sql: &str) -> Verb {
    let mut rest = tokens(sql).skip_while(|token| *token == ";");
    let first = rest.next().unwrap_or_default().to_ascii_lowercase();
    let mut followed_by = |words: &[&str]| {
        rest.by_ref().take(3).take_while(|token| *token != ";").any(|token| is_one_of(token, words))
    };
    match first.as_str() {
        "select" | "values" | "with" | "insert" | "update" | "delete" | "replace" => Verb::Rows,
        "begin" => Verb::Begin { writing: followed_by(&["immediate", "exclusive"]) },
        "commit" | "end" => Verb::Commit,
        "rollback" if followed_by(&["to"]) => Verb::RollbackTo,
        "rollback" => Verb::Rollback,
        "savepoint" => Verb::Savepoint,
        "release" => Verb::Release,
        "pragma" => Verb::Pragma,
        "vacuum" => Verb::Vacuum { into: followed_by(&["into"]) },
        _ => Verb::Other,
    }
}

/// Whether there is nothing but blanks and comments.
pub fn is_blank(sql: &str) -> bool {
    tokens(sql).next().is_none()
}

/// The name in a SAVEPOINT, RELEASE or ROLLBACK TO statement, as SQLite compares it.
pub fn savepoint_name(sql: &str) -> String {
    tokens(sql)
        .filter(|token| *token != ";")
        .last()
        .map(unquoted)
        .unwrap_or_default()
        .to_ascii_lowercase()
}

/// Whether this is FTS5's `optimize` or `merge` command on one of Hermes's search indexes.
pub fn merges_search_index(sql: &str) -> bool {
    let start: Vec<_> = tokens(sql).take(11).map(unquoted).collect();
    let (table, column, values, command) = match start[..] {
        [_, _, table, "(", column, ")", values, "(", command, ..]
        | [_, _, table, "(", column, ",", _, ")", values, "(", command] => {
            (table, column, values, command)
        }
        _ => return false,
    };
    table.to_ascii_lowercase().starts_with("messages_fts")
        && table.eq_ignore_ascii_case(column)
        && values.eq_ignore_ascii_case("values")
        && is_one_of(command, &["optimize", "merge"])
}

fn is_one_of(token: &str, words: &[&str]) -> bool {
    words.iter().any(|word| token.eq_ignore_ascii_case(word))
}

fn unquoted(token: &str) -> &str {
    token.trim_matches(['\'', '"', '`', '[', ']'])
}

/// Words, quoted strings and single signs.
pub fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    iter::from_fn(move || {
        loop {
            rest = rest.trim_start_matches(|c: char| c.is_ascii_whitespace() || c == '\u{feff}');
            let past = |start: usize, end: &str| {
                rest[start..].find(end).map_or(rest.len(), |at| start + at + end.len())
            };
            let (length, comment) = match rest.as_bytes() {
                [] => return None,
                [b'-', b'-', ..] => (past(2, "\n"), true),
                [b'/', b'*', ..] => (past(2, "*/"), true),
                [b'\'' | b'"' | b'`', ..] => (past(1, &rest[..1]), false),
                [b'[', ..] => (past(1, "]"), false),
                _ => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()).max(1), false),
            };
            let token;
            (token, rest) = rest.split_at(length);
            if !comment {
                return Some(token);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn verbs() {
        for (sql, expected) in [
            ("\u{feff} /* commit */ -- end\r\n ;Select 1", Verb::Rows),
            ("BEGIN; SELECT immediate", Verb::Begin { writing: false }),
            ("begin/**/EXCLUSIVE transaction", Verb::Begin { writing: true }),
            ("END TRANSACTION", Verb::Commit),
            ("ROLLBACK TRANSACTION;", Verb::Rollback),
            ("ROLLBACK TRANSACTION t TO a", Verb::RollbackTo),
            ("VACUUM main INTO ?", Verb::Vacuum { into: true }),
            ("commitment", Verb::Other),
        ] {
            assert_eq!(verb(sql), expected, "{sql}");
        }
    }

    #[test]
    fn only_merges_of_the_search_index_are_handed_over() {
        assert!(merges_search_index("INSERT INTO messages_fts(messages_fts) VALUES('optimize')"));
        assert!(merges_search_index(
            "insert into \"messages_fts_cjk\" (messages_fts_cjk, rank) values ('merge', ?)"
        ));
        assert!(!merges_search_index("INSERT INTO messages_fts(messages_fts) VALUES('rebuild')"));
        assert!(!merges_search_index("INSERT INTO messages_fts(content) VALUES('optimize')"));
        assert!(!merges_search_index("INSERT INTO notes(notes) VALUES('optimize')"));
    }

    proptest! {
        #[test]
        fn tokens_are_never_empty_and_come_from_the_text(sql in "[a-c'\"`\\[\\]/*;( \né中-]{0,40}") {
            prop_assert!(tokens(&sql).all(|token| !token.is_empty() && sql.contains(token)));
        }
    }
}
