//! Joins the sessions of a compression chain into one conversation.

use std::collections::{HashMap, HashSet};

use base::Result;
use format::redact;
use rusqlite::Connection;

use crate::preview;
use crate::session::{self, Kind, Session};
use crate::tables::Tables;

/// Says whether a session belongs to its parent's conversation.
pub type Link = fn(&Session) -> bool;

/// The chains that a list shows as one row.
pub const LISTED: Link = |session| session.kind == Kind::Continuation;

/// Also chains that began as a branch or subagent run. Lists split those, because each continuation
/// inherits the marker; pruning must not.
pub const CARRIED_ON: Link = |session| session.kind == Kind::Continuation || session.carries_on;

/// A session and everything that continues it. Races have left chains that fork, so it is a tree.
#[derive(Clone, Debug)]
pub struct Conversation {
    /// Parents come before their children.
    pub members: Vec<Session>,
    /// Indexes into `members`, from the first session to the tip.
    path: Vec<usize>,
}

impl Conversation {
    pub fn containing(
        conn: &Connection,
        tables: &Tables,
        session: Session,
        link: Link,
    ) -> Result<Self> {
        let root = ancestors(conn, tables, &session, link)?.pop().unwrap_or(session);
        Self::starting_at(conn, tables, root, link)
    }

    pub fn starting_at(
        conn: &Connection,
        tables: &Tables,
        first: Session,
        link: Link,
    ) -> Result<Self> {
        let mut members = vec![first];
        let mut best_child = HashMap::new();
        let mut next = 0;
        while let Some(parent) = members.get(next) {
            if parent.was_compressed() {
                let mut children = session::children(conn, tables, &parent.id)?;
                // Every session has one parent, so a loop can only close at the first.
                children.retain(|child| link(child) && child.rowid != members[0].rowid);
                children.sort_by(|a, b| {
                    rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal)
                });
                if !children.is_empty() {
                    best_child.insert(next, members.len());
                }
                members.extend(children);
            }
            next += 1;
        }
        let path = std::iter::successors(Some(0), |index| best_child.get(index).copied()).collect();
        Ok(Self { members, path })
    }

    /// A session taken by itself.
    pub fn alone(session: Session) -> Self {
        Self { members: vec![session], path: vec![0] }
    }

    pub fn root(&self) -> &Session {
        &self.members[0]
    }

    pub fn tip(&self) -> &Session {
        &self.members[self.path[self.path.len() - 1]]
    }

    /// From the root to the tip.
    pub fn path(&self) -> impl DoubleEndedIterator<Item = &Session> {
        self.path.iter().map(|index| &self.members[*index])
    }

    pub fn ids(&self) -> Vec<String> {
        self.members.iter().map(|member| member.id.clone()).collect()
    }

    pub fn last_active(&self) -> Option<f64> {
        self.members.iter().filter_map(|member| member.last_active).reduce(f64::max)
    }

    pub fn ended(&self) -> bool {
        self.members.iter().all(|member| member.ended)
    }

    pub fn total(&self, count: impl Fn(&Session) -> i64) -> i64 {
        self.members.iter().map(count).fold(0, i64::saturating_add)
    }
}

/// Of several continuations the highest ranked leads to the tip: one that was compressed in turn, then an open one.
fn rank(session: &Session) -> impl PartialOrd {
    let open = !session.was_compressed() && !session.ended;
    (session.was_compressed(), open, session.last_active, session.started_at, &session.id)
}

/// The sessions that `session` continues, nearest first.
pub fn ancestors(
    conn: &Connection,
    tables: &Tables,
    session: &Session,
    link: Link,
) -> Result<Vec<Session>> {
    let mut found: Vec<Session> = Vec::new();
    let mut seen = HashSet::from([session.rowid]);
    loop {
        let child = found.last().unwrap_or(session);
        let parent =
            if link(child) { session::find(conn, tables, &child.parent_id)? } else { None };
        match parent {
            Some(parent) if seen.insert(parent.rowid) => found.push(parent),
            _ => return Ok(found),
        }
    }
}

/// The chain that runs through `session`, from root to tip.
pub fn chain_through(conn: &Connection, tables: &Tables, session: Session) -> Result<Vec<Session>> {
    let mut chain = ancestors(conn, tables, &session, LISTED)?;
    chain.reverse();
    let earlier: HashSet<i64> = chain.iter().map(|session| session.rowid).collect();
    let onward = Conversation::starting_at(conn, tables, session, LISTED)?;
    chain.extend(onward.path().filter(|session| !earlier.contains(&session.rowid)).cloned());
    Ok(chain)
}

/// What to call a chain: its newest title, else the preview of its first session.
pub fn name(conn: &Connection, tables: &Tables, chain: &[Session]) -> Result<String> {
    match chain.iter().rfind(|session| !session.title.is_empty()) {
        Some(titled) => Ok(titled.title.clone()),
        None => preview::of(conn, tables, &chain[0].id),
    }
}

/// The [`name`] of each session's conversation. A chain is read once, however many of its sessions are asked for.
#[derive(Default)]
pub struct Names {
    by_session: HashMap<String, String>,
    /// Give titles only, with what looks like a secret masked. A preview can end in the middle of a key.
    pub masked: bool,
}

impl Names {
    pub fn of(&mut self, conn: &Connection, tables: &Tables, id: &str) -> Result<String> {
        if let Some(name) = self.by_session.get(id) {
            return Ok(name.clone());
        }
        let Some(session) = session::find(conn, tables, id)? else { return Ok(String::new()) };
        let chain = chain_through(conn, tables, session)?;
        let name = match self.masked {
            true if chain.iter().all(|part| part.title.is_empty()) => String::new(),
            true => redact::text(&name(conn, tables, &chain)?),
            false => name(conn, tables, &chain)?,
        };
        if chain.len() > 1 {
            self.by_session.extend(chain.into_iter().map(|part| (part.id, name.clone())));
        }
        Ok(name)
    }
}

/// Where Hermes lands when it resumes a conversation with this tip: the last session that has
/// messages, following the newest unmarked child.
pub fn resume_id(conn: &Connection, tables: &Tables, tip: &Session) -> Result<String> {
    const STEPS: usize = 32;
    let mut has_messages = conn.prepare_cached("SELECT 1 FROM messages WHERE session_id = ?1")?;
    let (mut best, mut current) = (tip.id.clone(), tip.id.clone());
    for _ in 0..STEPS {
        if has_messages.exists([&current])? {
            best.clone_from(&current);
        }
        let newest = session::children(conn, tables, &current)?
            .into_iter()
            .filter(|child| {
                matches!(child.kind, Kind::Continuation | Kind::Child) && child.source != "tool"
            })
            .reduce(|a, b| if (a.started_at, &a.id) > (b.started_at, &b.id) { a } else { b });
        match newest {
            Some(child) if child.id != tip.id => current = child.id,
            _ => break,
        }
    }
    Ok(best)
}
