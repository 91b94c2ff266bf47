//! Cuts one line around a match, and says which of its characters matched.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use super::chars::{fold, folded};
use super::query::Query;
use super::text::{BETWEEN_VALUES, Text};

/// Characters shown before the first match, and after it.
const BEFORE: usize = 40;
const AFTER: usize = 120;
/// How far a cut moves to fall between words.
const SLACK: usize = 16;
/// How many occurrences of each term are compared for the best place.
const MAX_PLACES: usize = 100;

#[derive(Debug, Default)]
pub struct Snippet {
    pub text: String,
    /// In characters, in order and apart.
    pub highlights: Vec<Range<usize>>,
    /// The line of its first match, from 1.
    pub line: usize,
    pub in_tool_calls: bool,
}

impl Snippet {
    pub fn of(text: &Text, query: &Query) -> Self {
        let found =
            (0..text.0.len()).find_map(|index| Some((index, best_match(&text.0[index], query)?)));
        let (index, range) = found.unwrap_or((0, 0..0));
        let field = &text.0[index];
        let value = field[..range.start].rsplit(BETWEEN_VALUES).next().unwrap_or_default();
        let line = value.matches('\n').count() + 1;
        let text = cut(field, range);
        Self { highlights: highlights(&text, query), text, line, in_tool_calls: index >= 2 }
    }
}

/// The bytes of `field` that hold the match which has the most different terms soon after it, or the
/// earliest such.
fn best_match(field: &str, query: &Query) -> Option<Range<usize>> {
    let folded = folded(field);
    let mut found = Vec::new();
    for term in query.sought() {
        let ranges = term.find(&folded, query.whole_words).take(MAX_PLACES);
        found.extend(ranges.map(|range| (range, &term.pieces)));
    }
    found.sort_by_key(|(range, _)| range.start);
    let terms_from = |first: &usize| {
        let end = found[*first].0.end + AFTER;
        let near = found[*first..].iter().take_while(|(range, _)| range.end <= end);
        Reverse(near.map(|(_, term)| term).collect::<BTreeSet<_>>().len())
    };
    let range = &found[(0..found.len()).min_by_key(terms_from)?].0;
    let mut origins = origins(field).map(|(at, _)| at);
    let start = origins.nth(range.start)?;
    Some(start..origins.nth(range.len() - 1).unwrap_or(field.len()))
}

/// For each byte of the folded form of `text`, the byte offset and the index of its character.
fn origins(text: &str) -> impl Iterator<Item = (usize, usize)> {
    let characters = text.char_indices().enumerate();
    characters.flat_map(|(index, (at, c))| {
        std::iter::repeat_n((at, index), fold(c).map_or(0, char::len_utf8))
    })
}

fn cut(field: &str, matched: Range<usize>) -> String {
    let (before, after) = (&field[..matched.start], &field[matched.end..]);
    let start = cut_point(before.char_indices().rev(), BEFORE).unwrap_or(0);
    let end = cut_point(after.char_indices(), AFTER).map_or(field.len(), |at| matched.end + at);
    let ellipsis = |omitted: &str| if omitted.trim().is_empty() { "" } else { "…" };
    let words: Vec<_> = field[start..end].split_whitespace().collect();
    format!("{}{}{}", ellipsis(&field[..start]), words.join(" "), ellipsis(&field[end..]))
}

/// The first space soon after `count` characters, or else that very place. `None` if they run out.
fn cut_point(characters: impl Iterator<Item = (usize, char)>, count: usize) -> Option<usize> {
    let near: Vec<_> = characters.skip(count).take(SLACK).collect();
    let space = near.iter().find(|(_, c)| c.is_whitespace());
    space.or(near.first().filter(|_| near.len() == SLACK)).map(|(at, _)| *at)
}

/// The characters of a text that match.
pub fn highlights(snippet: &str, query: &Query) -> Vec<Range<usize>> {
    let folded = folded(snippet);
    let indexes: Vec<_> =
        origins(snippet).map(|(_, index)| index).chain([snippet.chars().count()]).collect();
    let mut found: Vec<_> =
        query.sought().flat_map(|term| term.find(&folded, query.whole_words)).collect();
    found.sort_by_key(|range| range.start);
    let mut merged: Vec<Range<usize>> = Vec::new();
    for range in found.into_iter().map(|range| indexes[range.start]..indexes[range.end]) {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}
