//! The thread that syncs one profile. It sleeps until the history or the server has news.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Cancel, Error, Reason, Result, Task, wakeup};
use history::Log;
use parking_lot::{Mutex, MutexGuard};
use sessions::snapshot::{self, Value};
use sessions::tables::Tables;
use tokio::sync::Notify;

use crate::ledger::{self, Mark};
use crate::round::{Parts, Round};
use crate::server::{Server, Standing};
use crate::{erasures, jobs};

const FAILING: &str = "sync_failing";
const HELD: &str = "sync_held";

/// How often the server is asked: while it can notify, and while it cannot or a session waits for Hermes.
const SLOW_POLL: Duration = Duration::from_secs(60);
const FAST_POLL: Duration = Duration::from_secs(1);

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(8);
const TICK: Duration = Duration::from_millis(20);

pub struct Worker {
    pub profile: String,
    parts: Arc<Parts>,
    wake: Notify,
    /// Ends the wait after a failure, which a new revision does not.
    retry: Notify,
    cancel: Cancel,
    /// Held during a round.
    turn: Mutex<()>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Count the rounds.
    begun: u64,
    /// The last that failed, or left nothing to do.
    ended: u64,
    error: Option<Error>,
    waiting: BTreeSet<String>,
    /// Sessions that are held get another try.
    retry_held: bool,
}

/// What lasts from one round to the next on one connection.
struct Memory {
    reported: Option<Instant>,
    jobs: Option<(i64, jobs::Claims)>,
}

impl Worker {
    pub fn start(parts: &Arc<Parts>, profile: &str) -> Option<Arc<Self>> {
        let (wake, retry, turn) = Default::default();
        let progress = Mutex::new(Progress { retry_held: true, ..Progress::default() });
        let (profile, cancel) =
            (profile.to_owned(), parts.recovery.services.shutdown.child_token());
        let worker = Arc::new(Self {
            profile,
            parts: Arc::clone(parts),
            wake,
            retry,
            cancel,
            turn,
            progress,
        });
        let own = Arc::clone(&worker);
        let started = wakeup::spawn("sync", move || own.run());
        started.inspect_err(|error| worker.raise_failure(error)).ok().map(|_| worker)
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub fn cancel(&self) {
        self.cancel.cancel();
        for id in [FAILING, HELD] {
            self.parts.recovery.services.findings.clear(id, &self.profile);
        }
    }

    /// Also waits a moment for the round in hand.
    pub fn stop(&self) {
        self.cancel.cancel();
        drop(self.turn.try_lock_for(Duration::from_secs(5)));
        self.cancel();
    }

    /// No round runs until the guard is dropped.
    pub fn turn(&self, task: &Task) -> Result<MutexGuard<'_, ()>> {
        loop {
            match self.turn.try_lock_for(5 * TICK) {
                Some(turn) => return Ok(turn),
                None => task.step("Waiting for the sync", 0, 0)?,
            }
        }
    }

    /// The last round's error, and the sessions that wait for Hermes.
    pub fn state(&self) -> (Option<Error>, Vec<String>) {
        let progress = self.progress.lock();
        (progress.error.clone(), progress.waiting.iter().cloned().collect())
    }

    /// Returns once a round that began after the call has left nothing to do.
    pub fn wait_for_round(&self, task: &Task) -> Result<()> {
        let mut progress = self.progress.lock();
        // The connection in hand may have died unnoticed, so one failure is no answer.
        let (mut before, mut may_fail, mut total) = (progress.begun, progress.error.is_none(), 0);
        progress.retry_held = true;
        drop(progress);
        let recorder = self.parts.history.of(&self.profile)?;
        for tick in 0.. {
            let progress = self.progress.lock();
            match &progress.error {
                _ if progress.ended <= before => {}
                Some(_) if std::mem::take(&mut may_fail) => before = progress.ended,
                error => return error.clone().map_or(Ok(()), Err),
            }
            if progress.begun <= before {
                self.wake();
                self.retry.notify_one();
            }
            drop(progress);
            if self.cancel.is_cancelled() {
                break;
            }
            if tick % 25 == 5 {
                let (send, fetch) = recorder.with_log(ledger::counts)?;
                total = total.max(send.max(fetch));
                let (step, left) = if fetch > 0 {
                    ("Fetching sessions", fetch)
                } else {
                    ("Sending sessions", send)
                };
                task.step(step, total - left, total)?;
            }
            std::thread::sleep(TICK);
        }
        Err(Error::new(Reason::Conflict, "this profile has stopped syncing"))
    }

    fn run(&self) {
        let mut pause = FIRST_RETRY;
        loop {
            let Err(error) = self.stay_connected(&mut pause);
            if self.cancel.is_cancelled() {
                return;
            }
            let mut progress = self.progress.lock();
            (progress.ended, progress.error) = (progress.begun, Some(error.clone()));
            drop(progress);
            // A restart of the server, or of the store, is no finding.
            if pause > 2 * FIRST_RETRY {
                self.raise_failure(&error);
            }
            let asleep = async { _ = tokio::time::timeout(pause, self.retry.notified()).await };
            if self
                .parts
                .recovery
                .services
                .runtime
                .block_on(self.cancel.run_until_cancelled(asleep))
                .is_none()
            {
                return;
            }
            pause = LAST_RETRY.min(2 * pause);
        }
    }

    fn raise_failure(&self, error: &Error) {
        let message = format!("sync is not working: {error}");
        let finding = self.parts.finding(FAILING, &self.profile, message, error.what_to_do());
        self.parts.recovery.services.findings.raise(finding);
    }

    fn stay_connected(&self, pause: &mut Duration) -> Result<std::convert::Infallible> {
        self.progress.lock().begun += 1;
        let server = self.parts.connect(&self.profile, &self.cancel)?;
        erasures::remove_finished(&server)?;
        let (mut memory, mut is_notified) = (Memory { reported: None, jobs: None }, None);
        loop {
            let has_more = self.round(&server, &mut memory)?;
            *pause = FIRST_RETRY;
            let Some(is_notified) = is_notified else {
                // What happened before this is found by the next round.
                is_notified = Some(server.listen()?);
                continue;
            };
            let limit = match is_notified && self.progress.lock().waiting.is_empty() {
                _ if has_more => TICK,
                true => SLOW_POLL,
                false => FAST_POLL,
            };
            server.connection.sleep(limit, &self.wake)?;
        }
    }

    /// Returns whether there is more to do.
    fn round(&self, server: &Server, memory: &mut Memory) -> Result<bool> {
        let _turn = self.turn(&Task::quiet(&self.cancel))?;
        let mut progress = self.progress.lock();
        progress.begun += 1;
        let (mut waiting, retry_held) =
            (progress.waiting.clone(), std::mem::take(&mut progress.retry_held));
        drop(progress);

        let (parts, cancel) = (&*self.parts, &self.cancel);
        let (recorder, tables) = parts.recorder(&self.profile, cancel)?;
        let mut standing = server.standing()?;
        let known = recorder.with_log(|log| {
            if retry_held {
                ledger::release_held(log)?;
            }
            follow_columns(log, &tables)?;
            ledger::mark(log, Mark::Known)
        })?;
        if standing.name.is_none() || standing.known_seq < known {
            recorder.with_log(ledger::doubt_server)?;
            (standing, memory.jobs) = (self.rejoin(server, standing)?, None);
        }
        if standing.erased_seq < standing.erasure_seq {
            erasures::carry_out(
                parts,
                server,
                &self.profile,
                standing.erased_seq,
                standing.erasure_seq,
            )?;
            return Ok(true);
        }
        let scheduler = parts.recovery.cron.scheduler(&self.profile)?;
        let claims = (standing.job_requests, jobs::claims(server, &scheduler));
        if memory.jobs.as_ref() != Some(&claims) {
            jobs::settle(server, &scheduler, &claims.1)?;
            memory.jobs = Some(claims);
        }

        let (name, erased_seq) =
            (standing.name.as_deref().unwrap_or_default(), standing.erased_seq);
        let (recorder, tables, waiting) = (&*recorder, &*tables, &mut waiting);
        let mut round = Round {
            parts,
            server,
            recorder,
            tables,
            cancel,
            name,
            erased_seq,
            waiting,
            has_more: false,
        };
        let pulled = round.pull(standing.last_seq)?;
        if pulled != standing.pulled_seq
            || memory.reported.is_none_or(|at| at.elapsed() >= SLOW_POLL)
        {
            server.report_pulled(pulled)?;
            memory.reported = Some(Instant::now());
        }
        round.push()?;

        self.report_held(&recorder.with_log(ledger::held)?);
        parts.recovery.services.findings.clear(FAILING, &self.profile);
        let (has_more, mut progress) = (round.has_more, self.progress.lock());
        (progress.waiting, progress.error) = (std::mem::take(waiting), None);
        if !has_more {
            progress.ended = progress.begun;
        }
        Ok(has_more)
    }

    /// For a server that has gone back to an earlier state.
    fn rejoin(&self, server: &Server, standing: Standing) -> Result<Standing> {
        let message = format!(
            "{} has lost changes, as after a restore, and is sent them again",
            server.connection.shown
        );
        let remedy = "Nothing is lost that any machine still has. Let each of them connect.";
        self.parts.tell(self.parts.finding("sync_rolled_back", &self.profile, message, remedy));
        if standing.name.is_none() {
            server.register(&server.link.name)?;
        }
        server.standing()
    }

    fn report_held(&self, held: &[ledger::Held]) {
        let findings = &self.parts.recovery.services.findings;
        let Some(first) = held.first() else { return findings.clear(HELD, &self.profile) };
        let more =
            if held.len() > 1 { format!(", and {} more", held.len() - 1) } else { String::new() };
        let message = format!(
            "session {} does not sync, because {}{more}. The others do",
            first.session, first.why
        );
        let remedy = "Run `hermesctl sync resend` on a machine that has it. If a newer hermesd wrote it, upgrade this one.";
        findings.raise(self.parts.finding(HELD, &self.profile, message, remedy));
    }
}

/// After an upgrade of Hermes, every session is looked at again: the store may now have a place for more of it.
fn follow_columns(log: &Log, tables: &Tables) -> Result<()> {
    let columns = tables.sessions.columns.iter().chain(&tables.messages.columns);
    let digest = snapshot::digest_of(columns.map(|column| (&column.name, &Value::Null)));
    if ledger::mark(log, Mark::Columns)? == digest {
        return Ok(());
    }
    log.transaction(|| {
        ledger::set_mark(log, Mark::Noted, 0).and(ledger::set_mark(log, Mark::Columns, digest))
    })
}
