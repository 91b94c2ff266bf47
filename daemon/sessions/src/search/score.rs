//! Scores every message that an index has for a query, by BM25, and hands them out best first.
//!
//! A score needs the message's length, which costs a lookup. But the index says how far into a message
//! each word last occurs, and the message is at least that long. That gives a ceiling for the score at
//! no cost, and only messages whose ceiling could beat the best so far are looked up.

use std::cell::RefCell;
use std::collections::{BinaryHeap, HashMap};
use std::iter;
use std::rc::Rc;

use base::{Cancel, Error, Result};
use format::fts::postings::{self, Posting};
use format::fts::usable::WORDS;
use rusqlite::{CachedStatement, Connection};

use super::query::Query;
use super::term::Term;

/// BM25's usual constants: how soon repeating a word stops counting, and how much length matters.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// What [`saturated`] approaches.
pub const SATURATION: f32 = K1 + 1.0;

/// The lists of a query's words are read from the rarest on, up to twice as many entries as there are
/// messages, within these limits. The words that are left over are too common to tell messages apart.
const POSTINGS_READ: (f64, f64) = (100_000.0, 1_500_000.0);

/// An index, and a phrase to look up in it.
pub type Lookup = (&'static str, String);

/// How much a word that `some` of `all` have says about one of them.
pub fn rarity(some: f32, all: f32) -> f32 {
    (1.0 + ((all - some).max(0.0) + 0.5) / (some + 0.5)).ln()
}

/// How much `count` occurrences say, in a text of `length` times the usual.
pub fn saturated(count: f32, length: f32) -> f32 {
    count * SATURATION / (count + K1 * (1.0 - B + B * length))
}

/// The lists that one search has read.
pub struct Lists<'a> {
    conn: &'a Connection,
    cancel: &'a Cancel,
    /// The least and the greatest id to hand out.
    bounds: (i64, i64),
    read: HashMap<Lookup, Rc<Vec<Posting>>>,
}

impl<'a> Lists<'a> {
    pub fn new(conn: &'a Connection, cancel: &'a Cancel, bounds: (i64, i64)) -> Self {
        Self { conn, cancel, bounds, read: HashMap::new() }
    }

    fn get(&mut self, lookup: &Lookup) -> Result<Rc<Vec<Posting>>> {
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        if !self.read.contains_key(lookup) {
            let list = postings::read(self.conn, lookup.0, &lookup.1)?;
            self.read.insert(lookup.clone(), Rc::new(list));
        }
        Ok(Rc::clone(&self.read[lookup]))
    }

    /// One list for a word, whose lookup is the first, and its forms. Lengths are counted in `table`.
    fn joined(&mut self, lookups: &[Lookup], table: &str) -> Result<Rc<Vec<Posting>>> {
        if let [only] = lookups
            && only.0 == table
        {
            return self.get(only);
        }
        let mut all = Vec::new();
        for lookup in lookups {
            let is_comparable = lookup.0 == table;
            all.extend(self.get(lookup)?.iter().map(|it| Posting {
                id: it.id,
                count: it.count,
                reach: if is_comparable { it.reach } else { 0 },
            }));
        }
        all.sort_by_key(|posting| posting.id);
        all.dedup_by(|next, kept| {
            if next.id == kept.id {
                (kept.count, kept.reach) = (kept.count + next.count, kept.reach.max(next.reach));
            }
            next.id == kept.id
        });
        Ok(Rc::new(all))
    }

    /// About how long those lists are. A phrase or a prefix counts as short: guessing costs as much as reading.
    fn estimate(&self, lookups: &[Lookup], sample: u32) -> Result<f64> {
        let size = |lookup @ (table, phrase): &Lookup| match self.read.get(lookup) {
            Some(list) => Ok(list.len() as f64),
            None if *table != WORDS || phrase.contains([' ', '*']) => Ok(0.0),
            None => Ok(postings::estimate(self.conn, table, phrase, sample)?),
        };
        lookups.iter().map(size).sum()
    }
}

pub struct Word {
    pub term: Term,
    pub postings: Rc<Vec<Posting>>,
    pub rarity: f32,
}

/// The default has no words, and so proposes nothing.
#[derive(Default)]
pub struct Scorer<'a> {
    pub words: Vec<Word>,
    /// How many messages the index has.
    pub messages: f32,
    /// Each alternative of the query has a word here, so nothing that the index has for it is missed.
    pub is_complete: bool,
    /// For each alternative, the words that it needs, as one bit each.
    needed: Vec<u64>,
    usual_length: f32,
    bounds: (i64, i64),
    sizes: Option<RefCell<CachedStatement<'a>>>,
}

/// Messages in the order of their scores, the newer first among equals.
pub type Queue = BinaryHeap<Scored>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scored {
    /// As integers, the bits of numbers that are not negative keep their order.
    bits: u32,
    pub id: i64,
    is_ceiling: bool,
}

impl Scored {
    pub fn new(id: i64, score: f32) -> Self {
        Self { bits: score.to_bits(), id, is_ceiling: false }
    }

    pub fn score(self) -> f32 {
        f32::from_bits(self.bits)
    }
}

impl<'a> Scorer<'a> {
    /// Lengths are counted in `table`. A term for which `look_up` has nothing is left to the query to check.
    pub fn new(
        lists: &mut Lists<'a>,
        table: &'static str,
        query: &Query,
        look_up: impl Fn(&Term) -> Option<Lookup>,
    ) -> Result<Self> {
        let (messages, total_length) = postings::totals(lists.conn, table)?;
        let allowance = (2.0 * f64::from(messages)).clamp(POSTINGS_READ.0, POSTINGS_READ.1);
        let mut wanted: Vec<(&Term, Vec<Lookup>, f64)> = Vec::new();
        for term in query.sought() {
            let Some(own) = look_up(term) else { continue };
            if wanted.iter().all(|(_, lookups, _)| lookups[0] != own) {
                let forms = term.forms.iter().filter_map(&look_up);
                wanted.push((term, iter::once(own).chain(forms).collect(), 0.0));
            }
        }
        if wanted.len() > 1 && wanted.len() as f64 * f64::from(messages) > allowance {
            for (_, lookups, size) in &mut wanted {
                *size = lists.estimate(lookups, (allowance / 64.0) as u32)?;
            }
            wanted.sort_by(|left, right| left.2.total_cmp(&right.2));
        }

        let (mut words, mut bits, mut read) = (Vec::new(), HashMap::new(), 0.0);
        for (term, lookups, size) in wanted.into_iter().take(u64::BITS as usize) {
            if read > 0.0 && size > 0.0 && read + size > allowance {
                break;
            }
            let postings = lists.joined(&lookups, table)?;
            read += postings.len() as f64;
            bits.insert(lookups[0].clone(), 1_u64 << words.len());
            let rarity = rarity(postings.len() as f32, messages);
            words.push(Word { term: term.clone(), postings, rarity });
        }
        let needed_by = |terms: &Vec<Term>| {
            let sought = terms.iter().filter(|term| !term.negated);
            sought.filter_map(|term| bits.get(&look_up(term)?)).fold(0, |all, bit| all | bit)
        };
        let needed: Vec<u64> = query.groups.iter().map(needed_by).filter(|it| *it != 0).collect();
        Ok(Self {
            words,
            messages,
            is_complete: needed.len() == query.groups.len(),
            needed,
            usual_length: (total_length / messages.max(1.0)).max(1.0),
            bounds: lists.bounds,
            sizes: Some(RefCell::new(lists.conn.prepare_cached(&postings::sizes_sql(table))?)),
        })
    }

    /// Every message that has the words of some alternative.
    pub fn all(&self) -> Queue {
        self.queue(self.words.iter().map(|word| word.postings.as_slice()).collect())
    }

    /// Each word's list, cut down to `ids`, which are in order.
    pub fn lists_among(&self, ids: &[i64]) -> Vec<Vec<Posting>> {
        let (first, last) = (ids.first().unwrap_or(&0), ids.last().unwrap_or(&-1));
        let cut = |word: &Word| {
            let from = &word.postings[word.postings.partition_point(|it| it.id < *first)..];
            let near = &from[..from.partition_point(|it| it.id <= *last)];
            ids.iter().filter_map(|id| find(near, *id)).collect()
        };
        self.words.iter().map(cut).collect()
    }

    /// As [`Self::all`], from a list for each word.
    pub fn queue(&self, mut lists: Vec<&[Posting]>) -> Queue {
        let suffices = |had: u64| self.needed.iter().any(|needed| had & needed == *needed);
        let filled = lists.iter().enumerate().filter(|(_, list)| !list.is_empty());
        if !suffices(filled.fold(0, |had, (place, _)| had | 1 << place)) {
            return Queue::new();
        }
        let mut found = Vec::new();
        while let Some(id) = lists.iter().filter_map(|list| Some(list.first()?.id)).min() {
            let (mut had, mut ceiling) = (0, 0.0);
            for (place, list) in lists.iter_mut().enumerate() {
                if let [posting, rest @ ..] = *list
                    && posting.id == id
                {
                    had |= 1 << place;
                    ceiling += self.part(&self.words[place], posting, 0.0);
                    *list = rest;
                }
            }
            if suffices(had) && (self.bounds.0..=self.bounds.1).contains(&id) {
                found.push(Scored { is_ceiling: true, ..Scored::new(id, ceiling) });
            }
        }
        found.into()
    }

    /// Brings the best message to the top of `queue`, and returns it. Drops those that `skip` asks for.
    pub fn best(
        &self,
        queue: &mut Queue,
        mut skip: impl FnMut(Scored) -> bool,
    ) -> Result<Option<Scored>> {
        while let (Some(&top), Some(sizes)) = (queue.peek(), &self.sizes) {
            let is_skipped = skip(top);
            if !is_skipped && !top.is_ceiling {
                return Ok(Some(top));
            }
            queue.pop();
            if !is_skipped {
                let length = postings::length(&mut sizes.borrow_mut(), top.id)?;
                let part =
                    |word: &Word| Some(self.part(word, &find(&word.postings, top.id)?, length));
                let score = self.words.iter().filter_map(part).fold(0.0, |sum, part| sum + part);
                queue.push(Scored::new(top.id, score));
            }
        }
        Ok(None)
    }

    /// What one word adds to the score of a message that is at least `length` long.
    fn part(&self, word: &Word, posting: &Posting, length: f32) -> f32 {
        word.rarity * saturated(posting.count, length.max(posting.reach as f32) / self.usual_length)
    }
}

fn find(list: &[Posting], id: i64) -> Option<Posting> {
    list.binary_search_by_key(&id, |posting| posting.id).ok().map(|place| list[place])
}
