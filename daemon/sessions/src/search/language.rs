//! What a search knows of languages: their stop words, their stems, and English's irregular forms.

use std::collections::BTreeSet;

pub use frostem::Algorithm as Language;
use frostem::Stemmer;

use super::chars::folded;

/// The languages that have a list of stop words, each with its code. English wins a tie.
const LISTED: [(Language, &str); 23] = [
    (Language::English, "en"),
    (Language::Arabic, "ar"),
    (Language::Azerbaijani, "az"),
    (Language::Basque, "eu"),
    (Language::Catalan, "ca"),
    (Language::Danish, "da"),
    (Language::Dutch, "nl"),
    (Language::Finnish, "fi"),
    (Language::French, "fr"),
    (Language::German, "de"),
    (Language::Greek, "el"),
    (Language::Hungarian, "hu"),
    (Language::Indonesian, "id"),
    (Language::Italian, "it"),
    (Language::Nepali, "ne"),
    (Language::Norwegian, "no"),
    (Language::Portuguese, "pt"),
    (Language::Romanian, "ro"),
    (Language::Russian, "ru"),
    (Language::Spanish, "es"),
    (Language::Swedish, "sv"),
    (Language::Tamil, "ta"),
    (Language::Turkish, "tr"),
];

/// One stop word may be an ordinary word of another language, as `die` and `war` are.
const ENOUGH_TO_TELL: usize = 2;

/// The words with which one asks for a conversation, and which say nothing of its subject.
const ASKING: &str = "conversation conversations could discuss discussed mention mentioned please \
                      remember said say talk talked told would";

/// A word and its forms on each line.
const IRREGULAR: &str = include_str!("irregular.txt");

fn stop_list(code: &str) -> &'static [&'static str] {
    stop_words::lookup(code).unwrap_or_default()
}

/// For each of [`LISTED`], how many of `words` are its stop words.
fn stop_counts(words: &BTreeSet<&str>) -> [usize; LISTED.len()] {
    LISTED.map(|(_, code)| stop_list(code).iter().filter(|stop| words.contains(*stop)).count())
}

/// A test for the stop words of the language that `words`, in lower case, are in.
pub fn stop_words_among(words: &[String]) -> impl Fn(&str) -> bool + use<> {
    let counts = stop_counts(&words.iter().map(String::as_str).collect());
    let most = counts.into_iter().max().filter(|most| *most >= ENOUGH_TO_TELL);
    let (language, code) = LISTED[counts.iter().position(|it| Some(*it) == most).unwrap_or(0)];
    let (list, asking) = (stop_list(code), if language == Language::English { ASKING } else { "" });
    move |word| list.contains(&word) || asking.split_whitespace().any(|it| it == word)
}

/// The languages other than English that a text of these words, in lower case, could be in.
pub fn others_possible(words: &[String]) -> Vec<Language> {
    // The shortest words are shared by too many languages.
    let telling = words.iter().map(String::as_str).filter(|word| word.chars().count() > 2);
    let counts = stop_counts(&telling.collect());
    let most = counts.into_iter().max().unwrap_or(0);
    let is_possible = |language: &Language| match LISTED.iter().position(|it| it.0 == *language) {
        _ if most < ENOUGH_TO_TELL => true,
        _ if counts[0] == most => false,
        Some(place) => 2 * counts[place] > most,
        None => true,
    };
    let others = Language::all().iter().copied().filter(|it| *it != Language::English);
    others.filter(is_possible).collect()
}

/// The folded stem of a word in lower case.
pub fn stem(language: Language, word: &str) -> String {
    folded(&Stemmer::new(language).stem(word))
}

/// `buy` and `bought`, for either of them or for `buying`. The first is the one that regular forms come from.
pub fn irregular_forms(word: &str) -> Vec<&'static str> {
    let wanted = stem(Language::English, word);
    let is_related = |line: &&str| {
        let base = line.split(' ').next().unwrap_or_default();
        line.split(' ').any(|form| form == word)
            || base.get(..1) == word.get(..1) && stem(Language::English, base) == wanted
    };
    IRREGULAR.lines().find(is_related).map_or_else(Vec::new, |line| line.split(' ').collect())
}
