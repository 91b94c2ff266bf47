//! Orders to erase a secret, which wait on the server until every machine has carried them out.

use base::{Reason, Result, Task};
use care::erase;
use format::secret::Secret;
use history::body::Cells;
use sessions::snapshot::Row;

use crate::change::{self, Change};
use crate::connection::{column, server_error};
use crate::round::{BATCH_BYTES, Parts};
use crate::server::{NOTIFY, Server};

const PLACE: &[u8] = b"erasure";

struct Order {
    seq: i64,
    /// None if it has been altered.
    text: Option<String>,
    is_off_server: bool,
}

fn orders(server: &Server) -> Result<Vec<Order>> {
    let sql =
        "SELECT seq, body, is_off_server FROM hermesd.erasures WHERE profile = $1 ORDER BY seq";
    let order = |row| {
        let text = server
            .link
            .key
            .open(PLACE, &column::<Vec<u8>>(row, 1)?)
            .and_then(|it| String::from_utf8(it).ok());
        Ok(Order { seq: column(row, 0)?, text, is_off_server: column(row, 2)? })
    };
    server.query(sql, &[])?.iter().map(order).collect()
}

/// Leaves an order, unless one for this text is waiting, and returns its `seq`. From then on the server takes
/// nothing from a machine that has not carried it out.
pub fn post(server: &Server, text: &str) -> Result<i64> {
    if let Some(waiting) = orders(server)?.iter().find(|order| order.text.as_deref() == Some(text))
    {
        return Ok(waiting.seq);
    }
    let sql = format!(
        "WITH turn AS (UPDATE hermesd.profiles SET last_seq = last_seq + 1, erasure_seq = last_seq + 1
             WHERE profile = $1 RETURNING last_seq)
         INSERT INTO hermesd.erasures SELECT $1, last_seq, $3 FROM turn RETURNING seq, {NOTIFY}"
    );
    let rows = server.query(&sql, &[&server.link.key.seal(PLACE, text.as_bytes())?])?;
    rows.first().map_or_else(
        || Err(server_error("the server has lost the profile".to_owned())),
        |row| column(row, 0),
    )
}

/// Says that this machine has carried out the order, unless it has earlier ones left.
pub fn report(server: &Server, seq: i64, is_gone: bool) -> Result<()> {
    let sql = "UPDATE hermesd.machines m SET erased_seq = greatest(erased_seq, $3), seen_at = now(),
             failed_erasure_seq = CASE WHEN NOT $4 THEN $3 WHEN failed_erasure_seq = $3 THEN 0 ELSE failed_erasure_seq END
         WHERE profile = $1 AND machine = $2
           AND NOT EXISTS (SELECT FROM hermesd.erasures WHERE profile = $1 AND seq > m.erased_seq AND seq < $3)";
    server.query(sql, &[&seq, &is_gone])?;
    remove_finished(server)
}

pub fn remove_finished(server: &Server) -> Result<()> {
    let sql = "DELETE FROM hermesd.erasures e WHERE profile = $1 AND NOT EXISTS
         (SELECT FROM hermesd.machines WHERE profile = $1 AND NOT is_forgotten AND erased_seq < e.seq)";
    server.query(sql, &[]).map(drop)
}

/// Carries out the orders after `erased_seq`, up to `erasure_seq`.
pub fn carry_out(
    parts: &Parts,
    server: &Server,
    profile: &str,
    erased_seq: i64,
    erasure_seq: i64,
) -> Result<()> {
    let task = &Task::quiet(&server.connection.cancel);
    for order in orders(server)?.into_iter().filter(|order| order.seq > erased_seq) {
        let sql = "UPDATE hermesd.machines SET erasing_seq = $3, seen_at = now() WHERE profile = $1 AND machine = $2";
        server.query(sql, &[&order.seq])?;
        let left = match order.text.map(|text| Secret::new(&text, true)) {
            Some(Ok(secret)) => {
                if !order.is_off_server {
                    mask_server(server, order.seq, &secret, task)?;
                }
                erase_here(parts, profile, secret, task)?
            }
            _ => Some("the order on the server has been altered".to_owned()),
        };
        if let Some(left) = &left {
            let message =
                format!("another machine has erased a secret, and it may still be here: {left}");
            let remedy = "Run `hermesctl erase` on this machine.";
            parts.tell(parts.finding("sync_erase_incomplete", profile, message, remedy));
        }
        report(server, order.seq, left.is_none())?;
    }
    // Orders that were finished before this machine joined are gone.
    let sql = "UPDATE hermesd.machines SET erased_seq = greatest(erased_seq, $3) WHERE profile = $1 AND machine = $2";
    server.query(sql, &[&erasure_seq]).map(drop)
}

/// Returns what is left.
fn erase_here(parts: &Parts, profile: &str, secret: Secret, task: &Task) -> Result<Option<String>> {
    let request = erase::Request {
        profile: Some(profile.to_owned()),
        secret,
        dry_run: false,
        identity_file: None,
        delete_unreadable: false,
    };
    match erase::run(&parts.recovery, &parts.history, &request, &parts.recovery.backups.task(task))
    {
        Ok(report) => {
            let files = report.out_of_reach.iter().filter(|place| place.kind == erase::Kind::File);
            let files: Vec<_> = files.take(20).map(|place| place.name.as_str()).collect();
            if !files.is_empty() {
                let message = format!(
                    "another machine has erased a secret, and it is still in {}",
                    files.join(", ")
                );
                let remedy = "Edit or delete those files. hermesd does not change them.";
                parts.tell(parts.finding("sync_secret_in_files", profile, message, remedy));
            }
            Ok(report.left.first().map(|place| format!("{}: {}", place.name, place.detail)))
        }
        Err(error)
            if matches!(error.reason, Reason::Cancelled | Reason::Busy | Reason::Unavailable) =>
        {
            Err(error)
        }
        Err(error) => Ok(Some(error.message)),
    }
}

/// What a search of the server has found, in sessions.
#[derive(Default)]
pub struct Searched {
    pub masked: u64,
    pub unreadable: u64,
}

/// Reads every session on the server, and replaces all changes of each that has the secret by one masked change.
/// That moves it to the end of the list, so it is read once more.
pub fn mask_server(server: &Server, order: i64, secret: &Secret, task: &Task) -> Result<Searched> {
    let (key, mut searched, mut seq) = (&server.link.key, Searched::default(), 0);
    let mut replaced = std::collections::HashSet::new();
    loop {
        let (standing, listed) = (server.standing()?, server.list(seq)?);
        let Some(last) = listed.last() else { break };
        let mut rest = &listed[..];
        while let Some(first) = rest.first() {
            task.step(
                "Searching the sync server",
                first.seq.unsigned_abs(),
                standing.last_seq.unsigned_abs(),
            )?;
            let (mut wanted, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES
                && let Some(next) = rest.split_off_first()
            {
                wanted.push((&next.key[..], 0));
                bytes += next.bytes.unsigned_abs();
            }
            for (hidden, chain) in server.fetch(&wanted, bytes)? {
                let mut has_it = false;
                let opened =
                    Change::open(key, &hidden, &chain, |bytes| has_it |= secret.is_in(bytes));
                match opened.and_then(Change::need_whole) {
                    Ok(_) if !has_it => {}
                    // It is outside the cells, or a machine that has failed to erase it keeps sending it.
                    Ok(_) if replaced.contains(&hidden) => searched.unreadable += 1,
                    Ok(whole) => {
                        let push =
                            masked(whole, secret)?.seal(key, (chain.number, chain.version))?;
                        replaced.extend(server.push(&[push], i64::MAX)?.0);
                    }
                    Err(_) => searched.unreadable += 1,
                }
            }
        }
        seq = last.seq;
    }
    server.query(
        "UPDATE hermesd.erasures SET is_off_server = true WHERE profile = $1 AND seq = $3",
        &[&order],
    )?;
    searched.masked = replaced.len() as u64;
    Ok(searched)
}

fn masked(whole: Change, secret: &Secret) -> Result<Change> {
    let mask = |row: Row| {
        let mut cells = Cells::from(row);
        history::mask::cells(&mut cells, secret);
        cells.into_row()
    };
    Ok(Change {
        lineage: change::continued(&whole.lineage, &[change::new_version()?]),
        head: mask(whole.head),
        messages: whole.messages.into_iter().map(mask).collect(),
        groups: Default::default(),
        ..whole
    })
}
