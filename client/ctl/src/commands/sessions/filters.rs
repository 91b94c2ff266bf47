//! The flags that select conversations for `list`, `prune`, `archive` and `export`, and the table of what they select.

use anyhow::Result;
use hermesd_client::{Client, v1};
use serde_json::{Value, json};

use super::{
    common::{minute, sessions},
    when::ago_or_at,
};
use crate::{
    exit,
    output::{self, Table, counted},
};

pub const SHOWN_BEFORE_ASKING: usize = 15;

const HEADING: &str =
    "Filters (all must hold; WHEN is 30m (minutes), 5h, 2d, 1w, 3mo, 1y or a date)";

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = HEADING)]
pub struct Filters {
    /// From this source, such as cli or cron
    #[arg(long, value_parser = given)]
    source: Option<String>,
    /// Run in this directory or below it
    #[arg(long, value_name = "DIR", value_parser = given)]
    cwd: Option<String>,
    #[command(flatten)]
    conditions: Conditions,
}

// What `list` shares. It has its own forms of the two above.
#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = HEADING)]
pub struct Conditions {
    /// Last active before this
    #[arg(long, value_name = "WHEN", value_parser = ago_or_at)]
    older_than: Option<f64>,
    /// Last active since this
    #[arg(long, alias = "since", value_name = "WHEN", value_parser = ago_or_at)]
    newer_than: Option<f64>,
    /// Started before this; for prune, also last active before it
    #[arg(long, value_name = "WHEN", value_parser = ago_or_at)]
    before: Option<f64>,
    /// Started since this
    #[arg(long, value_name = "WHEN", value_parser = ago_or_at)]
    after: Option<f64>,
    /// Ended for this reason
    #[arg(long, value_name = "REASON", value_parser = given)]
    end_reason: Option<String>,
    /// Billed by this provider
    #[arg(long, value_parser = given)]
    provider: Option<String>,
    /// With this user id
    #[arg(long, value_parser = given)]
    user: Option<String>,
    /// In this chat
    #[arg(long, value_name = "ID", value_parser = given, allow_negative_numbers = true)]
    chat_id: Option<String>,
    /// In this type of chat, such as dm or group
    #[arg(long, value_name = "TYPE", value_parser = given)]
    chat_type: Option<String>,
    /// With this text in its title
    #[arg(long, value_name = "TEXT", value_parser = given)]
    title: Option<String>,
    /// With this text in its model's name
    #[arg(long, value_name = "TEXT", value_parser = given)]
    model: Option<String>,
    /// With this text in its Git branch
    #[arg(long, value_name = "TEXT", value_parser = given)]
    branch: Option<String>,
    /// With at least this many messages
    #[arg(long, value_name = "N")]
    min_messages: Option<i64>,
    /// With at most this many messages
    #[arg(long, value_name = "N")]
    max_messages: Option<i64>,
    /// With at least this many tokens, input plus output
    #[arg(long, value_name = "N")]
    min_tokens: Option<i64>,
    /// With at most this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<i64>,
    /// Costing at least this
    #[arg(long, value_name = "USD")]
    min_cost: Option<f64>,
    /// Costing at most this
    #[arg(long, value_name = "USD")]
    max_cost: Option<f64>,
    /// With at least this many tool calls
    #[arg(long, value_name = "N")]
    min_tool_calls: Option<i64>,
    /// With at most this many tool calls
    #[arg(long, value_name = "N")]
    max_tool_calls: Option<i64>,
}

/// An unset shell variable must not turn a narrow prune into a wide one.
fn given(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

impl Conditions {
    pub fn to_wire(&self) -> Result<v1::SessionFilter> {
        for (from, until) in [
            (self.newer_than, self.older_than),
            (self.after, self.before),
            (self.after, self.older_than),
        ] {
            if from.zip(until).is_some_and(|(from, until)| from >= until) {
                let message =
                    format!("no time is both after {} and before {}", minute(from), minute(until));
                return Err(exit::usage(message, "Swap the two bounds, or drop one."));
            }
        }
        let text = |text: &Option<String>| text.clone().unwrap_or_default();
        Ok(v1::SessionFilter {
            active_before: self.older_than,
            active_after: self.newer_than,
            started_before: self.before,
            started_after: self.after,
            user_id: text(&self.user),
            chat_id: text(&self.chat_id),
            chat_type: text(&self.chat_type),
            end_reason: text(&self.end_reason),
            provider: text(&self.provider),
            title: text(&self.title),
            model: text(&self.model),
            branch: text(&self.branch),
            min_messages: self.min_messages,
            max_messages: self.max_messages,
            min_tokens: self.min_tokens,
            max_tokens: self.max_tokens,
            min_tool_calls: self.min_tool_calls,
            max_tool_calls: self.max_tool_calls,
            min_cost_usd: self.min_cost,
            max_cost_usd: self.max_cost,
            ..Default::default()
        })
    }
}

impl Filters {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }

    pub fn to_wire(&self) -> Result<v1::SessionFilter> {
        Ok(v1::SessionFilter {
            source: self.source.clone().unwrap_or_default(),
            cwd: self.cwd.clone().unwrap_or_default(),
            ..self.conditions.to_wire()?
        })
    }

    /// The conversations that the flags select. Warns of those that they cannot judge.
    pub async fn select(
        &self,
        client: &Client,
        profile: &str,
        archived: v1::ArchivedSessions,
        include_open: bool,
    ) -> Result<Vec<v1::MatchedSession>> {
        let request = v1::MatchSessionsRequest {
            profile: profile.to_owned(),
            filter: Some(self.to_wire()?),
            archived: archived.into(),
            include_open,
        };
        let (mut replies, mut matches) =
            (sessions(client).match_sessions(request).await?.into_inner(), Vec::new());
        while let Some(mut reply) = replies.message().await? {
            matches.append(&mut reply.sessions);
            warn_spared(&reply.spared);
        }
        Ok(matches)
    }
}

pub fn warn_spared(spared: &[v1::SparedSession]) {
    spared.iter().for_each(|session| {
        output::warn(&format!("session {} is left out: {}", session.id, session.message))
    });
}

/// Prints how many match and from when, and the first `limit` of them.
pub fn print_matches(matches: &[v1::MatchedSession], limit: usize) -> Result<()> {
    let (Some(oldest), Some(newest)) = (matches.first(), matches.last()) else {
        output::say!("No session matches.");
        return Ok(());
    };
    let (from, until) = (minute(oldest.last_active), minute(newest.last_active));
    output::say!("{}, last active from {from} to {until}:", counted(matches.len(), "session"));
    let mut table = Table::new(["ID", "Last Active", "Source", "Model", "Messages", "Title"])
        .whole([0, 1])
        .numbers([4]);
    for found in matches.iter().take(limit) {
        let model = found.model.rsplit('/').next().unwrap_or_default();
        table.row([
            &found.id,
            &minute(found.last_active),
            &found.source,
            model,
            &found.message_count.to_string(),
            &found.title,
        ]);
    }
    table.print()?;
    if matches.len() > limit {
        output::say!("and {} more; --dry-run shows them all", matches.len() - limit);
    }
    Ok(())
}

pub fn matches_json(matches: &[v1::MatchedSession]) -> Value {
    let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let row = |found: &v1::MatchedSession| {
        json!({
            "id": found.id, "session_ids": found.session_ids, "source": found.source, "title": text(&found.title),
            "model": text(&found.model), "started_at": found.started_at, "last_active": found.last_active,
            "message_count": found.message_count,
        })
    };
    matches.iter().map(row).collect()
}
