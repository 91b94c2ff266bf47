//! Search results as text and as JSON.

use anyhow::Result;
use hermesd_client::v1::{self, SearchMode};
use serde_json::{Value, json};

use crate::{
    all_profiles,
    commands::sessions::common::minute,
    output::{self, Style, fit, paint, plain, say},
};

/// One hit, or the best hits of one conversation. It is never empty.
pub struct Entry {
    pub profile: String,
    pub hits: Vec<v1::SearchHit>,
}

impl Entry {
    fn id(&self, with_profile: bool) -> String {
        let id = &self.hits[0].session_id;
        plain(&if with_profile { all_profiles::reference(&self.profile, id) } else { id.clone() })
    }
}

pub fn messages(entries: &[Entry], with_profile: bool) -> Result<()> {
    for entry in entries {
        let (hit, id) = (&entry.hits[0], entry.id(with_profile));
        let title = &hit.conversation_name;
        let about =
            plain(&format!("{}  {}  {}  {title}", minute(hit.timestamp), hit.source, hit.role));
        let room = output::width().map_or(usize::MAX, |width| width.saturating_sub(id.len() + 2));
        say!("{}  {}", paint(&id, Style::Bold), paint(&fit(about.trim_end(), room), Style::Dim));
        say!("  {}", highlighted(&hit.snippet, &hit.highlights));
    }
    Ok(())
}

pub fn sessions(entries: &[Entry], with_profile: bool) -> Result<()> {
    for (number, entry) in entries.iter().enumerate() {
        let best = &entry.hits[0];
        if number > 0 {
            say!();
        }
        say!("{}", highlighted(&best.conversation_name, &best.name_highlights));
        let about =
            format!("{}  {}  {}", entry.id(with_profile), minute(best.timestamp), best.source);
        say!("{}", paint(&plain(&about), Style::Dim));
        for hit in entry.hits.iter().filter(|hit| !hit.in_title) {
            let role = paint(&format!("{}:", plain(&hit.role)), Style::Dim);
            say!("  {role} {}", highlighted(&hit.snippet, &hit.highlights));
        }
    }
    Ok(())
}

pub fn json(entries: &[Entry], with_profile: bool) -> Result<()> {
    let mut rows = Vec::new();
    for Entry { profile, hits } in entries {
        for mut row in hits.iter().map(as_json) {
            if with_profile {
                row["profile"] = profile.as_str().into();
            }
            rows.push(row);
        }
    }
    output::json(&rows)
}

/// In colour where there is colour, and otherwise between Hermes's marks.
fn highlighted(text: &str, highlights: &[v1::SearchHighlight]) -> String {
    let mut characters = text.chars();
    let (mut line, mut at) = (String::new(), 0);
    for range in highlights {
        let mut take =
            |count: u32| plain(&characters.by_ref().take(count as usize).collect::<String>());
        line += &take(range.start.saturating_sub(at));
        let found = take(range.end.saturating_sub(range.start));
        let painted = paint(&found, Style::Yellow);
        line +=
            &if painted == found { format!(">>>{found}<<<") } else { paint(&painted, Style::Bold) };
        at = range.end;
    }
    line + &plain(characters.as_str())
}

fn as_json(hit: &v1::SearchHit) -> Value {
    let v1::SearchHit {
        id,
        session_id,
        role,
        snippet,
        timestamp,
        tool_name,
        source,
        model,
        session_started,
        session_title,
        ..
    } = hit;
    let highlights: Vec<_> = hit
        .highlights
        .iter()
        .map(|range| json!({ "start": range.start, "end": range.end }))
        .collect();
    let context: Vec<_> = hit
        .context
        .iter()
        .map(|near| json!({ "role": near.role, "content": near.content }))
        .collect();
    let matched = match hit.mode() {
        SearchMode::Words | SearchMode::Unspecified => "words",
        SearchMode::Similar => "similar",
        SearchMode::Substring => "substring",
        SearchMode::AnyTerm => "any",
    };
    json!({
        "id": id, "session_id": session_id, "role": role, "snippet": snippet, "highlights": highlights,
        "timestamp": timestamp, "tool_name": tool_name, "source": source, "model": model,
        "session_started": session_started, "session_title": session_title, "context": context,
        "conversation_name": hit.conversation_name, "line": hit.line,
        "conversation_id": hit.conversation_id, "in_title": hit.in_title, "match": matched,
    })
}
