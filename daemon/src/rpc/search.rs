//! `Sessions.SearchMessages`.

use std::ops::Range;

use hermesd_proto::v1 as pb;
use sessions::search::{self, Filter, Hit, Mode, Order};
use tonic::{Request, Response, Status};

use super::Rpc;
use super::common::{Convert, ConvertFrom};
use crate::rpc::session_parts::SessionParts;

pub async fn search_messages(
    rpc: &Rpc<SessionParts>,
    request: Request<pb::SearchMessagesRequest>,
) -> Result<Response<pb::SearchMessagesResponse>, Status> {
    let mut request = request.into_inner();
    let profile = std::mem::take(&mut request.profile);
    rpc.blocking(move |sessions, cancel| {
        let page = search::run(&sessions.store(&profile)?, cancel, &request.convert())?;
        Ok(pb::SearchMessagesResponse {
            hits: page.hits.into_iter().map(Convert::convert).collect(),
            next_cursor: page.next_cursor.unwrap_or_default(),
            mode: mode(page.mode).into(),
            warnings: page.warnings,
        })
    })
    .await
}

fn mode(mode: Mode) -> pb::SearchMode {
    match mode {
        Mode::Words => pb::SearchMode::Words,
        Mode::Similar => pb::SearchMode::Similar,
        Mode::Substring => pb::SearchMode::Substring,
        Mode::AnyTerm => pb::SearchMode::AnyTerm,
    }
}

fn highlights(ranges: Vec<Range<usize>>) -> Vec<pb::SearchHighlight> {
    let convert =
        |it: Range<usize>| pb::SearchHighlight { start: it.start as u32, end: it.end as u32 };
    ranges.into_iter().map(convert).collect()
}

impl ConvertFrom<pb::SearchMessagesRequest> for search::Request {
    fn convert_from(request: pb::SearchMessagesRequest) -> Self {
        Self {
            mode: match request.mode() {
                pb::SearchMode::Unspecified => None,
                pb::SearchMode::Words => Some(Mode::Words),
                pb::SearchMode::Similar => Some(Mode::Similar),
                pb::SearchMode::Substring => Some(Mode::Substring),
                pb::SearchMode::AnyTerm => Some(Mode::AnyTerm),
            },
            order: match request.order() {
                pb::SearchOrder::Unspecified | pb::SearchOrder::Relevance => Order::Relevance,
                pb::SearchOrder::Newest => Order::Newest,
                pb::SearchOrder::Oldest => Order::Oldest,
            },
            query: request.query,
            prefix: request.prefix,
            filter: Filter {
                sources: request.sources,
                exclude_sources: request.exclude_sources,
                roles: request.roles,
                since: request.since,
                until: request.until,
                session_id: Some(request.session_id).filter(|id| !id.is_empty()),
                started_since: request.started_since,
                started_until: request.started_until,
                asker: Some(request.asking_session_id).filter(|id| !id.is_empty()),
                include_inactive: request.include_inactive,
            },
            with_context: request.include_context,
            by_conversation: request.by_conversation,
            limit: request.limit as usize,
            offset: request.offset as usize,
            cursor: request.cursor,
        }
    }
}

impl ConvertFrom<Hit> for pb::SearchHit {
    fn convert_from(hit: Hit) -> Self {
        let context = hit.context.into_iter();
        Self {
            id: hit.id,
            session_id: hit.session_id,
            role: hit.role,
            snippet: hit.snippet.text,
            highlights: highlights(hit.snippet.highlights),
            name_highlights: highlights(hit.name_highlights),
            conversation_id: hit.conversation_id,
            job_id: hit.job_id.unwrap_or_default(),
            mode: mode(hit.mode).into(),
            in_title: hit.in_title,
            score: hit.score.into(),
            timestamp: hit.timestamp,
            tool_name: hit.tool_name,
            source: hit.source,
            model: hit.model,
            session_started: hit.session_started,
            session_title: hit.session_title,
            conversation_name: hit.conversation_name,
            line: hit.snippet.line as u32,
            in_tool_calls: hit.snippet.in_tool_calls,
            context: context
                .map(|near| pb::SearchContextMessage { role: near.role, content: near.content })
                .collect(),
        }
    }
}
