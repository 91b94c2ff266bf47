//! One term of a query, and where it occurs in a text.

use std::iter;
use std::ops::Range;

use memchr::memmem::Finder;
use unicode_normalization::char::is_combining_mark;

use super::chars::{folded, is_joiner, is_word};

/// The longest break between two pieces of a term. It keeps matching linear on rows of symbols.
const MAX_BREAK: usize = 256;

#[derive(Clone, Debug)]
pub struct Term {
    /// The stretches between joiners, as typed: `my-app` has two, `c++` and `--force` one.
    pub pieces: Vec<String>,
    /// The last word may go on.
    pub prefix: bool,
    /// The message must not contain it.
    pub negated: bool,
    /// It is made of words and ASCII punctuation. Any other term, such as an emoji, matches anywhere.
    pub wordy: bool,
    /// It was typed in quotes.
    pub quoted: bool,
    /// It was typed with `*`. An unfinished term is a prefix too, but can have forms.
    pub starred: bool,
    /// Other words that count as this one.
    pub forms: Vec<Term>,
    folded: Vec<String>,
    first: Finder<'static>,
}

impl Term {
    /// `None` if `text` has nothing to look for.
    pub fn new(text: &str, prefix: bool) -> Option<Self> {
        let text = text.trim();
        let start = text.len() - text.trim_start_matches(is_joiner).len();
        let end = text.trim_end_matches(is_joiner).len().max(start);
        let mut pieces: Vec<_> = text[start..end].split(is_joiner).map(str::to_owned).collect();
        pieces.first_mut()?.insert_str(0, &text[..start]);
        pieces.last_mut()?.push_str(&text[end..]);
        pieces.retain(|piece| !folded(piece).is_empty());
        let folded: Vec<_> = pieces.iter().map(|piece| folded(piece)).collect();
        let first = Finder::new(folded.first()?).into_owned();
        let characters = || folded.iter().flat_map(|piece| piece.chars());
        let wordy = characters().any(is_word) && characters().all(|c| c.is_ascii() || is_word(c));
        let (negated, quoted, forms) = Default::default();
        Some(Self { pieces, prefix, negated, wordy, quoted, starred: prefix, forms, folded, first })
    }

    /// The term in lower case, if it is one word of letters that need not be found as it is.
    pub fn word(&self) -> Option<String> {
        let [piece] = &self.pieces[..] else { return None };
        let is_letter = |c: char| c.is_alphabetic() && is_word(c) || is_combining_mark(c);
        let is_free = !(self.quoted || self.starred || self.negated);
        (is_free && piece.chars().all(is_letter)).then(|| piece.to_lowercase())
    }

    /// Its occurrences in a folded text, and then those of each of its forms. They may overlap.
    pub fn find<'a>(
        &'a self,
        text: &'a str,
        whole_words: bool,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        iter::once(self).chain(&self.forms).flat_map(move |term| term.find_own(text, whole_words))
    }

    fn find_own<'a>(
        &'a self,
        text: &'a str,
        whole_words: bool,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        let whole_words = whole_words && self.wordy;
        let mut from = 0;
        iter::from_fn(move || {
            loop {
                let start = from + self.first.find(text.as_bytes().get(from..)?)?;
                from = start + 1;
                let found = self.end_of_match(text, start).map(|end| start..end);
                if found
                    .as_ref()
                    .is_some_and(|range| !whole_words || self.stands_alone(text, range))
                {
                    return found;
                }
            }
        })
    }

    fn end_of_match(&self, text: &str, start: usize) -> Option<usize> {
        let mut end = start + self.first.needle().len();
        for piece in &self.folded[1..] {
            let gap = text[end..]
                .char_indices()
                .take(MAX_BREAK)
                .take_while(|(_, c)| !c.is_alphanumeric());
            let mut starts = gap.map(|(at, c)| end + at + c.len_utf8());
            end = starts.find(|&at| text[at..].starts_with(piece))? + piece.len();
        }
        Some(end)
    }

    fn stands_alone(&self, text: &str, range: &Range<usize>) -> bool {
        let splits_word =
            |at: usize| text[..at].ends_with(is_word) && text[at..].starts_with(is_word);
        !splits_word(range.start) && (self.prefix || !splits_word(range.end))
    }
}
