//! Selects whole conversations for prune, archive and export.

use base::{Error, Result};
use rusqlite::Connection;

use crate::lineage::{CARRIED_ON, Conversation};
use crate::session;
use crate::tables::Tables;

/// What to do with archived sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Archived {
    #[default]
    Exclude,
    Include,
    Only,
}

impl Archived {
    pub fn admits(self, archived: bool) -> bool {
        self == Self::Include || archived == (self == Self::Only)
    }
}

/// Inclusive bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds<T> {
    pub min: Option<T>,
    pub max: Option<T>,
}

impl<T: PartialOrd + Copy> Bounds<T> {
    fn admit(&self, value: T) -> bool {
        self.min.is_none_or(|min| value >= min) && self.max.is_none_or(|max| value <= max)
    }
}

/// `SessionFilter` in `sessions.proto` describes the fields. The default selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub active_before: Option<f64>,
    pub active_after: Option<f64>,
    pub started_before: Option<f64>,
    pub started_after: Option<f64>,
    pub source: String,
    pub user_id: String,
    pub chat_id: String,
    pub chat_type: String,
    pub end_reason: String,
    pub provider: String,
    pub title: String,
    pub model: String,
    pub branch: String,
    pub cwd: String,
    pub messages: Bounds<i64>,
    pub tokens: Bounds<i64>,
    pub tool_calls: Bounds<i64>,
    pub cost_usd: Bounds<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Match,
    NoMatch,
    /// Every other condition holds, but one on time meets a date that cannot be read.
    UnreadableDate,
}

impl Filter {
    pub fn check(&self) -> Result<()> {
        let numbers = self.times().into_iter().chain([self.cost_usd.min, self.cost_usd.max]);
        if numbers.flatten().any(|number| !number.is_finite()) {
            return Err(Error::invalid("a time or cost in the filter is not a finite number"));
        }
        Ok(())
    }

    fn times(&self) -> [Option<f64>; 4] {
        [self.active_before, self.active_after, self.started_before, self.started_after]
    }

    pub fn judge(&self, conversation: &Conversation) -> Verdict {
        let (root, tip, members) = (conversation.root(), conversation.tip(), &conversation.members);
        let is = |wanted: &str, value: &str| wanted.is_empty() || wanted == value;
        let described = (self.source.is_empty() || root.is_from(&self.source))
            && is(&self.user_id, &root.user_id)
            && is(&self.chat_id, &root.chat_id)
            && is(&self.chat_type, &root.chat_type)
            && is(&self.end_reason, &tip.end_reason)
            && is(&self.provider.to_lowercase(), &tip.provider.to_lowercase())
            && members.iter().any(|member| contains(&member.title, &self.title))
            && contains(&tip.model, &self.model)
            && contains(&tip.git_branch, &self.branch)
            && (self.cwd.is_empty() || tip.ran_under(&self.cwd))
            && self.messages.admit(conversation.total(|member| member.message_count))
            && self.tokens.admit(
                conversation
                    .total(|member| member.input_tokens.saturating_add(member.output_tokens)),
            )
            && self.tool_calls.admit(conversation.total(|member| member.tool_call_count))
            && self.cost_usd.admit(members.iter().filter_map(|member| member.cost_usd).sum());
        if !described {
            return Verdict::NoMatch;
        }
        if self.times().iter().all(Option::is_none) {
            return Verdict::Match;
        }
        let dated = !members.iter().any(|member| member.has_unreadable_date());
        let (true, Some(started), Some(active)) =
            (dated, root.started_at, conversation.last_active())
        else {
            return Verdict::UnreadableDate;
        };
        let within = |time, after: Option<f64>, before: Option<f64>| {
            after.is_none_or(|after| time >= after) && before.is_none_or(|before| time < before)
        };
        match within(active, self.active_after, self.active_before)
            && within(started, self.started_after, self.started_before)
        {
            true => Verdict::Match,
            false => Verdict::NoMatch,
        }
    }
}

/// Whether `text` holds `part`, in any letter case.
pub fn contains(text: &str, part: &str) -> bool {
    part.is_empty() || text.to_lowercase().contains(&part.to_lowercase())
}

/// A selected conversation, small enough to hold for a whole store.
#[derive(Clone, Debug)]
pub struct Match {
    pub tip_id: String,
    /// Root first.
    pub session_ids: Vec<String>,
    pub source: String,
    pub title: String,
    pub model: String,
    pub started_at: Option<f64>,
    pub last_active: Option<f64>,
    pub message_count: i64,
    pub ended: bool,
    pub archived: bool,
}

impl Match {
    fn of(conversation: &Conversation) -> Self {
        let (root, tip) = (conversation.root(), conversation.tip());
        let titled = conversation.path().rev().find(|session| !session.title.is_empty());
        Self {
            tip_id: tip.id.clone(),
            session_ids: conversation.ids(),
            source: root.source.clone(),
            title: titled.map(|session| session.title.clone()).unwrap_or_default(),
            model: tip.model.clone(),
            started_at: root.started_at,
            last_active: conversation.last_active(),
            message_count: conversation.total(|member| member.message_count),
            ended: conversation.ended(),
            archived: root.archived,
        }
    }
}

/// Why a conversation was left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpareReason {
    Pinned,
    InUse,
    GatewayHistory,
    UnreadableDate,
    Changed,
}

impl SpareReason {
    /// The stable name, and the same for people.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Pinned => ("pinned", "it is pinned"),
            Self::InUse => ("in_use", "Hermes is working in it"),
            Self::GatewayHistory => {
                ("gateway_history", "the gateway has work for it that is not settled")
            }
            Self::UnreadableDate => ("unreadable_date", "one of its dates cannot be read"),
            Self::Changed => ("changed", "it changed after it was selected"),
        }
    }
}

/// What to do with one conversation.
#[derive(PartialEq, Eq)]
pub enum Choice {
    Take,
    Pass,
    Spare(SpareReason),
}

#[derive(Debug, Default)]
pub struct Selection {
    /// Least recently active first.
    pub matches: Vec<Match>,
    /// Each with the id of its tip.
    pub spared: Vec<(String, SpareReason)>,
}

/// Offers every conversation in the store to `choose`.
pub fn select(
    conn: &Connection,
    tables: &Tables,
    mut choose: impl FnMut(&Conversation) -> Result<Choice>,
) -> Result<Selection> {
    let mut selection = Selection::default();
    session::each(conn, tables, "true", [], |session| {
        if !CARRIED_ON(&session) {
            let conversation = Conversation::starting_at(conn, tables, session, CARRIED_ON)?;
            match choose(&conversation)? {
                Choice::Take => selection.matches.push(Match::of(&conversation)),
                Choice::Spare(why) => selection.spared.push((conversation.tip().id.clone(), why)),
                Choice::Pass => {}
            }
        }
        Ok(true)
    })?;
    selection
        .matches
        .sort_by(|a, b| a.last_active.unwrap_or(0.0).total_cmp(&b.last_active.unwrap_or(0.0)));
    Ok(selection)
}

/// The conversations that `filter` selects.
pub fn matching(
    conn: &Connection,
    filter: &Filter,
    archived: Archived,
    include_open: bool,
) -> Result<Selection> {
    filter.check()?;
    select(conn, &*Tables::of(conn)?, |conversation| {
        let eligible =
            archived.admits(conversation.root().archived) && (include_open || conversation.ended());
        Ok(match filter.judge(conversation) {
            Verdict::Match if eligible => Choice::Take,
            Verdict::UnreadableDate if eligible => Choice::Spare(SpareReason::UnreadableDate),
            _ => Choice::Pass,
        })
    })
}
