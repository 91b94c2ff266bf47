//! Checks a scorer's messages best first, and thins them out when too many fail.

use base::Result;
use format::fts::usable::WORDS;

use super::candidates::{Candidates, MAX_UNSIFTED};
use super::matches::{Match, Matches, Stage, Verdict};
use super::plan::{self, Pass};
use super::score::{Queue, Scored, Scorer};

/// A search for near matches has no index to sift its messages by, and gives up after this many have failed.
const MAX_FAILURES: usize = 10_000;

pub struct Ranked<'a, 'conn> {
    pub scorer: &'a Scorer<'conn>,
    pub stage: &'a Stage,
    candidates: Candidates<'a>,
    /// The pass that has every match which the scorer has, if there is one.
    exact: Option<&'a Pass>,
    queue: Queue,
    set_aside: Vec<Scored>,
    different: usize,
    filtered_out: usize,
}

impl<'a, 'conn> Ranked<'a, 'conn> {
    pub fn new(
        scorer: &'a Scorer<'conn>,
        stage: &'a Stage,
        candidates: Candidates<'a>,
        exact: Option<&'a Pass>,
    ) -> Self {
        let (queue, set_aside) = (scorer.all(), Vec::new());
        Self { scorer, stage, candidates, exact, queue, set_aside, different: 0, filtered_out: 0 }
    }

    /// The score of the best message that is left. Those that are `for_later` wait for [`Self::keep_the_rest`].
    pub fn peek(&mut self, for_later: impl Fn(i64) -> bool) -> Result<Option<f32>> {
        let skip = |scored: Scored| {
            let waits = for_later(scored.id);
            self.set_aside.extend(waits.then_some(scored));
            waits
        };
        Ok(self.scorer.best(&mut self.queue, skip)?.map(Scored::score))
    }

    /// Takes the message that [`Self::peek`] saw, and returns it if it is a new match.
    pub fn check_best(&mut self, matches: &mut Matches) -> Result<Option<Match>> {
        let Some(best) = self.queue.pop() else { return Ok(None) };
        match matches.check(best.id, self.stage)? {
            Verdict::Match(found) => return Ok(Some(Match { score: best.score(), ..found })),
            Verdict::Known => {}
            Verdict::Different => self.note_different()?,
            Verdict::FilteredOut => {
                self.filtered_out += 1;
                if self.filtered_out == MAX_UNSIFTED
                    && let Some((ids, pass)) = self.candidates.filter.sieve(self.candidates.conn)?
                {
                    self.retain(ids, pass);
                }
            }
        }
        Ok(None)
    }

    /// Leaves a match that has been taken to [`Self::keep_the_rest`].
    pub fn put_aside(&mut self, found: &Match) {
        self.set_aside.extend((!found.in_title).then(|| Scored::new(found.id, found.score)));
    }

    /// Keeps matches until there are enough.
    pub fn keep_the_rest(mut self, matches: &mut Matches) -> Result<()> {
        self.queue.extend(self.set_aside.drain(..));
        while !matches.is_full()
            && self.scorer.best(&mut self.queue, |it| matches.knows(it.id))?.is_some()
        {
            if let Some(found) = self.check_best(matches)? {
                matches.keep(found)?;
            }
        }
        Ok(())
    }

    fn note_different(&mut self) -> Result<()> {
        self.different += 1;
        match self.exact {
            Some(Pass::Index { table, expression, .. }) if self.different == MAX_UNSIFTED => {
                let ids = match plan::inner_words(self.candidates.conn, &self.stage.query)? {
                    // Trigrams cannot tell a phrase from its words in any order.
                    Some(words) if *table != WORDS => self.candidates.matching(WORDS, &words)?,
                    _ => self.candidates.matching(table, expression)?,
                };
                self.retain(ids, true);
            }
            None if self.different == MAX_FAILURES => self.retain(Vec::new(), true),
            _ => {}
        }
        Ok(())
    }

    /// Keeps the messages that are among `ids` if those `pass`, and otherwise the others.
    fn retain(&mut self, mut ids: Vec<i64>, pass: bool) {
        ids.sort_unstable();
        let stays = |scored: &Scored| ids.binary_search(&scored.id).is_ok() == pass;
        self.queue.retain(stays);
        self.set_aside.retain(stays);
    }
}
