//! Conversions for the messages of `sessions.proto`.

use hermesd_proto::v1 as pb;
use hermesd_proto::v1::{export_record, new_message};
use sessions::append::{Body, NewMessage};
use sessions::bulk::Removed;
use sessions::edit::NewSession;
use sessions::export::{Piece, Record};
use sessions::filter::{Archived, Bounds, Filter, Match, SpareReason};
use sessions::get::SessionDetails;
use sessions::import::{Import, Imported};
use sessions::list;
use sessions::messages::{self, Message, State};
use sessions::session::Kind;

use crate::rpc::common::{Convert, ConvertFrom};

pub fn all<T, U: ConvertFrom<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Convert::convert).collect()
}

impl ConvertFrom<SessionDetails> for pb::Session {
    fn convert_from(details: SessionDetails) -> Self {
        let session = details.session;
        let kind = match session.kind {
            Kind::Root => pb::SessionKind::Root,
            Kind::Continuation => pb::SessionKind::Continuation,
            Kind::Branch => pb::SessionKind::Branch,
            Kind::Reset => pb::SessionKind::Reset,
            Kind::Delegate => pb::SessionKind::Delegate,
            Kind::Child => pb::SessionKind::Child,
        };
        Self {
            workspace: session.workspace().to_owned(),
            id: session.id,
            source: session.source,
            title: session.title,
            preview: details.preview,
            model: session.model,
            user_id: session.user_id,
            parent_session_id: session.parent_id,
            kind: kind.into(),
            started_at: session.started_at,
            ended_at: session.ended_at,
            ended: session.ended,
            end_reason: session.end_reason,
            last_active: session.last_active,
            message_count: session.message_count,
            tool_call_count: session.tool_call_count,
            input_tokens: session.input_tokens,
            output_tokens: session.output_tokens,
            cost_usd: session.cost_usd,
            billing_provider: session.provider,
            cwd: session.cwd,
            git_branch: session.git_branch,
            archived: session.archived,
            pinned: session.pinned,
            hidden: session.hidden,
            lineage_ids: details.lineage_ids,
            unreadable_columns: session.unreadable.into_iter().map(Into::into).collect(),
            row_json: details.row_json,
            conversation_name: details.conversation_name,
            totals: details.totals.map(|totals| pb::ConversationTotals {
                message_count: totals.messages,
                tool_call_count: totals.usage.tool_calls,
                total_tokens: totals.usage.total_tokens(),
                cost_usd: totals.usage.cost(),
                compactions: totals.compactions,
            }),
        }
    }
}

impl ConvertFrom<Message> for pb::Message {
    fn convert_from(message: Message) -> Self {
        let state = match message.state {
            State::Live => pb::MessageState::Live,
            State::Compacted => pb::MessageState::Compacted,
            State::Rewound => pb::MessageState::Rewound,
        };
        Self {
            id: message.id,
            session_id: message.session_id,
            role: message.role,
            content: message.content,
            content_json: message.content_json,
            timestamp: message.timestamp,
            tool_calls_json: message.tool_calls_json,
            tool_call_id: message.tool_call_id,
            tool_name: message.tool_name,
            reasoning: message.reasoning,
            finish_reason: message.finish_reason,
            token_count: message.token_count,
            platform_message_id: message.platform_message_id,
            state: state.into(),
            display_kind: message.display_kind,
            truncated: message.truncated,
            unreadable_columns: message.unreadable.into_iter().map(Into::into).collect(),
            row_json: message.row_json,
            after_compaction: message.after_compaction,
            is_copy: message.is_copy,
        }
    }
}

impl ConvertFrom<pb::ArchivedSessions> for Archived {
    fn convert_from(archived: pb::ArchivedSessions) -> Self {
        match archived {
            pb::ArchivedSessions::Unspecified | pb::ArchivedSessions::Exclude => Self::Exclude,
            pb::ArchivedSessions::Include => Self::Include,
            pb::ArchivedSessions::Only => Self::Only,
        }
    }
}

impl ConvertFrom<pb::ListSessionsRequest> for list::Query {
    fn convert_from(request: pb::ListSessionsRequest) -> Self {
        Self {
            recent: request.order() == pb::SessionOrder::Recent,
            archived: request.archived().convert(),
            limit: request.limit as usize,
            cursor: request.cursor,
            offset: request.offset as usize,
            sources: request.sources,
            exclude_sources: request.exclude_sources,
            cwd: request.cwd,
            workspace: request.workspace,
            text: request.query,
            min_messages: request.min_messages,
            filter: request.filter.map(Convert::convert),
            only_pinned: request.only_pinned,
            include_hidden: request.include_hidden,
            include_subagents: request.include_subagents,
            include_children: request.include_children,
            with_totals: request.include_totals,
            with_rows: request.include_row_json,
        }
    }
}

impl ConvertFrom<pb::ListMessagesRequest> for messages::Query {
    fn convert_from(request: pb::ListMessagesRequest) -> Self {
        Self {
            session_id: request.session_id,
            whole_conversation: request.whole_conversation,
            limit: request.limit as usize,
            after_id: request.after_id,
            before_id: request.before_id,
            from_end: request.from_end,
            include_compacted: request.include_compacted,
            include_rewound: request.include_rewound,
            max_text_bytes: request.max_text_bytes as usize,
            as_transcript: request.as_transcript,
            locate_id: request.locate_id,
            with_rows: request.include_row_json,
        }
    }
}

impl ConvertFrom<pb::CreateSessionRequest> for NewSession {
    fn convert_from(request: pb::CreateSessionRequest) -> Self {
        Self {
            id: request.session_id,
            source: request.source,
            title: request.title,
            model: request.model,
            model_config_json: request.model_config_json,
            system_prompt: request.system_prompt,
            user_id: request.user_id,
            parent_id: request.parent_session_id,
            cwd: request.cwd,
            started_at: request.started_at,
        }
    }
}

impl ConvertFrom<pb::NewMessage> for NewMessage {
    fn convert_from(message: pb::NewMessage) -> Self {
        Self {
            role: message.role,
            body: match message.body {
                None => Body::None,
                Some(new_message::Body::Content(text)) => Body::Text(text),
                Some(new_message::Body::ContentJson(json)) => Body::Json(json),
            },
            timestamp: message.timestamp,
            tool_calls_json: message.tool_calls_json,
            tool_call_id: message.tool_call_id,
            tool_name: message.tool_name,
            reasoning: message.reasoning,
            finish_reason: message.finish_reason,
            token_count: message.token_count,
            columns_json: message.columns_json,
        }
    }
}

impl ConvertFrom<pb::SessionFilter> for Filter {
    fn convert_from(filter: pb::SessionFilter) -> Self {
        Self {
            active_before: filter.active_before,
            active_after: filter.active_after,
            started_before: filter.started_before,
            started_after: filter.started_after,
            source: filter.source,
            user_id: filter.user_id,
            chat_id: filter.chat_id,
            chat_type: filter.chat_type,
            end_reason: filter.end_reason,
            provider: filter.provider,
            title: filter.title,
            model: filter.model,
            branch: filter.branch,
            cwd: filter.cwd,
            messages: Bounds { min: filter.min_messages, max: filter.max_messages },
            tokens: Bounds { min: filter.min_tokens, max: filter.max_tokens },
            tool_calls: Bounds { min: filter.min_tool_calls, max: filter.max_tool_calls },
            cost_usd: Bounds { min: filter.min_cost_usd, max: filter.max_cost_usd },
        }
    }
}

impl ConvertFrom<Match> for pb::MatchedSession {
    fn convert_from(found: Match) -> Self {
        Self {
            id: found.tip_id,
            session_ids: found.session_ids,
            source: found.source,
            title: found.title,
            model: found.model,
            started_at: found.started_at,
            last_active: found.last_active,
            message_count: found.message_count,
            ended: found.ended,
            archived: found.archived,
        }
    }
}

pub fn spared((id, why): &(String, SpareReason)) -> pb::SparedSession {
    let (reason, message) = why.describe();
    pb::SparedSession { id: id.clone(), reason: reason.to_owned(), message: message.to_owned() }
}

impl ConvertFrom<Removed> for pb::RemovedSessions {
    fn convert_from(removed: Removed) -> Self {
        let Removed { conversations, sessions, messages, transcript_messages } = removed;
        Self { conversations, sessions, messages, transcript_messages }
    }
}

impl ConvertFrom<Piece> for pb::ExportSessionsResponse {
    fn convert_from(piece: Piece) -> Self {
        let record = |record| match record {
            Record::Session(details) => export_record::Record::Session((*details).convert()),
            Record::Message(message) => export_record::Record::Message((*message).convert()),
        };
        Self {
            jsonl: piece.jsonl,
            records: piece
                .records
                .into_iter()
                .map(|item| pb::ExportRecord { record: Some(record(item)) })
                .collect(),
            sessions_done: piece.sessions_done as i64,
            sessions_total: piece.sessions_total as i64,
            warnings: piece.warnings,
        }
    }
}

impl ConvertFrom<&pb::ImportSessionsRequest> for Import {
    fn convert_from(request: &pb::ImportSessionsRequest) -> Self {
        Self {
            skip_bad_lines: request.skip_bad_lines,
            dry_run: request.dry_run,
            allow_loss: request.allow_loss,
        }
    }
}

impl ConvertFrom<Imported> for pb::ImportedSessions {
    fn convert_from(imported: Imported) -> Self {
        Self {
            sessions: imported.sessions as i64,
            messages: imported.messages as i64,
            skipped: imported.skipped as i64,
            bad_lines: imported.bad_lines as i64,
            warnings: imported.warnings,
        }
    }
}
