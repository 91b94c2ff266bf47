//! Chooses where to look for a query's matches.
//!
//! A pass only proposes messages; the query itself has the last word on each. So a pass may propose
//! too much, but the passes together must not propose too little.

use std::collections::BTreeSet;

use base::Result;
use format::cjk::is_cjk;
use format::fts::usable::{CJK, Indexes, TRIGRAMS, WORDS};
use format::python_json;
use rusqlite::Connection;

use super::chars::{fold, folded, is_word};
use super::query::Query;
use super::term::Term;

/// A text that starts more trigrams than this is common enough for a scan to find at once.
const MAX_TRIGRAMS: usize = 200;

/// A phrase is put to the word index only this far. Each word costs a pass over all the places where it
/// occurs, and further ones rule out few messages.
const MAX_WORDS: usize = 10;
const MAX_INNER_WORDS: usize = 6;
const MAX_SPELLINGS: usize = 32;

/// The index has JSON as it is stored, where these escapes join the word after them: line breaks, tabs,
/// opening quotes, a dash and a no-break space.
const JOINING_ESCAPES: [&str; 7] = ["n", "r", "t", "u201c", "u2018", "u2014", "u00a0"];

/// What the index has between two words for an indented line, a blank line, CRLF and a line with a tab.
const SEVERAL_ESCAPES: [&str; 4] = ["n ", "n n", "r n", "n t"];

#[derive(Debug)]
pub enum Pass {
    /// The rows of `table` that match an FTS5 expression: a score of its terms means something if it `ranks`.
    Index { table: &'static str, expression: String, ranks: bool },
    /// Every message.
    Scan,
}

/// The passes for `query`, those with the best hits first.
pub fn plan(
    conn: &Connection,
    query: &Query,
    indexes: &Indexes,
    seeks_tool_results: bool,
) -> Result<Vec<Pass>> {
    if !indexes.words {
        return Ok(vec![Pass::Scan]);
    }
    let by_words = query.whole_words && query.sought().all(|term| term.wordy);
    let mut passes = Vec::new();
    // The trigrams of an ASCII word are the same in JSON.
    let mut sees_escapes = !by_words;
    let complete = if by_words {
        let indexed =
            add(&mut passes, WORDS, query, |term| Ok(phrase(&term.pieces.join(" "), term.prefix)))?;
        // To the word index, a word that touches a CJK character is part of a longer one.
        if indexes.trigrams {
            sees_escapes = add(&mut passes, TRIGRAMS, query, |term| Ok(trigrams(term)))?
                && indexes.trigrams_complete;
        }
        indexed && indexes.trigrams && !(seeks_tool_results && indexes.tool_results_cut)
    } else if indexes.trigrams_complete {
        let by_trigrams = add(&mut passes, TRIGRAMS, query, |term| {
            trigrams(term).map_or_else(|| starts(conn, term), |all| Ok(Some(all)))
        })?;
        if !by_trigrams && let Some(expression) = inner_words(conn, query)? {
            return Ok(vec![Pass::Index { table: WORDS, expression, ranks: false }]);
        }
        by_trigrams
    } else {
        let paired = indexes.cjk && add(&mut passes, CJK, query, |term| Ok(pairs(term)))?;
        if !paired && indexes.trigrams {
            add(&mut passes, TRIGRAMS, query, |term| Ok(trigrams(term)))?;
        }
        false
    };
    if !complete {
        passes.push(Pass::Scan);
    } else if !sees_escapes || query.sought().any(|term| !term.pieces.concat().is_ascii()) {
        add_escaped(&mut passes, query)?;
    } else if !by_words {
        // Older SQLite makes no trigrams after the NUL and `json:` that start a multimodal message.
        let multimodal = |words| format!("^json AND {words}");
        add(&mut passes, WORDS, query, |term| {
            Ok(phrase(&term.pieces.join(" "), true).map(multimodal))
        })?;
    }
    Ok(passes)
}

/// Adds a pass over `table`, unless some alternative has no term that `express` can put to it.
fn add(
    passes: &mut Vec<Pass>,
    table: &'static str,
    query: &Query,
    express: impl Fn(&Term) -> Result<Option<String>>,
) -> Result<bool> {
    let mut alternatives = Vec::new();
    for terms in &query.groups {
        // Beside an emoji or CJK text, words are left to the query: the trigram index minds their accents.
        let mixed = query.whole_words && terms.iter().any(|term| !term.negated && !term.wordy);
        let sought = terms.iter().filter(|term| !(term.negated || mixed && term.wordy));
        let required: Vec<_> =
            sought.filter_map(|term| express(term).transpose()).collect::<Result<_>>()?;
        let Some(all) = joined(required.into_iter(), " AND ") else { return Ok(false) };
        alternatives.push(all);
    }
    // Later passes only top up, and a score of the trigrams around a short text would mean nothing.
    let ranks = passes.is_empty()
        && (table != TRIGRAMS || query.sought().all(|term| trigrams(term).is_some()));
    passes.push(Pass::Index { table, expression: alternatives.join(" OR "), ranks });
    Ok(true)
}

/// Adds a pass for the messages in whose JSON some piece of a term has an escape in it or before it.
fn add_escaped(passes: &mut Vec<Pass>, query: &Query) -> Result<()> {
    let is_open = |term: &Term| term.prefix || !term.wordy || !query.whole_words;
    let added = add(passes, WORDS, query, |term| {
        let pieces = term.pieces.iter().take(MAX_WORDS).filter_map(|piece| {
            any_of(escaped(piece, is_open(term)).chain(phrase(piece, is_open(term))))
        });
        Ok(joined(pieces, " AND "))
    })?;
    let all = query
        .sought()
        .flat_map(|term| term.pieces.iter().flat_map(|it| escaped(it, is_open(term))));
    // A line break before an indented word is a word of its own.
    let later = query.sought().flat_map(|term| &term.pieces[1..]);
    let all = all.chain(later.filter_map(|piece| phrase(&format!("n {piece}"), false)));
    if added
        && let Some(Pass::Index { expression, .. }) = passes.last_mut()
        && let Some(some_escape) = any_of(all)
    {
        *expression = format!("({expression}) AND {some_escape}");
    }
    Ok(())
}

/// The phrases under which the word index has `piece` from JSON, other than its plain one.
fn escaped(piece: &str, prefix: bool) -> impl Iterator<Item = String> {
    let lower = piece.to_lowercase();
    let mut letters = lower.chars();
    let capital = letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect();
    let mut spellings = BTreeSet::new();
    for case in [piece.to_owned(), piece.to_uppercase(), capital, lower] {
        let ascii = python_json::ascii(&case).to_ascii_lowercase();
        if ascii.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            spellings.extend(JOINING_ESCAPES.map(|escape| format!("{escape}{ascii}")));
        }
        spellings.extend((!case.is_ascii()).then_some(ascii));
    }
    spellings.into_iter().filter_map(move |spelling| phrase(&spelling, prefix))
}

/// An expression for the word index that every match meets, if the query has phrases of three words or
/// more. Their inner words are whole ones, also in a search for substrings.
pub fn inner_words(conn: &Connection, query: &Query) -> Result<Option<String>> {
    let mut alternatives = Vec::new();
    for terms in &query.groups {
        let longest =
            terms.iter().filter(|term| !term.negated).max_by_key(|term| term.pieces.len());
        let Some([_, inner @ .., _]) = longest.map(|term| &term.pieces[..]) else {
            return Ok(None);
        };
        let Some(phrases) = spellings(conn, inner)? else { return Ok(None) };
        alternatives.push(phrases);
    }
    Ok(any_of(alternatives.into_iter()))
}

/// The first of `words` as a phrase, in each way that the index can have them from text or from JSON.
fn spellings(conn: &Connection, words: &[String]) -> Result<Option<String>> {
    let mut occurs = conn.prepare_cached(&format!("SELECT 1 FROM {WORDS}(?)"))?;
    let mut phrases = vec![String::new()];
    let is_plain = |word: &&String| word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    for word in words.iter().take(MAX_INNER_WORDS).take_while(is_plain) {
        let mut forms = vec![word.clone()];
        for form in JOINING_ESCAPES.iter().chain(&SEVERAL_ESCAPES).map(|it| format!("{it}{word}")) {
            forms.extend(occurs.exists([quote(&form)])?.then_some(form));
        }
        if phrases.len() * forms.len() > MAX_SPELLINGS {
            break;
        }
        phrases = phrases
            .iter()
            .flat_map(|start| forms.iter().map(move |form| format!("{start} {form}")))
            .collect();
    }
    Ok(any_of(phrases.iter().filter(|phrase| !phrase.is_empty()).map(|phrase| quote(phrase))))
}

/// The index that is best at finding a term by itself.
pub fn table_for(term: &Term, indexes: &Indexes) -> Option<&'static str> {
    let has_pairs = indexes.cjk && !indexes.trigrams_complete && pairs(term).is_some();
    let usable = [(WORDS, term.wordy), (CJK, has_pairs), (TRIGRAMS, indexes.trigrams)];
    usable.into_iter().find(|(_, is_usable)| *is_usable).map(|(table, _)| table)
}

/// One phrase that every row of `table` has if it has the term.
pub fn phrase_in(table: &str, term: &Term) -> Option<String> {
    match table {
        WORDS => phrase(&term.pieces.join(" "), term.prefix),
        CJK => cjk_runs(term).max_by_key(|run| run.len()).map(start_of),
        _ => long_stretches(term).max_by_key(|stretch| stretch.len()).map(start_of),
    }
}

/// Each different expression once, in parentheses. `None` if there is none.
fn joined(expressions: impl Iterator<Item = String>, operator: &str) -> Option<String> {
    let different = Vec::from_iter(expressions.collect::<BTreeSet<_>>());
    (!different.is_empty()).then(|| format!("({})", different.join(operator)))
}

fn any_of(expressions: impl Iterator<Item = String>) -> Option<String> {
    joined(expressions, " OR ")
}

pub fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn phrase(text: &str, prefix: bool) -> Option<String> {
    let words: Vec<_> = text.split(|c| !is_word(c)).filter(|word| !word.is_empty()).collect();
    let count = words.len().min(MAX_WORDS);
    let star = if prefix && count == words.len() { "*" } else { "" };
    (count > 0).then(|| quote(&words[..count].join(" ")) + star)
}

/// The stretches of a term that every match spells the same way, letter case and accents aside.
/// JSON doubles a backslash.
fn stretches(term: &Term) -> impl Iterator<Item = &str> {
    term.pieces
        .iter()
        .flat_map(|piece| piece.split(|c| matches!(fold(c), None | Some('\'' | '\\'))))
}

/// Each trigram is a word of the phrase that FTS5 makes of a text.
fn start_of(text: &str) -> String {
    quote(&text.chars().take(2 * MAX_WORDS).collect::<String>())
}

fn long_stretches(term: &Term) -> impl Iterator<Item = &str> {
    stretches(term).filter(|stretch| stretch.chars().count() >= 3)
}

fn cjk_runs(term: &Term) -> impl Iterator<Item = &str> {
    let runs = stretches(term).flat_map(|stretch| stretch.split(|c| !is_cjk(c)));
    runs.filter(|run| run.chars().count() >= 2)
}

fn trigrams(term: &Term) -> Option<String> {
    joined(long_stretches(term).map(start_of), " AND ")
}

fn pairs(term: &Term) -> Option<String> {
    joined(cjk_runs(term).map(start_of), " AND ")
}

/// Finds a text of one or two characters through the trigrams that start with it.
fn starts(conn: &Connection, term: &Term) -> Result<Option<String>> {
    let Some(text) = stretches(term).max_by_key(|stretch| stretch.len()) else { return Ok(None) };
    if text.is_ascii() || folded(text) != text {
        return Ok(None);
    }
    conn.execute_batch(&format!(
        "CREATE VIRTUAL TABLE IF NOT EXISTS temp.search_trigrams USING fts5vocab(main, {TRIGRAMS}, row)"
    ))?;
    let found: Vec<Option<String>> = conn
        .prepare_cached(
            "SELECT term FROM temp.search_trigrams WHERE term >= ?1 AND term <= ?1 || ?2",
        )?
        .query_map([text, "\u{10FFFF}\u{10FFFF}"], |row| {
            Ok(row.get_ref(0)?.as_str().ok().filter(|trigram| !trigram.contains('\0')).map(quote))
        })?
        .take(MAX_TRIGRAMS + 1)
        .collect::<Result<_, _>>()?;
    let usable =
        found.into_iter().collect::<Option<Vec<_>>>().filter(|all| all.len() <= MAX_TRIGRAMS);
    // Too short to be a trigram, the text itself matches no row: the right answer when none starts with it.
    Ok(usable
        .map(|all| if all.is_empty() { quote(text) } else { format!("({})", all.join(" OR ")) }))
}
