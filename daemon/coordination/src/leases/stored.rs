//! The leases that Hermes keeps in `state.db`: one for a running turn, and one for a compression.
//!
//! Hermes takes and renews them through SQL. They are read here so that a holder that is stuck can
//! be seen and removed.

use base::{Result, clock, sys};
use format::cell;
use format::schema::Schema;
use rusqlite::{Connection, OptionalExtension, Row};

use super::lease::{Kind, Lease};
use crate::holder::{Holder, Liveness, START_TOLERANCE, Started};

/// Each kind's name in a lease id, its table, and the column that names the session.
const TABLES: [(Kind, &str, &str, &str); 2] = [
    (Kind::Turn, "turn", "session_turn_leases", "conversation_id"),
    (Kind::Compression, "compression", "compression_locks", "session_id"),
];

/// Those that have not lapsed.
pub fn list(conn: &Connection) -> Result<Vec<Lease>> {
    let schema = Schema::of(conn)?;
    let mut leases = Vec::new();
    for (kind, name, table, key) in TABLES.into_iter().filter(|(_, _, table, _)| schema.has(table))
    {
        let mut statement = conn.prepare_cached(&format!(
            "SELECT {key}, holder, acquired_at, expires_at FROM {table} WHERE expires_at > ?"
        ))?;
        for lease in statement.query_map([clock::now()], |row| read(kind, name, row))? {
            leases.push(lease?);
        }
    }
    Ok(leases)
}

/// Deletes the leases that `chosen` picks, and returns them.
pub fn release(conn: &Connection, chosen: impl Fn(&Lease) -> bool) -> Result<Vec<Lease>> {
    let leases: Vec<_> = list(conn)?.into_iter().filter(chosen).collect();
    for (kind, _, table, key) in TABLES {
        for lease in leases.iter().filter(|lease| lease.kind == kind) {
            conn.execute(&format!("DELETE FROM {table} WHERE {key} = ?"), [&lease.session_id])?;
        }
    }
    Ok(leases)
}

/// A session and those it continues. A turn's lease is on the first of them.
pub fn with_ancestors(conn: &Connection, session_id: &str) -> Result<Vec<String>> {
    let mut statement = conn.prepare_cached(
        "WITH RECURSIVE chain(id) AS (
             SELECT ? UNION
             SELECT parent.id FROM chain JOIN sessions AS child USING (id)
             JOIN sessions AS parent ON parent.id = child.parent_session_id AND parent.end_reason = 'compression')
         SELECT id FROM chain",
    )?;
    let ids =
        statement.query_map([session_id], |row| Ok(cell::text(row.get_ref(0)?).into_owned()))?;
    Ok(ids.collect::<Result<_, _>>()?)
}

/// The session that carries on from this one, if a compression has closed it.
pub fn continuation(conn: &Connection, session_id: &str) -> Result<Option<String>> {
    let sql = "SELECT child.id FROM sessions AS parent JOIN sessions AS child ON child.parent_session_id = parent.id
               WHERE parent.id = ? AND parent.end_reason = 'compression' ORDER BY child.started_at DESC";
    Ok(conn
        .query_row(sql, [session_id], |row| Ok(cell::text(row.get_ref(0)?).into_owned()))
        .optional()?)
}

fn read(kind: Kind, name: &str, row: &Row) -> rusqlite::Result<Lease> {
    let session_id = cell::text(row.get_ref(0)?).into_owned();
    let written = cell::text(row.get_ref(1)?);
    let started_at = cell::time(row.get_ref(2)?);
    let field = |name| written.split(':').find_map(|part| part.strip_prefix(name));
    let holder = field("pid=")
        .and_then(|pid| pid.parse().ok())
        .map(|pid| Holder::local(pid, Started::Unrecorded));
    let liveness =
        match (field("pidns=").map(is_own_namespace), holder.map(|holder| holder.running())) {
            (Some(false), _) | (_, None) => Liveness::Unknown,
            // A process that started after the lease was taken has only inherited the pid.
            (_, Some(Some(start)))
                if started_at.is_none_or(|taken| start.epoch <= taken + START_TOLERANCE) =>
            {
                Liveness::Alive
            }
            _ => Liveness::Dead,
        };
    Ok(Lease {
        id: format!("{name}:{session_id}"),
        session_id,
        kind,
        surface: field("platform=").unwrap_or_default().to_owned(),
        holder,
        liveness,
        started_at,
        updated_at: None,
        expires_at: cell::time(row.get_ref(3)?),
        metadata: Some(serde_json::json!({ "holder": written })),
    })
}

fn is_own_namespace(inode: &str) -> bool {
    sys::pid_namespace().is_some_and(|own| inode.parse() == Ok(own))
}
