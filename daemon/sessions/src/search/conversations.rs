//! Ranks conversations, and keeps the best passages of each.
//!
//! A conversation's score is that of its best passage, plus its BM25 score as one long text, plus its
//! title's. So one that dwells on the words, or has them in different messages, beats a passing mention.

use std::collections::HashSet;
use std::rc::Rc;

use base::Result;
use format::fts::postings::Posting;
use rusqlite::Connection;

use super::chars::folded;
use super::group;
use super::matches::{Match, Matches, PASSAGES, Subject, Verdict};
use super::period::Period;
use super::ranked::Ranked;
use super::score::{Queue, SATURATION, Word, rarity, saturated};
use super::titles::Titles;

/// Conversations are scored this many at a time, in the order of their best passages. The number does
/// not depend on the page, so that pages agree.
const SCORED_TOGETHER: usize = 50;
/// How many messages of a conversation are tried for further passages.
const MAX_TRIES: usize = 30;

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A passage or a title that matches.
    Match,
    /// Every word too, anywhere in the conversation. Only the first conversations are looked at.
    EveryWord,
}

pub struct Conversations<'a, 'conn> {
    conn: &'a Connection,
    ranked: Ranked<'a, 'conn>,
    period: Option<&'a Period>,
    /// The score and the session's rowid for each title that matches, the best last.
    titled: Vec<(f32, i64)>,
    /// For each word, how much it says about a conversation.
    rarities: Vec<f32>,
    usual_messages: f32,
    met: HashSet<Subject>,
    /// The messages of what has been met.
    covered: HashSet<i64>,
    covered_jobs: HashSet<String>,
}

struct Candidate {
    /// What it was found by, with the conversation's score.
    best: Match,
    passages: Queue,
    has_every_word: bool,
}

impl<'a, 'conn> Conversations<'a, 'conn> {
    pub fn new(
        conn: &'a Connection,
        ranked: Ranked<'a, 'conn>,
        titles: &Titles,
        period: Option<&'a Period>,
    ) -> Result<Self> {
        let scorer = ranked.scorer;
        let sessions: f32 = conn
            .prepare_cached("SELECT count(*) FROM sessions")?
            .query_row([], |row| row.get(0))?;
        let usual_messages = (scorer.messages / sessions.max(1.0)).max(1.0);
        let rarity_of = |word: &Word| rarity(stretches(&word.postings, usual_messages), sessions);
        let score_of = |title| {
            let found = scorer.words.iter().filter(|word| is_in(word, title));
            found.fold(0.0, |sum, word| sum + word.rarity * SATURATION)
        };
        let matching = titles.matching(&ranked.stage.query).into_iter();
        let mut titled: Vec<(f32, i64)> =
            matching.map(|(rowid, title)| (score_of(title), rowid)).collect();
        titled.sort_by(|left, right| left.0.total_cmp(&right.0).then(left.1.cmp(&right.1)));
        let rarities = scorer.words.iter().map(rarity_of).collect();
        let (met, covered, covered_jobs) = Default::default();
        Ok(Self {
            conn,
            ranked,
            period,
            titled,
            rarities,
            usual_messages,
            met,
            covered,
            covered_jobs,
        })
    }

    /// Keeps each conversation that is not shown yet. In a search by message that is its best passage
    /// only, and the other messages follow when no conversation is left.
    pub fn keep(mut self, need: Need, by_conversation: bool, matches: &mut Matches) -> Result<()> {
        while !matches.is_full() {
            let mut candidates = self.next_candidates(matches)?;
            if candidates.is_empty() && need == Need::Match && !by_conversation {
                return self.ranked.keep_the_rest(matches);
            }
            let is_last = candidates.is_empty() || need == Need::EveryWord;
            self.favour_period(&mut candidates);
            candidates.retain(|it| need == Need::Match || it.has_every_word);
            candidates.sort_by(|left, right| right.best.score.total_cmp(&left.best.score));
            for candidate in candidates {
                if !matches.is_full() {
                    self.show(candidate, if by_conversation { PASSAGES } else { 1 }, matches)?;
                }
            }
            if is_last {
                break;
            }
        }
        Ok(())
    }

    fn next_candidates(&mut self, matches: &mut Matches) -> Result<Vec<Candidate>> {
        let mut candidates = Vec::new();
        while candidates.len() < SCORED_TOGETHER {
            let passage = self.ranked.peek(|id| self.covered.contains(&id) || matches.knows(id))?;
            let title = self.titled.pop_if(|title| passage.is_none_or(|score| title.0 >= score));
            let found = match (title, passage) {
                (Some((_, rowid)), _) => match matches.subject_of_run(rowid)? {
                    Some(job) if self.met.contains(&job) => None,
                    _ => matches.check_title(rowid, self.ranked.stage)?,
                },
                (None, Some(_)) => self.ranked.check_best(matches)?,
                (None, None) => break,
            };
            let Some(found) = found else { continue };
            let (subject, ids) =
                (matches.subject_of(&found.group), found.group.message_ids(self.conn)?);
            self.covered.extend(&ids);
            if self.met.insert(subject.clone()) && !matches.shows(&subject) {
                candidates.push(self.weigh(found, &ids)?);
                continue;
            }
            if let Subject::Job(job) = subject
                && self.covered_jobs.insert(job.clone())
            {
                self.covered.extend(group::message_ids_of_job(self.conn, &job)?);
            }
            self.ranked.put_aside(&found);
        }
        Ok(candidates)
    }

    /// `ids` are the messages of the conversation.
    fn weigh(&self, mut best: Match, ids: &[i64]) -> Result<Candidate> {
        let scorer = self.ranked.scorer;
        let lists = scorer.lists_among(ids);
        let mut passages = scorer.queue(lists.iter().map(Vec::as_slice).collect());
        if best.in_title {
            best.score = scorer.best(&mut passages, |_| false)?.map_or(0.0, |it| it.score());
        }
        let (title, length) = (folded(&best.group.titles.join("\n")), ids.len() as f32);
        let mut has_every_word = true;
        for ((word, list), rarity) in scorer.words.iter().zip(&lists).zip(&self.rarities) {
            let count = list.iter().map(|posting| posting.count).sum();
            best.score += rarity * saturated(count, length / self.usual_messages);
            // A word in the title counts as much as the messages ever could.
            if is_in(word, &title) {
                best.score += (word.rarity + rarity) * SATURATION;
            } else {
                has_every_word &= !list.is_empty();
            }
        }
        Ok(Candidate { best, passages, has_every_word })
    }

    /// A conversation from the period that the query names has, as it were, one more of its words:
    /// once in its best passage, and once as a whole.
    fn favour_period(&self, candidates: &mut [Candidate]) {
        let Some(period) = self.period else { return };
        let all = candidates.len() as f32;
        let is_inside =
            |it: &&mut Candidate| it.best.time.is_some_and(|time| period.contains(time));
        let inside: Vec<_> = candidates.iter_mut().filter(is_inside).collect();
        let bonus = 2.0 * rarity(inside.len() as f32, all);
        inside.into_iter().for_each(|candidate| candidate.best.score += bonus);
    }

    /// A title is a hit of its own only if no passage matches.
    fn show(&self, candidate: Candidate, most: usize, matches: &mut Matches) -> Result<()> {
        let Candidate { best, mut passages, .. } = candidate;
        let (score, group) = (best.score, Rc::clone(&best.group));
        let (mut title, mut shown) = (None, 0);
        if best.in_title {
            title = Some(best);
        } else {
            matches.keep(best)?;
            shown += 1;
        }
        for _ in 0..MAX_TRIES {
            if shown >= most {
                break;
            }
            let next = self.ranked.scorer.best(&mut passages, |it| matches.knows(it.id))?;
            let Some(next) = next.and_then(|_| passages.pop()) else { break };
            if let Verdict::Match(found) = matches.check(next.id, self.ranked.stage)? {
                matches.keep(Match { score, ..found })?;
                shown = matches.shown_of(&group);
            }
        }
        title.filter(|_| shown == 0).map_or(Ok(()), |title| matches.keep(title))
    }
}

fn is_in(word: &Word, title: &str) -> bool {
    word.term.find(title, true).next().is_some()
}

/// About how many conversations have a word. The index does not know, but a conversation's messages
/// are near each other: this counts the stretches of a usual conversation's length that cover the list.
fn stretches(postings: &[Posting], usual_messages: f32) -> f32 {
    let (mut count, mut end) = (0_u32, i64::MIN);
    for posting in postings {
        if posting.id >= end {
            (count, end) = (count + 1, posting.id.saturating_add(usual_messages as i64));
        }
    }
    count as f32
}
