//! Inserts the same rows through the daemon, or through one bare connection of the same SQLite.
//!
//!     appends typed|bare HOME ROWS.json WRITERS
//!
//! Prints rows per second. `compare.py` runs it.

use std::{env, error::Error, fs, path::Path, time::Instant};

use hermesd_client::{
    Endpoint, stub,
    v1::{self, new_message::Body, sessions_client::SessionsClient},
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Role, content, tool name, tool call id, tool calls.
type Row = (String, String, Option<String>, Option<String>, Option<String>);

const ROWS_PER_BARE_COMMIT: usize = 64;

fn main() -> Result<()> {
    let [_, way, home, rows, writers] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: appends typed|bare HOME ROWS.json WRITERS".into());
    };
    let rows: Vec<Row> = serde_json::from_slice(&fs::read(rows)?)?;
    let (home, writers) = (Path::new(home), writers.parse()?);
    let seconds = match way.as_str() {
        "bare" => bare(home, &rows, writers)?,
        _ => tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(typed(home, &rows, writers))?,
    };
    println!("{}", rows.len() as f64 / seconds);
    Ok(())
}

fn bare(home: &Path, rows: &[Row], writers: usize) -> Result<f64> {
    let mut conn = rusqlite::Connection::open(home.join("state.db"))?;
    conn.execute_batch("PRAGMA synchronous = FULL")?;
    let sessions: Vec<_> = (0..writers).map(|_| hermesd_client::request_id()).collect();
    for session in &sessions {
        conn.execute(
            "INSERT INTO sessions (id, source, started_at) VALUES (?1, 'cli', unixepoch())",
            [session],
        )?;
    }
    let (began, mut sessions) = (Instant::now(), sessions.iter().cycle());
    for batch in rows.chunks(ROWS_PER_BARE_COMMIT) {
        let transaction = conn.transaction()?;
        for (role, content, tool_name, tool_call_id, tool_calls) in batch {
            transaction
                .prepare_cached(
                    "INSERT INTO messages (session_id, role, content, tool_name, tool_call_id, tool_calls, timestamp)
                     VALUES (?1, ?2, ?3, ?4, ?5, ?6, unixepoch())",
                )?
                .execute((sessions.next(), role, content, tool_name, tool_call_id, tool_calls))?;
        }
        transaction.commit()?;
    }
    Ok(began.elapsed().as_secs_f64())
}

/// Each writer has its own connection and sends one row to a call.
async fn typed(home: &Path, rows: &[Row], writers: usize) -> Result<f64> {
    let mut running = tokio::task::JoinSet::new();
    let began = Instant::now();
    for writer in 0..writers {
        let mut sessions =
            stub!(SessionsClient, Endpoint::locate(Some(home), None)?.connect().await?);
        let share: Vec<_> = rows.iter().skip(writer).step_by(writers).cloned().collect();
        running.spawn(async move {
            let session_id = hermesd_client::request_id();
            sessions
                .create_session(v1::CreateSessionRequest {
                    session_id: session_id.clone(),
                    ..Default::default()
                })
                .await?;
            for (role, content, tool_name, tool_call_id, tool_calls) in share {
                let messages = vec![v1::NewMessage {
                    role,
                    body: Some(Body::Content(content)),
                    tool_name: tool_name.unwrap_or_default(),
                    tool_call_id: tool_call_id.unwrap_or_default(),
                    tool_calls_json: tool_calls.unwrap_or_default(),
                    ..Default::default()
                }];
                let session_id = session_id.clone();
                sessions
                    .append_messages(v1::AppendMessagesRequest {
                        session_id,
                        messages,
                        ..Default::default()
                    })
                    .await?;
            }
            Result::Ok(())
        });
    }
    running.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(began.elapsed().as_secs_f64())
}
