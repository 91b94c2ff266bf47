//! Deletes the conversations that a filter selects. Retention calls this too.

use std::collections::HashSet;
use std::sync::Arc;

use base::{Cancel, Result, Task, clock};
use format::newer_schema;
use rusqlite::Connection;
use store::{Store, Who};

use crate::bulk::{BulkWrite, Decision, Outcome, Removed};
use crate::filter::{self, Choice, Filter, Selection, SpareReason, Verdict};
use crate::lineage::{CARRIED_ON, Conversation};
use crate::session::{self, Kind, Session};
use crate::tables::Tables;
use crate::tombstones::{self, Cause};
use crate::{Sessions, guards, local_chat};

const DAY: f64 = 86_400.0;
const DEFAULT_AGE: f64 = 90.0 * DAY;

/// An unattended run that has been silent this long is not coming back.
const ABANDONED_AFTER: f64 = DAY;
pub const UNATTENDED_SOURCES: [&str; 3] = ["cron", "subagent", "tool"];

#[derive(Clone, Default)]
pub struct Prune {
    /// With no condition at all: last active more than 90 days ago.
    pub filter: Filter,
    pub include_archived: bool,
    /// Also take cron, subagent and tool runs that never ended.
    pub include_abandoned: bool,
    /// Take nothing else.
    pub only_abandoned: bool,
    /// If not empty, only the conversations with these tips.
    pub only: HashSet<String>,
}

/// A prune with its default settled, and what it must leave alone.
struct Rule {
    prune: Prune,
    /// Sessions that a running process has open.
    leased: HashSet<String>,
}

#[derive(Debug)]
pub struct Plan {
    pub selection: Selection,
    pub totals: Removed,
}

/// Whether this is a cron, subagent or tool run that stopped without being marked as ended. Chats stay
/// open for months by design, so they never count.
fn is_abandoned(conversation: &Conversation, now: f64) -> bool {
    let root = conversation.root();
    !conversation.ended()
        && (UNATTENDED_SOURCES.contains(&root.source.as_str()) || root.kind == Kind::Delegate)
        && !conversation.members.iter().any(|member| member.has_unreadable_date())
        && conversation.last_active().is_some_and(|active| active < now - ABANDONED_AFTER)
}

impl Rule {
    fn new(sessions: &Sessions, store: &Store, prune: &Prune, cancel: &Cancel) -> Result<Self> {
        prune.filter.check()?;
        let mut prune = prune.clone();
        if prune.filter == Filter::default() {
            prune.filter.active_before = Some(clock::now() - DEFAULT_AGE);
        }
        Ok(Self { prune, leased: sessions.leased(store, cancel)? })
    }

    /// A local chat goes whole or not at all, with its latest conversation.
    fn choose(
        &self,
        conn: &Connection,
        tables: &Tables,
        conversation: &Conversation,
    ) -> Result<Choice> {
        let only = &self.prune.only;
        if !only.is_empty() && !only.contains(&conversation.tip().id) {
            return Ok(Choice::Pass);
        }
        let mut choice = self.judge(conn, tables, conversation)?;
        if choice == Choice::Pass || local_chat::has_moved_on(conn, tables, conversation.root())? {
            return Ok(Choice::Pass);
        }
        for earlier in before_resets(conn, tables, conversation.root())? {
            if choice == Choice::Take {
                choice = self.judge(conn, tables, &earlier)?;
            }
        }
        Ok(choice)
    }

    fn judge(
        &self,
        conn: &Connection,
        tables: &Tables,
        conversation: &Conversation,
    ) -> Result<Choice> {
        let (prune, members) = (&self.prune, &conversation.members);
        let abandoned = (prune.include_abandoned || prune.only_abandoned)
            && is_abandoned(conversation, clock::now());
        let eligible = (abandoned || (conversation.ended() && !prune.only_abandoned))
            && (prune.include_archived || !members.iter().any(|member| member.archived));
        Ok(match if eligible { prune.filter.judge(conversation) } else { Verdict::NoMatch } {
            Verdict::NoMatch => Choice::Pass,
            Verdict::UnreadableDate => Choice::Spare(SpareReason::UnreadableDate),
            Verdict::Match if members.iter().any(|member| member.pinned) => {
                Choice::Spare(SpareReason::Pinned)
            }
            Verdict::Match if members.iter().any(|member| self.leased.contains(&member.id)) => {
                Choice::Spare(SpareReason::InUse)
            }
            Verdict::Match => guards::obstacle(conn, tables, &conversation.ids())?
                .map_or(Choice::Take, Choice::Spare),
        })
    }
}

/// The other conversations in the local chat of the one that starts at `root`.
fn before_resets(conn: &Connection, tables: &Tables, root: &Session) -> Result<Vec<Conversation>> {
    let firsts = local_chat::others(conn, tables, root)?.into_iter().filter(|it| !CARRIED_ON(it));
    firsts.map(|first| Conversation::starting_at(conn, tables, first, CARRIED_ON)).collect()
}

/// The sessions that go when this conversation is pruned, its root first.
fn whole_chat(
    conn: &Connection,
    tables: &Tables,
    conversation: &Conversation,
) -> Result<Vec<String>> {
    let earlier = before_resets(conn, tables, conversation.root())?;
    Ok([conversation].into_iter().chain(&earlier).flat_map(Conversation::ids).collect())
}

/// What pruning would remove and spare.
pub fn plan(
    sessions: &Sessions,
    store: &Arc<Store>,
    prune: &Prune,
    cancel: &Cancel,
) -> Result<Plan> {
    let rule = Rule::new(sessions, store, prune, cancel)?;
    store.read(cancel, |conn| plan_by(conn, &rule))
}

fn plan_by(conn: &Connection, rule: &Rule) -> Result<Plan> {
    let tables = &*Tables::of(conn)?;
    let mut selection =
        filter::select(conn, tables, |conversation| rule.choose(conn, tables, conversation))?;
    let mut totals = Removed::default();
    for found in &mut selection.matches {
        if tables.has_gateway_work() {
            let root = session::get(conn, tables, &found.session_ids[0])?;
            let conversation = Conversation::starting_at(conn, tables, root, CARRIED_ON)?;
            found.session_ids = whole_chat(conn, tables, &conversation)?;
        }
        totals.conversations += 1;
        totals.sessions += found.session_ids.len() as i64;
        totals.messages += guards::count_messages(conn, &found.session_ids)?;
    }
    Ok(Plan { selection, totals })
}

/// Prunes in short writes, oldest first. Each conversation is judged again in the write that takes it.
pub fn run(
    sessions: &Sessions,
    store: &Arc<Store>,
    who: Who,
    prune: &Prune,
    task: &Task,
) -> Result<Outcome> {
    let rule = Rule::new(sessions, store, prune, task.cancel())?;
    store.read(task.cancel(), |conn| newer_schema::refuse(conn, "`hermes sessions prune`"))?;
    let Plan { selection, totals } = store.read(task.cancel(), |conn| plan_by(conn, &rule))?;
    let tips = selection.matches.iter().map(|found| &found.tip_id);
    let met: HashSet<&String> = tips.chain(selection.spared.iter().map(|(id, _)| id)).collect();
    let mut changed: Vec<String> =
        prune.only.iter().filter(|id| !met.contains(id)).cloned().collect();
    changed.sort();
    let roots = selection
        .matches
        .into_iter()
        .filter_map(|found| found.session_ids.into_iter().next())
        .collect();
    let decide = move |conn: &Connection, tables: &Tables, root: &str| {
        let Some(root) = session::find(conn, tables, root)? else { return Ok(Decision::Gone) };
        let conversation = Conversation::containing(conn, tables, root, CARRIED_ON)?;
        Ok(match rule.choose(conn, tables, &conversation)? {
            Choice::Take => {
                Decision::Sessions(whole_chat(conn, tables, &conversation)?, Cause::Prune)
            }
            Choice::Spare(why) => Decision::Spared(why),
            Choice::Pass => Decision::Spared(SpareReason::Changed),
        })
    };
    let bulk = BulkWrite::begin(sessions, store, who);
    let mut outcome = bulk.remove(roots, totals.messages, decide, task)?;
    if store.read(task.cancel(), Tables::of)?.has_gateway_work() {
        while !task.cancel().is_cancelled()
            && bulk.slice(&Cancel::new(), tombstones::expire_some)?
        {}
    }
    outcome.spared.extend(selection.spared);
    outcome.spared.extend(changed.into_iter().map(|id| (id, SpareReason::Changed)));
    Ok(outcome)
}
