//! The row that stands for a conversation in a list.

use base::Result;
use rusqlite::Connection;

use crate::encode;
use crate::get::SessionDetails;
use crate::lineage::Conversation;
use crate::session::{self, Session};
use crate::tables::Tables;

/// The columns that a chain's row takes from its tip.
#[rustfmt::skip]
const FROM_TIP: [&str; 11] = [
    "id", "ended_at", "end_reason", "message_count", "tool_call_count", "title", "model",
    "system_prompt", "cwd", "git_branch", "git_repo_root",
];

/// One row for a whole chain: it starts as its root does, and has its tip's id, title and end.
pub fn of(
    conn: &Connection,
    tables: &Tables,
    conversation: &Conversation,
    with_row: bool,
) -> Result<SessionDetails> {
    let (root, tip) = (conversation.root(), conversation.tip());
    let is_chain = root.rowid != tip.rowid;
    let keeps_title = tip.title.is_empty() && tables.is_modern();
    let mut unreadable: Vec<_> = root.unreadable.iter().chain(&tip.unreadable).copied().collect();
    unreadable.sort_unstable();
    unreadable.dedup();
    let merged = Session {
        id: tip.id.clone(),
        title: if keeps_title { &root.title } else { &tip.title }.clone(),
        model: tip.model.clone(),
        end_reason: tip.end_reason.clone(),
        cwd: tip.cwd.clone(),
        git_branch: tip.git_branch.clone(),
        git_repo_root: tip.git_repo_root.clone(),
        ended_at: tip.ended_at,
        ended: tip.ended,
        last_active: tip.last_active,
        message_count: tip.message_count,
        tool_call_count: tip.tool_call_count,
        unreadable,
        ..root.clone()
    };
    let mut details = SessionDetails::of(conn, tables, merged)?;
    if is_chain {
        details.lineage_ids = conversation.path().map(|session| session.id.clone()).collect();
    }
    if with_row {
        let mut row = encode::session_object(conn, tables, root.rowid)?;
        if is_chain {
            let of_tip = encode::session_object(conn, tables, tip.rowid)?.into_iter();
            row.extend(of_tip.filter(|(name, _)| {
                FROM_TIP.contains(&&**name) && !(keeps_title && name == "title")
            }));
            row.insert("_lineage_root_id".into(), root.id.as_str().into());
            if tables.is_modern() {
                row.insert("_lineage_ids".into(), details.lineage_ids.as_slice().into());
                row.insert("continuation_kind".into(), session::COMPRESSION.into());
            }
        }
        details.add_row(row);
    }
    Ok(details)
}
