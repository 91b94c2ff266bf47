//! The order in which a search widens: the query as typed, its gist, other forms of its words, some of
//! its words, and last of all parts of words.

use std::collections::HashMap;
use std::rc::Rc;

use base::Result;
use format::fts::usable::{Indexes, WORDS};

use super::candidates::Candidates;
use super::chars::is_word;
use super::conversations::{Conversations, Need};
use super::forms;
use super::matches::{Match, Matches, Stage};
use super::period::Period;
use super::plan::{self, Pass};
use super::query::Query;
use super::ranked::Ranked;
use super::request::{Mode, Order, Request};
use super::score::{Lists, Scorer};
use super::term::Term;
use super::titles::Titles;
use super::vocabulary::Vocabulary;

/// From this many terms on, a query with stop words is a sentence. Any long message has all its small
/// words somewhere, so only the sentence itself is an exact match.
const SENTENCE: usize = 5;
/// Weak matches would bury the good ones in an order by time, so only this many of the best are sorted.
const SORTED_BY_TIME: usize = 100;

pub struct Stages<'a> {
    pub request: &'a Request,
    pub typed: &'a Query,
    pub indexes: &'a Indexes,
    pub candidates: Candidates<'a>,
    pub lists: Lists<'a>,
    pub matches: Matches<'a>,
}

fn stage(query: Query, mode: Mode) -> Stage {
    Stage { query: Rc::new(query), mode }
}

impl<'a> Stages<'a> {
    pub fn run(mut self) -> Result<Vec<Vec<Match>>> {
        let typed = self.typed;
        match self.request.mode {
            Some(Mode::Words) => self.by_message(&stage(typed.clone(), Mode::Words))?,
            Some(Mode::Substring) => {
                self.by_message(&stage(typed.as_substrings(), Mode::Substring))?
            }
            Some(Mode::AnyTerm) => {
                self.by_message(&stage(typed.as_alternatives(), Mode::AnyTerm))?
            }
            Some(Mode::Similar) | None => self.widen()?,
        }
        Ok(self.matches.entries)
    }

    fn widen(&mut self) -> Result<()> {
        let (typed, gist) = (self.typed, self.typed.gist());
        let titles = match self.request.filter.takes_titles() {
            true => Titles::read(self.candidates.conn)?,
            false => Titles::default(),
        };
        if self.request.order == Order::Relevance {
            self.nearest_first(gist.as_ref(), &titles)?;
        } else {
            self.by_time(gist.as_ref(), &titles)?;
        }
        if self.request.mode.is_some() || typed.sought().any(|term| term.quoted) {
            return Ok(());
        }
        if self.matches.entries.is_empty() && typed.sought().any(|term| term.wordy) {
            self.by_message(&stage(typed.as_substrings(), Mode::Substring))?;
        }
        // Only here if the word index is of no use, or lacks some of the terms.
        if self.matches.entries.is_empty() && typed.is_plain_list() {
            self.by_message(&stage(
                gist.as_ref().unwrap_or(typed).as_alternatives(),
                Mode::AnyTerm,
            ))?;
        }
        Ok(())
    }

    fn nearest_first(&mut self, gist: Option<&Query>, titles: &Titles) -> Result<()> {
        let typed = self.typed;
        let telling = gist.unwrap_or(typed);
        let is_question = telling.sought().count() < typed.sought().count();
        match typed.as_phrase().filter(|_| is_question && typed.sought().count() >= SENTENCE) {
            Some(sentence) => _ = self.exactly(&stage(sentence, Mode::Words), telling, titles)?,
            None => {
                let exact = stage(typed.clone(), Mode::Words);
                let further = self.exactly(&exact, telling, titles)?;
                self.top_up(&further, &exact)?;
            }
        }
        let mut further = Vec::new();
        let gist_stage = stage(telling.clone(), Mode::Similar);
        if gist.is_some() && !self.matches.is_full() {
            further = self.exactly(&gist_stage, telling, titles)?;
        }
        if self.indexes.words && !self.matches.is_full() {
            let similar = self.with_forms(telling, titles)?;
            if similar.sought().any(|term| !term.forms.is_empty()) {
                self.nearly(&stage(similar.clone(), Mode::Similar), Need::Match, titles)?;
            }
            if similar.is_plain_list() && self.request.mode.is_none() {
                let takes_any = is_question || self.matches.entries.is_empty();
                let need = if takes_any { Need::Match } else { Need::EveryWord };
                self.nearly(&stage(similar.with_optional_words(), Mode::AnyTerm), need, titles)?;
            }
        }
        // These passes are slow for common words, and seldom add anything to the answer to a question.
        self.top_up(&further, &gist_stage)
    }

    /// Every message that has all the words in some form, or else the nearest few.
    fn by_time(&mut self, gist: Option<&Query>, titles: &Titles) -> Result<()> {
        let exact = stage(self.typed.clone(), Mode::Words);
        let (mut similar, mut ids) = (exact.clone(), Vec::new());
        if self.indexes.words {
            similar = stage(self.with_forms(self.typed, titles)?, Mode::Similar);
        }
        let has_forms = similar.query.sought().any(|term| !term.forms.is_empty());
        if has_forms {
            ids.extend(self.near_scorer(&similar.query)?.all().into_iter().map(|it| it.id));
        }
        let mut titled = HashMap::new();
        for (rowid, title) in titles.matching(&similar.query) {
            let stage = if exact.query.matches(title) { &exact } else { &similar };
            titled.extend(self.matches.check_title(rowid, stage)?.map(|found| (found.id, found)));
        }
        ids.extend(titled.keys());
        let (passes, matches) = (self.plan(self.typed)?, &mut self.matches);
        self.candidates.by_time(self.typed, &passes, ids, self.request.order, &mut |id| {
            let is_kept =
                matches.consider(id, &exact)? || has_forms && matches.consider(id, &similar)?;
            if let Some(title) = titled.remove(&id).filter(|_| !is_kept && !matches.knows(id)) {
                matches.keep(title)?;
            }
            Ok(!matches.is_full())
        })?;

        if self.matches.entries.is_empty() {
            let wanted = std::mem::replace(&mut self.matches.wanted, SORTED_BY_TIME);
            self.nearest_first(gist, titles)?;
            self.matches.wanted = wanted;
            let sign = if self.request.order == Order::Newest { -1.0 } else { 1.0 };
            let place = |entry: &[Match]| entry[0].time.map_or(f64::INFINITY, |time| sign * time);
            self.matches.entries.sort_by(|left, right| place(left).total_cmp(&place(right)));
        }
        Ok(())
    }

    /// Keeps the messages that match, each by its own score or time.
    fn by_message(&mut self, stage: &Stage) -> Result<()> {
        let (passes, order) = (self.plan(&stage.query)?, self.request.order);
        if order != Order::Relevance {
            let matches = &mut self.matches;
            return self.candidates.by_time(&stage.query, &passes, Vec::new(), order, &mut |id| {
                matches.consider(id, stage).map(|_| !matches.is_full())
            });
        }
        let scorer = self.exact_scorer(&passes, &stage.query)?;
        Ranked::new(&scorer, stage, self.candidates, passes.first())
            .keep_the_rest(&mut self.matches)?;
        self.top_up(&passes[usize::from(scorer.is_complete)..], stage)
    }

    /// Keeps the conversations that match, ranked by the terms of `telling`. Returns the passes that
    /// could find more.
    fn exactly(&mut self, stage: &Stage, telling: &Query, titles: &Titles) -> Result<Vec<Pass>> {
        let mut passes = self.plan(&stage.query)?;
        let scorer = self.exact_scorer(&passes, telling)?;
        let ranked = Ranked::new(&scorer, stage, self.candidates, passes.first());
        self.by_conversation(ranked, Need::Match, titles)?;
        Ok(passes.split_off(usize::from(scorer.is_complete)))
    }

    fn nearly(&mut self, stage: &Stage, need: Need, titles: &Titles) -> Result<()> {
        if self.matches.is_full() {
            return Ok(());
        }
        let scorer = self.near_scorer(&stage.query)?;
        // The index vouches only for plain words: to it, `100%` is `100`.
        let is_vouched_for = |term: &Term| term.wordy && term.pieces.concat().chars().all(is_word);
        if need == Need::EveryWord
            && !(scorer.is_complete && stage.query.sought().all(is_vouched_for))
        {
            return Ok(());
        }
        self.by_conversation(Ranked::new(&scorer, stage, self.candidates, None), need, titles)?;
        if !scorer.is_complete && stage.mode == Mode::AnyTerm {
            self.top_up(&self.plan(&stage.query)?, stage)?;
        }
        Ok(())
    }

    fn by_conversation(&mut self, ranked: Ranked, need: Need, titles: &Titles) -> Result<()> {
        let period = Period::named_in(self.typed);
        Conversations::new(self.candidates.conn, ranked, titles, period.as_ref())?.keep(
            need,
            self.request.by_conversation,
            &mut self.matches,
        )
    }

    /// Keeps what the passes find, newest first.
    fn top_up(&mut self, passes: &[Pass], stage: &Stage) -> Result<()> {
        let matches = &mut self.matches;
        if matches.is_full() {
            return Ok(());
        }
        self.candidates.newest_first(&stage.query, passes, &mut |id| {
            matches.consider(id, stage).map(|_| !matches.is_full())
        })
    }

    fn plan(&self, query: &Query) -> Result<Vec<Pass>> {
        let seeks_tool_results = self.request.filter.roles.iter().any(|role| role == "tool");
        plan::plan(self.candidates.conn, query, self.indexes, seeks_tool_results)
    }

    /// A scorer that stands in for the first pass, if that one can be ranked.
    fn exact_scorer(&mut self, passes: &[Pass], query: &Query) -> Result<Scorer<'a>> {
        let Some(&Pass::Index { table, ranks: true, .. }) = passes.first() else {
            return Ok(Scorer::default());
        };
        Scorer::new(&mut self.lists, table, query, |term| {
            let is_left_out = table != WORDS && term.wordy && query.whole_words;
            Some((table, plan::phrase_in(table, term).filter(|_| !is_left_out)?))
        })
    }

    fn near_scorer(&mut self, query: &Query) -> Result<Scorer<'a>> {
        let indexes = self.indexes;
        Scorer::new(&mut self.lists, WORDS, query, |term| {
            let table = plan::table_for(term, indexes)?;
            Some((table, plan::phrase_in(table, term)?))
        })
    }

    fn with_forms(&self, query: &Query, titles: &Titles) -> Result<Query> {
        let conn = self.candidates.conn;
        let ignored = self.request.filter.messages_of_the_asker(conn)?;
        forms::widened(query, self.typed, &Vocabulary { conn, titles, ignored })
    }
}
