//! Chooses where to look for a query's matches.
//!
//! A pass only proposes messages; the query itself has the last word on each. So a pass may propose
//! too much, but the passes together must not propose too little.

use base::Result;
use format::cjk::is_cjk;
use format::fts::usable::{CJK, Indexes, TRIGRAMS, WORDS};
use rusqlite::Connection;

use super::chars::{fold, folded, is_word};
use super::query::Query;
use super::term::Term;
use super::text::escape;

/// A text that starts more trigrams than this is common enough for a scan to find at once.
const MAX_TRIGRAMS: usize = 200;

#[derive(Debug)]
pub enum Pass {
    /// The rows of `table` that match an FTS5 expression: best first if it `ranks`, else newest first.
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
    let complete = if by_words {
        let indexed =
            add(&mut passes, WORDS, query, |term| Ok(phrase(&term.pieces.join(" "), term.prefix)))?;
        // To the word index, a word that touches a CJK character is part of a longer one.
        if indexes.trigrams {
            add(&mut passes, TRIGRAMS, query, |term| Ok(trigrams(term)))?;
        }
        indexed && indexes.trigrams && !(seeks_tool_results && indexes.tool_results_cut)
    } else if indexes.trigrams_complete {
        add(&mut passes, TRIGRAMS, query, |term| {
            trigrams(term).map_or_else(|| starts(conn, term), |all| Ok(Some(all)))
        })?
    } else {
        let paired = indexes.cjk && add(&mut passes, CJK, query, |term| Ok(pairs(term)))?;
        if !paired && indexes.trigrams {
            add(&mut passes, TRIGRAMS, query, |term| Ok(trigrams(term)))?;
        }
        false
    };
    if !complete {
        passes.push(Pass::Scan);
    } else if query.sought().any(|term| !term.pieces.concat().is_ascii()) {
        // Multimodal messages and tool calls are stored, and so indexed, as ASCII JSON.
        add(&mut passes, WORDS, query, |term| Ok(phrase(&escape(&term.pieces.join(" ")), true)))?;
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
        if required.is_empty() {
            return Ok(false);
        }
        alternatives.push(required.join(" AND "));
    }
    // Later passes only top up, and a score of the trigrams around a short text would mean nothing.
    let ranks = passes.is_empty()
        && (table != TRIGRAMS || query.sought().all(|term| trigrams(term).is_some()));
    passes.push(Pass::Index { table, expression: alternatives.join(" OR "), ranks });
    Ok(true)
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

fn phrase(text: &str, prefix: bool) -> Option<String> {
    let words = text.replace(|c| !is_word(c), " ");
    (!words.trim().is_empty()).then(|| quote(&words) + if prefix { "*" } else { "" })
}

/// The stretches of a term that every match spells the same way, letter case and accents aside.
fn stretches(term: &Term) -> impl Iterator<Item = &str> {
    term.pieces.iter().flat_map(|piece| piece.split(|c| matches!(fold(c), None | Some('\''))))
}

fn all_of<'a>(texts: impl Iterator<Item = &'a str>) -> Option<String> {
    let quoted: Vec<_> = texts.map(quote).collect();
    (!quoted.is_empty()).then(|| quoted.join(" AND "))
}

fn trigrams(term: &Term) -> Option<String> {
    all_of(stretches(term).filter(|stretch| stretch.chars().count() >= 3))
}

fn pairs(term: &Term) -> Option<String> {
    all_of(
        stretches(term)
            .flat_map(|stretch| stretch.split(|c| !is_cjk(c)))
            .filter(|run| run.chars().count() >= 2),
    )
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
