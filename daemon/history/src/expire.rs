//! Lets go of what is older than `[history] days`. A session's old revisions fold into one, and of a deleted
//! session only the fact of its deletion stays.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use base::{Cancel, Error, Result, files};

use crate::body::Step;
use crate::folder::DAMAGED_LOG;
use crate::log::{Entry, Log, State};
use crate::recorder::Recorder;
use crate::version::Point;

pub const DAY: f64 = 86_400.0;

/// Expiry waits this many seconds for more to become due. A fold rewrites its whole session.
const SLACK: f64 = 6.0 * 3600.0;

/// When to try again if other work has the log.
const LATER: Duration = Duration::from_secs(60);

/// The number under which a folded revision's parts wait for the old ones to go.
const DRAFT: i64 = -1;

impl Recorder {
    /// The earliest moment that the history is meant to reach.
    pub(crate) fn horizon(&self) -> f64 {
        (self.shared.trusted_now)() - f64::from(self.shared.days.load(Relaxed)) * DAY
    }

    pub(crate) fn expire_if_due(&self, cancel: &Cancel) -> Result<()> {
        let due = self.plan.lock().expiry.take_if(|due| *due <= Instant::now());
        if due.is_none() {
            return Ok(());
        }
        let outcome = self.try_work().map_or(Ok(Some(LATER)), |_work| self.expire(cancel));
        let next = match &outcome {
            Ok(wait) => wait.and_then(|wait| Instant::now().checked_add(wait)),
            Err(_) => due,
        };
        let mut plan = self.plan.lock();
        plan.expiry = plan.expiry.into_iter().chain(next).min();
        outcome.map(drop)
    }

    /// Returns how long it is until more is due.
    fn expire(&self, cancel: &Cancel) -> Result<Option<Duration>> {
        let horizon = self.horizon();
        let due = "key IN (SELECT session FROM revisions WHERE NOT settled AND time <= ?1)";
        let entries = self.with_log(|log| log.entries(due, [horizon]))?;
        for chunk in entries.chunks(16) {
            if cancel.is_cancelled() {
                return Err(Error::cancelled());
            }
            self.with_log(|log| {
                log.transaction(|| {
                    log.set_begins(log.begins()?.max(horizon))?;
                    chunk.iter().try_for_each(|entry| log.expire(&entry.id, horizon))
                })
            })?;
        }
        let damaged = self.folder.join(DAMAGED_LOG);
        let mut set_aside_at = damaged.metadata().ok().map(|file| file.ctime() as f64);
        if set_aside_at.take_if(|time| *time <= horizon).is_some() {
            files::remove(&damaged)?;
        }
        let oldest: Option<f64> = self.with_log(|log| {
            if !entries.is_empty() {
                log.shrink()?;
            }
            let oldest = "SELECT min(time) FROM revisions WHERE NOT settled";
            Ok(log.conn.query_one(oldest, [], |row| row.get(0))?)
        })?;
        let oldest = oldest.into_iter().chain(set_aside_at).reduce(f64::min);
        // The wait is on a clock that stops while a laptop sleeps, so it is never long.
        Ok(oldest.map(|time| Duration::from_secs_f64((time - horizon + SLACK).clamp(SLACK, DAY))))
    }
}

impl Log {
    fn expire(&self, id: &str, horizon: f64) -> Result<()> {
        let Some(Entry { key, state, time, .. }) = self.entry(id)? else { return Ok(()) };
        if state == State::InTrash && time <= horizon {
            return self.forget(id);
        }
        let all = self.revisions("r.session = ?1 ORDER BY r.number", [key])?;
        // After the clock was set back, an old revision can follow a young one. It waits to be folded with that.
        let old = &all[..all.iter().take_while(|revision| revision.time <= horizon).count()];
        if let Some(last) = old.iter().skip(1).rfind(|revision| !revision.deleted)
            && let Some(version) = self.version(id, Point::Number(last.number))?
        {
            let mut parts = self.part_writer(key, DRAFT);
            version.each_message(
                |session, number, part| self.messages(session, number, part),
                |message| parts.push(message).map(|()| true),
            )?;
            let (added, folded) = (version.messages, [key, last.number]);
            parts.finish(vec![Step {
                time: last.time,
                added,
                set: version.head.into(),
                unset: Vec::new(),
            }])?;
            self.run("DELETE FROM parts WHERE session = ?1 AND number BETWEEN 0 AND ?2", folded)?;
            self.run("UPDATE parts SET number = ?2 WHERE session = ?1 AND number < 0", folded)?;
            self.run("DELETE FROM revisions WHERE session = ?1 AND number < ?2", folded)?;
            self.run(
                "UPDATE revisions SET since = time, keep = 0, added = ?3 WHERE session = ?1 AND number = ?2",
                [key, last.number, added as i64],
            )?;
        }
        self.run(
            "UPDATE revisions SET settled = 1 WHERE session = ?1 AND time <= ?2",
            (key, horizon),
        )
    }
}
