//! One term of a query, and where it occurs in a text.

use std::ops::Range;

use memchr::memmem::Finder;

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
        Some(Self { pieces, prefix, negated: false, wordy, folded, first })
    }

    /// Its occurrences in a folded text, which may overlap.
    pub fn find<'a>(
        &'a self,
        text: &'a str,
        whole_words: bool,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        let whole_words = whole_words && self.wordy;
        let mut from = 0;
        std::iter::from_fn(move || {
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
