//! The titles of a store's sessions, which no search index has.

use std::collections::BTreeSet;

use base::Result;
use format::cell;
use memchr::memmem;
use rusqlite::Connection;

use super::chars::{fold_into, is_word};
use super::query::Query;

/// They are kept as one text, so that looking for a word is one pass however many there are.
#[derive(Default)]
pub struct Titles {
    /// Each one folded, and followed by a line break.
    folded: String,
    /// Where each starts in `folded`, and its session's rowid.
    starts: Vec<(usize, i64)>,
}

impl Titles {
    pub fn read(conn: &Connection) -> Result<Self> {
        let mut statement =
            conn.prepare_cached("SELECT rowid, title FROM sessions WHERE title IS NOT NULL")?;
        let (mut rows, mut titles) = (statement.query([])?, Self::default());
        while let Some(row) = rows.next()? {
            titles.starts.push((titles.folded.len(), row.get(0)?));
            fold_into(&cell::text(row.get_ref(1)?), &mut titles.folded);
            titles.folded.push('\n');
        }
        Ok(titles)
    }

    /// The folded titles that match, each with its session's rowid.
    pub fn matching(&self, query: &Query) -> Vec<(i64, &str)> {
        // A match has every term of some group, so it is enough to look for one term of each.
        let longest = query.groups.iter().filter_map(|terms| {
            terms.iter().filter(|term| !term.negated).max_by_key(|term| term.pieces[0].len())
        });
        let found = longest.flat_map(|term| term.find(&self.folded, query.whole_words));
        let places: BTreeSet<_> = found.map(|range| self.place_of(range.start)).collect();
        let titles = places.into_iter().map(|place| self.get(place));
        titles.filter(|(_, title)| query.matches(title)).collect()
    }

    /// Each word that starts with `prefix`, and the rowid of the session whose title has it.
    pub fn words_starting_with<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a str, i64)> {
        let found = memmem::find_iter(self.folded.as_bytes(), prefix);
        found.filter(|at| !self.folded[..*at].ends_with(is_word)).map(|at| {
            let word = self.folded[at..].split(|c| !is_word(c)).next().unwrap_or_default();
            (word, self.starts[self.place_of(at)].1)
        })
    }

    fn place_of(&self, at: usize) -> usize {
        self.starts.partition_point(|(start, _)| *start <= at) - 1
    }

    fn get(&self, place: usize) -> (i64, &str) {
        let (start, rowid) = self.starts[place];
        let end = self.starts.get(place + 1).map_or(self.folded.len(), |next| next.0);
        (rowid, &self.folded[start..end])
    }
}
