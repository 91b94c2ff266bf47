//! The line that stands for a session in a list: the start of what the user first said.

use base::Result;
use format::{cell, content};
use rusqlite::Connection;

use crate::tables::Tables;

const LENGTH: usize = 60;

// What Hermes wraps around the user's words. These texts are part of its stored format.
const SUMMARY_STARTS: [&str; 2] = ["[CONTEXT COMPACTION — REFERENCE ONLY]", "[CONTEXT SUMMARY]:"];
const SUMMARY_END: &str =
    "--- END OF CONTEXT SUMMARY — respond to the message below, not the summary above ---";
const PRIOR_START: &str = "[PRIOR CONTEXT — for reference only; not a new message]";
const PRIOR_END: &str = "[END OF PRIOR CONTEXT — COMPACTION SUMMARY BELOW]";
const IMAGE_DROPPED: &str = "[Attached image — stripped after compression]";
const SKILL_INVOKED: &str = "[IMPORTANT: The user has invoked the \"";
const SKILL_INSTRUCTION: &str =
    "The user has provided the following instruction alongside the skill invocation: ";
const BUNDLE_INSTRUCTION: &str = "\nUser instruction: ";
const INSTRUCTION_ENDS: [&str; 2] = ["\n\n[Runtime note:", "\n\n[Loaded as part of the "];
const SKILL_LOADED: &str = "[IMPORTANT: The \"";
const SKILL_LOADED_END: &str = "then run them with the terminal tool using the absolute path.";

/// The preview of one session, as the Hermes that writes this store shapes it.
pub fn of(conn: &Connection, tables: &Tables, session_id: &str) -> Result<String> {
    let sees_through_wrappers = tables.messages.has("display_kind");
    let mut statement = conn.prepare_cached(if sees_through_wrappers {
        "SELECT content FROM messages WHERE session_id = ?1 AND role = 'user' \
         AND content IS NOT NULL AND display_kind IS NOT 'hidden' ORDER BY timestamp, id"
    } else {
        "SELECT content FROM messages WHERE session_id = ?1 AND role = 'user' \
         AND content IS NOT NULL ORDER BY timestamp, id"
    })?;
    let mut rows = statement.query([session_id])?;
    while let Some(row) = rows.next()? {
        let stored = cell::text(row.get_ref(0)?);
        let text = content::text_of(&stored);
        if !sees_through_wrappers {
            return Ok(shorten(&text));
        }
        if let Some(words) = outside_summary(&text) {
            return Ok(shorten(skill_label(words).as_deref().unwrap_or(words)));
        }
    }
    Ok(String::new())
}

fn shorten(text: &str) -> String {
    let head: String = text.chars().take(LENGTH + 3).collect();
    let head = head.replace(['\n', '\r'], " ");
    let head = head.trim();
    match head.char_indices().nth(LENGTH) {
        Some((cut, _)) => format!("{}...", &head[..cut]),
        None => head.to_owned(),
    }
}

/// Whether this is the message in which a compaction left its summary.
pub fn holds_summary(text: &str) -> bool {
    is_summary(text) || (text.starts_with(PRIOR_START) && text.contains(PRIOR_END))
}

fn is_summary(text: &str) -> bool {
    SUMMARY_STARTS.iter().any(|start| text.trim_start().starts_with(start))
}

/// A message's text up to the first note that a compaction left in place of an image.
pub fn without_image_notes(text: &str) -> &str {
    text.split(IMAGE_DROPPED).next().unwrap_or(text).trim_end()
}

/// The user's own words in a message that may carry a summary; `None` if it is only a summary.
fn outside_summary(text: &str) -> Option<&str> {
    let words = if is_summary(text) {
        text.split_once(SUMMARY_END)?.1
    } else if let Some((prior, _)) = text.split_once(PRIOR_END).filter(|(_, s)| is_summary(s)) {
        prior.trim_start().trim_start_matches(PRIOR_START)
    } else {
        return Some(text);
    };
    Some(words.trim()).filter(|words| !words.is_empty())
}

/// `/skill — instruction`, for a message that embeds a whole skill.
fn skill_label(text: &str) -> Option<String> {
    let one_line = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let command = |name: &str| format!("/{}", name.trim().trim_start_matches('/'));
    if let Some(rest) = text.strip_prefix(SKILL_LOADED) {
        let typed = rest.rsplit_once(SKILL_LOADED_END).map(|(_, typed)| one_line(typed));
        let name = rest.split_once('"')?.0;
        return Some(typed.filter(|typed| !typed.is_empty()).unwrap_or_else(|| command(name)));
    }
    let (name, rest) = text.strip_prefix(SKILL_INVOKED)?.split_once('"')?;
    let found = if rest.starts_with(" skill bundle,") {
        rest.split_once(BUNDLE_INSTRUCTION)
    } else {
        rest.rsplit_once(SKILL_INSTRUCTION)
    };
    let typed = found.map_or("", |(_, typed)| typed);
    let end = INSTRUCTION_ENDS.iter().filter_map(|end| typed.find(end)).min();
    Some(match one_line(&typed[..end.unwrap_or(typed.len())]) {
        typed if typed.is_empty() => command(name),
        typed => format!("{} — {typed}", command(name)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_cut_by_characters() {
        assert_eq!(shorten(" a\r\nb "), "a  b");
        assert_eq!(shorten(&"語".repeat(60)), "語".repeat(60));
        assert_eq!(shorten(&"語".repeat(61)), format!("{}...", "語".repeat(60)));
    }

    #[test]
    fn a_summary_shows_only_the_words_merged_into_it() {
        let summary = "[CONTEXT SUMMARY]: earlier";
        assert_eq!(outside_summary(summary), None);
        assert_eq!(outside_summary(&format!("{summary}\n{SUMMARY_END}\n go on")), Some("go on"));
        let merged = format!("{PRIOR_START}\nfirst\n{PRIOR_END}\n{summary}");
        assert_eq!(outside_summary(&merged), Some("first"));
    }

    #[test]
    fn a_skill_shows_as_its_command() {
        let skill = format!("{SKILL_INVOKED}work\" skill.]\nbody");
        assert_eq!(skill_label(&skill).unwrap(), "/work");
        let asked = format!("{skill}\n{SKILL_INSTRUCTION}fix\nit\n\n[Runtime note: x]");
        assert_eq!(skill_label(&asked).unwrap(), "/work — fix it");
        assert_eq!(skill_label("hello"), None);
    }
}
