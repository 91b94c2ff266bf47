//! Counts of what a store holds, and reports of usage over a period.

mod cache;
mod report;
mod stats;
mod tally;
mod usage;
mod window;

use std::collections::HashMap;

use base::{Cancel, Error, Result};
use jiff::tz::TimeZone;
use rusqlite::Connection;
use store::State;

pub use self::cache::Caches;
use self::cache::{Cache, MAX_TALLIES};
use self::report::ModelNames;
pub use self::report::Report;
pub use self::stats::Stats;
use self::tally::Tally;
pub use self::usage::Usage;
use self::window::{SessionUsage, Window};
use crate::Sessions;
use crate::cron_session::Runs;

/// The counts, and the database's size in bytes.
pub fn stats(sessions: &Sessions, cancel: &Cancel, profile: &str) -> Result<(Stats, i64)> {
    read(sessions, cancel, profile, |conn, cache| {
        Ok((cache.counter.count(conn)?, stats::size(conn)?))
    })
}

/// Which sessions a report covers.
pub struct Scope<'a> {
    pub profiles: &'a [String],
    /// The earliest start.
    pub since: f64,
    pub source: Option<&'a str>,
    pub job_id: Option<&'a str>,
}

pub fn report(
    sessions: &Sessions,
    cancel: &Cancel,
    scope: &Scope,
    zone: &TimeZone,
) -> Result<Report> {
    let (mut report, mut windows) = (Report::default(), Vec::new());
    for profile in scope.profiles {
        windows.push(read(sessions, cancel, profile, |conn, cache| {
            let Window { mut sessions, warnings } = Window::since(conn, scope.since, scope.source)?;
            let runs = Runs::of(conn)?;
            sessions.iter_mut().for_each(|session| session.job_id = runs.job_of(&session.id));
            sessions.retain(|it| scope.job_id.is_none() || it.job_id.as_deref() == scope.job_id);
            report.warnings.extend(warnings);
            add_messages(conn, cancel, cache, &sessions, &mut report)?;
            Ok(sessions)
        })?);
    }
    let names = ModelNames::of(windows.iter().flatten());
    for (profile, window) in scope.profiles.iter().zip(&windows) {
        window.iter().for_each(|session| report.add(profile, session, &names, zone));
    }
    Ok(report)
}

/// The tallies of `sessions` are the last to be dropped from the cache.
fn add_messages(
    conn: &Connection,
    cancel: &Cancel,
    cache: &mut Cache,
    sessions: &[SessionUsage],
    report: &mut Report,
) -> Result<()> {
    let mut kept = HashMap::new();
    for SessionUsage { id, .. } in sessions {
        if cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        let tally = cache.tallies.remove(id).map_or_else(|| Tally::of(conn, id), Ok)?;
        report.add_messages(&tally);
        if kept.len() < MAX_TALLIES {
            kept.insert(id.clone(), tally);
        }
    }
    let room = MAX_TALLIES - kept.len();
    kept.extend(cache.tallies.drain().take(room));
    cache.tallies = kept;
    Ok(())
}

/// What these sessions add to a report.
pub fn usage_of(conn: &Connection, ids: &[&str]) -> Result<Usage> {
    Ok(Window::of_sessions(conn, ids)?.sessions.iter().map(SessionUsage::total).sum())
}

/// An IANA name or a POSIX rule; empty means the system's zone.
pub fn time_zone(name: &str) -> Result<TimeZone> {
    if name.is_empty() {
        return Ok(TimeZone::system());
    }
    let unknown = |_| {
        Error::invalid(format!("{name:?} is not a time zone"))
            .remedy("Use a name such as Europe/Berlin.")
    };
    TimeZone::get(name).or_else(|_| TimeZone::posix(name)).map_err(unknown)
}

/// Runs `query` on one snapshot, with what is still true of earlier ones.
fn read<T>(
    sessions: &Sessions,
    cancel: &Cancel,
    profile: &str,
    query: impl FnOnce(&Connection, &mut Cache) -> Result<T>,
) -> Result<T> {
    let store = sessions.store(profile)?;
    let mut cache = sessions.insights.take(&sessions.services.feed, &store.profile);
    // Behind the fence every write reaches the feed. Otherwise nothing can be kept.
    if store.info().state != State::Owned {
        return store.read(cancel, |conn| query(conn, &mut Cache::default()));
    }
    let answer = store.read(cancel, |conn| query(conn, &mut cache))?;
    sessions.insights.keep(&store.profile, cache);
    Ok(answer)
}
