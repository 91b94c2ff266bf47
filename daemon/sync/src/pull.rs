//! Fetches the sessions that have changed on the server, and has each merged with this machine's.

use std::collections::BTreeSet;

use base::Result;

use crate::change::{self, Change};
use crate::ledger::{self, Base, Cursor, Mark, Pending};
use crate::local::{self, Local};
use crate::reconcile::{Merge, Outcome};
use crate::round::{BATCH_BYTES, Round};
use crate::server::Chain;
use crate::write::Writer;

impl Round<'_> {
    /// Returns the `seq` up to which this machine has the server's changes.
    pub fn pull(&mut self, last_seq: i64) -> Result<i64> {
        let mut seq = self.recorder.with_log(|log| ledger::mark(log, Mark::Listed))?;
        while seq < last_seq {
            let listed = self.server.list(seq)?;
            seq = listed.last().map_or(last_seq, |last| last.seq);
            // The server hears of it first. Otherwise a rollback could give out these numbers again unnoticed.
            self.server.report_listed(seq)?;
            self.recorder.with_log(|log| {
                ledger::set_mark(log, Mark::Known, seq.max(ledger::mark(log, Mark::Known)?))?;
                ledger::note_listed(log, &listed, seq)
            })?;
        }
        let was_waiting = std::mem::take(self.waiting);
        if self.fetch_all(&was_waiting, true)? {
            self.fetch_all(&self.waiting.clone(), false)?;
        }
        Ok(seq)
    }

    /// Returns whether any session was put off.
    fn fetch_all(&mut self, was_waiting: &BTreeSet<String>, may_put_off: bool) -> Result<bool> {
        let (recorder, mut cursor, mut any_put_off): (_, Cursor, _) =
            (self.recorder, (-1, Vec::new()), false);
        loop {
            let (mut batch, mut bytes) =
                (recorder.with_log(|log| ledger::to_fetch(log, &cursor))?, 0);
            let fits = |pending: &&Pending| {
                let fits = bytes < BATCH_BYTES;
                bytes += if fits { pending.bytes } else { 0 };
                fits
            };
            batch.truncate(batch.iter().take_while(fits).count());
            let Some(last) = batch.last() else { return Ok(any_put_off) };
            cursor = (last.order, last.key.clone());
            let writer = Writer::new(&self.parts.history, recorder, self.cancel)?;
            for id in batch.iter().filter_map(|pending| pending.id.as_ref()) {
                if was_waiting.contains(id) && writer.is_in_use(id)? {
                    self.waiting.insert(id.clone());
                }
            }
            batch.retain(|pending| pending.id.as_ref().is_none_or(|id| !self.waiting.contains(id)));
            if batch.is_empty() {
                continue;
            }
            let wanted: Vec<_> = batch.iter().map(|it| (&it.key[..], self.has_up_to(it))).collect();
            let mut chains = self.server.fetch(&wanted, bytes)?;
            for pending in &batch {
                match self.fetch_one(&writer, pending, chains.remove(&pending.key), may_put_off) {
                    Ok(is_put_off) => any_put_off |= is_put_off,
                    Err(error) => self.survive(&pending.key, error)?,
                }
            }
        }
    }

    /// The number of the last change that need not be fetched.
    fn has_up_to(&self, pending: &Pending) -> i64 {
        let is_enough =
            |base: &&Base| base.is_on_server() && !pending.verify && !self.must_read_again(base);
        pending.base.as_ref().filter(is_enough).map_or(0, |base| base.number)
    }

    /// Returns whether it was put off.
    fn fetch_one(
        &mut self,
        writer: &Writer,
        pending: &Pending,
        chain: Option<Chain>,
        may_put_off: bool,
    ) -> Result<bool> {
        let old = pending.base.as_ref();
        let (number, on_server) =
            chain.as_ref().map_or((0, 0), |chain| (chain.number, chain.version));
        // The base stays. If the server does not have it, the next push sends the session whole.
        let keep_base = |on_server, number| {
            let base = old.map(|old| Base { number, on_server, was_lost: false, ..old.clone() });
            self.conclude(pending, pending.id.as_deref().zip(base)).map(|()| false)
        };
        let Some(chain) = chain else { return keep_base(0, 0) };
        let is_known =
            old.is_some_and(|old| old.lineage.contains(&on_server) && !self.must_read_again(old));
        if is_known && !pending.verify {
            return keep_base(on_server, number);
        }
        let mut opened = Change::open(&self.server.link.key, &pending.key, &chain, |_| ())
            .map(|it| (it, number));
        let is_usable = |(theirs, _): &(Change, i64)| {
            theirs.is_whole
                || self.has_up_to(pending) > 0
                    && theirs.lineage.first() == old.map(Base::version).as_ref()
        };
        if !opened.as_ref().is_ok_and(is_usable) {
            opened = self
                .fetch_whole(pending)
                .and_then(|whole| whole.ok_or_else(local::changed_meanwhile));
        }
        let (mut theirs, mut number) = match opened {
            Err(error)
                if pending.verify && change::is_unreadable(&error) && pending.id.is_some() =>
            {
                // A version that is not the server's makes the push send the session whole.
                let old = old.cloned().unwrap_or_default();
                let lineage = change::continued(&old.lineage, &[change::new_version()?]);
                let base = Base { lineage, number, on_server, was_lost: false, ..old };
                return self
                    .conclude(pending, pending.id.as_deref().zip(Some(base)))
                    .map(|()| false);
            }
            Ok((theirs, number)) if is_known && theirs.version() == on_server => {
                return keep_base(on_server, number);
            }
            opened => opened?,
        };
        let whole_number = chain.bodies.first().map_or(number, |(first, _)| *first);
        drop(chain);
        let local = Local::read(self.recorder, &theirs.session, old, self.cancel)?;
        loop {
            let builds_on = |old: &&Base| theirs.lineage.contains(&old.version());
            let base =
                old.filter(builds_on).filter(|old| !old.was_lost && !local.has_lost_messages);
            let merge = Merge {
                round: self,
                writer,
                theirs: &theirs,
                local: &local,
                old,
                base,
                may_put_off,
            };
            match merge.run()? {
                Outcome::NeedsWhole => {
                    (theirs, number) =
                        self.fetch_whole(pending)?.ok_or_else(local::changed_meanwhile)?;
                }
                Outcome::Waits => {
                    self.waiting.insert(theirs.session.clone());
                    return self
                        .recorder
                        .with_log(|log| ledger::set_id(log, &pending.key, &theirs.session))
                        .map(|()| false);
                }
                Outcome::Later => return Ok(true),
                Outcome::Merged(merged) => {
                    let earlier = old.filter(builds_on).map_or(&[][..], |old| &old.lineage);
                    let base = Base {
                        lineage: change::continued(earlier, &theirs.lineage),
                        number,
                        on_server: theirs.version(),
                        revision: local.revision,
                        whole_number: old
                            .filter(|_| !theirs.is_whole)
                            .map_or(whole_number, |old| old.whole_number),
                        began_here: old.is_some_and(|old| old.began_here),
                        was_lost: false,
                        ..merged
                    };
                    return self.conclude(pending, Some((&theirs.session, base))).map(|()| false);
                }
            }
        }
    }

    fn conclude(&self, pending: &Pending, base: Option<(&str, Base)>) -> Result<()> {
        self.recorder.with_log(|log| {
            log.transaction(|| {
                base.iter()
                    .try_for_each(|(id, base)| ledger::set_base(log, &pending.key, id, base))?;
                ledger::fetched(log, &pending.key)
            })
        })
    }
}
