//! Restore to a time: puts the sessions that have changed since a moment back as they were then.

use base::{Error, Reason, Result, Task, clock};
use store::Who;

use crate::History;
use crate::conversation;
use crate::restore::{Restore, Restored};
use crate::version::Point;

/// How far ahead of the daemon's clock a client's "now" may be, in seconds.
const SKEW: f64 = 2.0;

/// `RestoreToTimeRequest` in `history.proto` describes the fields.
pub struct Request {
    pub time: f64,
    pub sessions: Vec<String>,
    pub dry_run: bool,
}

/// Also returns the moment before the first change. Restoring to that undoes this restore.
pub fn run(
    history: &History,
    profile: &str,
    request: &Request,
    who: Who,
    task: &Task,
) -> Result<(Restored, f64)> {
    let (recorder, task, time) = (&*history.of(profile)?, &task.part(), request.time);
    if !time.is_finite() || time > clock::now() + SKEW {
        return Err(Error::invalid("that time has not come yet")
            .remedy("Give a time in the past. One without an offset is local."));
    }
    let _work = recorder.work(task)?;
    let earliest = recorder.with_log(|log| log.begins())?.max(recorder.horizon());
    if time < earliest {
        let start = jiff::Timestamp::from_second(earliest.ceil() as i64).unwrap_or_default();
        let start = start.to_zoned_datetime(jiff::tz::TimeZone::system());
        let message =
            format!("the history reaches back only to {}", start.strftime("%Y-%m-%d %H:%M:%S%:z"));
        return Err(Error::new(Reason::NotFound, message)
            .remedy("Give a later time, or restore a backup from `hermesctl backup list`."));
    }
    recorder.catch_up(task)?;
    let before = clock::now();
    let mut conversations =
        conversation::group(recorder.with_log(|log| log.entries("state <> 2", []))?);
    if !request.sessions.is_empty() {
        conversations = conversation::named(conversations, &request.sessions, "the history")?;
    }
    conversations.retain(|conversation| conversation.latest().time > time);
    let restore = Restore { history, recorder, point: Point::Time(time), who, task };
    Ok((restore.run(conversations, request.dry_run)?, before))
}
