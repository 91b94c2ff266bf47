//! The lasting record that a database could not be repaired.

use std::path::PathBuf;

use base::Result;
use base::findings::{Finding, Severity, hermesctl};
use store::Store;

use super::Recovery;
use crate::backup::area::{AreaLock, FailedRepair};

const FAILED: &str = "repair_failed";

/// Records that a store cannot be repaired, and returns the remedy. `kept` has a copy of its files.
pub fn record(lock: &AreaLock, store: &Store, why: String, kept: PathBuf) -> Result<String> {
    let repair = FailedRepair { profile: store.profile.clone(), why, kept };
    let finding = failed(&store.name, &repair);
    store.services.findings.raise(finding.clone());
    lock.remember(|memory| _ = memory.failed_repairs.insert(store.name.clone(), repair))?;
    Ok(finding.remedy)
}

/// For a store that is sound again.
pub fn clear(lock: &AreaLock, store: &Store) -> Result<()> {
    store.services.findings.clear(FAILED, &store.name);
    lock.remember(|memory| _ = memory.failed_repairs.remove(&store.name))
}

/// The finding outlasts restarts.
pub fn raise_remembered(recovery: &Recovery) {
    for (name, repair) in recovery.backups.area.memory().failed_repairs {
        if recovery.services.root.path().join(&name).exists() {
            recovery.services.findings.raise(failed(&name, &repair));
        }
    }
}

fn failed(store: &str, repair: &FailedRepair) -> Finding {
    let hermesctl = hermesctl(&repair.profile);
    let message = format!(
        "{store} cannot be repaired: {}. A copy is in {}",
        repair.why,
        repair.kept.display()
    );
    let remedy = format!(
        "Run `{hermesctl} backup restore` with a backup or another copy of the file. To start empty instead, \
         stop the daemon, delete {store} and its -wal file, start it, and run `{hermesctl} sessions repair`."
    );
    Finding::new(FAILED, Severity::Error, message)
        .subject(store)
        .profile(&repair.profile)
        .remedy(remedy)
}
