//! Decides between this machine's version of a session and the server's. Nothing here reads or writes.

use std::collections::{BTreeSet, HashSet};

use format::secret::MASK;
use sessions::session::COMPRESSION;
use sessions::snapshot::{self, Row};

use crate::change::GroupDigests;

/// Whose messages the session is to have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transcript {
    /// Neither side has changed them.
    Unchanged,
    Ours,
    Theirs,
    /// Both went on. The server's keep the id, and ours become a branch.
    Diverged,
}

/// What a person sets on a session. The other columns describe its transcript.
const LABELS: [&str; 7] =
    ["title", "title_source", "pinned", "archived", "auto_archived", "hidden", "last_read_at"];

/// What a message says, in the columns that every release has and that an export keeps.
pub fn essence(message: &Row) -> i64 {
    let is_essential =
        |name: &str| matches!(name, "role" | "content" | "timestamp" | "tool_call_id");
    snapshot::digest_of(message.iter().filter(|(name, _)| is_essential(name)))
}

fn masked_cells(message: &Row) -> impl Iterator<Item = &String> {
    message
        .keys()
        .filter(|name| snapshot::text(message, name).is_some_and(|text| text.contains(MASK)))
}

pub fn has_erased_text(message: &Row) -> bool {
    masked_cells(message).next().is_some()
}

/// Erases in our messages what has been erased in their copies, and says whether there was any. A machine that was
/// not a member at the time has missed the order.
pub fn copy_erasures(ours: &mut [Row], theirs: &[Row]) -> bool {
    let mut has_changed = false;
    for (ours, theirs) in std::iter::zip(ours, theirs) {
        if ["role", "timestamp", "tool_call_id"]
            .iter()
            .all(|name| ours.get(*name) == theirs.get(*name))
        {
            for name in masked_cells(theirs) {
                if let Some(cell) = ours.get_mut(name).filter(|cell| **cell != theirs[name]) {
                    cell.clone_from(&theirs[name]);
                    has_changed = true;
                }
            }
        }
    }
    has_changed
}

pub fn is_compressed(head: &Row) -> bool {
    snapshot::text(head, "end_reason") == Some(COMPRESSION)
}

/// A session's messages, and then its compression, if any: Hermes went on in a child, so that is a continuation too.
pub fn course(head: &Row, messages: &[Row]) -> Vec<i64> {
    let ending = || snapshot::digest_of(head.get_key_value("ended_at"));
    messages.iter().map(essence).chain(is_compressed(head).then(ending)).collect()
}

/// For two [`course`]s that have both changed.
pub fn compare(ours: &[i64], theirs: &[i64]) -> Transcript {
    if theirs.starts_with(ours) {
        Transcript::Theirs
    } else if ours.starts_with(theirs) {
        Transcript::Ours
    } else {
        Transcript::Diverged
    }
}

pub fn common_length(ours: &[i64], theirs: &[i64]) -> usize {
    std::iter::zip(ours, theirs).take_while(|(ours, theirs)| ours == theirs).count()
}

/// Whether `messages` has any that is in neither list.
pub fn has_others(messages: &[i64], known: [&[i64]; 2]) -> bool {
    let known: HashSet<_> = known.into_iter().flatten().collect();
    messages.iter().any(|digest| !known.contains(digest))
}

pub fn changed_groups(before: &GroupDigests, after: &GroupDigests) -> BTreeSet<String> {
    let all = before.keys().chain(after.keys());
    all.filter(|group| before.get(*group) != after.get(*group)).cloned().collect()
}

/// The groups of the head that are to be as the server has them. Where both sides have changed one, ours is
/// pushed later and wins, unless it describes a transcript that is replaced. With no base, the server's labels win.
pub fn groups_to_take(
    base: Option<&GroupDigests>,
    ours: &GroupDigests,
    theirs: &GroupDigests,
    transcript: Transcript,
) -> BTreeSet<String> {
    let mut groups = changed_groups(ours, theirs);
    groups.retain(|group| {
        let before = base.and_then(|base| base.get(group));
        match (ours.get(group) != before, theirs.get(group) != before) {
            _ if transcript == Transcript::Diverged => true,
            (true, true) if LABELS.contains(&group.as_str()) => base.is_none(),
            (true, true) => transcript == Transcript::Theirs,
            (_, they_changed) => they_changed,
        }
    });
    groups
}
