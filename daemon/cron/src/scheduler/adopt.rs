//! Jobs that belong to another home: telling the user of them, and taking them over.

use std::collections::HashSet;
use std::sync::Arc;

use base::Result;
use base::findings::{Finding, Severity};

use super::{Scheduler, Status};
use crate::jobs::home::{self, Home};
use crate::jobs::merge::RecordChange;
use crate::jobs::{Document, Job, Receipt, Write, edit};
use crate::runs::ledger::{self, Ending};
use crate::runs::{self, id_for};

/// The finding names this many jobs; `cron list` has them all.
const NAMED: usize = 5;

/// Which jobs to adopt.
#[derive(Clone, Copy)]
pub enum Adoption<'a> {
    Named(&'a [String]),
    All { with_clones: bool },
}

impl Status {
    /// Empty while no job rests.
    pub fn adopt_command(&self) -> String {
        match self.resting[..] {
            [] => String::new(),
            _ => format!("{} cron adopt --all", self.hermesctl),
        }
    }
}

impl Scheduler {
    fn chosen(&self, document: &Document, adoption: Adoption) -> Result<Vec<usize>> {
        let is_clone = |job| home::cloned_from(job, &self.profile.name).is_some();
        Ok(match adoption {
            Adoption::Named(names) => {
                names.iter().map(|name| edit::find(document, name)).collect::<Result<_>>()?
            }
            Adoption::All { with_clones } => (0..document.jobs.len())
                .filter(|at| with_clones || !is_clone(&document.jobs[*at]))
                .collect(),
        })
    }

    /// The jobs that [`Scheduler::adopt`] would take.
    pub fn adoptable(&self, adoption: Adoption) -> Result<Vec<Arc<Job>>> {
        let document = self.jobs();
        let chosen = self.chosen(&document, adoption)?.into_iter().map(|at| &document.jobs[at]);
        Ok(chosen.filter(|job| job.is_foreign()).cloned().collect())
    }

    /// Makes jobs rest here, because another machine runs them.
    pub fn give_away(&self, is_meant: impl Fn(&Job) -> bool) -> Result<()> {
        let given = self.file.write(Write::Edit, &self.zone(), |document| {
            for job in document.jobs.iter_mut().filter(|job| !job.is_foreign() && is_meant(job)) {
                *job = Arc::new(home::give_away(job, &self.profile.name));
            }
            Ok(())
        });
        self.wake();
        given
    }

    /// Returns the jobs that were another home's until now.
    pub fn adopt(&self, adoption: Adoption) -> Result<Vec<Arc<Job>>> {
        let home = Home::of(&self.cron.services.root, &self.profile.name);
        if !self.jobs().jobs.iter().any(|job| job.is_foreign())
            && matches!(adoption, Adoption::All { .. })
        {
            return Ok(Vec::new());
        }
        let adopted = self.file.write(Write::Edit, &self.zone(), |document| {
            let mut adopted = Vec::new();
            for at in self.chosen(document, adoption)? {
                let job = &mut document.jobs[at];
                if job.is_foreign() {
                    *job = Arc::new(home.adopt(job));
                    adopted.push(Arc::clone(job));
                }
            }
            Ok(adopted)
        });
        self.wake();
        adopted
    }

    /// A copied ledger has the scheduled runs that were open at that moment. They are not ours to
    /// start or to wait for.
    pub(super) fn disown_copied_runs(&self) -> Result<()> {
        let document = self.file.snapshot().document;
        let foreign: HashSet<_> =
            document.by_id().filter(|(_, job)| job.is_foreign()).map(|(id, _)| id).collect();
        if foreign.is_empty() {
            return Ok(());
        }
        let mut copied = self.read(ledger::open)?;
        copied.retain(|run| {
            foreign.contains(run.job_id.as_str())
                && (run.scheduled_at.is_some() || run.source == "builtin")
        });
        let why = "it belongs to the home that this one was copied from";
        let skipped =
            |run: &runs::Run| Ending::now(&run.id, &run.owner.name, runs::Status::Skipped, why);
        self.end(copied.iter().map(skipped).collect())
    }

    /// No clock serves a resting job, so Hermes's "run now" becomes a manual run of it.
    pub(super) fn run_if_resting(&self, trigger: &RecordChange) -> Result<()> {
        let document = self.file.snapshot().document;
        let Some(job) = trigger.id().and_then(|id| document.get(id)).filter(|job| job.rests())
        else {
            return Ok(());
        };
        let id = job.field("id");
        self.claim_now(
            &Receipt::default(),
            id,
            id_for("trigger", &format!("{id} {}", job.field("next_run_at"))),
        )
        .map(drop)
    }

    /// A clone's jobs still run in their own profile. Those of a home that was moved run nowhere.
    pub(super) fn resting_finding(&self, status: &Status) -> Option<Finding> {
        let source = |job: &Arc<Job>| home::cloned_from(job, &self.profile.name);
        let first = source(status.resting.first()?);
        let mut names: Vec<_> =
            status.resting.iter().take(NAMED).map(|job| format!("({})", job.label())).collect();
        if let more @ 1.. = status.resting.len() - names.len() {
            names.push(format!("and {more} more"));
        }
        let is_here = |name: &String| self.cron.services.root.home_of(name).is_dir();
        let (severity, origin) = match first.filter(is_here) {
            _ if status.resting.iter().all(|job| home::was_given_away(job)) => {
                (Severity::Info, "run on another machine of the sync".to_owned())
            }
            Some(name) if status.resting.iter().all(|job| source(job).as_ref() == Some(&name)) => {
                (Severity::Warning, format!("were cloned from the profile {name}"))
            }
            _ => (Severity::Error, "came from another home or machine".to_owned()),
        };
        let has_moved = status.resting.iter().all(|job| source(job).is_none());
        let for_all = match has_moved && self.cron.profiles.all().len() > 1 {
            true => ", or for every profile `hermesctl cron adopt --all-profiles`",
            false => "",
        };
        let command = status.adopt_command();
        let message = format!("these cron jobs {origin}, and do not run here: {}", names.join(" "));
        let remedy = format!(
            "To run them here, run `{command}`{for_all}. If they should run only where they came from, pause or remove them here."
        );
        Some(self.finding("cron_jobs_resting", severity, message, &remedy))
    }
}
