//! Deletes the conversations that a client names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base::{Cancel, Error, Reason, Result, Task};
use format::{cell, newer_schema};
use rusqlite::Connection;
use store::receipts::Once;
use store::{Store, Who};

use crate::bulk::{BulkWrite, Decision, Removed};
use crate::filter::SpareReason;
use crate::session::{self, Kind, Session};
use crate::tables::Tables;
use crate::tombstones::Cause;
use crate::{Sessions, compaction, guards, lineage, local_chat};

/// `DeleteSessionsRequest` in `sessions.proto` describes the fields.
pub struct Delete {
    pub request_id: String,
    pub session_ids: Vec<String>,
    pub expected_messages: Option<i64>,
}

/// Subagent runs that name a session in their marker without being its children, by that session's id.
type DetachedRuns = HashMap<String, Vec<String>>;

#[derive(Default)]
pub struct Plan {
    pub totals: Removed,
    pub session_ids: Vec<String>,
    roots: Vec<String>,
    detached_runs: DetachedRuns,
}

/// What deleting would remove. Fails if any of it cannot go. When `resuming` an earlier try of the
/// request, sessions may have gone already.
pub fn plan(
    sessions: &Sessions,
    store: &Arc<Store>,
    request: &Delete,
    resuming: bool,
    cancel: &Cancel,
) -> Result<Plan> {
    let leased = sessions.leased(store, cancel)?;
    store.read(cancel, |conn| {
        let (plan, tables) = (plan_for(conn, request, resuming)?, Tables::of(conn)?);
        for id in &plan.session_ids {
            if guards::is_open(conn, &tables, store, &leased, id)? {
                let message = format!("session '{id}' cannot be deleted: a running Hermes has it open, and would store it again");
                return Err(Error::new(Reason::Conflict, message).remedy(format!(
                    "Close the chat, or let its turn finish. If nothing is running in it, `{} sessions end` on that id lets it go.",
                    store.hermesctl()
                )));
            }
        }
        Ok(plan)
    })
}

fn plan_for(conn: &Connection, request: &Delete, resuming: bool) -> Result<Plan> {
    let tables = &*Tables::of(conn)?;
    if request.session_ids.is_empty() {
        return Err(Error::invalid("no session was named"));
    }
    newer_schema::refuse(conn, "`hermes sessions delete`")?;
    let mut plan = Plan { detached_runs: detached_runs(conn)?, ..Plan::default() };
    let (mut seen, mut transcript_messages) = (HashSet::new(), 0);
    for id in &request.session_ids {
        let session = match session::find(conn, tables, id)? {
            Some(session) if !seen.contains(id) => session,
            None if !resuming => return Err(session::not_found(id)),
            _ => continue,
        };
        let mut chain = lineage::chain_through(conn, tables, session)?;
        let parts: Vec<&str> = chain.iter().map(|part| part.id.as_str()).collect();
        transcript_messages += compaction::count(conn, tables, &parts)?.0;
        let root = chain.swap_remove(0);
        plan.roots.push(root.id.clone());
        let ids = sessions_to_delete(conn, tables, root, &plan.detached_runs)?;
        if let Some(why) = guards::obstacle(conn, tables, &ids)? {
            return Err(refusal(id, why));
        }
        plan.session_ids.extend(ids.into_iter().filter(|id| seen.insert(id.clone())));
    }
    let messages = guards::count_messages(conn, &plan.session_ids)?;
    plan.totals = Removed {
        conversations: plan.roots.len() as i64,
        sessions: plan.session_ids.len() as i64,
        messages,
        transcript_messages: Some(transcript_messages),
    };
    if !resuming && request.expected_messages.is_some_and(|expected| expected != messages) {
        return Err(refusal(&request.session_ids[0], SpareReason::Changed));
    }
    Ok(plan)
}

pub fn run(
    sessions: &Sessions,
    store: &Arc<Store>,
    who: Who,
    request: &Delete,
    task: &Task,
) -> Result<Removed> {
    // The receipt is empty while the work goes on, and then holds its result.
    let once =
        Once::new("delete", &request.request_id, || request.session_ids.join("\0").into_bytes())?;
    let keep = |text: String| match once.clone() {
        Some(once) => store.write(who.clone(), move |conn| once.put(conn, &text)),
        None => Ok(()),
    };
    let receipt =
        store.read(task.cancel(), |conn| once.as_ref().map_or(Ok(None), |once| once.get(conn)))?;
    if let Some(removed) = receipt.as_deref().and_then(|text| serde_json::from_str(text).ok()) {
        return Ok(removed);
    }
    let Plan { totals, roots, detached_runs, .. } =
        plan(sessions, store, request, receipt.is_some(), task.cancel())?;
    keep(String::new())?;

    let expected = request.expected_messages.filter(|_| roots.len() == 1);
    let decide = move |conn: &Connection, tables: &Tables, root: &str| {
        let Some(root) = session::find(conn, tables, root)? else { return Ok(Decision::Gone) };
        let ids = sessions_to_delete(conn, tables, root, &detached_runs)?;
        Ok(match (guards::obstacle(conn, tables, &ids)?, expected) {
            (Some(why), _) => Decision::Spared(why),
            (None, Some(expected)) if guards::count_messages(conn, &ids)? != expected => {
                Decision::Spared(SpareReason::Changed)
            }
            (None, _) => Decision::Sessions(ids, Cause::Delete),
        })
    };
    let outcome = BulkWrite::begin(sessions, store, who.clone()).remove(
        roots,
        totals.messages,
        decide,
        task,
    )?;
    if let Some((id, why)) = outcome.spared.first() {
        return Err(refusal(id, *why).context(format!(
            "deleted {} of {} sessions",
            outcome.removed.conversations, totals.conversations
        )));
    }
    let removed = Removed { transcript_messages: totals.transcript_messages, ..outcome.removed };
    keep(serde_json::to_string(&removed)?)?;
    Ok(removed)
}

fn refusal(id: &str, why: SpareReason) -> Error {
    let error = Error::new(
        Reason::Conflict,
        format!("session '{id}' cannot be deleted: {}", why.describe().1),
    );
    error.remedy(match why {
        SpareReason::InUse => "Try again when the turn has ended; `hermesctl leases` shows who holds it.",
        SpareReason::GatewayHistory => {
            "Try again when the gateway has answered. If it was interrupted, resume the chat in Hermes and settle that turn."
        }
        _ => "Look at it with `hermesctl sessions show`, and try again.",
    })
}

/// A root, the rest of its local chat, their continuations, and the subagent runs of any of those, to any depth.
fn sessions_to_delete(
    conn: &Connection,
    tables: &Tables,
    root: Session,
    detached_runs: &DetachedRuns,
) -> Result<Vec<String>> {
    let chat = local_chat::others(conn, tables, &root)?;
    let mut ids: Vec<_> = [root].into_iter().chain(chat).map(|session| session.id).collect();
    let mut seen: HashSet<_> = ids.iter().cloned().collect();
    let mut next = 0;
    while let Some(id) = ids.get(next) {
        let mut found = session::children(conn, tables, id)?;
        found.retain(|child| matches!(child.kind, Kind::Continuation | Kind::Delegate));
        for run in detached_runs.get(id).into_iter().flatten() {
            found.extend(session::find(conn, tables, run)?.filter(|run| run.delegate_of == *id));
        }
        ids.extend(
            found.into_iter().map(|session| session.id).filter(|id| seen.insert(id.clone())),
        );
        next += 1;
    }
    Ok(ids)
}

fn detached_runs(conn: &Connection) -> Result<DetachedRuns> {
    let mut statement = conn.prepare_cached(
        "SELECT marker, id FROM (SELECT id, parent_session_id,
             CASE WHEN instr(model_config, '_delegate_from') AND json_valid(model_config, 2)
                  THEN model_config ->> '$._delegate_from' END AS marker FROM sessions)
         WHERE marker IS NOT NULL AND marker IS NOT parent_session_id",
    )?;
    let (mut rows, mut detached_runs) = (statement.query([])?, DetachedRuns::new());
    while let Some(row) = rows.next()? {
        detached_runs
            .entry(cell::text(row.get_ref(0)?).into_owned())
            .or_default()
            .push(cell::text(row.get_ref(1)?).into_owned());
    }
    Ok(detached_runs)
}
