//! How a profile's sync stands. `GetSyncStatusResponse` in `sync.proto` describes the fields.

use base::{Cancel, Error, Result, clock};
use rusqlite::Connection;

use crate::address::Address;
use crate::connection::column;
pub use crate::ledger::Held;
use crate::link::Link;
use crate::reconcile::CONFLICT;
use crate::server::Server;
use crate::{Sync, ledger};

#[derive(Default)]
pub struct Status {
    pub server: String,
    pub error: Option<Error>,
    pub machines: Vec<Machine>,
    pub to_send: u64,
    pub to_fetch: u64,
    pub waiting: Vec<String>,
    pub held: Vec<Held>,
    pub conflicts: Vec<Conflict>,
}

pub struct Machine {
    pub id: String,
    pub name: String,
    pub is_this: bool,
    pub seen_at: f64,
    pub behind: u64,
    pub lag_seconds: f64,
    pub has_erasure_left: bool,
}

pub struct Conflict {
    pub session: String,
    pub branch: String,
    pub title: String,
}

impl Sync {
    /// None if the profile does not sync.
    pub fn status(&self, profile: &str, cancel: &Cancel) -> Result<Option<Status>> {
        let (profile, Some(worker)) = self.find(profile)? else { return Ok(None) };
        let (error, waiting) = worker.state();
        let mut status = Status { error, waiting, ..Status::default() };
        if let Ok(address) =
            Link::read(&self.folder(&profile)).and_then(|link| Address::parse(&link.url, ""))
        {
            status.server = address.shown();
        }
        if let Ok((recorder, _)) = self.parts.recorder(&profile, cancel) {
            // A history that fails has a finding of its own.
            _ = recorder.record_commits(cancel);
            (status.to_send, status.to_fetch) = recorder.with_log(ledger::counts)?;
            status.held = recorder.with_log(ledger::held)?;
            status.conflicts = recorder.store()?.read(cancel, conflicts)?;
        }
        match self.parts.connect(&profile, cancel).and_then(|server| machines(&server)) {
            Ok(machines) => status.machines = machines,
            Err(error) => status.error = Some(error),
        }
        Ok(Some(status))
    }
}

/// Times are measured on the server's clock.
fn machines(server: &Server) -> Result<Vec<Machine>> {
    let erasure_seq = server.standing()?.erasure_seq;
    let sql = "SELECT machine, name, extract(epoch FROM now() - seen_at)::float8, behind, coalesce(lag, 0), erased_seq < $3
         FROM hermesd.machines m, LATERAL (SELECT count(*) AS behind, extract(epoch FROM now() - min(pushed_at))::float8 AS lag
             FROM hermesd.sessions s WHERE s.profile = $1 AND s.seq > m.pulled_seq AND s.machine <> m.machine) unpulled
         WHERE m.profile = $1 AND NOT is_forgotten ORDER BY machine <> $2, name";
    let machine = |row| {
        let id: String = column(row, 0)?;
        Ok(Machine {
            is_this: id == server.link.machine,
            id,
            name: column(row, 1)?,
            seen_at: clock::now() - column::<f64>(row, 2)?,
            behind: column::<i64>(row, 3)?.unsigned_abs(),
            lag_seconds: column(row, 4)?,
            has_erasure_left: column(row, 5)?,
        })
    };
    server.query(sql, &[&erasure_seq])?.iter().map(machine).collect()
}

fn conflicts(conn: &Connection) -> Result<Vec<Conflict>> {
    let mut select = conn.prepare_cached(
        "SELECT id, coalesce(title, '') FROM sessions
         WHERE id IN (SELECT id FROM sessions WHERE id GLOB '*' || ?1 || '??????') AND NOT archived ORDER BY started_at DESC",
    )?;
    let conflicts = select.query_map([CONFLICT], |row| {
        let (branch, title): (String, String) = row.try_into()?;
        let session = branch.rsplit_once(CONFLICT).unwrap_or_default().0.to_owned();
        Ok(Conflict { session, branch, title })
    })?;
    Ok(conflicts.collect::<Result<_, _>>()?)
}
