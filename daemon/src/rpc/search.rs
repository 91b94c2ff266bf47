//! `Sessions.SearchMessages`.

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
        let mode = match page.mode {
            Mode::Words => pb::SearchMode::Words,
            Mode::Substring => pb::SearchMode::Substring,
            Mode::AnyTerm => pb::SearchMode::AnyTerm,
        };
        Ok(pb::SearchMessagesResponse {
            hits: page.hits.into_iter().map(Convert::convert).collect(),
            next_cursor: page.next_cursor.unwrap_or_default(),
            mode: mode.into(),
            warnings: page.warnings,
        })
    })
    .await
}

impl ConvertFrom<pb::SearchMessagesRequest> for search::Request {
    fn convert_from(request: pb::SearchMessagesRequest) -> Self {
        Self {
            mode: match request.mode() {
                pb::SearchMode::Unspecified => None,
                pb::SearchMode::Words => Some(Mode::Words),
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
                include_inactive: request.include_inactive,
            },
            with_context: request.include_context,
            limit: request.limit as usize,
            offset: request.offset as usize,
            cursor: request.cursor,
        }
    }
}

impl ConvertFrom<Hit> for pb::SearchHit {
    fn convert_from(hit: Hit) -> Self {
        let highlights = hit.snippet.highlights.into_iter();
        let context = hit.context.into_iter();
        Self {
            id: hit.id,
            session_id: hit.session_id,
            role: hit.role,
            snippet: hit.snippet.text,
            highlights: highlights
                .map(|range| pb::SearchHighlight {
                    start: range.start as u32,
                    end: range.end as u32,
                })
                .collect(),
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
