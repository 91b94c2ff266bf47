//! Other processes that have a database open for writing: which of them the daemon shares it with,
//! and what is reported about the rest.
//!
//! It shares with those that came before it, until they close the file. As a last resort it also
//! shares with a Hermes that has no bridge, until that process ends: Hermes opens and closes its
//! databases many times, and would otherwise lose its turns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use base::Result;
use base::findings::Severity;
use base::sys::{self, Holder};
use base::watch::Op;
use serde::Deserialize;

use crate::hermes_process::HermesProcess;
use crate::live::Live;
use crate::stamp::Stamp;
use crate::{JournalMode, Kind, Store, WRITE_WAIT, Wait, Who};

pub const SHARED: &str = "store_shared";
const OUTSIDE_WRITER: &str = "outside_writer";
const TURNS_REFUSED: &str = "turns_refused";
const WRITES_REFUSED: &str = "writes_refused";

const RESTART_IT: &str = "Stop that process. If it is Hermes, run `hermesctl setup` and start it again, so that it writes through the daemon.";

/// The least that Hermes waits for a lock: it does so when it brings the schema up to date.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(1);
/// The same on an auxiliary database.
const AUXILIARY_PATIENCE: Duration = Duration::from_secs(5);

/// SQLite waits for a lock by sleeping 100 ms at a time.
const LOCK_TRIES_PER_SECOND: std::ops::RangeInclusive<f64> = 7.0..=13.0;

/// The `[fence]` section of the settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub admit_unbridged_hermes: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { admit_unbridged_hermes: true }
    }
}

#[derive(Default)]
pub struct Outsiders {
    /// Whether the store is still shared with writers that had it open when the daemon opened it.
    came_first: bool,
    admitted: Vec<HermesProcess>,
    refused: BTreeMap<u32, Refused>,
    /// The main file and the WAL at the last look, while the store is shared.
    files: [Option<Stamp>; 2],
}

/// A process that has the file open for writing while the fence is up. It may only be reading.
struct Refused {
    holder: Holder,
    is_hermes: bool,
    reported: bool,
    /// When it was last looked at, and how often each of its sleeping threads had slept by then.
    sleeps: (Instant, BTreeMap<u32, u64>),
}

impl Refused {
    /// The kernel keeps no record of a lock that it refused, so this goes by how SQLite waits.
    fn is_waiting_for_a_lock(&mut self, pid: u32) -> bool {
        let now = (Instant::now(), sys::process::sleeping_threads(pid));
        let (then, before) = std::mem::replace(&mut self.sleeps, now);
        self.sleeps.1.iter().any(|(thread, sleeps)| {
            let more = before.get(thread).map_or(0, |before| sleeps.saturating_sub(*before));
            LOCK_TRIES_PER_SECOND.contains(&(more as f64 / then.elapsed().as_secs_f64()))
        })
    }
}

impl Store {
    /// For a store that is being opened.
    pub(super) fn take_over(&self, live: &Live) -> Result<()> {
        self.outsiders.lock().came_first = !self.env.force;
        self.own_if_possible(live)
    }

    /// Raises the fence, *then* looks for writers, so that none can slip in between. Call this with
    /// the write slot held or before the store opens.
    fn own_if_possible(&self, live: &Live) -> Result<()> {
        let raised = live.raise_fence()?;
        let (writers, sharers) = self.find_writers();
        if raised && sharers.is_empty() {
            self.report_refused(writers);
            self.services.findings.clear(SHARED, &self.name);
            return Ok(());
        }
        if sharers.is_empty() {
            self.keeper.scan_later();
        }
        live.lower_fence()?;
        self.report_shared(if sharers.is_empty() { &writers } else { &sharers });
        Ok(())
    }

    /// Runs when someone has opened or closed the file, at `since` or later.
    pub(super) fn review_holders(self: &Arc<Self>, since: Instant) -> Result<()> {
        let Some(live) = self.live_now() else { return Ok(()) };
        let (writers, sharers) = self.find_writers();
        let enter = |who: &Who, wait: Wait| self.gate.enter(who, &wait, Some(&live.opener.revoked));
        let who = Who::daemon("taking over");
        match (live.fence.is_up(), sharers.is_empty()) {
            (true, true) => self.report_refused(writers),
            (false, false) => self.report_shared(&sharers),
            (true, false) => {
                // The kernel knows nothing of a write of the daemon's that began behind the fence.
                let who = Who::daemon("letting Hermes in");
                let _slot = enter(&who, Wait::housekeeping(WRITE_WAIT))?;
                self.prepare_sharing(&live);
                live.lower_fence()?;
                self.report_shared(&sharers);
                let patience =
                    if self.kind.is_auxiliary() { AUXILIARY_PATIENCE } else { SHORTEST_PATIENCE };
                if since.elapsed() > patience {
                    let late = format!("was let in only after {:.1?}", since.elapsed());
                    self.report_lost_turns(&names(&sharers), &late);
                }
            }
            // The process that has just left may have changed the mode, or kept us from changing it.
            (false, true) if self.needs_other_mode(&live)? && self.damage().is_none() => {
                drop(live);
                self.offline(&who, |_| Ok(()))?;
            }
            (false, true) => {
                let _slot = enter(&who, Wait::default())?;
                self.own_if_possible(&live)?;
                // The others may have deleted something, and could not checkpoint.
                self.keeper.removed_text();
                self.announce(Op::Updated);
            }
        }
        Ok(())
    }

    /// With a rollback journal, a snapshot would keep Hermes from committing.
    fn prepare_sharing(self: &Arc<Self>, live: &Live) {
        if self.kind == Kind::State
            && live.mode == JournalMode::Wal
            && !live.wal_is_unsafe()
            && let Some(hooks) = self.env.hooks.get()
            && let Err(error) = hooks.before_sharing(self)
        {
            tracing::warn!(store = self.name, %error, "a migration by this Hermes gets no backup");
        }
    }

    /// Has the holders looked at again, after a change of the settings.
    pub fn reconsider_holders(&self) {
        self.keeper.scan_later();
    }

    /// What no file event tells. Returns whether there is a reason to look again.
    pub(super) fn follow_outsiders(&self) -> Result<bool> {
        let Some(live) = self.live_now() else { return Ok(false) };
        let mut outsiders = self.outsiders.lock();
        if live.fence.is_up() {
            for (&pid, refused) in outsiders.refused.iter_mut().filter(|(_, it)| !it.reported) {
                if refused.is_waiting_for_a_lock(pid) {
                    refused.reported = true;
                    self.report_refused_script(&refused.holder);
                }
            }
            return Ok(outsiders.refused.values().any(|refused| !refused.reported));
        }
        if outsiders.admitted.iter().any(|it| !it.is_running() || !self.admits_hermes()) {
            self.keeper.scan_later();
        }
        let files = [&self.path, &live.opener.sidecar("-wal")].map(|path| Stamp::at(path));
        let written = std::mem::replace(&mut outsiders.files, files) != files;
        drop(outsiders);
        if written {
            // Someone's checkpoint may have been in the way when the store became shared.
            live.lower_fence()?;
            // Others' writes reach neither the feed nor the count that checkpoints go by.
            self.announce(Op::Updated);
            self.keeper.wal_has(live.wal_length()?);
        }
        Ok(true)
    }

    fn admits_hermes(&self) -> bool {
        self.env.admit_hermes.load(Relaxed) && !self.env.force && self.damage().is_none()
    }

    /// The processes that have the file open for writing, and those to share it with.
    fn find_writers(&self) -> (Vec<Holder>, Vec<Holder>) {
        let mut writers = self.holders();
        writers.retain(|holder| holder.writable);
        let admitting = self.admits_hermes();
        let mut outsiders = self.outsiders.lock();
        let Outsiders { came_first, admitted, .. } = &mut *outsiders;
        admitted.retain(|hermes| admitting && hermes.is_running());
        let mut others = Vec::new();
        for writer in &writers {
            if admitted.iter().any(|hermes| Some(hermes.pid) == writer.pid) {
                continue;
            }
            match HermesProcess::of(writer).filter(|_| admitting) {
                Some(hermes) => self.met_unbridged(admitted.push_mut(hermes)),
                None => others.push(writer.clone()),
            }
        }
        *came_first &= !others.is_empty();
        let hermeses = admitted.iter().map(|hermes| Holder {
            pid: Some(hermes.pid),
            command: hermes.command.clone(),
            ..Holder::default()
        });
        let sharers = hermeses.chain(others.into_iter().filter(|_| *came_first)).collect();
        (writers, sharers)
    }

    fn met_unbridged(&self, hermes: &HermesProcess) {
        if let Some(hooks) = self.env.hooks.get() {
            hooks.unbridged_hermes_seen(hermes.python.clone());
        }
    }

    fn report_shared(&self, sharers: &[Holder]) {
        let mut outsiders = self.outsiders.lock();
        outsiders.refused.clear();
        let who = names(sharers);
        let (message, remedy) = if outsiders.came_first || outsiders.admitted.is_empty() {
            let message = "has it open for writing, so other writers are not refused yet";
            (format!("{who} {message}"), RESTART_IT)
        } else {
            let message = "is a Hermes without the bridge. It saves its turns by itself, and \
                           until it ends other writers are not refused";
            let remedy =
                "Restart that Hermes when it suits you. If this comes back, run `hermesctl setup`.";
            (format!("{who} {message}"), remedy)
        };
        self.services
            .findings
            .raise(self.finding(SHARED, Severity::Warning, message).remedy(remedy));
        self.services.findings.clear(OUTSIDE_WRITER, &self.name);
        self.keeper.follow_outsiders();
    }

    fn report_refused(&self, writers: Vec<Holder>) {
        let refused = &mut self.outsiders.lock().refused;
        refused.retain(|&pid, _| writers.iter().any(|writer| writer.pid == Some(pid)));
        if writers.is_empty() {
            return self.services.findings.clear(OUTSIDE_WRITER, &self.name);
        }
        let message =
            format!("{} has it open for writing; its writes are refused", names(&writers));
        for holder in writers {
            let Some(pid) = holder.pid.filter(|pid| !refused.contains_key(pid)) else { continue };
            let hermes = HermesProcess::of(&holder);
            if let Some(hermes) = &hermes {
                self.met_unbridged(hermes);
                self.report_lost_turns(&holder.to_string(), "was not let in");
            }
            let sleeps = (Instant::now(), sys::process::sleeping_threads(pid));
            let is_hermes = hermes.is_some();
            refused.insert(pid, Refused { holder, is_hermes, reported: is_hermes, sleeps });
        }
        let loses_turns = refused.values().any(|refused| refused.is_hermes);
        let severity = if loses_turns { Severity::Error } else { Severity::Warning };
        self.services
            .findings
            .raise(self.finding(OUTSIDE_WRITER, severity, message).remedy(RESTART_IT));
        self.keeper.follow_outsiders();
    }

    fn report_lost_turns(&self, hermes: &str, what: &str) {
        let message = format!(
            "{hermes}, a Hermes without the bridge, {what}; some of its turns may not have been saved"
        );
        let remedy = format!(
            "Run `hermesctl setup` and restart that Hermes. `{} sessions list` shows what was saved.",
            self.hermesctl()
        );
        let finding = self.finding(TURNS_REFUSED, Severity::Warning, message).remedy(remedy);
        self.services.findings.raise(finding.until_dismissed());
    }

    fn report_refused_script(&self, script: &Holder) {
        let message = format!("{script} appears to have tried to write to it, and was refused");
        let (hermesctl, database) = (self.hermesctl(), self.selector());
        let remedy =
            format!("Have it write through `{hermesctl} sql --write{database}` or the API.");
        let finding = self.finding(WRITES_REFUSED, Severity::Warning, message).remedy(remedy);
        self.services.findings.raise(finding.until_dismissed());
    }
}

fn names(holders: &[Holder]) -> String {
    match holders {
        [] => Holder::default().to_string(),
        _ => holders.iter().map(Holder::to_string).collect::<Vec<_>>().join(" and "),
    }
}
