//! Finds what may have been meant by a word that the history lacks.

use std::collections::BTreeSet;

use base::Result;

use super::language::{Language, stem};
use super::vocabulary::Vocabulary;

/// The least lengths of a word with one typo and with two. Shorter words are too close to others.
const ONE_TYPO: usize = 5;
const TWO_TYPOS: usize = 9;
/// Anything longer is no word that someone typed from memory.
const LONGEST: usize = 40;
const MAX_CORRECTIONS: usize = 4;

/// The history's words that are the fewest typos away. A typo adds, drops or changes a letter, or swaps two.
pub fn corrections(word: &str, vocabulary: &Vocabulary) -> Result<Vec<String>> {
    let letters: Vec<_> = word.chars().collect();
    if !(ONE_TYPO..=LONGEST).contains(&letters.len()) {
        return Ok(Vec::new());
    }
    let start = String::from_iter(&letters[..2]);
    let near = |word: &str, typos: usize| {
        let length = word.chars().count();
        vocabulary.starting_with(&start, |other| {
            other.chars().count().abs_diff(length) <= typos
                && strsim::osa_distance(word, other) <= typos
        })
    };
    let known = |words: BTreeSet<String>| -> Result<Vec<String>> {
        let others = words.into_iter().filter(|other| other != word);
        let known =
            others.filter_map(|it| vocabulary.has(&it).map(|has| has.then_some(it)).transpose());
        known.take(MAX_CORRECTIONS).collect()
    };

    let mut found = known(near(word, 1)?)?;
    if found.is_empty() {
        found = known(with_typo_at_the_start(&letters))?;
    }
    // The history may have the word that was meant in another form only.
    let root = stem(Language::English, word);
    if found.is_empty() && root != word && root.chars().count() >= ONE_TYPO {
        found = known(near(&root, 1)?)?;
    }
    if found.is_empty() && letters.len() >= TWO_TYPOS {
        found = known(near(word, 2)?)?;
    }
    Ok(found)
}

/// Words that start differently lie all over the index, so each spelling has to be asked for.
fn with_typo_at_the_start(letters: &[char]) -> BTreeSet<String> {
    let alphabet =
        ['a'..='z', 'а'..='я', 'α'..='ω'].into_iter().find(|it| it.contains(&letters[0]));
    let mut spellings = BTreeSet::new();
    for place in 0..2 {
        let (before, rest) = letters.split_at(place);
        let mut add = |middle: &[char], after: &[char]| {
            spellings.insert(before.iter().chain(middle).chain(after).collect());
        };
        add(&[], &rest[1..]);
        add(&[rest[1], rest[0]], &rest[2..]);
        for letter in alphabet.clone().into_iter().flatten() {
            add(&[letter], rest);
            add(&[letter], &rest[1..]);
        }
    }
    spellings
}
