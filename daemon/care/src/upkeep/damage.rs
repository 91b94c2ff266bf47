//! Decides what a report of corruption means: a search index to replace, or a store to stop writing.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base::findings::Severity;
use base::{Reason, Result};
use format::fts::Index;
use format::integrity::{self, Depth};
use format::newer_schema;
use store::checks::{interrupt_when, stop_writes_if_endangered};
use store::{Kind, Store, Txn, Wait, Who};

use super::{Chore, Upkeep, rebuild};

/// A failure this soon after a cure is taken to have met the index that was replaced.
const JUST_CURED: Duration = Duration::from_secs(1);

/// Damage that comes back this often has a cause that rebuilding does not touch.
const MAX_CURES: usize = 5;
const CURE_WINDOW: Duration = Duration::from_secs(3600);

/// Returns true if only a search index was hurt, and writes work again. Blocks, and holds up other
/// writes while it reads the tables: none may land in a file that could be damaged.
pub fn triage(upkeep: &Arc<Upkeep>, store: &Arc<Store>) -> bool {
    let background = upkeep.background(store);
    let mut cures = background.cures.lock();
    cures.retain(|cure| cure.elapsed() < CURE_WINDOW);
    if store.damage().is_some() {
        return false;
    }
    if cures.last().is_some_and(|cure| cure.elapsed() < JUST_CURED) {
        return true;
    }
    if cures.len() >= MAX_CURES {
        let message =
            format!("the search index was damaged again after {MAX_CURES} rebuilds within an hour");
        let remedy =
            format!("Check the storage device, then run `{} sessions repair`.", store.hermesctl());
        upkeep
            .services
            .findings
            .raise(store.finding(rebuild::INDEX_DAMAGED, Severity::Error, message).remedy(remedy));
        return false;
    }
    match replace_index_if_tables_are_sound(upkeep, store) {
        Ok(true) => {
            cures.push(Instant::now());
            rebuild::report_damage(upkeep, store);
            background.request(upkeep, Chore::Inspect);
            true
        }
        Ok(false) => false,
        Err(error) => {
            tracing::warn!(store = store.name, %error, "corruption was not cured");
            if matches!(
                error.reason,
                Reason::StoreDamaged | Reason::NotADatabase | Reason::IndexDamaged
            ) {
                store.mark_damaged(error);
            }
            false
        }
    }
}

fn replace_index_if_tables_are_sound(upkeep: &Upkeep, store: &Arc<Store>) -> Result<bool> {
    let mut conn = store.connect(Who::daemon("a check after corruption"))?;
    let revoked = conn.revoked().clone();
    interrupt_when(&mut conn, move || revoked.is_cancelled())?;
    // Hermes then hears of the damage, and takes the index out of use itself.
    let held_back = matches!(newer_schema::unknown_version(&conn), Ok(Some(_)));
    if held_back && upkeep.services.findings.has(rebuild::INDEX_DAMAGED, &store.name) {
        return Ok(false);
    }
    let txn = Txn::acquire(conn, &Wait::default())?;
    txn.expect_long_work();
    stop_writes_if_endangered(store, &integrity::check(&txn, Depth::Tables)?)?;
    if store.kind != Kind::State || Index::all(&txn)?.is_empty() {
        return Ok(false);
    }
    if held_back {
        let message = "the search index is damaged, and is not rebuilt unasked on a newer schema";
        let finding = store.finding(rebuild::INDEX_DAMAGED, Severity::Error, message);
        upkeep
            .services
            .findings
            .raise(finding.remedy(format!("Run `{} doctor --fix`.", store.hermesctl())));
        return Ok(false);
    }
    rebuild::empty_indexes(txn, format::fts::Layout::Same).map(|()| true)
}
