//! Who has a database open: the daemon, its clients, and processes outside it.

use std::fmt;
use std::time::Instant;

use base::sys;
use sql::Sql;
use store::{JournalMode, Kind, State, Store};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Daemon,
    Client,
    Outside,
    /// A lock for which the kernel names no process.
    Unknown,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Daemon => "daemon",
            Self::Client => "client",
            Self::Outside => "outside",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub database: String,
    pub role: Role,
    pub pid: Option<u32>,
    pub command: String,
    pub locks: Vec<String>,
    pub activity: String,
    pub transaction_since: Option<Instant>,
}

impl Holder {
    /// Whether it may be keeping the WAL from being emptied. What cannot be inspected may be.
    pub fn pins_wal(&self) -> bool {
        match self.role {
            Role::Daemon => false,
            Role::Client => self.transaction_since.is_some(),
            Role::Outside => self.locks.iter().any(|lock| lock != "shared"),
            Role::Unknown => true,
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            Some(pid) => write!(formatter, "pid {pid} ({})", self.command)?,
            None => formatter.write_str("a process that cannot be identified")?,
        }
        match self.transaction_since {
            Some(since) => {
                write!(formatter, ", in a transaction for {} s", since.elapsed().as_secs())
            }
            None => Ok(()),
        }
    }
}

pub fn of(sql: &Sql, store: &Store) -> Vec<Holder> {
    let info = store.info();
    let holder = |role, pid: Option<u32>, activity: &str| Holder {
        database: store.name.clone(),
        role,
        pid,
        command: pid.and_then(sys::process::command).unwrap_or_default(),
        locks: Vec::new(),
        activity: activity.to_owned(),
        transaction_since: None,
    };

    let fence: &[&str] = match (info.state, info.journal_mode) {
        (State::Shared, Some(JournalMode::Wal)) => &["checkpoint", "shared"],
        (State::Shared, _) => &[],
        (_, Some(JournalMode::Wal)) => &["write", "checkpoint", "shared"],
        _ => &["reserved"],
    };
    let own_write = info.writer.as_ref().filter(|writer| writer.who.pid.is_none());
    let mut holders = vec![Holder {
        locks: fence.iter().map(ToString::to_string).collect(),
        transaction_since: own_write.map(|writer| writer.since),
        ..holder(
            Role::Daemon,
            Some(std::process::id()),
            own_write.map_or("serving", |writer| &writer.who.what),
        )
    }];

    let streams = sql.streams();
    for stream in streams.iter().filter(|stream| stream.store == store.name) {
        let transaction_since = stream.transaction_since;
        holders.push(Holder {
            transaction_since,
            ..holder(Role::Client, stream.pid, stream.activity)
        });
    }
    // A connection is not bound to a profile until it makes a call.
    for peer in sql.services.clients.all().iter().filter(|_| store.kind == Kind::State) {
        if !streams.iter().any(|stream| stream.pid == peer.pid)
            && !holders.iter().any(|known| known.pid == peer.pid)
        {
            holders.push(holder(Role::Client, peer.pid, "connected"));
        }
    }
    if let Some(writer) = info.writer.filter(|writer| writer.who.pid.is_some()) {
        let own = holders.iter_mut().filter(|holder| holder.pid == writer.who.pid);
        if let Some(holder) = own.max_by_key(|holder| holder.transaction_since) {
            if holder.transaction_since.is_none() {
                (holder.activity, holder.transaction_since) =
                    (writer.who.what.into_owned(), Some(writer.since));
            }
            holder.locks.push("write".to_owned());
        }
    }

    for outside in store.holders() {
        let (role, activity) = match outside.pid {
            None => (Role::Unknown, "holds a lock for which the kernel gives no pid"),
            Some(_) if outside.writable => (Role::Outside, "has it open for writing"),
            Some(_) => (Role::Outside, "has it open for reading"),
        };
        holders.push(Holder { locks: outside.locks, ..holder(role, outside.pid, activity) });
    }
    holders
}

/// Says what keeps the WAL from being emptied, or `None` if no holder does.
pub fn pinning(holders: &[Holder]) -> Option<String> {
    let names: Vec<_> =
        holders.iter().filter(|holder| holder.pins_wal()).map(Holder::to_string).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}
