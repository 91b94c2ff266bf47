//! Turns what someone typed into terms. Nothing is a syntax error: what is not syntax is text to find.

use base::{Error, Result};

use super::language;
use super::term::Term;

const MAX_CHARACTERS: usize = 2048;
const MAX_TERMS: usize = 64;

/// Alternatives, each a list of terms that must all hold. Each has a term that is not negated.
#[derive(Clone, Debug)]
pub struct Query {
    pub groups: Vec<Vec<Term>>,
    /// Whether terms match whole words only.
    pub whole_words: bool,
    /// It has `AND`, `OR` or `NOT`, so each term counts as it says.
    has_operators: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Bare(&'a str),
    Quoted { text: &'a str, prefix: bool },
}

impl Query {
    /// With `unfinished`, the last term is a prefix unless a space follows it.
    pub fn parse(input: &str, unfinished: bool) -> Result<Self> {
        if input.chars().nth(MAX_CHARACTERS).is_some() {
            return Err(Error::invalid(format!("the query is over {MAX_CHARACTERS} characters"))
                .remedy("Shorten it."));
        }
        let input = input.replace(char::is_control, " ").replace(['“', '”'], "\"");
        let tokens = tokenize(&input);
        let mut groups = group(&tokens);
        if groups.is_empty() {
            // Only operators and punctuation, so they are what is sought.
            groups.extend(Term::new(&input, false).map(|term| vec![term]));
        }
        let Some(last) = groups.last_mut().and_then(|terms| terms.last_mut()) else {
            return Err(Error::invalid("the query is empty").remedy("Give a word to search for."));
        };
        last.prefix |= unfinished && !last.negated && !input.ends_with([' ', '"']);
        if groups.iter().flatten().nth(MAX_TERMS).is_some() {
            return Err(Error::invalid(format!("the query has over {MAX_TERMS} terms"))
                .remedy("Shorten it."));
        }
        let has_operators = groups.len() > 1
            || groups[0].iter().any(|term| term.negated)
            || tokens.contains(&Token::Bare("AND"));
        Ok(Self { groups, whole_words: true, has_operators })
    }

    /// The terms that a hit contains.
    pub fn sought(&self) -> impl Iterator<Item = &Term> {
        self.groups.iter().flatten().filter(|term| !term.negated)
    }

    pub fn matches(&self, folded: &str) -> bool {
        let holds =
            |term: &Term| term.find(folded, self.whole_words).next().is_some() != term.negated;
        self.groups.iter().any(|terms| terms.iter().all(holds))
    }

    pub fn as_substrings(&self) -> Self {
        Self { whole_words: false, ..self.clone() }
    }

    /// The query with each sought term as an alternative of its own, under its group's exclusions.
    pub fn as_alternatives(&self) -> Self {
        let groups = self.groups.iter().flat_map(|terms| {
            let excluded = terms.iter().filter(|term| term.negated);
            let sought = terms.iter().filter(|term| !term.negated);
            sought.map(move |term| [term].into_iter().chain(excluded.clone()).cloned().collect())
        });
        Self { groups: groups.collect(), ..*self }
    }

    /// For a plain list: any one term is enough, but those in quotes are always needed.
    pub fn with_optional_words(&self) -> Self {
        let (quoted, bare): (Vec<_>, Vec<_>) = self.sought().cloned().partition(|term| term.quoted);
        let groups = bare.into_iter().map(|term| [vec![term], quoted.clone()].concat());
        let mut groups: Vec<_> = groups.collect();
        groups.extend((!quoted.is_empty()).then_some(quoted));
        Self { groups, ..*self }
    }

    /// For a plain list: its terms in their order, as if all stood in quotes.
    pub fn as_phrase(&self) -> Option<Self> {
        let pieces: Vec<_> = self.sought().flat_map(|term| term.pieces.clone()).collect();
        let phrase = Term::new(&pieces.join(" "), self.sought().last()?.prefix)?;
        Some(Self { groups: vec![vec![phrase]], ..*self })
    }

    /// The query without its stop words, and with `Anna` for `Anna's`. `None` if that is all or nothing.
    pub fn gist(&self) -> Option<Self> {
        let is_stop_word = language::stop_words_among(&self.typed_words());
        let is_shouted = self.sought().all(|term| !term.pieces[0].contains(char::is_lowercase));
        let (mut terms, mut differs) = (Vec::new(), false);
        for term in self.sought() {
            let typed = &term.pieces[0];
            let is_acronym =
                !is_shouted && typed.len() > 1 && typed.chars().all(char::is_uppercase);
            let word = lower_case(typed);
            let parts: Vec<_> =
                word.split('\'').filter(|it| it.chars().count() > 1 && !is_stop_word(it)).collect();
            if term.quoted || term.prefix || term.pieces.len() > 1 || is_acronym {
                terms.push(term.clone());
            } else if is_stop_word(&word) {
                differs = true;
            } else if let ([part], true) = (&parts[..], word.contains('\'')) {
                differs = true;
                terms.extend(Term::new(part, false));
            } else {
                terms.push(term.clone());
            }
        }
        (differs && !terms.is_empty() && !self.has_operators)
            .then(|| Self { groups: vec![terms], ..*self })
    }

    /// The pieces of the sought terms, in lower case.
    pub fn typed_words(&self) -> Vec<String> {
        self.sought().flat_map(|term| &term.pieces).map(|piece| lower_case(piece)).collect()
    }

    /// Whether it is several terms with no operator.
    pub fn is_plain_list(&self) -> bool {
        !self.has_operators && self.groups[0].len() > 1
    }
}

fn lower_case(word: &str) -> String {
    word.to_lowercase().replace('’', "'")
}

/// A quote that is never closed counts as a space.
fn tokenize(input: &str) -> Vec<Token<'_>> {
    let parts: Vec<_> = input.split('"').collect();
    let mut tokens = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        match parts.get(index + 1).filter(|_| index % 2 == 1) {
            Some(next) => tokens.push(Token::Quoted { text: part, prefix: next.starts_with('*') }),
            None => tokens
                .extend(part.split(is_separator).filter(|word| !word.is_empty()).map(Token::Bare)),
        }
    }
    tokens
}

/// An operator with nothing after it is dropped. `NOT` with nothing before it is a word, as in `NOT NULL`.
fn group(tokens: &[Token]) -> Vec<Vec<Term>> {
    let mut groups = Vec::new();
    let mut terms = Vec::new();
    let mut negated = false;
    for &token in tokens {
        let term = match token {
            Token::Bare("AND") => continue,
            Token::Bare("OR") => {
                groups.push(std::mem::take(&mut terms));
                negated = false;
                continue;
            }
            Token::Bare("NOT") if !terms.is_empty() => {
                negated = true;
                continue;
            }
            Token::Bare(word) => bare_term(word),
            Token::Quoted { text, prefix } => Term::new(text, prefix),
        };
        if let Some(mut term) = term {
            term.negated = std::mem::take(&mut negated);
            term.quoted = matches!(token, Token::Quoted { .. });
            terms.push(term);
        }
    }
    groups.push(terms);
    groups.retain(|terms| !terms.is_empty());
    groups
}

/// Drops the punctuation of the sentence around a word. Symbols stay: `100%`, `c++`, `.env`, `--force`.
fn bare_term(word: &str) -> Option<Term> {
    let opens = |c| "()[]{}'‘’«»¿¡,;*".contains(c);
    let closes = |c| opens(c) || ".:!?…".contains(c);
    let kept = word.trim_start_matches(opens);
    let text = kept.trim_end_matches(closes);
    if text.chars().all(|c| "-–—".contains(c)) {
        return None;
    }
    Term::new(text, kept[text.len()..].starts_with('*'))
}

/// CJK punctuation needs no space beside it to end a word.
fn is_separator(c: char) -> bool {
    c.is_whitespace() || "，。、；：？！（）「」『』《》".contains(c)
}
