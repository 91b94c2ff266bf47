//! The words that a history has, in its messages or its titles. Nothing is kept between searches.

use std::collections::{BTreeSet, HashSet};

use base::Result;
use format::fts::usable::WORDS;
use format::fts::vocabulary;
use format::{cell, content};
use rusqlite::Connection;

use super::chars::{folded, is_word};
use super::plan::quote;
use super::titles::Titles;

/// How many messages are looked at for an example of a word, and how far into each.
const EXAMPLES_TRIED: usize = 12;
const EXAMPLE_WORDS: usize = 4000;
/// The words on each side of it that an example has.
const AROUND: usize = 30;

pub struct Vocabulary<'a> {
    pub conn: &'a Connection,
    pub titles: &'a Titles,
    /// Messages that do not count as history.
    pub ignored: HashSet<i64>,
}

/// A word as someone wrote it, with its accents, and the words around it. All are in lower case.
pub struct Example {
    pub spelling: String,
    pub context: Vec<String>,
}

impl Vocabulary<'_> {
    /// The `wanted` words of letters that start with `prefix`. Ask [`Self::has`] whether one was deleted.
    pub fn starting_with(
        &self,
        prefix: &str,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<BTreeSet<String>> {
        let mut found = BTreeSet::new();
        let mut visit = |word: &str| {
            if word.chars().all(char::is_alphabetic) && !found.contains(word) && wanted(word) {
                found.insert(word.to_owned());
            }
        };
        vocabulary::starting_with(self.conn, WORDS, prefix, &mut visit)?;
        let in_titles: HashSet<_> =
            self.titles.words_starting_with(prefix).map(|it| it.0).collect();
        in_titles.into_iter().for_each(visit);
        Ok(found)
    }

    pub fn has(&self, word: &str) -> Result<bool> {
        let mut statement = self.conn.prepare_cached(&format!("SELECT rowid FROM {WORDS}(?)"))?;
        for id in statement.query_map([quote(word)], |row| row.get(0))? {
            if !self.ignored.contains(&id?) {
                return Ok(true);
            }
        }
        Ok(self.titled(word).is_some())
    }

    /// From what a person or the model said, and not from a tool, whose output is in no language.
    pub fn example(&self, word: &str) -> Result<Option<Example>> {
        let mut statement = self.conn.prepare_cached(&format!(
            "SELECT content FROM messages WHERE role <> 'tool' AND id IN (
                 SELECT rowid FROM {WORDS}(?1) LIMIT {EXAMPLES_TRIED})
             UNION ALL SELECT title FROM sessions WHERE rowid = ?2"
        ))?;
        let mut rows = statement.query((quote(word), self.titled(word)))?;
        while let Some(row) = rows.next()? {
            let stored = cell::text(row.get_ref(0)?);
            if let Some(example) = Example::in_text(&content::text_of(&stored), word) {
                return Ok(Some(example));
            }
        }
        Ok(None)
    }

    /// The rowid of a session whose title has `word`.
    fn titled(&self, word: &str) -> Option<i64> {
        self.titles.words_starting_with(word).find(|it| it.0 == word).map(|it| it.1)
    }
}

impl Example {
    fn in_text(text: &str, word: &str) -> Option<Self> {
        let words = || text.split(|c| !is_word(c)).filter(|it| !it.is_empty()).take(EXAMPLE_WORDS);
        let (place, spelling) = words().enumerate().find(|(_, it)| folded(it) == word)?;
        let context = words().skip(place.saturating_sub(AROUND)).take(2 * AROUND);
        Some(Self {
            spelling: spelling.to_lowercase(),
            context: context.map(str::to_lowercase).collect(),
        })
    }
}
