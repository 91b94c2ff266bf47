//! What a restore is going to change, for the question before it and the report after it.

use std::fs;
use std::path::Path;

use base::{Result, clock};
use cron::jobs::{Document, Home, Job};
use rusqlite::Connection;

use super::{Context, Restored};
use crate::backup::Part;
use crate::backup::dbfile::{self, Counts};
use crate::backup::source::Unpacked;

/// A cron job that starts or stops running, or that runs otherwise.
pub struct JobChange {
    pub id: String,
    pub name: String,
    /// `added`, `resumed`, `paused`, `removed`, `resting` or `edited`.
    pub change: &'static str,
}

/// Adds to the report what the unpacked files are going to replace.
pub fn describe(
    Context { recovery, profile, task, .. }: Context,
    unpacked: &Unpacked,
    report: &mut Restored,
) -> Result<()> {
    if report.parts.contains(&Part::Jobs) {
        let home = Home::of(&recovery.services.root, &profile.name);
        report.job_changes =
            compare_jobs(&home, &profile.home.join(Part::Jobs.path()), &unpacked.path(&Part::Jobs));
    }
    if let Some(store) = Part::State.store(profile)?.filter(|_| report.parts.contains(&Part::State))
    {
        let backup = dbfile::open(&unpacked.path(&Part::State), task)?;
        let live = store.read(task.cancel(), |live| Ok(compare_stores(&backup, live).ok()));
        let (counts, notes) = live.ok().flatten().unzip();
        report.replaced.counts = counts;
        report.notes.extend(notes.unwrap_or_default());
    }
    Ok(())
}

/// What the live store holds, and what a running Hermes will notice when the backup replaces it.
fn compare_stores(backup: &Connection, live: &Connection) -> Result<(Counts, Vec<String>)> {
    let mut notes = Vec::new();
    let mut in_backup = backup.prepare("SELECT 1 FROM sessions WHERE id = ?1")?;
    let mut open = live
        .prepare("SELECT CAST(id AS TEXT) FROM sessions WHERE ended_at IS NULL AND id NOT NULL")?;
    let mut gone = 0;
    for id in open.query_map([], |row| row.get::<_, String>(0))? {
        gone += u64::from(!in_backup.exists([id?])?);
    }
    if gone > 0 {
        notes.push(format!(
            "Open sessions that are not in the backup: {gone}. Start those chats afresh, with /new."
        ));
    }
    let width = |conn: &Connection| {
        let sql = "SELECT (SELECT count(*) FROM pragma_table_info('sessions')) + (SELECT count(*) FROM pragma_table_info('messages'))";
        conn.query_row(sql, [], |row| row.get::<_, i64>(0))
    };
    if width(backup)? < width(live)? {
        notes.push("The backup has fewer columns than the store. Restart Hermes afterwards, so that it adds those that it needs.".to_owned());
    }
    Ok((Counts::of(live)?, notes))
}

fn compare_jobs(home: &Home, live: &Path, backup: &Path) -> Vec<JobChange> {
    let [live, backup] = [live, backup].map(|path| {
        let bytes = fs::read(path).unwrap_or_default();
        let mut jobs = Document::parse(&bytes).unwrap_or_else(|_| Document::salvage(&bytes));
        home.mark_jobs(&mut jobs);
        jobs
    });
    // A restore does not run a one-shot whose time has passed.
    let is_past =
        |job: &Job| job.due_in_its_home().is_some_and(|due| due.as_second() as f64 <= clock::now());
    let differs = |now: &Job, then: &Job| {
        let fields = ["schedule", "prompt", "script", "deliver"];
        fields.iter().any(|field| now.value().get(field) != then.value().get(field))
    };
    let mut changes = Vec::new();
    let mut add = |id: &str, job: &Job, change| {
        changes.push(JobChange { id: id.to_owned(), name: job.name(), change })
    };
    for (id, job) in backup.by_id() {
        let will_run = job.enabled() && (job.recurs() || !is_past(job));
        match (live.get(id), will_run) {
            (Some(now), true) if job.rests() && now.rests() => {}
            (_, true) if job.rests() => add(id, job, "resting"),
            (None, true) => add(id, job, "added"),
            (Some(now), true) if !now.enabled() || now.rests() => add(id, job, "resumed"),
            (Some(now), true) if differs(now, job) => add(id, job, "edited"),
            (Some(now), false) if now.enabled() => add(id, job, "paused"),
            _ => {}
        }
    }
    for (id, job) in live.by_id().filter(|(id, _)| backup.get(id).is_none()) {
        add(id, job, "removed");
    }
    changes
}
