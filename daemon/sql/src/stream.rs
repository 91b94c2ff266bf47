//! The thread that serves one stream, and takes the write slot back from a client that has stalled.

use std::ffi::OsStr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use base::findings::Severity;
use base::{Cancel, Error, Reason, Result, sys, wakeup};
use store::{Store, Who, profiles};
use tokio::sync::oneshot;

use crate::connection::ClientConnection;
use crate::request::{Database, Open, Reply, Request};
use crate::{Listing, Sql};

/// A client that holds the write slot loses it once it has been silent this long and another waits.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

/// The same for all pauses of one transaction together, so that a trickle of statements is no loophole.
const PAUSES_LIMIT: Duration = Duration::from_secs(15);

/// Both limits are this many times as long in a migration or a prune, which works through the whole
/// store and would have to start over. Those who wait for one do not time out.
const LONG_WORK_FACTOR: u32 = 24;

/// The same on an auxiliary database. Hermes works on files inside a board's transactions, and lets others wait
/// two minutes for that.
const AUXILIARY_FACTOR: u32 = 20;
/// How often a holder looks for waiters. Shorter pauses are not counted.
const TICK: Duration = Duration::from_millis(100);

/// How long a quiet connection keeps its page cache.
const CACHE_LIFETIME: Duration = Duration::from_secs(2);

/// A client sends one request at a time; the rest is for closing cursors.
const INBOX: usize = 128;

const EVICTED: &str = "transaction_evicted";
const EVICTION_SHOWN_FOR: Duration = Duration::from_secs(3600);

enum Message {
    Request(Request, Cancel),
    CloseCursor(u64),
    /// The daemon is stopping: end as soon as no write is under way.
    Drain,
}

/// The async side's end of a stream. Dropping it rolls back and closes the connection.
pub struct Stream {
    inbox: mpsc::SyncSender<Message>,
    /// Cancelled when the thread has ended, or has to end without another reply.
    end: Cancel,
    revoked: Cancel,
    /// The parent of every request's token.
    requests: Cancel,
    running: Option<(u64, Cancel)>,
}

impl Stream {
    /// Opens the connection on a thread of its own. `send` gets each reply there, starting with the
    /// one to `open`, and returns false if the client is not reading.
    pub async fn open(
        sql: &Arc<Sql>,
        pid: Option<u32>,
        open: Open,
        send: impl Fn(Reply) -> bool + Send + 'static,
    ) -> Result<Self> {
        let listing = sql.admit(pid)?;
        let (inbox, messages) = mpsc::sync_channel(INBOX);
        let (opened, revoked) = oneshot::channel();
        let end = Cancel::new();
        let mut stream =
            Self { inbox, requests: end.child_token(), end, revoked: Cancel::new(), running: None };
        let (sql, end) = (Arc::clone(sql), stream.end.clone());
        wakeup::spawn("sql", move || {
            let _ending = end.clone().drop_guard();
            match connect(&sql, pid, open, &end) {
                Ok((connection, store, revoked)) => {
                    listing.update(|info| info.store.clone_from(&store.name));
                    if opened.send(Ok(revoked)).is_ok()
                        && send(connection.with_state(Reply::default()))
                    {
                        Server { sql, store, pid, listing, end, connection }.run(&messages, &send);
                    }
                }
                Err(error) => _ = opened.send(Err(error)),
            }
        })?;
        stream.revoked = revoked.await.map_err(Error::internal)??;
        Ok(stream)
    }

    pub fn request(&mut self, request: Request) -> Result<()> {
        let cancel = self.requests.child_token();
        self.running = Some((request.sequence, cancel.clone()));
        self.post(Message::Request(request, cancel))
    }

    pub fn close_cursor(&self, cursor: u64) -> Result<()> {
        self.post(Message::CloseCursor(cursor))
    }

    pub fn interrupt(&self, sequence: u64) {
        if let Some((_, cancel)) = self.running.as_ref().filter(|(running, _)| *running == sequence)
        {
            cancel.cancel();
        }
    }

    pub fn drain(&self) -> Result<()> {
        self.post(Message::Drain)
    }

    /// Lets the requests that have been sent finish, unless the result is dropped first. If the store is
    /// being reopened they are interrupted, but one that has already committed still gets its reply.
    pub async fn finish(mut self) {
        self.inbox = mpsc::sync_channel(0).0;
        self.ended().await;
        self.requests.cancel();
        self.end.cancelled().await;
    }

    /// Resolves when the stream cannot go on. The client is then to open another.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        let (end, revoked) = (self.end.clone(), self.revoked.clone());
        async move { _ = end.run_until_cancelled(revoked.cancelled()).await }
    }

    fn post(&self, message: Message) -> Result<()> {
        self.inbox.try_send(message).map_err(|error| match error {
            mpsc::TrySendError::Full(_) => {
                Error::invalid("wait for each response before sending the next request")
            }
            mpsc::TrySendError::Disconnected(_) => {
                Error::new(Reason::Unavailable, "the connection has been closed")
            }
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.end.cancel();
    }
}

fn connect(
    sql: &Arc<Sql>,
    pid: Option<u32>,
    open: Open,
    end: &Cancel,
) -> Result<(ClientConnection, Arc<Store>, Cancel)> {
    let receipt = open.receipt_id.as_ref().map(|id| sql.claims.take(id, end)).transpose()?;
    let store = store_for(sql, &open)?;
    let conn =
        store.connect(Who::client(pid, "an SQL connection").until(end)).inspect_err(|error| {
            store.observe(error);
            if !open.read_only {
                store.report_refusal(error);
            }
        })?;
    let revoked = conn.revoked().clone();
    let is_auxiliary = store.kind.is_auxiliary();
    let writer = is_auxiliary.then(|| sql.writers.join(&store, open.receipt_id.clone(), pid));
    Ok((ClientConnection::open(&sql.upkeep, conn, open, receipt, writer)?, store, revoked))
}

fn store_for(sql: &Sql, open: &Open) -> Result<Arc<Store>> {
    let (profile, id) = match &open.database {
        Database::Named { profile, name } => sql.profiles.named(profile, name)?,
        Database::At { path, is_board } => {
            // An empty folder is a profile once it is asked for by name, which a resolved link no longer shows.
            if let Ok(inside) = path.strip_prefix(sql.services.root.profiles_dir()) {
                _ = inside.iter().next().and_then(OsStr::to_str).map(|name| sql.profiles.get(name));
            }
            match sql.profiles.locate(path)? {
                Some(located) => located,
                None if *is_board => return sql.profiles.adopt_board(path),
                None => {
                    let message = "this daemon serves no profile that the database belongs to";
                    let unknown = Error::new(Reason::ProfileNotFound, message);
                    // A claim can outlast what the daemon knew of its database.
                    let is_claimed = layout::databases::Claim::file(path).exists();
                    return Err(if is_claimed {
                        unknown.named(profiles::NOT_OWNED)
                    } else {
                        unknown
                    });
                }
            }
        }
    };
    if open.read_only {
        return profile.store_if_present(&id)?.ok_or_else(|| profiles::missing(&id));
    }
    // A connection that outlives its board must not bring it back.
    if open.resume.is_some() && id.kind.is_auxiliary() {
        let removed = || Error::new(Reason::NotFound, "it has been moved or deleted");
        return profile.store_if_present(&id)?.ok_or_else(removed);
    }
    profile.store(id)
}

struct Server {
    sql: Arc<Sql>,
    store: Arc<Store>,
    pid: Option<u32>,
    listing: Listing,
    end: Cancel,
    connection: ClientConnection,
}

impl Server {
    fn run(&mut self, messages: &mpsc::Receiver<Message>, send: &impl Fn(Reply) -> bool) {
        let (mut draining, mut pauses) = (false, Duration::ZERO);
        while !(draining && self.connection.txn().is_none()) {
            match self.wait(messages, &mut pauses) {
                Some(Message::Request(request, cancel)) if !self.end.is_cancelled() => {
                    self.listing.update(|info| info.activity = "running a statement");
                    let began = Instant::now();
                    let reply = self.connection.serve(request, cancel);
                    // Short pauses add up in a migration of an hour. Its work makes up for them.
                    if self.connection.keeps_others_out() {
                        pauses = pauses.saturating_sub(began.elapsed());
                    }
                    // A statement that was cut short because the stream is ending has not failed.
                    if !reply.is_some_and(|reply| !self.end.is_cancelled() && send(reply)) {
                        return;
                    }
                }
                Some(Message::CloseCursor(cursor)) => self.connection.close_cursor(cursor),
                Some(Message::Drain) => draining = true,
                Some(Message::Request(..)) | None => return,
            }
        }
    }

    /// Waits for the client. `pauses` is how long this transaction has kept others waiting so.
    fn wait(
        &mut self,
        messages: &mpsc::Receiver<Message>,
        pauses: &mut Duration,
    ) -> Option<Message> {
        let since = Instant::now();
        self.list_as_idle();
        while let Some(in_the_way) = self.connection.is_in_the_way() {
            if in_the_way && since.elapsed() >= TICK {
                *pauses += TICK;
                let factor = match self.connection.is_at_long_work() {
                    true => LONG_WORK_FACTOR,
                    false if self.store.kind.is_auxiliary() => AUXILIARY_FACTOR,
                    false => 1,
                };
                if since.elapsed() >= IDLE_LIMIT * factor || *pauses >= PAUSES_LIMIT * factor {
                    self.evict(since.elapsed().max(*pauses));
                    break;
                }
            }
            let set_watched = |watched| self.connection.txn().map(|txn| txn.set_watched(watched));
            set_watched(false);
            match messages.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => {}
                received => {
                    set_watched(true);
                    return received.ok();
                }
            }
        }
        // No statement marks the end of a migration. It is over when its client turns to other things.
        while self.connection.keeps_others_out() {
            match messages.recv_timeout(TICK) {
                Err(RecvTimeoutError::Timeout) => *pauses += TICK,
                received => return received.ok(),
            }
            if since.elapsed() >= IDLE_LIMIT || *pauses >= PAUSES_LIMIT {
                self.connection.let_others_in();
            }
        }
        *pauses = Duration::ZERO;
        match messages.recv_timeout(CACHE_LIFETIME) {
            Err(RecvTimeoutError::Timeout) => self.connection.release_memory(),
            received => return received.ok(),
        }
        messages.recv().ok()
    }

    fn list_as_idle(&self) {
        let (writing, snapshot) = (self.connection.txn().is_some(), self.connection.has_snapshot());
        self.listing.update(|info| {
            info.activity = match (writing, snapshot) {
                (true, _) => "idle in a write transaction",
                (false, true) => "idle in a read transaction",
                (false, false) => "idle",
            };
            info.transaction_since =
                snapshot.then(|| info.transaction_since.unwrap_or_else(Instant::now));
        });
    }

    fn evict(&mut self, idle: Duration) {
        let seconds = idle.as_secs();
        let process = self
            .pid
            .map_or("a process in another pid namespace".to_owned(), |pid| format!("pid {pid}"));
        let command = self
            .pid
            .and_then(sys::process::command)
            .map(|line| format!(" ({line})"))
            .unwrap_or_default();
        let message = format!(
            "{process}{command} was idle for {seconds} s inside a transaction while others waited, \
             and was rolled back"
        );
        let subject = format!("{}, {process}", self.store.name);
        let remedy = "If the process is stopped or hung, resume or end it. Hermes repeats the transaction by itself.";
        let finding = self
            .store
            .finding(EVICTED, Severity::Warning, message)
            .subject(&subject)
            .remedy(remedy);
        self.sql.services.findings.raise(finding);
        self.sql.evictions.inc();
        // Last, so that the write that goes next finds the finding.
        self.connection.evict(&format!("it was idle for {seconds} s while others waited"));
        self.list_as_idle();
        let findings = Arc::clone(&self.sql.services.findings);
        self.sql.services.runtime.spawn(async move {
            tokio::time::sleep(EVICTION_SHOWN_FOR).await;
            findings.clear(EVICTED, &subject);
        });
    }
}
