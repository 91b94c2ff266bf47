//! Examines a profile and says, for each thing that is wrong, what to do about it.

mod bad_values;
pub mod checkpoint;
mod contents;
mod files;
mod fix;
mod hermes_defaults;
pub mod holders;
mod retention;
mod rows;
mod structure;
mod surroundings;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;

use base::files::size_text;
use base::findings::{Finding, Severity};
use base::{Reason, Result, Services, Task};
use care::backup::survey::{self, Kept};
use care::upkeep::Upkeep;
use cron::Cron;
use parking_lot::Mutex;
use sql::Sql;
use store::profiles::{Profile, Profiles};
use store::{Kind, Store};

use crate::install::Install;

/// The parts that an examination asks.
pub struct Doctor {
    services: Arc<Services>,
    pub profiles: Arc<Profiles>,
    upkeep: Arc<Upkeep>,
    cron: Arc<Cron>,
    sql: Arc<Sql>,
    install: Arc<Install>,
    hermes_defaults: hermes_defaults::Cache,
    /// The interpreter of the `hermes` on the PATH of whoever last ran doctor.
    pub python_on_path: Mutex<Option<PathBuf>>,
}

impl Doctor {
    pub fn new(sql: &Arc<Sql>, cron: &Arc<Cron>, install: &Arc<Install>) -> Arc<Self> {
        Arc::new(Self {
            services: Arc::clone(&sql.services),
            profiles: Arc::clone(&sql.profiles),
            upkeep: Arc::clone(&sql.upkeep),
            cron: Arc::clone(cron),
            sql: Arc::clone(sql),
            install: Arc::clone(install),
            hermes_defaults: Default::default(),
            python_on_path: Mutex::default(),
        })
    }
}

#[derive(Default)]
pub struct Diagnosis {
    pub profile: String,
    pub deep: bool,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// A topic, and one line on what was seen.
    pub checks: Vec<(&'static str, String)>,
    pub stores: Vec<Arc<Store>>,
    pub kept: Vec<Kept>,
    pub holders: Vec<holders::Holder>,
    pub fixes: Vec<Fix>,
    pub disk_free_bytes: u64,
}

pub struct Fix {
    pub finding: &'static str,
    pub done: bool,
    pub message: String,
}

impl Diagnosis {
    pub fn is_healthy(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity < Severity::Error)
    }

    fn checked(&mut self, topic: &'static str, summary: String) {
        self.checks.push((topic, summary));
    }

    /// A check that cannot run is a finding, and does not keep the others from running.
    fn attempt<T: Default>(
        &mut self,
        what: &str,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        match check(self) {
            Err(error) if error.reason != Reason::Cancelled => {
                let finding = Finding::new(
                    "check_failed",
                    Severity::Warning,
                    format!("{what} could not be checked: {error}"),
                );
                self.findings
                    .push(finding.subject(what).profile(&self.profile).remedy(error.what_to_do()));
                Ok(T::default())
            }
            result => result,
        }
    }
}

/// Changes nothing, unless it finds damage: that stops writes, or has a search index rebuilt.
pub fn examine(doctor: &Doctor, profile: &Profile, deep: bool, task: &Task) -> Result<Diagnosis> {
    let stores = profile.stores();
    let mut diagnosis = Diagnosis {
        profile: profile.name.clone(),
        deep,
        stores: stores.clone(),
        ..Diagnosis::default()
    };
    if stores.is_empty() {
        diagnosis.checked("database", "none yet".to_owned());
    }
    for store in &stores {
        if store.info().journal_mode.is_some() {
            task.report("Checking pages and indexes", 0, 0);
            let sound = diagnosis.attempt(&store.name, |diagnosis| {
                structure::examine(store, task.cancel(), diagnosis)
            })?;
            if sound && store.kind == Kind::State {
                task.report("Checking rows", 0, 0);
                diagnosis.attempt("the rows", |diagnosis| {
                    contents::examine(doctor, store, task.cancel(), diagnosis)
                })?;
            }
        }
        files::examine(doctor, store, &mut diagnosis);
    }
    examine_kept(profile, task, &mut diagnosis)?;
    if base::sys::hides_processes() {
        let limit = "the daemon is in a container, so processes outside it cannot be listed";
        diagnosis.checked("holders", limit.to_owned());
    }
    surroundings::examine(doctor, profile, &mut diagnosis)?;

    for open in doctor.services.findings.all() {
        if open.concerns(&profile.name)
            && !diagnosis
                .findings
                .iter()
                .any(|found| (found.id, &found.subject) == (open.id, &open.subject))
        {
            diagnosis.findings.push(open);
        }
    }
    diagnosis.findings.sort_by_key(|finding| Reverse(finding.severity));
    diagnosis.checks.sort_by_key(|&(topic, _)| !matches!(topic, "database" | "disk"));
    Ok(diagnosis)
}

/// The survey raises the findings.
fn examine_kept(profile: &Profile, task: &Task, diagnosis: &mut Diagnosis) -> Result<()> {
    for mut kept in survey::list(profile) {
        task.report("Checking the other databases", 0, 0);
        let verdict = diagnosis.attempt(&kept.name.clone(), |diagnosis| {
            survey::check(profile, &mut kept, diagnosis.deep, task).map(Some)
        })?;
        let (name, size) = (&kept.name, size_text(kept.size_bytes));
        diagnosis.checked("kept", format!("{name} ({size}): {}", verdict.unwrap_or("not checked")));
        diagnosis.kept.push(kept);
    }
    Ok(())
}

/// Examines, applies the fixes that lose nothing, and reports what a second examination then finds.
pub fn fix(doctor: &Doctor, profile: &Profile, deep: bool, task: &Task) -> Result<Diagnosis> {
    let before = examine(doctor, profile, deep, task)?;
    let mut fixes = Vec::new();
    for store in before.stores.iter().filter(|store| store.damage().is_none()) {
        for finding in before.findings.iter().filter(|finding| finding.subject == store.name) {
            fixes.extend(fix::apply(doctor, store, finding, task)?);
        }
    }
    if fixes.is_empty() {
        return Ok(before);
    }
    Ok(Diagnosis { fixes, ..examine(doctor, profile, deep, task)? })
}
