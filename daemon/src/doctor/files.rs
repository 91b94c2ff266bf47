//! Examines a database from the outside: journal mode, filesystem, waiting writes, WAL and disk space.

use std::time::Duration;

use base::files::size_text;
use base::findings::Severity;
use care::upkeep::room;
use store::{JournalMode, Kind, State, Store};

use super::{Diagnosis, Doctor, holders};

pub const WAL_LARGE: &str = "wal_large";

/// The daemon keeps a WAL under the first of these unless something pins it.
const WAL_NOTABLE: u64 = 10 << 20;
const WAL_EXCESSIVE: u64 = 50 << 20;

const DISK_LOW: u64 = 256 << 20;

const LONG_WRITE: Duration = Duration::from_secs(5);

pub fn examine(doctor: &Doctor, store: &Store, diagnosis: &mut Diagnosis) {
    let (info, name) = (store.info(), &store.name);
    let holders = holders::of(&doctor.sql, store);

    let mode = match info.journal_mode {
        Some(JournalMode::Wal) => "WAL journal mode",
        Some(JournalMode::Delete) => "rollback journal mode",
        None => "cannot be opened",
    };
    diagnosis.checked("database", format!("{name}: {mode} ({})", size_text(info.size_bytes)));
    let state = match info.state {
        State::Owned => "owned by the daemon",
        State::Shared => "shared with another writer",
        State::Damaged => "damaged",
    };
    let wal = if info.journal_mode == Some(JournalMode::Wal) {
        format!(", WAL {}", size_text(info.wal_bytes))
    } else {
        String::new()
    };
    diagnosis.checked("database", format!("{name}: {state}, on {}{wal}", info.filesystem.name));

    if let Some(writer) = info.writer.as_ref().filter(|writer| writer.since.elapsed() > LONG_WRITE)
        && info.queue_depth > 0
    {
        let (who, seconds) = (&writer.who, writer.since.elapsed().as_secs());
        let message = format!("writes are waiting for {who}, which began {seconds} s ago");
        let remedy = "Wait for it to end: a migration or a prune of a large store takes minutes.";
        let finding = store.finding("writes_waiting", Severity::Warning, message);
        diagnosis.findings.push(finding.remedy(remedy));
    }

    if info.wal_bytes > WAL_NOTABLE {
        let severity =
            if info.wal_bytes > WAL_EXCESSIVE { Severity::Warning } else { Severity::Info };
        let (cause, remedy) = match holders::pinning(&holders) {
            Some(pin) => (
                format!("pinned by {pin}"),
                "Let that read end, or stop the process. The WAL then shrinks by itself."
                    .to_owned(),
            ),
            None if base::sys::hides_processes() => (
                "and a process outside the daemon's container may pin it".to_owned(),
                format!(
                    "Run `{} db checkpoint{}`; if that is blocked, end the long read on the host.",
                    store.hermesctl(),
                    store.selector()
                ),
            ),
            None => (
                "and no other process pins it".to_owned(),
                format!("Run `{} db checkpoint{}`.", store.hermesctl(), store.selector()),
            ),
        };
        let message = format!("the WAL is {}, {cause}", size_text(info.wal_bytes));
        diagnosis.findings.push(store.finding(WAL_LARGE, severity, message).remedy(remedy));
    }

    if store.kind == Kind::State
        && let Ok(free) = base::files::free_space(&room::folder(store))
    {
        diagnosis.disk_free_bytes = free;
        diagnosis.checked("disk", format!("{} free", size_text(free)));
        if free < DISK_LOW {
            let severity = if free < room::RESERVE { Severity::Error } else { Severity::Warning };
            let finding = store.finding(
                "disk_low",
                severity,
                format!("only {} is free on its disk", size_text(free)),
            );
            let remedy = format!(
                "Free some space. `{} db usage` shows what the store takes.",
                store.hermesctl()
            );
            diagnosis.findings.push(finding.remedy(remedy));
        }
    }
    diagnosis.holders.extend(holders);
}
