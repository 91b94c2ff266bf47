//! Finds the other forms of a query's words that the history has.
//!
//! Hermes's index holds words as they were written. So no stem is looked up: the index's words that
//! start alike are stemmed, and those with the same stem are sought beside the word itself.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use base::Result;

use super::chars::folded;
use super::language::{self, Language, stem};
use super::query::Query;
use super::term::Term;
use super::typos;
use super::vocabulary::Vocabulary;

const MAX_FORMS: usize = 24;
/// No ending is longer.
const MAX_ENDING: usize = 10;
/// For other languages than English: how many similar words are stemmed, and of how many an example is read.
const MAX_STEMMED: usize = 200;
const MAX_EXAMPLES: usize = 32;
/// A query with more unknown words than this was not mistyped; it is about something else.
const MAX_CORRECTED: usize = 4;
/// The least length of an unknown word that is taken as the start of longer ones.
const MIN_ABBREVIATION: usize = 4;

/// `query` with the forms of its terms filled in. `typed` still has the stop words that tell its language.
pub fn widened(query: &Query, typed: &Query, vocabulary: &Vocabulary) -> Result<Query> {
    let languages = language::others_possible(&typed.typed_words());
    let (mut query, mut corrections_left) = (query.clone(), MAX_CORRECTED);
    for term in query.groups.iter_mut().flatten() {
        let Some(typed) = term.word() else { continue };
        let word = folded(&typed);
        if is_split_by_the_index(&word) {
            term.forms = stems_as_prefixes(&word);
            continue;
        }
        let mut forms = english(&word, vocabulary)?;
        forms.extend(in_other_languages(&typed, &languages, vocabulary)?);
        let mut is_abbreviation = false;
        if forms.is_empty() && corrections_left > 0 && !vocabulary.has(&word)? {
            corrections_left -= 1;
            is_abbreviation = word.chars().count() >= MIN_ABBREVIATION
                && !vocabulary.starting_with(&word, |longer| longer != word)?.is_empty();
            // While it is being typed, the start of a known word is no mistake.
            if !(term.prefix && is_abbreviation) {
                for correction in typos::corrections(&word, vocabulary)? {
                    forms.extend(english(&correction, vocabulary)?);
                    forms.insert(correction);
                }
            }
        }
        forms.retain(|form| !(term.prefix && form.starts_with(&word)));
        let nearest = nearest_first(forms, &word).into_iter().take(MAX_FORMS);
        term.forms = nearest.filter_map(|form| Term::new(&form, false)).collect();
        if is_abbreviation && !term.prefix {
            term.forms.extend(Term::new(&word, true));
        }
    }
    Ok(query)
}

/// English is tried for every word, since it is mixed into all other languages where computers are discussed.
fn english(word: &str, vocabulary: &Vocabulary) -> Result<BTreeSet<String>> {
    let irregular = language::irregular_forms(word);
    let mut forms: BTreeSet<_> = irregular.iter().map(|form| (*form).to_owned()).collect();
    let base = irregular.first().copied().unwrap_or(word);
    if word.is_ascii() && (word.len() > 2 || !irregular.is_empty()) {
        for wanted in BTreeSet::from([word, base].map(|it| stem(Language::English, it))) {
            // These two endings of a stem are not in every form: `use` and `using`, `tri` and `try`.
            let start =
                wanted.strip_suffix(['e', 'i']).filter(|it| it.len() > 1).unwrap_or(&wanted);
            forms.extend(vocabulary.starting_with(start, |other| {
                other.len() <= start.len() + MAX_ENDING && stem(Language::English, other) == wanted
            })?);
        }
    }
    let mut known = BTreeSet::new();
    for form in forms.into_iter().filter(|form| form != word) {
        known.extend(vocabulary.has(&form)?.then_some(form));
    }
    Ok(known)
}

/// A stemmer joins unrelated words of any language but its own. So a form counts only if the query, an
/// example of the word and an example of the form could all be in that language.
fn in_other_languages(
    typed: &str,
    possible: &[Language],
    vocabulary: &Vocabulary,
) -> Result<BTreeSet<String>> {
    let (word, mut languages) = (folded(typed), possible.to_vec());
    let length = word.chars().count();
    if languages.is_empty() || length < 3 {
        return Ok(BTreeSet::new());
    }
    let mut spellings = BTreeSet::from([typed.to_owned(), word.clone()]);
    if let Some(example) = vocabulary.example(&word)? {
        let in_example = language::others_possible(&example.context);
        languages.retain(|language| in_example.contains(language));
        spellings.insert(example.spelling);
    }
    let stems: Vec<_> = (languages.into_iter())
        .map(|language| {
            let stems = spellings.iter().map(|spelling| stem(language, spelling));
            (language, BTreeSet::from_iter(stems.filter(|stem| stem.chars().count() >= 3)))
        })
        .collect();
    let all_stems = || stems.iter().flat_map(|(_, stems)| stems);

    // A stem does not always start as its word does: Arabic and Indonesian have prefixes.
    let starts: BTreeSet<String> =
        all_stems().flat_map(|stem| [stem, &word]).map(|it| it.chars().take(3).collect()).collect();
    let mut similar = BTreeSet::new();
    for start in starts {
        let is_near = |other: &str| other != word && other.chars().count() <= length + MAX_ENDING;
        similar.extend(vocabulary.starting_with(&start, is_near)?);
    }
    let has_stem = |other: &str, (language, stems): &(Language, BTreeSet<String>)| {
        stems.contains(&stem(*language, other))
    };
    // The index has dropped the accents that some endings are known by. Only an example can tell for those.
    let may_have_stem = |other: &String| {
        other.is_ascii()
            && all_stems().any(|stem| stem.len() > 4 && shared(stem, other) >= stem.len() - 1)
    };
    let (likely, unlikely): (Vec<_>, Vec<_>) = (nearest_first(similar, &word).into_iter())
        .take(MAX_STEMMED)
        .partition(|other| stems.iter().any(|it| has_stem(other, it)));

    let mut forms = BTreeSet::new();
    let tried = likely.into_iter().chain(unlikely.into_iter().filter(may_have_stem));
    for other in tried.take(MAX_EXAMPLES) {
        let Some(example) = vocabulary.example(&other)? else { continue };
        let in_example = language::others_possible(&example.context);
        let mut possible = stems.iter().filter(|(language, _)| in_example.contains(language));
        if possible.any(|it| has_stem(&example.spelling, it) || has_stem(&other, it)) {
            forms.insert(other);
        }
    }
    Ok(forms)
}

/// The index breaks Devanagari and Tamil at each vowel sign, so it has no words of theirs to compare.
fn is_split_by_the_index(word: &str) -> bool {
    word.starts_with(|c| matches!(c, '\u{900}'..='\u{97F}' | '\u{B80}'..='\u{BFF}'))
}

fn stems_as_prefixes(word: &str) -> Vec<Term> {
    let stems = [Language::Hindi, Language::Nepali, Language::Tamil].map(|it| stem(it, word));
    let shortest = stems.iter().filter(|stem| stem.chars().count() >= 3).min_by_key(|it| it.len());
    Vec::from_iter(shortest.and_then(|stem| Term::new(stem, true)))
}

fn nearest_first(words: BTreeSet<String>, word: &str) -> Vec<String> {
    let mut words = Vec::from_iter(words);
    words.sort_by_cached_key(|it| (Reverse(shared(it, word)), it.len().abs_diff(word.len())));
    words
}

/// How many letters two words share at their start.
fn shared(left: &str, right: &str) -> usize {
    left.chars().zip(right.chars()).take_while(|(left, right)| left == right).count()
}
