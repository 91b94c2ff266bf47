//! The lasting record that a database could not be repaired.

use std::path::PathBuf;

use base::Result;
use base::findings::{Finding, Severity, hermesctl};
use store::Store;

use super::Recovery;
use crate::backup::area::{AreaLock, Verdict};

const FAILED: &str = "repair_failed";

/// Records that a store cannot be repaired, and returns the remedy. `kept` has a copy of its files.
pub fn condemn(lock: &AreaLock, store: &Store, why: String, kept: PathBuf) -> Result<String> {
    let verdict = Verdict { profile: store.profile.clone(), why, kept };
    let finding = failed(&store.name, &verdict);
    store.services.findings.raise(finding.clone());
    lock.remember(|memory| _ = memory.verdicts.insert(store.name.clone(), verdict))?;
    Ok(finding.remedy)
}

/// Withdraws the verdict on a store that is sound again.
pub fn acquit(lock: &AreaLock, store: &Store) -> Result<()> {
    store.services.findings.clear(FAILED, &store.name);
    lock.remember(|memory| _ = memory.verdicts.remove(&store.name))
}

/// A verdict outlasts restarts.
pub fn recall(recovery: &Recovery) {
    for (name, verdict) in recovery.backups.area.memory().verdicts {
        if recovery.services.root.path().join(&name).exists() {
            recovery.services.findings.raise(failed(&name, &verdict));
        }
    }
}

fn failed(store: &str, verdict: &Verdict) -> Finding {
    let hermesctl = hermesctl(&verdict.profile);
    let message = format!(
        "{store} cannot be repaired: {}. A copy is in {}",
        verdict.why,
        verdict.kept.display()
    );
    let remedy = format!(
        "Run `{hermesctl} backup restore` with a backup or another copy of the file. To start empty instead, \
         stop the daemon, delete {store} and its -wal file, start it, and run `{hermesctl} sessions repair`."
    );
    Finding::new(FAILED, Severity::Error, message)
        .subject(store)
        .profile(&verdict.profile)
        .remedy(remedy)
}
