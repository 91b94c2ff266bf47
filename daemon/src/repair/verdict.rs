//! The lasting record that a database could not be repaired.

use base::Result;
use base::findings::{Finding, Severity, hermesctl};
use store::Store;

use super::{Action, Report};
use crate::backup::area::{Area, Turn, Verdict};
use crate::daemon::Daemon;

const FAILED: &str = "repair_failed";

pub(super) fn condemn(
    daemon: &Daemon,
    turn: &Turn,
    store: &Store,
    why: String,
    report: &mut Report,
) -> Result<()> {
    let verdict = Verdict {
        profile: store.profile.clone(),
        why,
        kept: report.kept.clone().unwrap_or_default(),
    };
    let finding = failed(&store.name, &verdict);
    report.action = Action::Failed;
    report.remedy.clone_from(&finding.remedy);
    report.notes.push(format!("It cannot be repaired: {}.", verdict.why));
    daemon.services.findings.raise(finding);
    turn.remember(|memory| _ = memory.verdicts.insert(store.name.clone(), verdict))
}

/// Withdraws the verdict on a store that is sound again.
pub fn acquit(daemon: &Daemon, turn: &Turn, store: &Store) -> Result<()> {
    daemon.services.findings.clear(FAILED, &store.name);
    turn.remember(|memory| _ = memory.verdicts.remove(&store.name))
}

/// A verdict outlasts restarts.
pub fn recall(daemon: &Daemon) {
    for (name, verdict) in Area::of(&daemon.services.root).memory().verdicts {
        if daemon.services.root.path().join(&name).exists() {
            daemon.services.findings.raise(failed(&name, &verdict));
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
