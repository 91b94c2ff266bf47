//! Turns what someone typed into terms. Nothing is a syntax error: what is not syntax is text to find.

use base::{Error, Result};

use super::term::Term;

const MAX_CHARACTERS: usize = 2048;
const MAX_TERMS: usize = 64;

/// Alternatives, each a list of terms that must all hold. Each has a term that is not negated.
#[derive(Clone, Debug)]
pub struct Query {
    pub groups: Vec<Vec<Term>>,
    /// Whether terms match whole words only.
    pub whole_words: bool,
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
        let mut groups = group(&tokenize(&input));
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
        Ok(Self { groups, whole_words: true })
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

    /// Whether it is several terms with no `OR` or `NOT`.
    pub fn is_plain_list(&self) -> bool {
        matches!(&self.groups[..], [terms] if terms.len() > 1 && terms.iter().all(|term| !term.negated))
    }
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
