//! Groups the log's sessions into conversations, and finds the one that a person means.

use std::collections::{HashMap, VecDeque};

use base::{Error, Reason, Result};

use crate::log::{Entry, State};

/// A session, those that continue it, the rest of its local chat, and their subagent runs: what a delete takes.
pub struct Conversation {
    /// Parents come before their children.
    pub members: Vec<Entry>,
}

impl Conversation {
    /// Oldest first, without the subagent runs.
    fn parts(&self) -> Vec<&Entry> {
        let is_run = |entry: &Entry| entry.label.subagent_of != self.members[0].label.subagent_of;
        let mut parts: Vec<_> = self.members.iter().filter(|entry| !is_run(entry)).collect();
        parts.sort_by(|a, b| a.label.started_at.total_cmp(&b.label.started_at));
        parts
    }

    /// The id under which it is listed: that of its newest session.
    pub fn id(&self) -> &str {
        &self.parts().pop().unwrap_or(&self.members[0]).id
    }

    pub fn title(&self) -> &str {
        let mut titles = self.parts().into_iter().map(|entry| entry.label.title.as_str());
        titles.rfind(|title| !title.is_empty()).unwrap_or_default()
    }

    /// The session that changed last.
    pub fn latest(&self) -> &Entry {
        self.members.iter().max_by(|a, b| a.time.total_cmp(&b.time)).unwrap_or(&self.members[0])
    }
}

/// A branch's conversation comes after that of its parent.
pub fn group(entries: Vec<Entry>) -> Vec<Conversation> {
    let by_id: HashMap<&str, usize> =
        entries.iter().enumerate().map(|(index, entry)| (entry.id.as_str(), index)).collect();
    let (mut roots, mut children) = (VecDeque::new(), vec![Vec::new(); entries.len()]);
    for (index, Entry { parent, label, .. }) in entries.iter().enumerate() {
        let find =
            |id: &Option<String>| by_id.get(id.as_deref()?).copied().filter(|it| *it != index);
        let continued =
            find(parent).filter(|&parent| entries[parent].label.compressed && !label.forked);
        let owner = continued.or(find(&label.subagent_of)).or(find(&label.chat));
        // The flag says whether it is in the same conversation.
        match (find(parent).or(owner), owner) {
            (Some(above), owner) => children[above].push((index, owner.is_some())),
            (None, _) => roots.push_back(index),
        }
    }
    // Where parents form a loop, none of them is a root.
    let mut leftovers = 0..entries.len();
    let mut waiting: Vec<Option<Entry>> = entries.into_iter().map(Some).collect();
    let mut conversations = Vec::new();
    while let Some(root) = roots.pop_front().or_else(|| leftovers.next()) {
        let (mut members, mut next) = (Vec::new(), VecDeque::from([root]));
        while let Some(index) = next.pop_front() {
            let Some(entry) = waiting[index].take() else { continue };
            members.push(entry);
            for &(child, belongs) in &children[index] {
                if belongs { next.push_back(child) } else { roots.push_back(child) }
            }
        }
        conversations.extend((!members.is_empty()).then_some(Conversation { members }));
    }
    conversations
}

/// Keeps the conversations that the references name: each by an id, else a title, else the start of an id.
/// `place` is such as "the trash".
pub fn named(
    all: Vec<Conversation>,
    references: &[String],
    place: &str,
) -> Result<Vec<Conversation>> {
    let mut chosen = vec![false; all.len()];
    let mut by_id = HashMap::new();
    for (index, conversation) in all.iter().enumerate() {
        by_id.extend(conversation.members.iter().map(|entry| (&entry.id, index)));
    }
    for reference in references {
        chosen
            [by_id.get(reference).map_or_else(|| find(&all, reference, place), |it| Ok(*it))?] =
            true;
    }
    Ok(std::iter::zip(all, chosen).filter_map(|(it, chosen)| chosen.then_some(it)).collect())
}

fn find(all: &[Conversation], reference: &str, place: &str) -> Result<usize> {
    let (shown, folded): (String, _) =
        (reference.chars().take(200).collect(), reference.trim().to_lowercase());
    let tests: [&dyn Fn(&Entry) -> bool; 4] = [
        &|entry| entry.label.title == reference && entry.state == State::Stored,
        &|entry| entry.label.title == reference,
        &|entry| entry.label.title.to_lowercase() == folded,
        &|entry| entry.id.to_lowercase().starts_with(&folded),
    ];
    for test in tests.into_iter().filter(|_| !folded.is_empty()) {
        let matches: Vec<usize> =
            (0..all.len()).filter(|&at| all[at].members.iter().any(test)).collect();
        match matches[..] {
            [] => {}
            [only] => return Ok(only),
            _ => {
                let ids: Vec<_> = matches.iter().take(5).map(|&at| all[at].id()).collect();
                let more = if matches.len() > ids.len() { ", and more" } else { "" };
                let message =
                    format!("'{shown}' is ambiguous in {place}: {}{more}", ids.join(", "));
                return Err(Error::new(Reason::Ambiguous, message));
            }
        }
    }
    Err(Error::new(Reason::NotFound, format!("no session '{shown}' is in {place}")).remedy(
        "See `hermesctl trash list` and `hermesctl sessions list`. For what is older than the history, \
         try `hermesctl backup restore --session`.",
    ))
}
