//! What the removal of a session leaves for schema 32's gateway.
//!
//! The gateway records each request in `session_admissions`, and each worker in `worker_executions`
//! and `worker_receipts`. Those rows forbid deleting their session. Once settled they may become
//! rows of `state_meta`, without the user's text, so that a request that is sent again is not run
//! again. A prune clears those after a week. The keys and fields here are Hermes's.

use std::sync::LazyLock;

use base::{Result, clock};
use format::{cell, meta, python_json};
use regex::Regex;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::local_chat;
use crate::tables::{GATEWAY_WORK, Tables};

/// Keys of `state_meta`, each followed by an id.
const DELETED: &str = "gateway.retired_session.v1.";
const REQUEST: &str = "gateway.terminal_admission.v1.";
const REQUEST_BY_SENDER: &str = "gateway.terminal_identity.v1.";
const RESULT: &str = "gateway.admission.result.v1.";
const WORKER: &str = "gateway.terminal_worker.v1.";
/// Files that Hermes removes once nothing else refers to them.
const UNUSED_ATTACHMENT: &str = "gateway.media.retired.v1.";
const UNUSED_TOOL_OUTPUT: &str = "gateway.spillover.retired.v1.";

/// What the gateway keeps for a session, under its id.
pub const SETTINGS: [&str; 2] = ["gateway.api.settings.v1.", "gateway.api.binding.v1."];
const CLOSE_REQUEST: &str = "gateway.viewer_close.v1:";

const WEEK: f64 = 7.0 * 86_400.0;
const EXPIRED_PER_WRITE: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The ids are never used again, and the chat's next message starts afresh.
    Delete,
    /// Most ids are free again after a week.
    Prune,
}

/// Whether the gateway refuses this id, since a session of that id was removed.
pub fn is_marked(conn: &Connection, id: &str) -> Result<bool> {
    Ok(meta::get(conn, &format!("{DELETED}{id}"))?.is_some())
}

/// For a session that is brought back. It would otherwise be listed, and refuse every turn.
pub fn unmark(conn: &Connection, id: &str) -> Result<()> {
    remove(conn, DELETED, id)
}

/// Closes one conversation's sessions to the gateway. Their rows must still be as Hermes left them.
pub fn mark(conn: &Connection, tables: &Tables, ids: &[String], cause: Cause) -> Result<()> {
    if !tables.has_gateway_work() {
        return Ok(());
    }
    let mut marker = json!({"retired_at": clock::now(), "own": true});
    if cause == Cause::Prune && !has_computed_id(conn, ids)? {
        marker["expires"] = true.into();
    }
    for id in ids {
        conn.prepare_cached(
            "INSERT INTO state_meta (key, value) VALUES (?1 || ?2, ?3) ON CONFLICT (key)
             DO UPDATE SET value = ?3 WHERE CASE WHEN json_valid(value) THEN value ->> 'expires' END",
        )?
        .execute([DELETED, id, &marker.to_string()])?;
        SETTINGS.iter().chain(&[CLOSE_REQUEST]).try_for_each(|prefix| remove(conn, prefix, id))?;
        if cause == Cause::Delete && tables.schema.has("conversation_generations") {
            conn.prepare_cached(
                "INSERT INTO conversation_generations (source, session_key, generation)
                 SELECT trim(source), trim(session_key), 1 FROM sessions
                 WHERE id = ?1 AND trim(source) <> '' AND trim(session_key) <> ''
                 ON CONFLICT DO UPDATE SET generation = generation + 1",
            )?
            .execute([id])?;
        }
    }
    Ok(())
}

/// For bots, rooms and API calls that name no session, the gateway computes a series of ids and takes
/// the first that is not marked. A mark that expired would send it back to an old one.
fn has_computed_id(conn: &Connection, ids: &[String]) -> Result<bool> {
    let mut by_source = conn.prepare_cached(
        "SELECT 1 FROM sessions WHERE id = ?1 AND (source = 'bot_room'
           OR source = 'api_server' AND id GLOB 'api-*' AND length(unhex(substr(id, 5))) = 8)",
    )?;
    for id in ids {
        let record = local_chat::record(conn, id)?;
        let request = record["request_id"].as_str().unwrap_or_default();
        if request.starts_with("bot-chat:")
            || request.starts_with("a2a:")
            || by_source.exists([id])?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Removes what leads the gateway to these sessions, and their text from its receipts for edits.
/// No index finds those rows, so call it once in the write that marks the sessions.
pub fn remove_routes(conn: &Connection, tables: &Tables, ids: &[String]) -> Result<()> {
    if !tables.has_gateway_work() || ids.is_empty() {
        return Ok(());
    }
    const REMOVED: &str = "IN (SELECT value FROM json_each(?1))";
    let names_one = |column: &str, paths: &[&str]| {
        let tests: Vec<_> =
            paths.iter().map(|it| format!("{column} ->> '$.{it}' {REMOVED}")).collect();
        format!("CASE WHEN json_valid({column}) THEN {} END", tests.join(" OR "))
    };
    let edited = [
        "result.session_id",
        "result.target_message.session_id",
        "result.target_session_id",
        "result.previous_target_session_id",
    ];
    let mut statements = vec![
        format!(
            "DELETE FROM state_meta WHERE key GLOB '{}*' AND {}",
            local_chat::RECORD,
            names_one("value", &["entry.session_id"])
        ),
        format!(
            "DELETE FROM state_meta WHERE key GLOB 'gateway.api.conversation.v1.*' AND value {REMOVED}"
        ),
        format!(
            "UPDATE state_meta SET value = json_replace(value,
               '$.result.target_message', NULL, '$.result.summary', NULL, '$.result.title', NULL)
             WHERE key GLOB 'gateway.mutation.v1.*' AND {}",
            names_one("value", &edited)
        ),
    ];
    if tables.schema.has("gateway_routing") {
        let routed = names_one("entry_json", &["session_id"]);
        statements.push(format!("DELETE FROM gateway_routing WHERE {routed}"));
    }
    let ids = serde_json::to_string(ids)?;
    for sql in statements {
        conn.prepare_cached(&sql)?.execute([&ids])?;
    }
    Ok(())
}

/// Turns one of a session's settled requests or workers into a tombstone. False once none is left.
pub fn retire_one(conn: &Connection, tables: &Tables, id: &str) -> Result<bool> {
    if !tables.has_gateway_work() {
        return Ok(false);
    }
    for ((table, column), retire) in std::iter::zip(GATEWAY_WORK, [retire_request, retire_worker]) {
        let next = format!(
            "rowid = (SELECT rowid FROM {table} WHERE {column} = ?1 AND status = 'terminal' LIMIT 1)"
        );
        if let Some(row) = objects(conn, &format!("SELECT * FROM {table} WHERE {next}"), id)?.pop()
        {
            retire(conn, row)?;
            conn.prepare_cached(&format!("DELETE FROM {table} WHERE {next}"))?.execute([id])?;
            return Ok(true);
        }
    }
    Ok(false)
}

fn retire_request(conn: &Connection, mut request: Value) -> Result<()> {
    let id = text(&request["admission_id"]).to_owned();
    let payload: Value = python_json::parse(text(&request["payload_json"])).unwrap_or_default();
    for kind in ["attachments_v1", "native_text_v1", "api_turn_v1"] {
        for file in payload[kind]["media"].as_array().into_iter().flatten() {
            if let Some(path) = file["path"].as_str() {
                put(conn, UNUSED_ATTACHMENT, &hex::encode(Sha256::digest(path)), file)?;
            }
        }
    }
    // The answer stays for a repeat of the request. `_stored` points into the messages, unless it
    // wraps a field of that name.
    conn.prepare_cached(
        "UPDATE state_meta SET value = json_set(
           json_remove(value, '$.result.last_reasoning', '$.result.tools', '$.result._turn_user_row',
                       iif(json_type(value, '$._stored.raw') IS NULL, '$._stored', '$.result.messages')),
           '$.result.messages', json_array())
         WHERE key = ?1 || ?2 AND CASE WHEN json_valid(value) THEN json_type(value, '$.result') = 'object' END",
    )?
    .execute([RESULT, &id])?;

    put(conn, REQUEST_BY_SENDER, &sender_digest(&request), &request["admission_id"])?;
    request["payload_json"] = "{}".into();
    request["lineage_json"] = "[]".into();
    request["retired_at"] = clock::now().into();
    put(conn, REQUEST, &id, &request)?;
    Ok(())
}

fn retire_worker(conn: &Connection, mut worker: Value) -> Result<()> {
    let id = text(&worker["execution_id"]).to_owned();
    // Only the receipt for finishing can be asked for again. The others may hold the transcript.
    let finish = fingerprint(
        text(&worker["session_id"]),
        json!({"operation": "execution.finish", "payload": {}}),
    );
    let receipts = format!(
        "SELECT sequence, payload_digest, iif(payload_digest = '{finish}', result_json, NULL) AS result_json
         FROM worker_receipts WHERE execution_id = ?1 ORDER BY sequence"
    );
    worker["receipts"] = objects(conn, &receipts, &id)?.into();
    worker["retired_at"] = clock::now().into();
    put(conn, WORKER, &id, &worker)?;
    conn.prepare_cached("DELETE FROM worker_receipts WHERE execution_id = ?1")?.execute([&id])?;
    Ok(())
}

/// Removes some tombstones that are over a week old. False once none is left.
pub fn expire_some(conn: &Connection) -> Result<bool> {
    let mut found = false;
    // The mark of a session that someone deleted never expires.
    for (prefix, expires) in [(REQUEST, "true"), (WORKER, "true"), (DELETED, "value ->> 'expires'")]
    {
        let sql = format!(
            "SELECT substr(key, {}) AS id, value FROM state_meta WHERE key GLOB '{prefix}*' AND CASE WHEN json_valid(value)
             THEN value ->> 'retired_at' < CAST(?1 AS REAL) AND {expires} END LIMIT {EXPIRED_PER_WRITE}",
            prefix.len() + 1
        );
        for row in objects(conn, &sql, &(clock::now() - WEEK).to_string())? {
            found = true;
            remove(conn, prefix, text(&row["id"]))?;
            if prefix == REQUEST {
                let request = serde_json::from_str(text(&row["value"])).unwrap_or_default();
                remove(conn, REQUEST_BY_SENDER, &sender_digest(&request))?;
                remove(conn, RESULT, text(&row["id"]))?;
            }
        }
    }
    Ok(found)
}

/// Notes the files that hold the long tool results of these messages, given as a JSON array of ids.
pub fn release_tool_outputs(conn: &Connection, tables: &Tables, messages: &str) -> Result<()> {
    static FILE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"spillover(?:/|\\+)((?-u:[\w.-])+)").expect("a constant"));
    if !tables.has_gateway_work() {
        return Ok(());
    }
    let sql = format!(
        "SELECT content, {} FROM messages m WHERE id IN (SELECT value FROM json_each(?1))",
        tables.messages.or_null("m", "api_content")
    );
    let mut select = conn.prepare_cached(&sql)?;
    let mut rows = select.query([messages])?;
    while let Some(row) = rows.next()? {
        for column in 0..2 {
            for found in FILE.captures_iter(&cell::text(row.get_ref(column)?)) {
                put(conn, UNUSED_TOOL_OUTPUT, &found[1], &found[1].into())?;
            }
        }
    }
    Ok(())
}

fn sender_digest(request: &Value) -> String {
    let sender = json!({"principal": request["principal_id"], "request": request["request_id"]});
    fingerprint(text(&request["target_session_id"]), sender)
}

/// Hermes's digest of a request to a session. It sorts keys, so `payload` must have its own in order.
fn fingerprint(session_id: &str, payload: Value) -> String {
    hex::encode(Sha256::digest(json!({"payload": payload, "target": session_id}).to_string()))
}

/// The rows that `sql` selects, each as an object with every column.
fn objects(conn: &Connection, sql: &str, id: &str) -> Result<Vec<Value>> {
    let mut select = conn.prepare_cached(sql)?;
    let rows = select.query_map([id], |row| {
        let fields = row.as_ref().column_names().enumerate().map(|(index, name)| {
            let value = match row.get_ref(index)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                other => cell::text(other).into(),
            };
            Ok((name, value))
        });
        fields.collect::<rusqlite::Result<Value>>()
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn put(conn: &Connection, prefix: &str, id: &str, value: &Value) -> Result<()> {
    Ok(meta::set(conn, &format!("{prefix}{id}"), &value.to_string())?)
}

fn remove(conn: &Connection, prefix: &str, id: &str) -> Result<()> {
    Ok(meta::remove(conn, &format!("{prefix}{id}"))?)
}
