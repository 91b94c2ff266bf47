//! Replays a session's revisions, to learn what it was at some point.

use std::collections::BTreeSet;

use base::Result;
use sessions::snapshot::Row;

use crate::body::{self, Cells, Messages, Steps};
use crate::log::Log;
use crate::revision::Revision;

#[derive(Clone, Copy, Debug)]
pub enum Point {
    Time(f64),
    /// The last that the session was, whether or not it has been deleted since.
    Last,
    /// The same, up to the revision with this number.
    Number(i64),
}

/// What some revisions of a session come to. Its messages stay in the log until they are asked for.
#[derive(Debug, Default)]
pub struct Version {
    pub head: Row,
    /// For revisions that build on earlier ones: the cells that they take out of the head, and how many of
    /// the earlier messages they keep.
    pub(crate) unset: BTreeSet<String>,
    pub(crate) keep: u64,
    session: i64,
    /// The numbers of the revisions that its messages come from, each with how many it gives.
    pieces: Vec<(i64, u64)>,
    pub messages: u64,
}

impl Log {
    /// None if the session did not exist then, or if nothing of it is kept.
    pub fn version(&self, session: &str, point: Point) -> Result<Option<Version>> {
        let mut revisions = self.revisions("s.id = ?1 ORDER BY r.number", [session])?;
        let (last, until) = match point {
            Point::Time(time) => (revisions.iter().rposition(|it| it.since <= time), time),
            Point::Last => (revisions.iter().rposition(|it| !it.deleted), f64::MAX),
            Point::Number(number) => {
                (revisions.iter().rposition(|it| !it.deleted && it.number <= number), f64::MAX)
            }
        };
        let Some(last) = last.filter(|&last| !revisions[last].deleted) else { return Ok(None) };
        revisions.truncate(last + 1);
        self.replay(&revisions, until).map(Some)
    }

    /// `revisions` follow one another. Of the last, only the commits up to the time `until` count.
    pub(crate) fn replay(&self, revisions: &[Revision], until: f64) -> Result<Version> {
        let entry =
            revisions.first().map(|first| self.entry(&first.session)).transpose()?.flatten();
        let session = entry.ok_or_else(|| body::damaged("its session is missing"))?.key;
        let mut version = Version { session, keep: u64::MAX, ..Version::default() };
        for (index, revision) in revisions.iter().enumerate().filter(|(_, it)| !it.deleted) {
            let Steps { steps } = body::unpack(&self.part(session, revision.number, 0)?)?;
            let is_last = index + 1 == revisions.len();
            let mut added = 0;
            for step in steps.into_iter().take_while(|step| !is_last || step.time <= until) {
                added = step.added;
                for name in step.unset {
                    version.head.remove(&name);
                    version.unset.insert(name);
                }
                version.head.extend(step.set.into_row());
            }
            version.keep = version.keep.min(revision.keep);
            version.truncate(revision.keep - version.keep);
            version.pieces.extend((added > 0).then_some((revision.number, added)));
            version.messages += added;
        }
        version.unset.retain(|name| !version.head.contains_key(name));
        Ok(version)
    }
}

impl Version {
    fn truncate(&mut self, messages: u64) {
        while self.messages > messages
            && let Some((number, count)) = self.pieces.pop()
        {
            let dropped = count.min(self.messages - messages);
            self.messages -= dropped;
            self.pieces.extend((dropped < count).then_some((number, count - dropped)));
        }
    }

    /// Visits the messages in order, until `visit` says false. `part` is [`Log::messages`], under whatever
    /// lock it needs.
    pub(crate) fn each_message(
        &self,
        part: impl Fn(i64, i64, i64) -> Result<Messages>,
        mut visit: impl FnMut(Cells) -> Result<bool>,
    ) -> Result<()> {
        for &(number, mut left) in &self.pieces {
            let mut index = 0;
            while left > 0 {
                index += 1;
                for message in
                    part(self.session, number, index)?.messages.into_iter().take(left as usize)
                {
                    left -= 1;
                    if !visit(message)? {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }
}

impl Log {
    /// A version's messages, from this place on.
    pub fn rows_from(&self, version: &Version, mut place: u64) -> Result<Vec<Row>> {
        let mut pieces = &version.pieces[..];
        while let Some(((_, count), rest)) =
            pieces.split_first().filter(|((_, count), _)| *count <= place)
        {
            (place, pieces) = (place - count, rest);
        }
        let rest =
            Version { session: version.session, pieces: pieces.to_vec(), ..Version::default() };
        let mut rows = Vec::new();
        rest.each_message(
            |session, number, part| self.messages(session, number, part),
            |message| {
                match place.checked_sub(1) {
                    Some(left) => place = left,
                    None => rows.push(message.into_row()),
                }
                Ok(true)
            },
        )?;
        Ok(rows)
    }

    pub(crate) fn messages(&self, session: i64, number: i64, part: i64) -> Result<Messages> {
        body::unpack(&self.part(session, number, part)?)
    }
}
