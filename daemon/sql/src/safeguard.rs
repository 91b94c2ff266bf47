//! Notices that a client is about to migrate its store, or to run Hermes's automatic prune, and has a
//! backup taken first.
//!
//! Every Hermes starts both outside a transaction, so that others can write during the backup.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::{Reason, Result};
use care::backup::safety::Safety;
use care::upkeep::Upkeep;
use care::upkeep::deletion::Deletion;
use care::upkeep::retention::{self, LAST_PRUNE};
use format::value::Value;
use store::{Kind, Store};

use crate::policy::{Effect, Table};

/// A migration or a prune is over once its connection has been quiet for this long.
const QUIET: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Safeguard {
    migrating: bool,
    prune: Option<Prune>,
    answered_at: Option<Instant>,
}

/// Hermes reads `last_auto_prune` just before its automatic prune and writes it just after, on the
/// connection that prunes. It touches that key at no other time.
#[derive(Default)]
struct Prune {
    /// None for as long as it looks as if nothing will be deleted.
    deletion: Option<Deletion>,
    /// Deleted in the open transaction.
    sessions: i64,
    messages: i64,
}

/// What has to be seen to before a statement runs.
#[derive(Clone, Copy)]
pub enum Occasion {
    Migration,
    PruneAhead,
    /// The prune deletes although the daemon expected it not to.
    PruneUnderWay,
}

/// Whether a statement's parameters name the time of Hermes's last automatic prune.
pub fn names_last_prune(parameters: &[Value]) -> bool {
    matches!(parameters.first(), Some(Value::Text(key)) if key == LAST_PRUNE.as_bytes())
}

impl Safeguard {
    pub fn is_migrating(&self) -> bool {
        self.migrating
    }

    /// Whether others should wait for this connection for as long as it takes.
    pub fn is_at_long_work(&self) -> bool {
        self.migrating || self.prune.is_some()
    }

    /// Whether [`Safeguard::request_done`] may have a prune to record, which is a write.
    pub fn has_pruned(&self) -> bool {
        self.prune.as_ref().is_some_and(|prune| prune.sessions > 0)
    }

    pub fn request_arrived(&mut self, in_transaction: bool) {
        if !in_transaction && self.answered_at.is_some_and(|time| time.elapsed() >= QUIET) {
            *self = Self::default();
        }
    }

    /// For a statement that [`names_last_prune`].
    pub fn at_last_prune(&mut self, kind: Kind, writes: bool) -> Option<Occasion> {
        self.prune = None;
        (kind == Kind::State && !writes).then_some(Occasion::PruneAhead)
    }

    /// `is_new_in_schema` says whether a table is missing, in the script that declares the whole schema.
    /// A table that a feature adds on its first use puts nothing at risk, and neither do indexes and
    /// triggers, which two releases that alternate may change at every start.
    pub fn occasion(
        &self,
        effect: &Effect,
        is_new_in_schema: impl FnOnce(&str) -> bool,
    ) -> Option<Occasion> {
        match effect {
            Effect::Deletes(_) if self.prune.as_ref().is_some_and(|it| it.deletion.is_none()) => {
                Some(Occasion::PruneUnderWay)
            }
            _ if self.migrating => None,
            Effect::Migrates => Some(Occasion::Migration),
            Effect::Creates(table) => is_new_in_schema(table).then_some(Occasion::Migration),
            Effect::Deletes(_) | Effect::Appends | Effect::None => None,
        }
    }

    /// Fails only if it is cancelled. Whatever else goes wrong, the client does what it would have
    /// done without the daemon.
    pub fn prepare(&mut self, occasion: Occasion, upkeep: &Upkeep, safety: &Safety) -> Result<()> {
        let outcome = match occasion {
            Occasion::Migration => safety.before_migration(None).map(|is| self.migrating = is),
            Occasion::PruneAhead => retention::is_hermes_due(safety).and_then(|is_due| {
                if is_due {
                    let prune = self.prune.insert(Prune::default());
                    prune.deletion = retention::before_hermes_prunes(upkeep, safety, false)?;
                }
                Ok(())
            }),
            Occasion::PruneUnderWay => {
                self.prune = None;
                retention::before_hermes_prunes(upkeep, safety, true)
                    .map(|deletion| self.prune = Some(Prune { deletion, ..Prune::default() }))
            }
        };
        match outcome {
            _ if safety.cancel.is_cancelled() => return Err(base::Error::cancelled()),
            Err(error) if error.reason != Reason::Unavailable => {
                tracing::warn!(store = safety.store.name, %error, "cannot tell whether a backup is needed")
            }
            _ => {}
        }
        Ok(())
    }

    pub fn deleted(&mut self, table: Table, rows: i64) {
        match (&mut self.prune, table) {
            (Some(prune), Table::Sessions) => prune.sessions += rows,
            (Some(prune), Table::Messages) => prune.messages += rows,
            (None, _) => {}
        }
    }

    /// For the end of a request. `ended` is None inside a transaction, else whether it committed.
    pub fn request_done(&mut self, store: &Arc<Store>, ended: Option<bool>) {
        self.answered_at = self.is_at_long_work().then(Instant::now);
        let (Some(prune), Some(committed)) = (&mut self.prune, ended) else { return };
        let (sessions, messages) =
            (std::mem::take(&mut prune.sessions), std::mem::take(&mut prune.messages));
        if committed
            && sessions > 0
            && let Some(deletion) = self.prune.take().and_then(|prune| prune.deletion)
            && let Err(error) = deletion.report(store, sessions, messages)
        {
            tracing::warn!(store = store.name, %error, "cannot record Hermes's prune");
        }
    }
}
