//! What clients ask of a profile's jobs and runs.

use std::sync::Arc;

use base::{Error, Reason, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use store::receipts::reused;

use super::{Scheduler, failing};
use crate::jobs::edit::{self, Editor, Fields};
use crate::jobs::failures::Failure;
use crate::jobs::home::Home;
use crate::jobs::merge::{self, RecordChange, Timing};
use crate::jobs::{Document, Job, Receipt, Write};
use crate::model_guard::Defaults;
use crate::runs::output::{self, Output};
use crate::runs::{Run, id_for, ledger};
use crate::schedule::Schedule;
use crate::schedule::text::{self, BareDuration};
use crate::{due, time};

const MAX_JOBS: usize = 20_000;
const PAGE_BYTES: usize = 1 << 20;
const REMEMBERED_REMOVALS: usize = 100;

/// A job as clients see it.
pub struct Listed {
    pub job: Arc<Job>,
    pub problem: Option<String>,
    pub latest_run: Option<Run>,
}

/// A job's place in the list: its time of creation, its id, and its position if it has no id.
#[derive(Serialize, Deserialize)]
pub struct Cursor(i64, String, usize);

pub struct Edited {
    pub listed: Listed,
    pub notes: Vec<String>,
}

impl Edited {
    fn noting(mut self, note: Option<String>) -> Self {
        self.notes.extend(note);
        self
    }
}

impl Scheduler {
    pub fn jobs(&self) -> Arc<Document> {
        self.file.current().document
    }

    /// The page of jobs that starts at `from`, and where the next one starts. Pages follow the order
    /// of creation, which no edit changes. Within a page, the jobs are in the order of the file.
    pub fn list(
        &self,
        include_disabled: bool,
        from: Option<Cursor>,
        limit: usize,
    ) -> (Vec<Listed>, Option<Cursor>) {
        let document = self.jobs();
        let from = from.as_ref().map(|Cursor(created, id, at)| (*created, id.as_str(), *at));
        let shown = |(_, job): &(usize, &Arc<Job>)| {
            include_disabled || job.enabled() || job.problem().is_some()
        };
        let mut keys: Vec<_> = (document.jobs.iter().enumerate().filter(shown))
            .map(|(at, job)| {
                let created = job.created().map_or(0, Timestamp::as_microsecond);
                (job.id().map_or((created, "", at), |id| (created, id, 0)), at)
            })
            .filter(|(key, _)| Some(*key) >= from)
            .collect();
        keys.sort();
        let (mut keys, mut page, mut bytes) = (keys.into_iter().peekable(), Vec::new(), 0);
        while let Some((_, at)) = keys.next_if(|_| page.len() < limit && bytes < PAGE_BYTES) {
            bytes += document.jobs[at].text().len();
            page.push(at);
        }
        page.sort_unstable();
        let next = keys.next().map(|((created, id, at), _)| Cursor(created, id.to_owned(), at));
        (self.all_listed(&document, &page), next)
    }

    pub fn get(&self, wanted: &str) -> Result<Listed> {
        let document = self.jobs();
        Ok(self.listed(&document, edit::find(&document, wanted)?))
    }

    fn listed(&self, document: &Document, at: usize) -> Listed {
        self.all_listed(document, &[at]).remove(0)
    }

    fn all_listed(&self, document: &Document, positions: &[usize]) -> Vec<Listed> {
        let ids: Vec<_> = positions.iter().filter_map(|at| document.jobs[*at].id()).collect();
        // A ledger that cannot be read has its own finding, and must not hide the jobs.
        let mut latest = self.read(|conn| ledger::latest(conn, &ids)).unwrap_or_default();
        let listed = |&at: &usize| {
            let job = Arc::clone(&document.jobs[at]);
            let latest_run = job.id().and_then(|id| latest.remove(id));
            Listed { job, problem: document.problem_at(at), latest_run }
        };
        positions.iter().map(listed).collect()
    }

    pub fn create(&self, receipt: &Receipt, fields: &Fields, paused: bool) -> Result<Edited> {
        // Made from the request's id, so that even a retry whose receipt is gone makes no second job.
        let id = id_for("create", &receipt.request_id)[..12].to_owned();
        let defaults = self.defaults(None, fields);
        let edited = self.edit(receipt, fields, |editor, document| {
            if document.position(&id).is_some() {
                let message = format!("this request id has already made the job {id}");
                return Err(
                    Error::new(Reason::AlreadyExists, message).remedy(reused().what_to_do())
                );
            }
            if document.jobs.len() >= MAX_JOBS {
                return Err(Error::new(
                    Reason::TooLarge,
                    format!("a profile has at most {MAX_JOBS} jobs"),
                )
                .remedy("Remove some."));
            }
            let job = defaults.record_in(editor.create(&id, fields)?);
            document.jobs.push(Arc::new(if paused { editor.pause(&job, "")? } else { job }));
            Ok(document.jobs.len() - 1)
        })?;
        Ok(edited.noting(defaults.warning()))
    }

    pub fn update(&self, receipt: &Receipt, wanted: &str, fields: &Fields) -> Result<Edited> {
        let document = self.jobs();
        let wanted = receipt.earlier(&document)?.unwrap_or(wanted);
        let defaults = self.defaults(Some(&document.jobs[edit::find(&document, wanted)?]), fields);
        let update =
            |editor: &Editor, job: &Job| Ok(defaults.record_in(editor.update(job, fields)?));
        Ok(self.change(receipt, wanted, fields, update)?.noting(defaults.warning()))
    }

    /// Asked before the jobs are locked, since it can take seconds.
    fn defaults(&self, job: Option<&Job>, fields: &Fields) -> Defaults {
        self.model_guard.defaults(&self.profile, || self.cron.hermes(), job, fields)
    }

    pub fn pause(&self, receipt: &Receipt, wanted: &str, reason: &str) -> Result<Listed> {
        Ok(self
            .change(receipt, wanted, &Fields::default(), |editor, job| editor.pause(job, reason))?
            .listed)
    }

    pub fn resume(&self, receipt: &Receipt, wanted: &str) -> Result<Listed> {
        // A job that is scheduled keeps its time, so that a retry does not put it off.
        let resume = |editor: &Editor, job: &Job| {
            if job.due_in_its_home().is_some() { Ok(job.with(|_| ())) } else { editor.resume(job) }
        };
        Ok(self.change(receipt, wanted, &Fields::default(), resume)?.listed)
    }

    fn change(
        &self,
        receipt: &Receipt,
        wanted: &str,
        fields: &Fields,
        change: impl Fn(&Editor, &Job) -> Result<Job>,
    ) -> Result<Edited> {
        self.edit(receipt, fields, |editor, document| {
            let at = edit::find(document, wanted)?;
            document.jobs[at] = Arc::new(change(editor, &document.jobs[at])?);
            Ok(at)
        })
    }

    fn edit(
        &self,
        receipt: &Receipt,
        fields: &Fields,
        edit: impl Fn(&Editor, &mut Document) -> Result<usize>,
    ) -> Result<Edited> {
        let (zone, typed) = (self.zone(), fields.schedule.as_deref().unwrap_or_default().trim());
        let editor = Editor {
            home: &self.profile.home,
            zone: &zone,
            now: time::now(),
            bare: self.bare_duration(typed),
        };
        let (document, at) = self.file.write(Write::Edit, &zone, |document| {
            let at = match receipt.earlier(document)? {
                Some(id) => edit::find(document, id)?,
                None => {
                    let at = edit(&editor, document)?;
                    let id = document.jobs[at].field("id").to_owned();
                    receipt.record(document, &id);
                    at
                }
            };
            // The file does the same before it saves, but the reply is made from this copy.
            Home::of(&self.cron.services.root, &self.profile.name).mark_jobs(document);
            merge::note_due_times(document);
            Ok((document.clone(), at))
        })?;
        self.wake();
        let mut notes = Vec::new();
        if text::is_bare_duration(typed) {
            let meaning = if editor.bare == BareDuration::Once {
                "once, after that delay"
            } else {
                "at that interval"
            };
            notes.push(format!("To this Hermes, `{typed}` means {meaning}. `in {typed}` always runs once, and `every {typed}` always repeats."));
        }
        let script = fields.script.as_deref().map(str::trim).filter(|name| !name.is_empty());
        if let Some(path) =
            script.and_then(|name| editor.script(name).ok()).filter(|path| !path.is_file())
        {
            notes.push(format!("{} does not exist; runs fail until it does.", path.display()));
        }
        Ok(Edited { listed: self.listed(&document, at), notes })
    }

    fn bare_duration(&self, typed: &str) -> BareDuration {
        if text::is_bare_duration(typed) && self.is_newer_hermes() {
            BareDuration::Recurring
        } else {
            BareDuration::Once
        }
    }

    pub fn remove(&self, receipt: &Receipt, wanted: &str) -> Result<Arc<Job>> {
        let mut removed = self.removed.lock();
        if let Some(id) = receipt.earlier(&self.jobs())? {
            // After a restart, only its id is known.
            let job = removed.iter().find(|job| job.field("id") == id).cloned();
            return Ok(job.unwrap_or_else(|| Arc::new(Job::new(json!({"id": id})))));
        }
        let job = self.file.write(Write::Edit, &self.zone(), |document| {
            let job = document.remove(edit::find(document, wanted)?);
            receipt.record(document, job.field("id"));
            Ok(job)
        })?;
        removed.truncate(REMEMBERED_REMOVALS - 1);
        removed.push_front(Arc::clone(&job));
        drop(removed);
        self.wake();
        if let Some(id) = job.id() {
            output::remove_all(&self.folder, id)
                .map_err(|error| error.context("the job is removed, but not its outputs"))?;
        }
        Ok(job)
    }

    pub fn run_now(&self, receipt: &Receipt, wanted: &str) -> Result<Run> {
        receipt.earlier(&self.jobs())?;
        let run_id = id_for("run", &receipt.request_id);
        if let Some(run) = self.read(|conn| ledger::get(conn, &run_id))? {
            // The job of a repeated request may have gone since.
            let is_other = self.get(wanted).is_ok_and(|found| found.job.field("id") != run.job_id);
            return if is_other { Err(reused()) } else { Ok(run) };
        }
        let Listed { job, problem, .. } = self.get(wanted)?;
        if let Some(problem) = problem {
            return Err(Error::new(Reason::Conflict, problem).remedy("Fix the job first."));
        }
        if !job.has_runs_left() {
            return Err(Error::new(Reason::Conflict, "the job has had all its runs")
                .remedy("Give it a new `--schedule` or a higher `--repeat`."));
        }
        self.claim_now(receipt, job.field("id"), run_id)
    }

    /// Runs from before row `before`, newest first.
    pub fn history(&self, wanted: &str, before: i64, limit: u32) -> Result<Vec<Run>> {
        let page = |job_id| self.read(|conn| ledger::page(conn, job_id, before, limit));
        let document = self.jobs();
        match edit::find(&document, wanted) {
            _ if wanted.is_empty() => page(None),
            Ok(at) => page(Some(document.jobs[at].field("id"))),
            // Runs outlive their job.
            Err(error) => Some(page(Some(wanted))?).filter(|runs| !runs.is_empty()).ok_or(error),
        }
    }

    pub fn run(&self, run_id: &str) -> Result<(Run, Option<Output>)> {
        let run = self.read(|conn| ledger::get(conn, run_id))?;
        let run = run.ok_or_else(|| {
            Error::new(Reason::NotFound, format!("there is no run `{run_id}`"))
                .remedy("See `hermesctl cron history`.")
        })?;
        let output = output::read(&self.folder, &run, &self.zone())?;
        Ok((run, output))
    }

    /// The `schedule` record for `typed`, and its first due times after `after`.
    pub fn preview(
        &self,
        typed: &str,
        after: Timestamp,
        zone: &TimeZone,
        count: usize,
    ) -> Result<(Value, Vec<Timestamp>)> {
        let record =
            text::parse(typed, self.bare_duration(typed), after, zone).map_err(Error::invalid)?;
        let schedule = Schedule::from_record(&record).map_err(Error::invalid)?;
        Ok((record, schedule.from(schedule.first(after, zone), zone).take(count).collect()))
    }

    /// Applies what a bridged process changed. It holds Hermes's lock, unless it only records a run.
    /// `failure` is how that run failed.
    pub fn merge(
        &self,
        changes: &[RecordChange],
        bookkeeping: bool,
        failure: Option<Failure>,
    ) -> Result<()> {
        let zone = self.zone();
        let timing = Timing { clock_on: self.clock_on(), now: time::now(), zone: &zone };
        let kind = if bookkeeping { Write::Bookkeeping } else { Write::EditUnderLock };
        let merged = self.file.write(kind, &zone, |document| {
            for change in changes {
                let current = change.id().and_then(|id| document.get(id));
                // Hermes would retire the job. The run is recorded from the ledger instead.
                if !(bookkeeping && current.is_some_and(|job| due::is_rescheduled(job))) {
                    // Up to 0.19, Hermes removes a job after its last run, however that went.
                    if let (Some(job), None, Some(failure)) = (current, &change.after, &failure) {
                        failing::report(&self.cron, &self.profile.name, job, failure, true);
                    }
                    merge::apply(document, change, &timing).map_err(Error::invalid)?;
                }
            }
            Ok(())
        });
        self.wake();
        merged?;
        let mut triggered =
            changes.iter().filter(|change| !bookkeeping && change.is_trigger(timing.now));
        triggered.try_for_each(|change| self.run_if_resting(change))
    }
}
