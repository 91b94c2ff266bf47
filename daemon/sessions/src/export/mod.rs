//! Streams sessions with their messages, a bounded piece at a time.

mod timings;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::thread;
use std::time::Duration;

use base::{Cancel, Error, Result};
use format::redact;
use rusqlite::Connection;
use store::Store;

use self::timings::Timings;
use crate::compaction::History;
use crate::encode;
use crate::get::SessionDetails;
use crate::lineage::{LISTED, Names};
use crate::messages::{self, Message, State};
use crate::recency::NO_TIME;
use crate::session::{self, Session};
use crate::tables::Tables;

/// The key of a session's rows of `session_model_usage`.
pub const MODEL_USAGE: &str = "_model_usage";

/// A snapshot ends with the session that fills a piece, so that a slow client pins no WAL.
const PIECE_BYTES: usize = 256 << 10;

/// A session that grows a piece to this size is sent while its snapshot is still open.
const MAX_PIECE_BYTES: usize = 4 * PIECE_BYTES;

/// Threads take turns at this many sessions each. More threads than cores help while they wait for the disk.
const SESSIONS_PER_TURN: usize = 16;
const LANES: usize = 4;
const PIECES_AHEAD: usize = 3;

/// `ExportSessionsRequest` in `sessions.proto` describes the fields.
pub struct Export {
    pub session_ids: Vec<String>,
    pub as_records: bool,
    pub redact: bool,
    pub only_live: bool,
}

pub enum Record {
    Session(Box<SessionDetails>),
    Message(Box<Message>),
}

#[derive(Default)]
pub struct Piece {
    pub jsonl: Vec<u8>,
    pub records: Vec<Record>,
    pub sessions_done: usize,
    pub sessions_total: usize,
    left_out: usize,
    pub warnings: Vec<String>,
}

pub fn run(
    store: &Arc<Store>,
    export: &Export,
    cancel: &Cancel,
    send: &mut dyn FnMut(Piece) -> Result<()>,
) -> Result<()> {
    let ids = store.read(cancel, |conn| choose(conn, export))?;
    // A record depends on the session before it. A line does not, so several threads can read and encode.
    let lanes = if export.as_records { 1 } else { LANES };
    let turns = ids.len().div_ceil(SESSIONS_PER_TURN);
    let (mut done, mut total) = (0, ids.len());
    thread::scope(|scope| {
        let mut receivers = Vec::new();
        for lane in 0..lanes.min(turns) {
            let (sender, receiver) = mpsc::sync_channel(PIECES_AHEAD);
            let share = ids.chunks(SESSIONS_PER_TURN).skip(lane).step_by(lanes);
            thread::Builder::new().name("export".into()).spawn_scoped(scope, move || {
                if let Err(error) = write_lane(store, export, cancel, share, &sender) {
                    _ = sender.send(Err(error));
                }
            })?;
            receivers.push(receiver);
        }
        for receiver in receivers.iter().cycle().take(turns) {
            while let Some(piece) = receiver.recv().map_err(Error::internal)?? {
                (done, total) = (done + piece.sessions_done, total - piece.left_out);
                send(Piece { sessions_done: done, sessions_total: total, ..piece })?;
            }
        }
        if turns == 0 { send(Piece::default()) } else { Ok(()) }
    })
}

/// Sends the pieces of each turn, and then None. Their counts are of that piece alone.
fn write_lane<'a>(
    store: &Arc<Store>,
    export: &Export,
    cancel: &Cancel,
    turns: impl Iterator<Item = &'a [String]>,
    sender: &SyncSender<Result<Option<Piece>>>,
) -> Result<()> {
    let pass = |piece| hand_over(sender, piece);
    let (send, mut names) = (&mut |piece| pass(Some(piece)), Names::default());
    names.masked = export.redact;
    let mut writer =
        Writer { export, piece: Piece::default(), record_bytes: 0, send, names, previous: None };
    for turn in turns {
        let mut ids = turn.iter();
        while ids.len() > 0 {
            store.read(cancel, |conn| {
                let tables = &*Tables::of(conn)?;
                while writer.size() < PIECE_BYTES
                    && let Some(id) = ids.next()
                {
                    match session::find(conn, tables, id)? {
                        Some(session) => writer.session(conn, tables, session)?,
                        None => {
                            writer.piece.left_out += 1;
                            writer.piece.warnings.push(format!("session {id} is left out: it was deleted meanwhile, or its id is not text"));
                        }
                    }
                }
                Ok(())
            })?;
            writer.flush()?;
        }
        pass(None)?;
    }
    Ok(())
}

/// Waits for room. Inside a snapshot, that ends when the store needs its connection back.
fn hand_over(sender: &SyncSender<Result<Option<Piece>>>, piece: Option<Piece>) -> Result<()> {
    let mut item = Ok(piece);
    while store::end_of_read().is_some() {
        match sender.try_send(item) {
            Err(TrySendError::Full(back)) => item = back,
            outcome => return outcome.map_err(|_| Error::cancelled()),
        }
        store::check_read()?;
        thread::sleep(Duration::from_millis(2));
    }
    sender.send(item).map_err(|_| Error::cancelled())
}

fn choose(conn: &Connection, export: &Export) -> Result<Vec<String>> {
    let tables = &*Tables::of(conn)?;
    if !export.session_ids.is_empty() {
        return export
            .session_ids
            .iter()
            .map(|id| Ok(session::get(conn, tables, id)?.id))
            .collect();
    }
    let mut all = Vec::new();
    session::each(conn, tables, "true", [], |session| {
        all.push((
            session.last_active.unwrap_or(NO_TIME),
            session.started_at.unwrap_or(NO_TIME),
            session.id,
        ));
        Ok(true)
    })?;
    all.sort_by(|a, b| b.partial_cmp(a).unwrap_or(std::cmp::Ordering::Equal));
    Ok(all.into_iter().map(|(.., id)| id).collect())
}

struct Writer<'a> {
    export: &'a Export,
    piece: Piece,
    record_bytes: usize,
    send: &'a mut dyn FnMut(Piece) -> Result<()>,
    names: Names,
    /// The id of the last session that was written as records, and its conversation so far.
    previous: Option<(String, History)>,
}

impl Writer<'_> {
    fn size(&self) -> usize {
        self.piece.jsonl.len() + self.record_bytes
    }

    fn flush(&mut self) -> Result<()> {
        let jsonl = Vec::with_capacity(if self.export.as_records { 0 } else { 2 * PIECE_BYTES });
        self.record_bytes = 0;
        (self.send)(std::mem::replace(&mut self.piece, Piece { jsonl, ..Piece::default() }))
    }

    fn flush_if_full(&mut self) -> Result<()> {
        if self.size() >= MAX_PIECE_BYTES { self.flush() } else { Ok(()) }
    }

    fn session(&mut self, conn: &Connection, tables: &Tables, session: Session) -> Result<()> {
        let id = session.id.clone();
        let mut unreadable: BTreeSet<String> =
            session.unreadable.iter().map(|&column| column.to_owned()).collect();
        if self.export.as_records {
            self.as_records(conn, tables, session, &mut unreadable)?;
        } else {
            self.as_line(conn, tables, &session, &mut unreadable)?;
        }
        if !unreadable.is_empty() {
            let columns = Vec::from_iter(unreadable).join(", ");
            self.piece.warnings.push(format!("session {id} has unreadable values in {columns}"));
        }
        self.piece.sessions_done += 1;
        Ok(())
    }

    fn as_records(
        &mut self,
        conn: &Connection,
        tables: &Tables,
        session: Session,
        unreadable: &mut BTreeSet<String>,
    ) -> Result<()> {
        let ids = messages::ids(conn, &session.id)?;
        let continued =
            self.previous.take().filter(|(id, _)| LISTED(&session) && *id == session.parent_id);
        let mut history = continued.map(|(_, history)| history).unwrap_or_default();
        if !self.export.only_live {
            history.add_session(conn, tables, &session.id)?;
        }
        let id = session.id.clone();
        let mut details = SessionDetails::of(conn, tables, session)?;
        details.conversation_name = self.names.of(conn, tables, &id)?;
        if self.export.redact {
            // A preview can end in the middle of a key, where no pattern would find it.
            details.preview.clear();
            details.session.title = redact::text(&details.session.title);
        }
        self.record_bytes += 500;
        self.piece.records.push(Record::Session(Box::new(details)));
        messages::each(conn, tables, &ids, self.export.redact, |cells| {
            let mut message = Message::read(&tables.messages, cells);
            message.apply(history.mark(message.id));
            if message.state == State::Live || !self.export.only_live {
                unreadable
                    .extend(message.unreadable.iter().map(|column| format!("messages.{column}")));
                self.record_bytes += message.size();
                self.piece.records.push(Record::Message(Box::new(message)));
            }
            self.flush_if_full().map(|()| true)
        })?;
        self.previous = Some((id, history));
        Ok(())
    }

    fn as_line(
        &mut self,
        conn: &Connection,
        tables: &Tables,
        session: &Session,
        unreadable: &mut BTreeSet<String>,
    ) -> Result<()> {
        let (table, mask) = (&tables.messages, self.export.redact);
        let out = &mut self.piece.jsonl;
        unreadable.extend(
            encode::open_session(out, conn, tables, session.rowid, mask)?
                .into_iter()
                .map(str::to_owned),
        );
        encode::field(out, "last_active", &session.last_active)?;
        write_usage(out, conn, tables, &session.id, mask)?;
        out.extend_from_slice(b",\"messages\":[");

        let mut timings = tables.is_modern().then(Timings::default);
        let mut first = true;
        messages::each(conn, tables, &messages::ids(conn, &session.id)?, mask, |cells| {
            if self.export.only_live && messages::state_of(table, cells) != State::Live {
                return Ok(true);
            }
            let out = &mut self.piece.jsonl;
            if !std::mem::take(&mut first) {
                out.push(b',');
            }
            unreadable.extend(
                encode::open_object(out, table, cells)?
                    .into_iter()
                    .map(|column| format!("messages.{column}")),
            );
            out.push(b'}');
            timings.iter_mut().for_each(|timings| timings.add(table, cells));
            self.flush_if_full().map(|()| true)
        })?;
        self.piece.jsonl.push(b']');

        if let Some(timings) = timings {
            // The summary is an object; its list of intervals can be long, so that is streamed into it.
            encode::field(&mut self.piece.jsonl, "timings", &timings.summary())?;
            self.piece.jsonl.pop();
            self.piece.jsonl.extend_from_slice(b",\"intervals\":[");
            for (index, interval) in timings.intervals().enumerate() {
                self.piece.jsonl.extend((index > 0).then_some(b','));
                serde_json::to_writer(&mut self.piece.jsonl, &interval).map_err(Error::internal)?;
                self.flush_if_full()?;
            }
            self.piece.jsonl.extend_from_slice(b"]}");
        }
        self.piece.jsonl.extend_from_slice(b"}\n");
        Ok(())
    }
}

fn write_usage(
    out: &mut Vec<u8>,
    conn: &Connection,
    tables: &Tables,
    id: &str,
    mask: bool,
) -> Result<()> {
    if !tables.usage.exists() {
        return Ok(());
    }
    let sql = format!(
        "SELECT {} FROM session_model_usage WHERE session_id = ?1 ORDER BY rowid",
        tables.usage.names()
    );
    let mut statement = conn.prepare_cached(&sql)?;
    let (mut rows, mut any) = (statement.query([id])?, false);
    while let Some(row) = rows.next()? {
        let lead = if std::mem::replace(&mut any, true) {
            ",".to_owned()
        } else {
            format!(",\"{MODEL_USAGE}\":[")
        };
        out.extend_from_slice(lead.as_bytes());
        encode::with_cells(row, &tables.usage, mask, |cells| {
            encode::open_object(out, &tables.usage, cells)
        })?;
        out.push(b'}');
    }
    out.extend(any.then_some(b']'));
    Ok(())
}
