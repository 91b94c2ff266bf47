//! What the session commands share: finding the session that the user means, and telling about it.

use anyhow::{Context as _, Result};
use hermesd_client::{
    Client, stub,
    v1::{self, sessions_client::SessionsClient},
};
use serde_json::value::RawValue;
use tonic::transport::Channel;

use crate::{context::Context, exit, output};

pub fn sessions(client: &Client) -> SessionsClient<Channel> {
    stub!(SessionsClient, client)
}

/// The session that a reference names. Later calls must use this `profile`, which the reference can change.
pub struct Named {
    pub profile: String,
    pub session: v1::Session,
    /// From root to tip.
    pub lineage: Vec<v1::Session>,
    pub children: Vec<v1::Session>,
    pub resume_id: String,
}

impl Named {
    pub async fn find(client: &Client, context: &Context, reference: &str) -> Result<Self> {
        Self::fetch(client, context, reference, false).await
    }

    pub async fn fetch(
        client: &Client,
        context: &Context,
        reference: &str,
        include_totals: bool,
    ) -> Result<Self> {
        let request = v1::GetSessionRequest {
            profile: context.profile.clone(),
            session: reference.to_owned(),
            include_row_json: context.json,
            include_totals,
        };
        let v1::GetSessionResponse { profile, session, lineage, children, resume_id } =
            sessions(client).get_session(request).await?.into_inner();
        Ok(Self {
            profile,
            session: session.context("the daemon sent no session")?,
            lineage,
            children,
            resume_id,
        })
    }

    /// The sessions that several references name, which must be in one profile.
    pub async fn find_all(
        client: &Client,
        context: &Context,
        references: &[String],
    ) -> Result<(String, Vec<Self>)> {
        let mut found: Vec<Self> = Vec::new();
        for reference in references {
            found.push(Self::find(client, context, reference).await?);
        }
        let profile = found.first().map_or(&context.profile, |first| &first.profile).clone();
        if found.iter().any(|named| named.profile != profile) {
            return Err(exit::usage(
                "those sessions are in different profiles",
                "Run the command once for each profile.",
            ));
        }
        Ok((profile, found))
    }

    /// For a command that deletes: `TITLE` does not stand for another conversation's `TITLE #N`.
    pub fn check_is_meant_by(&self, reference: &str) -> Result<()> {
        let reference = match reference.strip_prefix("@session:") {
            Some(rest) => rest.split_once('/').map_or(rest, |(_, reference)| reference),
            None => reference,
        };
        let v1::Session { id, title, .. } = &self.session;
        if id.to_ascii_lowercase().starts_with(&reference.to_ascii_lowercase())
            || title == reference
            || self.lineage.iter().any(|part| part.title == reference)
        {
            return Ok(());
        }
        Err(exit::failed(
            format!("no session is titled '{reference}'; the nearest is {id} ({title})"),
            "Nothing was deleted. Give the whole title, or the id.",
        ))
    }

    /// The conversation's id, with its title and whether it is pinned.
    pub fn label(&self) -> String {
        let title = self.lineage.iter().rev().map(|part| &part.title).find(|it| !it.is_empty());
        let title = title.map(|title| format!(" ({title})")).unwrap_or_default();
        let pinned = if self.lineage.iter().any(|part| part.pinned) { ", pinned" } else { "" };
        output::plain(&format!("{}{title}{pinned}", self.tip().id))
    }

    /// Where the conversation goes on, and whose title a list shows.
    pub fn tip(&self) -> &v1::Session {
        self.lineage.last().unwrap_or(&self.session)
    }
}

/// The first `wanted` rows of a list, over as many pages as that takes. Without a source, it leaves out
/// the sessions of tools, as Hermes does.
pub async fn list(
    client: &Client,
    mut request: v1::ListSessionsRequest,
    wanted: usize,
) -> Result<Vec<v1::Session>> {
    if request.sources.is_empty() {
        request.exclude_sources.push("tool".to_owned());
    }
    let mut found = Vec::new();
    while found.len() < wanted {
        request.limit = (wanted - found.len()).try_into().unwrap_or(u32::MAX);
        let mut page = sessions(client).list_sessions(request.clone()).await?.into_inner();
        found.append(&mut page.sessions);
        if page.next_cursor.is_empty() {
            break;
        }
        (request.cursor, request.offset) = (page.next_cursor, 0);
    }
    found.iter().for_each(warn_unreadable);
    Ok(found)
}

pub fn minute(time: Option<f64>) -> String {
    time.map_or("?".to_owned(), |time| output::local_time(time, "%Y-%m-%d %H:%M"))
}

pub fn warn_unreadable(session: &v1::Session) {
    if !session.unreadable_columns.is_empty() {
        output::warn(&format!(
            "session {} has unreadable values in {}",
            session.id,
            session.unreadable_columns.join(", ")
        ));
    }
}

/// JSON from the daemon, to be printed as it is.
pub fn raw(json: String) -> Result<Box<RawValue>> {
    Ok(RawValue::from_string(json)?)
}
