//! `DELETE … LIMIT` and `UPDATE … LIMIT`, which Debian's SQLite has.
//!
//! No build option adds them to the bundled one, whose parser is generated already. So such a
//! statement is turned into one that picks its rows with a subquery, as SQLite itself would do.

use crate::text::tokens;

/// A token and its offset.
type Word<'a> = (usize, &'a str);

/// The first statement of `script` with its LIMIT in a subquery, and its length as it was.
/// `None` if it is no such statement.
pub fn rewrite(script: &str) -> Option<(String, usize)> {
    let (words, end, length) = outer_words(script)?;
    let find = |wanted: &[&str]| {
        let is_wanted = |word: &str| wanted.iter().any(|wanted| word.eq_ignore_ascii_case(wanted));
        words.iter().position(|(_, word)| is_wanted(word))
    };
    let start_of = |wanted: &[&str]| find(wanted).map(|index| words[index].0);
    let word_at = |index: usize| words.get(index).map(|(_, word)| word.to_ascii_lowercase());

    let verb = find(&["delete", "update", "insert", "select", "create", "explain"])?;
    let order = start_of(&["order"]).into_iter().fold(start_of(&["limit"])?, usize::min);
    let returning = start_of(&["returning"]).unwrap_or(order);
    let filter = start_of(&["where"]).unwrap_or(returning);
    let table = match (word_at(verb)?.as_str(), word_at(verb + 1)?.as_str()) {
        ("delete", "from") => words.get(verb + 2)?.0..filter,
        ("update", "or") => words.get(verb + 3)?.0..start_of(&["set"])?,
        ("update", _) => words.get(verb + 1)?.0..start_of(&["set"])?,
        _ => return None,
    };
    // The subquery would take these, and give the statement a meaning that it does not have.
    let joins = word_at(verb)? == "update" && find(&["from"]).is_some();
    if joins || find(&["except", "group", "having", "intersect", "union"]).is_some() {
        return None;
    }
    let (table, head) = (script.get(table)?, script.get(..filter)?);
    let (condition, returned) = (script.get(filter..returning)?, script.get(returning..order)?);
    let limit = script.get(order..end)?;
    // RETURNING moves behind the LIMIT, which would give its `?` another number.
    if tokens(returned).any(|token| token == "?") {
        return None;
    }
    let rows = format!("SELECT _rowid_ FROM {table} {condition} {limit}\n");
    Some((format!("{head} WHERE _rowid_ IN ({rows}) {returned}"), length))
}

/// The first statement's tokens outside parentheses, the end of its last token, and its length
/// with the semicolon. `None` if it closes a parenthesis that it did not open.
fn outer_words(script: &str) -> Option<(Vec<Word<'_>>, usize, usize)> {
    let (mut words, mut depth, mut end, mut previous) = (Vec::new(), 0_usize, 0, "");
    for token in tokens(script).skip_while(|token| *token == ";") {
        let offset = token.as_ptr().addr() - script.as_ptr().addr();
        match token {
            ";" => return Some((words, end, offset + 1)),
            "(" => depth += 1,
            ")" => depth = depth.checked_sub(1)?,
            // `:limit` names a parameter.
            _ if depth == 0 && !matches!(previous, ":" | "@") => words.push((offset, token)),
            _ => {}
        }
        (end, previous) = (offset + token.len(), token);
    }
    Some((words, end, script.len()))
}
